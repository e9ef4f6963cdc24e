# SPDX-License-Identifier: GPL-2.0
"""The MAD layer never resets QP 1, so the driver has to keep it running."""

import pytest

from tests.suites.engine.common import DEBUG_BENCH, RECV_FAULT, SEND_FAULT
from tests.support.kernel_client import Opcode, Send, State, Status, eventually

pytestmark = DEBUG_BENCH

MAD_RECEIVES = 512
RECV_WQE = 64
QP1_QKEY = 0x80010000
ERROR_CQE = 34
RESTART_PERIOD = 0.25


@pytest.fixture
def gsi(client):
    return client.gsi()


def creations(model):
    return next(it["count"] for it in model.request("commands") if it["name"] == "create_ud_qp")


def outcome(client, sends, receives):
    """Waits for so many completions, and returns how the sends ended and which MADs arrived."""
    wcs = client.completions(sends + receives)
    ended = [(wc.id, wc.status) for wc in wcs if wc.opcode == Opcode.SEND]
    return ended, [wc.tag for wc in wcs if wc.opcode == Opcode.RECV]


def assert_healthy(client, device, gsi):
    client.send_mads(900)
    assert outcome(client, 1, 1) == ([(900, Status.SUCCESS)], [900])
    eventually(lambda: gsi.query()["state"] == State.RTS)

    def posted():
        queue = device.qp(gsi)["recv"]
        return (queue["producer"] - queue["consumer"]) // RECV_WQE

    eventually(lambda: posted() == MAD_RECEIVES)


def test_a_failed_mad_costs_that_mad_alone(client, device, gsi):
    device.fault("hold_sends", gsi)
    client.send_mads(1, 3)
    device.fault("fail_send", gsi, code=SEND_FAULT)
    device.fault("release_sends", gsi)
    ended = [(1, Status.LOC_PROT_ERR), (2, Status.SUCCESS), (3, Status.SUCCESS)]
    assert outcome(client, 3, 2) == (ended, [2, 3])
    assert_healthy(client, device, gsi)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("qp_fatal", {}),
        ("fail_now", {"side": "recv", "code": RECV_FAULT}),
        ("write_cqe", {"side": "recv", "words": [ERROR_CQE | RECV_FAULT << 8]}),
    ],
    ids=["fatal event", "receive error", "error CQE of a running QP"],
)
def test_pending_mads_go_out_once_after_a_failure(client, device, gsi, op, arguments):
    device.fault("hold_sends", gsi)
    client.send_mads(1, 3)
    device.fault(op, gsi, **arguments)
    assert outcome(client, 3, 3) == ([(id, Status.SUCCESS) for id in (1, 2, 3)], [1, 2, 3])
    assert_healthy(client, device, gsi)


@pytest.mark.parametrize("length", [257, 1024])
def test_an_oversized_datagram_does_not_stop_the_qp(client, model, device, gsi, cq, length):
    sender = client.qp(cq)
    before = creations(model), device.qp(gsi)["receives"]
    sender.post(Send(1, 3, to=gsi.peer, length=length, qkey=QP1_QKEY))
    assert [wc.status for wc in cq.collect(3)] == [Status.SUCCESS] * 3
    assert (creations(model), device.qp(gsi)["receives"] - 3) == before
    assert_healthy(client, device, gsi)


def test_qp_1_does_without_an_overflow_buffer_that_the_firmware_refuses(client, guest, model):
    guest.unload_driver()
    client.clear()
    model.request("command_fault", command="create_ud_qp", status=1)
    guest.load_driver("rust")

    gsi, cq, before = client.gsi(), client.cq(), creations(model)
    client.qp(cq).post(Send(1, to=gsi.peer, length=512, qkey=QP1_QKEY))
    # One QP is the sender, and one replaces QP 1.
    eventually(lambda: creations(model) == before + 2)
    client.send_mads(2)
    assert outcome(client, 1, 1) == ([(2, Status.SUCCESS)], [2])

    guest.unload_driver()
    guest.load_driver("rust")


def test_a_restart_that_the_firmware_refuses_is_tried_again_but_not_at_once(
    client, guest, model, device, gsi
):
    before = creations(model)
    model.request("command_fault", command="create_ud_qp", count=0, status=1)
    device.fault("qp_fatal", gsi)
    eventually(lambda: creations(model) >= before + 4)
    assert gsi.query()["state"] == State.ERR
    client.send_mads(1)
    model.request("clear_faults")
    assert outcome(client, 1, 1) == ([(1, Status.SUCCESS)], [1])
    assert_healthy(client, device, gsi)

    # The guest's own clock cannot run early, however busy the host is.
    start = float(guest.run("cut -d' ' -f1 /proc/uptime").stdout)
    before = creations(model)
    model.request("command_fault", command="create_ud_qp", count=4, status=1)
    device.fault("qp_fatal", gsi)
    eventually(lambda: creations(model) == before + 5)
    assert float(guest.run("cut -d' ' -f1 /proc/uptime").stdout) - start >= 4 * RESTART_PERIOD
    assert_healthy(client, device, gsi)


def test_a_mad_that_is_pending_at_two_failures_is_flushed(client, model, device, gsi):
    """It may be what makes the device fail."""
    device.fault("hold_sends", gsi)
    client.send_mads(1)
    before = creations(model)
    model.request("command_fault", command="create_ud_qp", delay_ms=1000)
    device.fault("qp_fatal", gsi)
    eventually(lambda: creations(model) > before)
    device.fault("hold_sends", gsi)
    eventually(lambda: device.qp(gsi)["send"]["producer"])
    device.fault("qp_fatal", gsi)
    assert outcome(client, 1, 0) == ([(1, Status.WR_FLUSH_ERR)], [])
    assert_healthy(client, device, gsi)


def test_unloading_ends_the_mads_of_a_qp_that_does_not_restart(client, guest, model, device, gsi):
    before = creations(model)
    model.request("command_fault", command="create_ud_qp", count=0, status=1)
    device.fault("qp_fatal", gsi)
    eventually(lambda: creations(model) > before)
    client.send_mads(1, 2)
    guest.unload_driver()
    assert outcome(client, 2, 0) == ([(id, Status.WR_FLUSH_ERR) for id in (1, 2)], [])
    model.request("clear_faults")
    guest.load_driver("rust")
