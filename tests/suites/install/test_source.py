# SPDX-License-Identifier: GPL-2.0
"""`git clone`, `make` and `sudo make install`, on a system without Python, QEMU or the bench."""

import pytest

from harness import kernel
from tests.suites.install.machine import VERSION, booted, working_driver
from tests.suites.install.system import CLONE, SYSTEM_CACHE, USER, copy_of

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
    built.run(f"{MAKE} install")
    assert installed(built).exists()
    assert not built.path(SYSTEM_CACHE).exists()
    with booted(built) as bench:
        assert working_driver(bench.guests[0]) == "rust"

    built.run(f"{MAKE} uninstall")
    with booted(built) as bench:
        assert working_driver(bench.guests[0]) == "c"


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
