# SPDX-License-Identifier: GPL-2.0
"""Recovery from a failed QP must not wait for memory that only I/O on that QP can free."""

import struct
import time
from pathlib import Path

import pytest

from harness import build
from tests.support.nvme import DISK, Disk

from .device import KERNEL_RC

pytestmark = [KERNEL_RC, pytest.mark.bench(cpus=1), pytest.mark.long]

MINUTES = 10
FAILURE_PERIOD_S = 10
SWAP_MIB, FIO_MIB = 320, 8
EXCESS_MIB = 48
"""How much more memory the host uses than it has."""


def counter(guest, file, name):
    return int(guest.run(f"grep -w {name} /proc/{file}").stdout.split()[1])


def partition_table():
    """An MBR with one partition of type 0x82, from sector 8 to `SWAP_MIB`. Sectors have 4 KiB."""
    return struct.pack("<450xB3xII48xH", 0x82, 8, SWAP_MIB * 256 - 8, 0xAA55)


def test_fio_verifies_while_the_host_swaps_to_the_disk_and_its_qps_fail(bench, model):
    bench.reusable = False
    target, host = bench.guests
    target.run("mount -o remount,size=90% /tmp")
    disk = Disk(target, host, mib=SWAP_MIB + FIO_MIB)
    disk.connect(queues=1)
    assert host.run(f"blockdev --getss {DISK}").stdout == "4096\n"
    # The kernel refuses writes to a swap device, so that is a partition, and fio uses the rest.
    host.run(f"dd of={DISK} conv=fsync && partx --add {DISK}", stdin=partition_table())
    host.run(f"mkswap {DISK}p1 && swapon {DISK}p1")
    mib = counter(host, "meminfo", "MemAvailable") // 1024 + EXCESS_MIB
    hog = host.start(f"exec {build.program(Path(__file__).with_name('use_memory.c'))} {mib}")
    hog.wait_for("filled", timeout=300)

    job = f"--offset={SWAP_MIB}m --size={FIO_MIB}m --bssplit=4k/40:68k/40:260k/20"
    job += f" --verify_backlog=48 --time_based --runtime={MINUTES}m --allow_mounted_write=1"
    fio = disk.start_fio({"verify": job})
    swapped_in = counter(host, "vmstat", "pswpin")
    failures, end = 0, time.monotonic() + 60 * MINUTES
    while time.monotonic() < end:
        time.sleep(FAILURE_PERIOD_S)
        assert not fio.status, fio.stderr
        disk.wait_for_state("live")
        model.request("qp_fatal", failures % 2, all=True)
        failures += 1

    (result,) = disk.results(fio).values()
    hog.close_input()
    assert hog.wait().stdout.endswith("intact\n")
    swapped_in = counter(host, "vmstat", "pswpin") - swapped_in
    print(
        f"{failures} failures, {result['read']['total_ios']} blocks, {swapped_in} pages swapped in"
    )
    assert min(result["read"]["total_ios"], swapped_in) > 1000
    assert disk.reconnections() >= failures // 2
