# SPDX-License-Identifier: GPL-2.0
"""An NVMe host whose DMA goes through bounce buffers, as in a confidential VM."""

import errno
from pathlib import Path

import pytest

from harness.guest import NETDEV
from tests.support.nvme import DISK, Disk
from tests.support.uverbs import open_rnic

from .device import KERNEL_RC

# Not the target: nvmet-rdma fills its buffers after it has mapped them.
BOUNCING_HOST = pytest.mark.bench(cpus=1, guest_kernel_arguments={1: ["swiotlb=force"]})
pytestmark = [KERNEL_RC, BOUNCING_HOST]

ALIGN_MASK = Path(__file__).with_name("align_mask")
UNALIGNED = {"unaligned": "--bsrange=4k-252k --iomem_align=512 --size=4m"}
# Huge pages are contiguous, so each request is one mapping.
LARGE = {"large": "--bs=1m --iodepth=2 --size=4m --iomem=shmhuge"}


@pytest.fixture
def host(bench):
    bench.guests[1].run("echo 8 >/proc/sys/vm/nr_hugepages")
    return bench.guests[1]


def test_a_process_cannot_register_memory(host, model):
    """The device would use a copy, so the RDMA core refuses."""
    with open_rnic(host) as context:
        pd = context.pd()
        before = model.objects(host.index)
        with pytest.raises(OSError) as raised:
            context.mr(pd)
        assert raised.value.errno == errno.EIO
        assert model.objects(host.index) == before


def test_requests_fit_a_bounce_buffer(bench, host):
    disk = Disk(*bench.guests, mib=4)
    disk.connect(queues=1)
    disk.finish_fio(disk.start_fio(LARGE))
    disk.compare_ends()
    assert "swiotlb buffer is full" not in host.dmesg()
    disk.remove()


def unaligned_io(host):
    """Runs unaligned_io.py, and returns its verdict."""
    script = Path(__file__).with_name("unaligned_io.py")
    return host.run(f"python3 -I -S {script} {DISK}").stdout.strip()


def test_unaligned_io_fails_cleanly_until_mana_ko_sets_an_alignment_mask(bench, host):
    assert "must use whole, aligned pages" in host.dmesg()
    disk = Disk(*bench.guests, mib=4)
    disk.connect(queues=1)
    assert unaligned_io(host) == "EIO"
    assert "Failed to map data (-22)" in host.dmesg()
    assert disk.reconnections() == 0
    disk.compare_ends()
    disk.remove()

    bench.reusable = False
    parameters, _ = host.driver_options
    host.unload_driver()
    host.run(f"ip link set {NETDEV} down")
    host.load_kmod(ALIGN_MASK)
    host.start_network().wait()
    host.load_driver("rust", parameters)

    disk = Disk(*bench.guests, mib=4)
    disk.connect(queues=1)
    assert unaligned_io(host) == "intact"
    for jobs in (UNALIGNED, LARGE):
        disk.finish_fio(disk.start_fio(jobs))
    disk.compare_ends()
    disk.remove()
