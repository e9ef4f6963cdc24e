# SPDX-License-Identifier: GPL-2.0
"""Signed modules, on the stock kernel with `module.sig_enforce=1` and our keys in UEFI's db."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import kernel, sandbox
from harness.guest import Guest

from .machine import booted_enforcing, working_driver
from .system import CLONE, copy_of

NEW_KEY = "openssl req -new -x509 -nodes -newkey rsa:2048 -outform DER"


@pytest.fixture(scope="module")
def files(with_build, tmp_path_factory) -> Path:
    """Two keys, and what `make install` installs with each and with none."""
    folder = tmp_path_factory.mktemp("signing")
    module = f"/lib/modules/{kernel.release()}/updates/mana_ib.ko"
    with copy_of(with_build.root) as system:
        system.mounts.append(sandbox.Mount(folder, Path("/mnt"), writable=True))
        system.run(f"""cd /mnt
            make -C {CLONE} install && cp {module} unsigned.ko
            for name in trusted stranger; do
                {NEW_KEY} -subj /CN=$name -keyout $name.key -out $name.der
                make -C {CLONE} install SIGN_KEY=/mnt/$name.key SIGN_CERT=/mnt/$name.der
                cp {module} $name.ko
            done
        """)
    return folder


@pytest.fixture(scope="module")
def enforcing(with_package, files) -> Iterator[Guest]:
    """A guest with the package, whose firmware knows DKMS's key and the trusted one."""
    certificates = [with_package.path("/var/lib/dkms/mok.pub"), files / "trusted.der"]
    with booted_enforcing(with_package, certificates, files) as bench:
        copy = shutil.copytree(files, bench.shared / "files")
        bench.guests[0].run(f"ln -s {copy} /tmp/files")
        yield bench.guests[0]


def test_the_module_that_dkms_signed_is_autoloaded(enforcing):
    assert working_driver(enforcing) == "rust"
    assert enforcing.run("cat /sys/module/mana_ib/taint").stdout == "O\n"


def replace_driver(guest, name):
    guest.run("udevadm settle; ! [ -d /sys/module/mana_ib ] || rmmod mana_ib")
    return guest.run(f"insmod /tmp/files/{name}.ko", check=False)


@pytest.mark.parametrize("name", ["unsigned", "stranger"])
def test_the_kernel_refuses_a_module_without_a_trusted_signature(enforcing, name):
    assert "Key was rejected" in replace_driver(enforcing, name).stderr
    enforcing.run("! [ -d /sys/module/mana_ib ] && modprobe mana_ib")


def test_the_kernel_loads_a_module_signed_with_a_given_key(enforcing):
    assert replace_driver(enforcing, "trusted").status == 0
    assert enforcing.run("cat /sys/module/mana_ib/taint").stdout == "O\n"


def test_only_a_key_that_is_not_trusted_has_to_be_enrolled(enforcing):
    # The doctor's check of signing alone, since its others are slow under emulation.
    check = f"mana-ib dkms-installed /lib/modules/{kernel.release()}/build"
    assert enforcing.run(check).stderr == ""
    key = "SIGN_KEY=/tmp/files/stranger.key SIGN_CERT=/tmp/files/stranger.der"
    output = enforcing.run(f"{key} {check}").stderr
    assert "cure: sudo mokutil --import /tmp/files/stranger.der" in output


def test_install_needs_a_key_where_signatures_are_enforced_and_takes_that_of_dkms(with_build):
    with copy_of(with_build.root) as system:
        system.write("/sys/module/module/parameters/sig_enforce", "Y\n")
        refused = system.run(f"make -C {CLONE} install", check=False)
        assert refused.status
        assert "sudo dkms generate_mok" in refused.stdout

        output = system.run(f"dkms generate_mok && make -C {CLONE} install").stdout
        assert "cure: sudo mokutil --import /var/lib/dkms/mok.pub" in output
        signer = system.run(f"modinfo -k {kernel.release()} -F signer mana_ib").stdout
        assert signer == "DKMS module signing key\n"


@pytest.mark.parametrize(
    "variables", ["SIGN_KEY=/etc/issue", "SIGN_KEY=/etc/issue SIGN_CERT=/etc/issue"]
)
def test_a_bad_key_installs_nothing(with_build, variables):
    with copy_of(with_build.root) as system:
        result = system.run(f"make -C {CLONE} install {variables}", check=False)
        assert result.status
        assert "cure: set SIGN_KEY to a PEM private key" in result.stdout
        assert not list(system.path("/usr/lib/modules").glob("*/updates/*"))
