# SPDX-License-Identifier: GPL-2.0
"""Further kernels for a system: copies of the real one's headers, with one fact changed."""

import shutil
from typing import NamedTuple

from harness import kernel
from tests.suites.install.system import System

C_DRIVER = "kernel/drivers/infiniband/hw/mana/mana_ib.ko.xz"


class Kernel(NamedTuple):
    """A kernel that cannot have our driver, and what its administrator should be told."""

    name: str
    release: str
    config_edit: str
    problem: str
    cure: str


_UPGRADE = "sudo apt-get install -t trixie-backports linux-{image,headers}-cloud-amd64"

WITHOUT_SOURCE = Kernel(
    "no-source",
    "7.3.99-test",
    "",
    "Linux 7.3.99-test comes without Rust metadata",
    "set LINUX_SOURCE",
)
UNSUPPORTED = [
    Kernel("older", "6.12.1-test", "", "Linux 6.12.1-test is not supported", _UPGRADE),
    Kernel("newer", "7.30.1-test", "", "Linux 7.30.1-test is not supported", _UPGRADE),
    Kernel(
        "no-rust",
        "7.3.99-test",
        "/^CONFIG_RUST=/d",
        "Linux 7.3.99-test was built without CONFIG_RUST",
        _UPGRADE,
    ),
    Kernel(
        "other-rustc",
        "7.3.99-test",
        '/^CONFIG_RUSTC_VERSION_TEXT=/s/=.*/="rustc 1.0.0"/',
        "the kernel needs exactly rustc 1.0.0",
        "sudo apt-get update && sudo apt-get install rustc",
    ),
    WITHOUT_SOURCE,
]


def add(system: System, release: str, config_edit: str = "") -> str:
    """Installs a kernel's headers and its C driver, and returns its KDIR."""
    headers, modules = f"/usr/src/linux-headers-{release}", f"/lib/modules/{release}"
    # Not from the system, where DKMS may have moved it away.
    driver = system.path(f"/usr{modules}/{C_DRIVER}")
    driver.parent.mkdir(parents=True)
    shutil.copy(kernel.packaged_image().parent / C_DRIVER, driver)
    system.run(f"""
        cp --archive --link /usr/src/linux-headers-{kernel.release()} {headers}
        sed -i '{config_edit}' {headers}/.config
        sed -i 's/{kernel.release()}/{release}/' \\
            {headers}/{{Makefile,.kernelvariables,include/generated/utsrelease.h}}
        ln -s {headers} {modules}/build
        cd /lib/modules/{kernel.release()}
        cp modules.{{builtin*,order}} {modules}
        depmod {release}
    """)
    return f"{modules}/build"


def hooks(stage: str, release: str) -> str:
    """Returns what a linux-image package runs at `stage`, and fails with."""
    return f"linux-run-hooks image {stage} {release} /boot/vmlinuz-{release} -- configure"
