# SPDX-License-Identifier: GPL-2.0
"""The package of `make deb-binary`, from its build to its removal on a system without compilers."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import kernel
from harness.guest import Guest

from . import debian, kernels, page
from .machine import VERSION, booted, booted_enforcing, picked, wait_for_gid, working_driver
from .system import CLONE, USER, System, copy_of

OURS = "updates/mana-ib/mana_ib.ko"
MAX_INSTALLED_BYTES = 20_000_000
*BUILD, INSTALL = page.commands("As a binary package")


def name():
    return f"mana-ib-modules-{kernel.release()}"


def bytes_used(system):
    """Counts blocks, and files with several links once."""
    return int(system.run("du --summarize --one-file-system --block-size=1 /").stdout.split()[0])


@pytest.fixture(scope="module")
def files(with_build, tmp_path_factory) -> Path:
    """A folder with the signed package and its certificate."""
    folder = tmp_path_factory.mktemp("binary")
    with copy_of(with_build.root) as system:
        system.enter(*page.commands("Make a key"), *BUILD)
        (package,) = system.path(CLONE).glob("build/*.deb")
        for file in (package, system.path(f"{CLONE}/cert.der")):
            shutil.copy(file, folder)
    return folder


def install(system, files):
    shutil.copytree(files, system.path(CLONE), dirs_exist_ok=True)
    return system.enter(INSTALL)


@pytest.fixture(scope="module")
def with_binary(files) -> Iterator[System]:
    with copy_of(debian.plain_vm(), "with-binary") as system:
        install(system, files)
        yield system


@pytest.fixture(scope="module")
def enforcing(with_binary, files, tmp_path_factory) -> Iterator[Guest]:
    folder = tmp_path_factory.mktemp("uefi")
    with booted_enforcing(with_binary, [files / "cert.der"], folder) as bench:
        yield bench.guests[0]


def test_lintian_finds_nothing(packager, files):
    with packager.mounting(files, Path("/mnt")):
        lintian = "lintian --display-info --fail-on=error,warning,info /mnt/*.deb"
        assert packager.run(lintian, uid=USER).stdout == ""


def test_it_installs_with_rdma_core_in_little_space_and_without_a_compiler(with_binary):
    with copy_of(debian.plain_vm()) as before:
        grown = bytes_used(with_binary) - bytes_used(before)
    print(f"the package and what it brings take {grown / 1e6:.1f} MB")
    assert 0 < grown < MAX_INSTALLED_BYTES
    assert with_binary.run("type -P cc gcc rustc make", check=False).stdout == ""
    assert picked(with_binary) == OURS


def test_its_module_is_autoloaded_where_signatures_are_enforced(enforcing):
    assert working_driver(enforcing) == "rust"
    assert enforcing.run("cat /sys/module/mana_ib/taint").stdout == "O\n"
    doctor = enforcing.run("mana-ib doctor").stdout
    assert f"ok: the kernel trusts /usr/share/{name()}/certificate.der" in doctor
    assert f"ok: the Rust driver {VERSION} is loaded" in doctor


def test_its_selftest_passes_without_a_compiler(enforcing):
    wait_for_gid(enforcing)
    enforcing.run("udevadm settle")
    output = enforcing.run("cd /tmp && mana-ib selftest && cat mana-device.json").stdout
    assert "testing: rocep1s0 port 1" in output
    assert "ok: rdma_cm" in output
    assert '"problems": {}' in output


def test_the_commands_that_verify_show_what_the_docs_say_after_udev_has_renamed(enforcing):
    wait_for_gid(enforcing)
    enforcing.run("udevadm settle")
    names = enforcing.run("ls /sys/class/infiniband").stdout.split()
    assert "rocep1s0" in names
    assert "mana_0" not in names
    for command, shows in page.table("Verify"):
        assert page.code(shows) in enforcing.run(page.as_root(page.code(command))).stdout


def test_after_removal_a_guest_autoloads_the_c_driver(with_binary):
    with copy_of(with_binary.root) as system:
        system.enter(page.roll_back("The binary package"))
        assert not system.path("/usr/bin/mana-ib").is_symlink()
        with booted(system, kernel_arguments=["module.sig_enforce=1"]) as bench:
            assert working_driver(bench.guests[0]) == "c"


def test_the_doctor_says_that_another_kernel_has_no_package(with_binary):
    result = with_binary.run("KDIR=/lib/modules/7.4.1-test/build mana-ib doctor", check=False)
    assert result.status
    assert "problem: mana-ib-modules-7.4.1-test is not installed" in result.stdout


def test_without_a_key_the_module_is_unsigned_and_the_doctor_says_when_that_matters(with_build):
    with copy_of(with_build.root) as system:
        assert "the module is unsigned" in system.enter("make deb-binary")
        system.enter("sudo dpkg --install build/*.deb", "mana-ib doctor")
        system.write("/sys/module/module/parameters/sig_enforce", "Y\n")
        assert f"{name()} is unsigned" in system.run("mana-ib doctor", check=False).stdout


def test_apt_replaces_the_dkms_package_with_it_and_dpkg_refuses_both(with_package, files):
    with copy_of(with_package.root) as system, system.mounting(files, Path("/mnt")):
        refused = system.run("dpkg --install /mnt/*.deb", check=False)
        assert refused.status
        assert "conflicts with" in refused.stdout

        install(system, files)
        assert picked(system) == OURS
        assert system.run("dkms status").stdout == ""
        refused = system.run(f"dpkg --install {CLONE}/build/mana-ib-dkms_*.deb", check=False)
        assert refused.status
        assert "conflicts with" in refused.stdout


def test_it_and_make_install_refuse_each_other(with_build, files):
    with copy_of(with_build.root) as system, system.mounting(files, Path("/mnt")):
        system.enter("sudo make install")
        refused = system.run("dpkg --install /mnt/*.deb", check=False)
        assert refused.status
        assert "cure: sudo make uninstall" in refused.stdout

        system.enter("sudo make uninstall", "sudo dpkg --install /mnt/*.deb")
        refused = system.run(f"make -C {CLONE} install", check=False)
        assert refused.status
        assert f"cure: sudo apt-get remove {name()}" in refused.stdout


@pytest.mark.long
def test_the_packages_of_two_kernels_share_the_command(with_build, files):
    with copy_of(with_build.root) as system, system.mounting(files, Path("/mnt")):
        headers = kernels.add(system, kernels.RELEASE)
        kernels.ship_metadata(system, headers)
        system.enter(f"make deb-binary KDIR={headers}", "sudo dpkg -i /mnt/*.deb build/*.deb")
        assert picked(system) == picked(system, kernels.RELEASE) == OURS
        system.enter(page.roll_back("The binary package"), f"KDIR={headers} mana-ib doctor")
