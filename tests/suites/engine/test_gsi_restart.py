# SPDX-License-Identifier: GPL-2.0
"""The MAD layer never resets QP 1, so the driver has to keep it running."""

import pytest

from tests.support.firmware import hold_reply, times_sent, wait_for_held_reply
from tests.support.kernel_client import Send
from tests.support.mana import FAILED, RECV_ERROR, SEND_ERROR, error_cqe
from tests.support.verbs import QP1_QKEY, QpState, WcOpcode, WcStatus
from tests.support.waiting import eventually

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")

MAD_RECEIVES = 512
RECV_WQE_SIZE = 64
RESTART_PERIOD = 0.25


def qps_created(model):
    return times_sent(model, "create_ud_qp")


def collect_mads(client, sends, receives):
    """Waits for completions. Returns the statuses of the sends, and the tags that arrived."""
    wcs = client.completions(sends + receives)
    sent = [(wc.wr_id, wc.status) for wc in wcs if wc.opcode == WcOpcode.SEND]
    return sent, [wc.tag for wc in wcs if wc.opcode == WcOpcode.RECV]


def assert_healthy(client, device, gsi):
    client.send_mads(900)
    assert collect_mads(client, 1, 1) == ([(900, WcStatus.SUCCESS)], [900])
    eventually(lambda: gsi.query()["qp_state"] == QpState.RTS)

    def posted():
        queue = device.qp(gsi)["recv"]
        return (queue["producer"] - queue["consumer"]) // RECV_WQE_SIZE

    eventually(lambda: posted() == MAD_RECEIVES)


def test_a_failed_mad_does_not_affect_later_ones(client, device, gsi):
    device.request("hold_sends", gsi)
    client.send_mads(1, 3)
    device.request("fail_send", gsi, code=SEND_ERROR)
    device.request("release_sends", gsi)
    sent = [(1, WcStatus.LOC_PROT_ERR), (2, WcStatus.SUCCESS), (3, WcStatus.SUCCESS)]
    assert collect_mads(client, 3, 2) == (sent, [2, 3])
    assert_healthy(client, device, gsi)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("qp_fatal", {}),
        ("fail_now", {"side": "recv", "code": RECV_ERROR}),
        ("write_cqe", {"side": "recv", "words": error_cqe(RECV_ERROR)}),
    ],
    ids=["fatal event", "receive error", "error CQE of a running QP"],
)
def test_pending_mads_go_out_once_after_a_failure(client, device, gsi, op, arguments):
    device.request("hold_sends", gsi)
    client.send_mads(1, 3)
    device.request(op, gsi, **arguments)
    assert collect_mads(client, 3, 3) == ([(id, WcStatus.SUCCESS) for id in (1, 2, 3)], [1, 2, 3])
    assert_healthy(client, device, gsi)


@pytest.mark.parametrize("length", [257, 1024])
def test_an_oversized_datagram_does_not_stop_the_qp(client, model, device, gsi, cq, length):
    sender = client.qp(cq)
    before = qps_created(model), device.qp(gsi)["receives"]
    sender.post(Send(1, 3, to=gsi.peer, length=length, remote_qkey=QP1_QKEY))
    assert [wc.status for wc in cq.collect(3)] == [WcStatus.SUCCESS] * 3
    assert (qps_created(model), device.qp(gsi)["receives"] - 3) == before
    assert_healthy(client, device, gsi)


def test_qp_1_works_if_the_firmware_refuses_the_overflow_sge(client, guest, model):
    guest.unload_driver()
    client.clear()
    model.request("command_fault", command="create_ud_qp", status=FAILED)
    guest.load_driver("rust")

    gsi, cq, before = client.gsi(), client.cq(), qps_created(model)
    client.qp(cq).post(Send(1, to=gsi.peer, length=512, remote_qkey=QP1_QKEY))
    # One QP is the sender, and one replaces QP 1.
    eventually(lambda: qps_created(model) == before + 2)
    client.send_mads(2)
    assert collect_mads(client, 1, 1) == ([(2, WcStatus.SUCCESS)], [2])

    guest.unload_driver()
    guest.load_driver("rust")


