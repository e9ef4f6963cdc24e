# SPDX-License-Identifier: GPL-2.0
"""nvme-rdma and nvmet-rdma, with fio verifying every block."""

import pytest

from tests.support.mana import VendorErr
from tests.support.nvme import DEPTH, Disk

from .device import KERNEL_RC, SendLimiter, use_variant

pytestmark = KERNEL_RC

TARGET, HOST = 0, 1
BLOCKS = DEPTH + 16
# Reads and writes of many sizes at once. It takes over 200 commands.
MIXED = {"mixed": "--randseed=1 --bssplit=4k/40:12k/25:68k/25:260k/10 --verify_backlog=48"}


@pytest.fixture
def disk(bench, audits):
    return Disk(*bench.guests, mib=6)


def finish(bench, disk, audits):
    """Compares the two ends' data, takes the disk down, and returns each end's totals."""
    disk.compare_ends()
    disk.remove()
    totals = [audit.check_totals() for audit in audits]
    assert [bench.model.request("fast_mrs", nic) for nic in (TARGET, HOST)] == [[], []]
    return totals


def test_fio_verifies_each_block_size(bench, audits):
    disk = Disk(*bench.guests, mib=BLOCKS)
    disk.connect(queues=2)
    sizes = [4 << shift for shift in range(9)]
    jobs = {
        f"{kib}k": f"--stonewall --bs={kib}k --size={BLOCKS * kib}k --randseed={kib}"
        for kib in sizes
    }
    results = disk.finish_fio(disk.start_fio(jobs))
    for name in jobs:
        assert results[name]["write"]["total_ios"] == BLOCKS
        assert results[name]["iodepth_level"][str(DEPTH)] > 0
    assert disk.reconnections() == 0

    target, host = finish(bench, disk, audits)
    # Only the writes of 4 KiB travel inside their commands.
    assert target["reads"] >= BLOCKS * (len(sizes) - 1)
    assert target["writes"] >= BLOCKS * len(sizes)
    assert host["reg_mrs"] == host["remote_invs"] + host["local_invs"]
    assert host["remote_invs"] >= BLOCKS * (2 * len(sizes) - 1)


@pytest.mark.parametrize("variant", ["many_cqes", pytest.param("few_cqes", marks=pytest.mark.long)])
def test_fio_verifies_on_other_plausible_devices(bench, model, disk, audits, variant):
    use_variant(model, variant)
    disk.connect(queues=2)
    disk.finish_fio(disk.start_fio(MIXED))
    assert disk.reconnections() == 0
    finish(bench, disk, audits)


@pytest.mark.parametrize(
    ("nic", "op", "arguments", "variant"),
    [
        pytest.param(
            HOST,
            "fail_send",
            {"code": VendorErr.TX_PCIE_WQE},
            "default",
            id="host-send",
            marks=pytest.mark.long,
        ),
        pytest.param(
            HOST,
            "fail_send",
            {"code": VendorErr.TX_RDMA_ATB_CMD_ILLEGAL_CMD, "side": "mmq"},
            "few_cqes",
            id="host-mmq",
        ),
        pytest.param(
            HOST,
            "fail_recv",
            {"code": VendorErr.RX_PCIE},
            "many_cqes",
            id="host-recv",
            marks=pytest.mark.long,
        ),
        pytest.param(
            TARGET,
            "fail_send",
            {"code": VendorErr.TX_PCIE_MSG, "packet": 2},
            "many_cqes",
            id="target",
        ),
        pytest.param(
            TARGET, "fail_recv", {"code": VendorErr.RX_PCIE}, "few_cqes", id="target-recv"
        ),
    ],
)
def test_io_survives_a_failed_request(bench, model, disk, audits, nic, op, arguments, variant):
    use_variant(model, variant)
    disk.connect(queues=1)
    model.request(op, nic, nth=90, **arguments)
    disk.finish_fio(disk.start_fio(MIXED))
    assert disk.reconnections() > 0
    assert finish(bench, disk, audits)[nic]["failed"] > 0


def test_io_survives_a_fatal_event(bench, model, disk, audits):
    disk.connect(queues=1)
    limiter = SendLimiter(model, bench.guests[HOST], sends=160)
    fio = disk.start_fio(MIXED)
    limiter.wait_for_traffic()
    model.request("qp_fatal", HOST)
    disk.finish_fio(fio)
    assert disk.reconnections() > 0
    finish(bench, disk, audits)


@pytest.mark.parametrize(
    ("op", "down", "up", "variant"),
    [
        pytest.param("cut", {"on": True}, {"on": False}, "default", id="silently"),
        pytest.param(
            "link",
            {"up": False},
            {"up": True},
            "few_cqes",
            id="with-an-event",
            marks=pytest.mark.long,
        ),
    ],
)
def test_io_survives_a_cut_link(bench, model, disk, audits, op, down, up, variant):
    use_variant(model, variant)
    disk.connect(queues=1)
    limiter = SendLimiter(model, bench.guests[HOST], sends=160)
    fio = disk.start_fio(MIXED)
    limiter.wait_for_traffic()
    model.request(op, HOST, **down)
    limiter.release()
    disk.wait_for_state("connecting")
    assert fio.status is None
    model.request(op, HOST, **up)
    disk.finish_fio(fio)
    assert disk.reconnections() > 0
    finish(bench, disk, audits)


def test_the_audit_notices_a_lost_and_a_surplus_completion(disk, audits):
    audits[HOST].skip("completions")
    audits[TARGET].skip("posts")
    disk.connect(queues=1)
    disk.remove()
    target, host = (audit.final_totals() for audit in audits)
    assert (host["lost"], host["unexpected"]) == (1, 0)
    assert (target["lost"], target["unexpected"]) == (0, 1)
