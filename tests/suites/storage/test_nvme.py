# SPDX-License-Identifier: GPL-2.0
"""nvme-rdma and nvmet-rdma, with fio verifying every block."""

import pytest

from tests.suites.storage.device import KERNEL_RC, Brake, answer
from tests.suites.storage.nvme import DEPTH, Disk

pytestmark = KERNEL_RC

TARGET, HOST = 0, 1
BLOCKS = DEPTH + 16
# Reads and writes of many sizes at once. It takes over 200 commands.
MIXED = {"mixed": "--randseed=1 --bssplit=4k/40:12k/25:68k/25:260k/10 --verify_backlog=48"}


@pytest.fixture
def disk(bench, ledgers):
    return Disk(*bench.guests, mib=6)


def finish(bench, disk, ledgers):
    """Compares the two ends' data, takes the disk down, and returns each end's totals."""
    disk.compare_ends()
    disk.remove()
    totals = [ledger.balance() for ledger in ledgers]
    assert [bench.model.request("fast_mrs", nic) for nic in (TARGET, HOST)] == [[], []]
    return totals


def test_fio_verifies_each_block_size(bench, ledgers):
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

    target, host = finish(bench, disk, ledgers)
    # Only the writes of 4 KiB travel inside their commands.
    assert target["reads"] >= BLOCKS * (len(sizes) - 1)
    assert target["writes"] >= BLOCKS * len(sizes)
    assert host["reg_mrs"] == host["remote_invs"] + host["local_invs"]
    assert host["remote_invs"] >= BLOCKS * (2 * len(sizes) - 1)


@pytest.mark.parametrize("answers", ["talkative", "terse"])
def test_fio_verifies_on_other_plausible_devices(bench, model, disk, ledgers, answers):
    answer(model, answers)
    disk.connect(queues=2)
    disk.finish_fio(disk.start_fio(MIXED))
    assert disk.reconnections() == 0
    finish(bench, disk, ledgers)


@pytest.mark.parametrize(
    ("nic", "op", "arguments", "answers"),
    [
        pytest.param(HOST, "fail_send", {"code": 0x205}, "usual", id="host-send"),
        pytest.param(HOST, "fail_send", {"code": 0x227, "side": "mmq"}, "terse", id="host-mmq"),
        pytest.param(HOST, "fail_recv", {"code": 0x10C}, "talkative", id="host-recv"),
        pytest.param(TARGET, "fail_send", {"code": 0x209, "packet": 2}, "talkative", id="target"),
        pytest.param(TARGET, "fail_recv", {"code": 0x10C}, "terse", id="target-recv"),
    ],
)
def test_io_survives_a_failed_request(bench, model, disk, ledgers, nic, op, arguments, answers):
    answer(model, answers)
    disk.connect(queues=1)
    model.request(op, nic, nth=90, **arguments)
    disk.finish_fio(disk.start_fio(MIXED))
    assert disk.reconnections() > 0
    assert finish(bench, disk, ledgers)[nic]["failed"] > 0


def test_io_survives_a_fatal_event(bench, model, disk, ledgers):
    disk.connect(queues=1)
    brake = Brake(model, bench.guests[HOST], sends=160)
    fio = disk.start_fio(MIXED)
    brake.wait_for_traffic()
    model.request("qp_fatal", HOST)
    disk.finish_fio(fio)
    assert disk.reconnections() > 0
    finish(bench, disk, ledgers)


@pytest.mark.parametrize(
    ("op", "down", "up", "answers"),
    [
        pytest.param("cut", {"on": True}, {"on": False}, "usual", id="silently"),
        pytest.param("link", {"up": False}, {"up": True}, "terse", id="with-an-event"),
    ],
)
def test_io_survives_a_cut_link(bench, model, disk, ledgers, op, down, up, answers):
    answer(model, answers)
    disk.connect(queues=1)
    brake = Brake(model, bench.guests[HOST], sends=160)
    fio = disk.start_fio(MIXED)
    brake.wait_for_traffic()
    model.request(op, HOST, **down)
    brake.release()
    disk.wait_for_state("connecting")
    assert fio.status is None
    model.request(op, HOST, **up)
    disk.finish_fio(fio)
    assert disk.reconnections() > 0
    finish(bench, disk, ledgers)


def test_the_ledger_notices_a_lost_and_a_surplus_completion(disk, ledgers):
    ledgers[HOST].skip("completions")
    ledgers[TARGET].skip("posts")
    disk.connect(queues=1)
    disk.remove()
    target, host = (ledger.final_totals() for ledger in ledgers)
    assert (host["lost"], host["unexpected"]) == (1, 0)
    assert (target["lost"], target["unexpected"]) == (0, 1)
