# SPDX-License-Identifier: GPL-2.0
"""Further kernels for a system: the bench's with one fact changed, or older ones of Debian."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import apt, kernel, releases
from harness.settings import KERNEL_FLAVOUR

from .system import System

C_DRIVER = "kernel/drivers/infiniband/hw/mana/mana_ib.ko.xz"


class Kernel(NamedTuple):
    """A kernel that cannot have our driver, and what its administrator should be told."""

    name: str
    problem: str
    cure: str
    config_edit: str = ""
    gdma_h_edit: str = ""


RELEASE = "7.3.99-test"
UPGRADE = "sudo apt-get install -t trixie-backports linux-{image,headers}-cloud-amd64"
UNKNOWN = "has structures that the driver does not know:"

WITHOUT_SOURCE = Kernel(
    "no-source", f"Linux {RELEASE} comes without Rust metadata", "set LINUX_SOURCE"
)
UNSUPPORTED = [
    Kernel(
        "field-added-to-cq",
        f"Linux {RELEASE} {UNKNOWN} struct gdma_queue adds `refcount_t refcount`",
        "use a newer version of the driver",
        gdma_h_edit=r"/gdma_cq_callback \*callback;/a refcount_t refcount;",
    ),
    Kernel(
        "field-removed",
        f"Linux {RELEASE} {UNKNOWN} struct gdma_dev lacks `bool rdma_teardown`",
        "use a newer version of the driver",
        gdma_h_edit="/bool rdma_teardown;/d",
    ),
    Kernel(
        "no-rust",
        f"Linux {RELEASE} was built without CONFIG_RUST",
        UPGRADE,
        config_edit="/^CONFIG_RUST=/d",
    ),
    Kernel(
        "other-rustc",
        "the kernel needs exactly rustc 1.0.0",
        "sudo apt-get update && sudo apt-get install rustc",
        config_edit='/^CONFIG_RUSTC_VERSION_TEXT=/s/=.*/="rustc 1.0.0"/',
    ),
    WITHOUT_SOURCE,
]


def add(system: System, release: str, config_edit: str = "", gdma_h_edit: str = "") -> str:
    """Installs the bench kernel's headers under another release, and returns their KDIR.

    The edits are sed scripts.
    """
    headers = f"/usr/src/linux-headers-{release}"
    common = f"/usr/src/linux-headers-{kernel.selected().abi}-common"
    system.run(f"""
        cp --archive --link /usr/src/linux-headers-{kernel.release()} {headers}
        sed -i '{config_edit}' {headers}/.config
        sed -i 's/{kernel.release()}/{release}/' \\
            {headers}/{{Makefile,.kernelvariables,include/generated/utsrelease.h}}
        mkdir /lib/modules/{release}
        ln -s {headers} /lib/modules/{release}/build
    """)
    if gdma_h_edit:
        system.run(f"""
            cp --archive --link {common} {headers}-common
            sed -i '{gdma_h_edit}' {headers}-common/include/net/mana/gdma.h
            sed -i 's|{common}|{headers}-common|' {headers}/Makefile
        """)
    return _add_c_driver(system, release)


def ship_metadata(system: System, headers: str) -> None:
    """Gives headers their own Rust metadata, as some distributions do."""
    with system.mounting(kernel.get("stock").objects, Path("/srv/tree"), writable=False):
        system.run(f"""
            cp -R /srv/tree/rust {headers}
            cp /srv/tree/scripts/target.json {headers}/scripts
        """)


def add_from_debian(system: System, suite: str, series: str) -> str:
    """Unpacks the headers of Debian's newest kernel of a series, and returns its release."""
    pattern = rf"linux-headers-({re.escape(series)}\.(\d+)[^-]*)-{KERNEL_FLAVOUR}"
    found = [re.fullmatch(pattern, name) for name, _ in releases.package_list(suite)]
    if not any(found):
        pytest.skip(f"{suite} no longer has Linux {series}")
    abi = max(filter(None, found), key=lambda match: int(match[2]))[1]
    release = f"{abi}-{KERNEL_FLAVOUR}"
    with apt.archive(suite, system.root) as archive:
        packages = [f"linux-headers-{release}", f"linux-headers-{abi}-common"]
        archive.unpack([*packages, f"linux-kbuild-{abi}"], system.root)
    _add_c_driver(system, release)
    return release


def _add_c_driver(system: System, release: str) -> str:
    modules = f"/lib/modules/{release}"
    # Not from the system, where DKMS may have moved it away.
    driver = system.path(f"/usr{modules}/{C_DRIVER}")
    driver.parent.mkdir(parents=True)
    shutil.copy(kernel.packaged_image().parent / C_DRIVER, driver)
    system.run(f"""
        cp /lib/modules/{kernel.release()}/modules.{{builtin*,order}} {modules}
        depmod {release}
    """)
    return f"{modules}/build"


def hooks(stage: str, release: str) -> str:
    """Returns what a linux-image package runs at `stage`, and fails with."""
    return f"linux-run-hooks image {stage} {release} /boot/vmlinuz-{release} -- configure"
