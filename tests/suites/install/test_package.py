# SPDX-License-Identifier: GPL-2.0
"""The DKMS package, from `make deb` to its removal."""

import pytest

from harness import kernel

from . import kernels, page
from .machine import booted, picked, working_driver
from .system import CLONE, SYSTEM_CACHE, USER, copy_of

NEXT = "7.4.1-test"
"""Its number is new, but its interfaces are those of the bench's kernel."""
OURS = "updates/dkms/mana_ib.ko.xz"
THEIRS = kernels.C_DRIVER


def test_lintian_finds_nothing(packager):
    lintian = "lintian --display-info --fail-on=error,warning,info build/*.changes"
    assert packager.run(f"cd {CLONE} && {lintian}", uid=USER).stdout == ""


def test_make_deb_names_the_tools_that_it_lacks(vm):
    result = vm.run(f"make -C {CLONE} deb", uid=USER, check=False)
    assert result.status
    assert "cure: sudo apt-get install debhelper dh-dkms" in result.stdout


def test_after_removal_a_guest_autoloads_the_c_driver(with_package):
    with copy_of(with_package.root) as system:
        system.write(SYSTEM_CACHE / "entry", "")
        system.enter(page.roll_back("The DKMS package"))
        assert picked(system) == THEIRS
        assert system.run(f"dpkg --verify linux-modules-{kernel.release()}").stdout == ""
        with booted(system) as bench:
            assert working_driver(bench.guests[0]) == "c"

        assert system.path(SYSTEM_CACHE).exists()
        system.run("apt-get purge --yes mana-ib-dkms")
        assert not system.path(SYSTEM_CACHE).exists()


def test_the_selftest_is_compiled_once_and_says_that_there_is_no_nic(with_package):
    with copy_of(with_package.root) as system:
        first, second = (system.run("mana-ib selftest", check=False) for _ in range(2))
        assert first.stdout == f"mana_ib: compiling the selftest\n{second.stdout}"
        assert second.stdout.startswith("problem: there is no MANA device for RDMA\n")
        assert first.status == second.status == 1
        refused = system.run("mana-ib selftest", uid=USER, check=False)
        assert "cure: run this again with sudo" in refused.stdout


def test_a_new_kernel_gets_the_module_and_its_own_metadata_is_used(with_package):
    with copy_of(with_package.root) as system:
        headers = kernels.add(system, NEXT)
        kernels.ship_metadata(system, headers)
        system.run(f"rm /usr/src/linux-source-*; {kernels.hooks('postinst', NEXT)}")
        assert picked(system, NEXT) == picked(system) == OURS
        assert system.run(f"modinfo -k {NEXT} -F vermagic mana_ib").stdout.split()[0] == NEXT


def test_a_kernel_that_is_replaced_by_one_of_the_same_release_keeps_the_module(with_package):
    with copy_of(with_package.root) as system, system.with_metadata(SYSTEM_CACHE):
        system.run(kernels.hooks("preinst", kernel.release()))
        module = system.path(f"/usr/lib/modules/{kernel.release()}/{OURS}")
        assert not module.exists()
        system.run(kernels.hooks("postinst", kernel.release()))
        assert module.exists()
        assert picked(system) == OURS


def test_a_kernel_for_which_the_compiler_fails_installs_and_keeps_its_driver(with_package):
    with copy_of(with_package.root) as system:
        headers = kernels.add(system, NEXT)
        system.run(f"cd {headers} && mkdir rust && touch rust/libkernel.rmeta")
        output = system.run(kernels.hooks("postinst", NEXT)).stdout
        assert f"problem: the driver does not build for Linux {NEXT}" in output
        assert "error" in system.path(SYSTEM_CACHE / "dkms.log").read_text()
        assert picked(system, NEXT) == THEIRS


@pytest.mark.parametrize("case", kernels.UNSUPPORTED, ids=lambda case: case.name)
def test_an_unsupported_kernel_installs_and_keeps_its_driver(with_package, case):
    with copy_of(with_package.root) as system:
        kernels.add(system, kernels.RELEASE, case.config_edit, case.gdma_h_edit)
        output = system.run(kernels.hooks("postinst", kernels.RELEASE)).stdout
        assert f"problem: {case.problem}" in output
        assert f"not building for Linux {kernels.RELEASE}, which keeps the driver" in output
        assert picked(system, kernels.RELEASE) == THEIRS


def test_make_install_and_uninstall_leave_the_package_alone(with_package):
    with copy_of(with_package.root) as system:
        system.add_checkout(CLONE)
        for target in ("install", "uninstall"):
            result = system.run(f"make -C {CLONE} {target}", check=False)
            assert result.status
            assert "cure: sudo apt-get remove mana-ib-dkms" in result.stdout
        assert picked(system) == OURS
