# SPDX-License-Identifier: GPL-2.0
"""Guests that boot from an installed system, where only udev loads drivers."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import host, kernel, roots, sandbox, workloads
from harness.bench import Bench, boot
from harness.guest import Guest
from harness.settings import CHECKOUT

from .system import System

(VERSION,) = re.findall(r"\Amana-ib \((.+?)\)", (CHECKOUT / "debian/changelog").read_text())


@contextmanager
def booted(system: System, **setup: Any) -> Iterator[Bench]:
    """Boots one guest, and checks the bench afterwards."""
    with boot(None, system=system.root, userland="old", cpus=1, **setup) as bench:
        with bench.explaining():
            yield bench
        bench.check()


@contextmanager
def booted_enforcing(system: System, certificates: list[Path], folder: Path) -> Iterator[Bench]:
    """Boots Debian's signed image with `module.sig_enforce=1`, and `certificates` in UEFI's db."""
    uefi, variables = roots.uefi(), folder / "variables.fd"
    enrol = ["virt-fw-vars", "--input=/usr/share/OVMF/OVMF_VARS_4M.fd", f"--output={variables}"]
    for certificate in certificates:
        enrol += ["--add-db", str(uuid.uuid4()), str(certificate)]
    host.run(sandbox.command(uefi, enrol))

    firmware = uefi / "usr/share/OVMF/OVMF_CODE_4M.fd"
    qemu = ["-kernel", str(kernel.packaged_image())]
    qemu += ["-drive", f"if=pflash,format=raw,readonly=on,file={firmware}"]
    qemu += ["-drive", f"if=pflash,format=raw,file={variables}"]
    with booted(system, kernel_arguments=["module.sig_enforce=1"], qemu_arguments=qemu) as bench:
        yield bench


def picked(system: System, release: str | None = None) -> str:
    """Returns the file that modprobe would load, within its kernel's folder."""
    release = release or kernel.release()
    return system.run(f"modinfo -k {release} -n mana_ib").stdout.strip().split(f"{release}/")[1]


def report_sections(report: str) -> dict[str, str]:
    """Splits the output of `mana-ib report` at its headings."""
    return dict(re.findall(r"^== (.+)\n((?:(?!== ).*\n)*)", report, re.MULTILINE))


def wait_for_gid(guest: Guest) -> None:
    """Waits for the GID of the guest's address, on a device that udev may have renamed."""
    guest.wait_until("grep -qs ffff:c000:0201 /sys/class/infiniband/*/ports/1/gids/*")


def working_driver(guest: Guest) -> str:
    """Runs rping, and returns whose driver served it: "rust" or "c"."""
    guest.run("test -d /sys/module/mana_ib")
    wait_for_gid(guest)
    assert "PORT_ACTIVE" in guest.run("ibv_devinfo").stdout
    workloads.rping(guest, guest)
    return "rust" if "O" in guest.run("cat /sys/module/mana_ib/taint").stdout else "c"
