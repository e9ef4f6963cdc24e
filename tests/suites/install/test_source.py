# SPDX-License-Identifier: GPL-2.0
"""`git clone`, `make` and `sudo make install`, on a system without Python, QEMU or the bench."""

import pytest

from harness import kernel

from . import page
from .machine import VERSION, booted, working_driver
from .system import CLONE, SYSTEM_CACHE, USER, copy_of

MAKE = f"make -C {CLONE}"


@pytest.fixture
def built(with_build):
    with copy_of(with_build.root) as system:
        yield system


def installed(system):
    return system.path(f"/usr/lib/modules/{kernel.release()}/updates/mana_ib.ko")


def test_a_guest_autoloads_ours_after_install_and_the_c_driver_after_uninstall(built):
    # Root does not compile again what the user has built.
    built.path("/usr/bin/rustc").unlink()
    *_build, install = page.commands("From source")
    built.enter(install)
    assert installed(built).exists()
    assert not built.path(SYSTEM_CACHE).exists()
    with booted(built) as bench:
        assert working_driver(bench.guests[0]) == "rust"

    built.enter(page.roll_back("From source"))
    with booted(built) as bench:
        assert working_driver(bench.guests[0]) == "c"


@pytest.mark.long
def test_the_metadata_is_made_from_the_installed_source_package(vm):
    """The other tests use the metadata that the installer has made for the bench."""
    output = vm.enter(*page.commands("From source"))
    assert "making the Rust metadata" in output
    with booted(vm) as bench:
        assert working_driver(bench.guests[0]) == "rust"


def test_the_build_leaves_the_clone_and_the_headers_clean(built):
    assert built.run(f"git -C {CLONE} status --porcelain", uid=USER).stdout == ""
    headers = "/usr/src /usr/lib/linux-kbuild-*"
    assert built.run(f"find {headers} -type f -newer /srv/origin/Kbuild").stdout == ""
    built.run(f"{MAKE} clean", uid=USER)
    assert built.run(f"git -C {CLONE} status --porcelain --ignored", uid=USER).stdout == ""


def test_install_does_not_take_a_build_of_older_source(built):
    built.run(f"echo >>{CLONE}/Kbuild && rm /usr/bin/rustc")
    result = built.run(f"{MAKE} install", check=False)
    assert "problem: the kernel needs exactly rustc" in result.stdout
    assert not installed(built).exists()


def test_install_refuses_a_module_whose_symbols_the_kernel_lacks(built):
    # As if the kernel's crates had been built by another compiler.
    built.run(f"sed -i 's/\\t_R/\\t_Rx/' /usr/src/linux-headers-{kernel.release()}/Module.symvers")
    result = built.run(f"{MAKE} install", check=False)
    assert result.status
    assert "lacks symbols that the module needs: _R" in result.stdout
    assert not installed(built).exists()


@pytest.mark.parametrize("target", ["install", "uninstall"])
def test_a_user_is_told_to_use_sudo(with_build, target):
    result = with_build.run(f"{MAKE} {target}", uid=USER, check=False)
    assert result.status
    assert f"cure: sudo make {target}" in result.stdout


def test_dkms_does_not_displace_what_make_installed(with_package):
    with copy_of(with_package.root) as system:
        system.run(f"dkms remove mana-ib/{VERSION} --all && dkms add mana-ib/{VERSION}")
        installed(system).parent.mkdir(exist_ok=True)
        installed(system).touch()
        output = system.run(f"dkms autoinstall -k {kernel.release()}").stdout
        assert "cure: sudo make uninstall" in output
        assert installed(system).exists()
