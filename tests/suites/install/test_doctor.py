# SPDX-License-Identifier: GPL-2.0
"""`make doctor`, and builds that stop with its words before any compiler runs."""

import re
import shutil

import pytest

from harness import kernel
from harness.settings import BACKPORTS, STABLE

from . import kernels
from .machine import picked, report_sections
from .system import CLONE, USER, USER_CACHE, copy_of

MAKE = f"make --silent -C {CLONE}"
USE_ARCHIVE = "echo 'deb [trusted=yes] copy:/srv/archive ./' >/etc/apt/sources.list; apt-get update"


def problems(system, command):
    result = system.run(command, uid=USER, check=False)
    found = re.findall(r"^problem: (.*)\n +cure: (.*)", result.stdout, re.M)
    assert bool(result.status) == bool(found), result.stdout
    return found


def diagnosis(system, variables=""):
    """Returns the one problem and its cure, on which the doctor and a build must agree."""
    (found,) = problems(system, f"{MAKE} doctor {variables}")
    assert problems(system, f"{MAKE} {variables}") == [found]
    assert not system.path(f"{CLONE}/build").exists()
    return found


def test_a_system_with_the_packages_dependencies_is_healthy(vm):
    output = vm.run(f"{MAKE} doctor", uid=USER).stdout
    facts = (kernel.release(), "CONFIG_RUST", "rustc 1.", "kernel source in", "C driver")
    for fact in (*facts, "structures are the known ones", "CQ object is the known one"):
        assert re.search(f"ok: .*{re.escape(fact)}", output)


@pytest.mark.parametrize("case", kernels.UNSUPPORTED, ids=lambda case: case.name)
def test_an_unsupported_kernel(vm, case):
    source = "" if case == kernels.WITHOUT_SOURCE else "LINUX_SOURCE=/usr/src"
    headers = kernels.add(vm, kernels.RELEASE, case.config_edit, case.gdma_h_edit)
    problem, cure = diagnosis(vm, f"KDIR={headers} {source}")
    assert problem.startswith(case.problem)
    assert cure.startswith(case.cure)


@pytest.mark.long
@pytest.mark.parametrize(
    ("suite", "series", "cause"),
    [(BACKPORTS, "7.2", kernels.UNKNOWN), (STABLE, "6.12", "was built without CONFIG_RUST")],
)
def test_doctor_make_and_dkms_decline_debians_older_kernels_alike(
    with_package, suite, series, cause
):
    with copy_of(with_package.root) as system:
        release = kernels.add_from_debian(system, suite, series)
        shutil.rmtree(system.path(CLONE))
        system.add_checkout(CLONE)
        problem, _ = diagnosis(system, f"KDIR=/lib/modules/{release}/build")
        assert problem.startswith(f"Linux {release} {cause}")
        assert f"problem: {problem}\n" in system.run(kernels.hooks("postinst", release)).stdout
        assert picked(system, release) == kernels.C_DRIVER


def test_a_kernel_without_rust_is_named_before_its_missing_headers(vm):
    vm.write("/boot/config-6.12.1-test", "CONFIG_MICROSOFT_MANA=m\n")
    problem, cure = diagnosis(vm, "KDIR=/lib/modules/6.12.1-test/build")
    assert problem == "Linux 6.12.1-test was built without CONFIG_RUST"
    assert cure.startswith(kernels.UPGRADE)


def test_another_cq_object_in_uverbs_is_declined(vm):
    """The change is to the known fields, since only a kernel build could change ib_uverbs.ko."""
    vm.run(f"sed -i '/ comp_list;/d' {CLONE}/installer/known-structures")
    assert diagnosis(vm)[0].endswith("struct ib_ucq_object adds `struct list_head comp_list`")


@pytest.mark.parametrize(
    ("removed", "cure"),
    [
        ("/lib/modules/*/build", "install linux-headers-7."),
        ("/usr/bin/rustc", "rustc=1."),
        ("/usr/bin/bindgen", "bindgen=0."),
        ("/usr/bin/pahole", "install pahole"),
        ("/usr/bin/rustfmt", "install rustfmt"),
        ("/usr/bin/x86_64-linux-gnu-gcc-[0-9]*", "install gcc-1"),
        ("/usr/lib/rustlib/src", "rust-src=1."),
        ("/usr/src/linux-source-*", "apt-get update"),
    ],
)
def test_a_missing_part(vm, removed, cure):
    vm.run(f"""
        rm -r {removed}
        mkdir /srv/archive && cd /srv/archive
        dpkg --status rustc rust-src bindgen | grep -v ^Status: >Packages
        {USE_ARCHIVE}
    """)
    assert cure in diagnosis(vm)[1]


def test_a_loaded_driver_that_is_not_the_installed_one(vm):
    vm.write("/sys/module/mana_ib/version", "0.0.1\n")
    ((problem, cure),) = problems(vm, f"{MAKE} doctor")
    assert problem == "the Rust driver 0.0.1 is loaded, not the one that is installed"
    assert cure == "sudo rmmod mana_ib && sudo modprobe mana_ib"

    vm.path("/sys/module/mana_ib/version").unlink()
    assert "ok: the kernel's C driver is loaded" in vm.run(f"{MAKE} doctor").stdout


def test_the_report_is_whole_without_a_driver_or_a_kernel_log(vm):
    vm.write("/usr/local/bin/dmesg", "#!/bin/sh\nexit 3\n", mode=0o755)
    sections = report_sections(vm.run(f"{MAKE} report").stdout)
    assert "no mana_ib is loaded" in sections["Doctor"]
    assert "not run: no active port of a MANA device" in sections["Loopback rping"]
    assert sections["Kernel log"] == "(failed with status 3)\n"


def test_another_rustc_on_the_path_is_passed_over_unless_it_is_named(vm):
    vm.write("/usr/local/bin/rustc", "#!/bin/sh\necho rustc 1.99.0\n", mode=0o755)
    assert problems(vm, f"{MAKE} doctor") == []
    assert diagnosis(vm, "RUSTC=rustc")[0].endswith("rustc is rustc 1.99.0")


def test_the_source_is_downloaded_in_the_kernels_version_and_compared_with_the_headers(vm):
    """The archive is a local one, whose package has the right version but a changed header."""
    vm.run(f"""
        version=$(dpkg-query -Wf '${{Version}}' linux-headers-{kernel.release()})
        name=$(basename /usr/src/linux-source-* .tar.xz)
        dpkg --force-depends --remove $name
        mkdir -p /srv/archive/package/{{DEBIAN,usr/src}} && cd /srv/archive
        mkdir -p source/{{arch,drivers/{{android,base}},rust,scripts}}
        cp -R /usr/src/linux-headers-*-common/{{Makefile,include}} source
        echo >>source/include/linux/device.h
        XZ_OPT=-0 tar -caf package/usr/src/$name.tar.xz source
        printf '%s\\n' "Package: $name" "Version: $version" 'Architecture: all' \\
            'Maintainer: test' 'Description: test' >package/DEBIAN/control
        dpkg-deb -Znone --build package . && dpkg-scanpackages . >Packages
        {USE_ARCHIVE}
    """)
    assert "ok: kernel source to be downloaded" in vm.run(f"{MAKE} doctor", uid=USER).stdout
    ((problem, _),) = problems(vm, MAKE)
    assert problem.endswith(f"is not that of {kernel.release()}")
    assert [path.name for path in vm.path(USER_CACHE).iterdir()] == [".lock"]

    vm.run("rm /srv/archive/*.deb")
    ((problem, _),) = problems(vm, MAKE)
    assert problem.startswith("cannot download linux-source-")