def test_a_refused_restart_is_retried_after_a_delay(client, guest, model, device, gsi):
    before = qps_created(model)
    model.request("command_fault", command="create_ud_qp", count=0, status=FAILED)
    device.request("qp_fatal", gsi)
    eventually(lambda: qps_created(model) >= before + 4)
    assert gsi.query()["qp_state"] == QpState.ERR
    client.send_mads(1)
    model.request("clear_faults")
    assert collect_mads(client, 1, 1) == ([(1, WcStatus.SUCCESS)], [1])
    assert_healthy(client, device, gsi)

    # Use the guest's clock, by which the driver's timer runs.
    start = float(guest.run("cut -d' ' -f1 /proc/uptime").stdout)
    before = qps_created(model)
    model.request("command_fault", command="create_ud_qp", count=4, status=FAILED)
    device.request("qp_fatal", gsi)
    eventually(lambda: qps_created(model) == before + 5)
    assert float(guest.run("cut -d' ' -f1 /proc/uptime").stdout) - start >= 4 * RESTART_PERIOD
    assert_healthy(client, device, gsi)


def test_a_mad_that_is_pending_at_two_failures_is_flushed(client, model, device, gsi):
    """That MAD may be the cause of the failures, so the driver must not send it a third time."""
    device.request("hold_sends", gsi)
    client.send_mads(1)
    hold_reply(model, "create_ud_qp")
    device.request("qp_fatal", gsi)
    wait_for_held_reply(model)
    # The new QP exists, but the driver cannot post the MAD to it before it gets the reply.
    model.request("hold_sends", qp=gsi.qpn)
    model.request("release_replies")
    eventually(lambda: device.qp(gsi)["send"]["producer"])
    device.request("qp_fatal", gsi)
    assert collect_mads(client, 1, 0) == ([(1, WcStatus.WR_FLUSH_ERR)], [])
    assert_healthy(client, device, gsi)


def test_a_restart_waits_until_the_mad_layer_has_polled(client, guest, device, gsi):
    """A restart that went ahead would send a completed MAD again, and lose received ones."""

    def timed_out_attempts():
        return guest.dmesg().count("does not restart: ETIMEDOUT")

    before, receives = timed_out_attempts(), device.qp(gsi)["receives"]
    client.call("block_mad_polling")
    client.send_mads(1)
    early = client.completions(1)
    client.send_mads(2)
    eventually(lambda: device.qp(gsi)["receives"] == receives + 2)
    device.request("qp_fatal", gsi)
    eventually(lambda: timed_out_attempts() > before)
    client.call("block_mad_polling", block=0)

    wcs = early + client.completions(4 - len(early))
    expected = [(wr_id, opcode) for wr_id in (1, 2) for opcode in (WcOpcode.SEND, WcOpcode.RECV)]
    assert sorted((wc.wr_id, wc.opcode) for wc in wcs) == expected
    eventually(lambda: gsi.query()["qp_state"] == QpState.RTS)
    assert device.qp(gsi)["send"]["producer"] == 0
    assert_healthy(client, device, gsi)


def test_unloading_flushes_the_mads_of_a_qp_that_cannot_restart(client, guest, model, device, gsi):
    before = qps_created(model)
    model.request("command_fault", command="create_ud_qp", count=0, status=FAILED)
    device.request("qp_fatal", gsi)
    eventually(lambda: qps_created(model) > before)
    client.send_mads(1, 2)
    guest.unload_driver()
    assert collect_mads(client, 2, 0) == ([(id, WcStatus.WR_FLUSH_ERR) for id in (1, 2)], [])
    model.request("clear_faults")
    guest.load_driver("rust")
