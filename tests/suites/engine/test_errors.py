# SPDX-License-Identifier: GPL-2.0
"""Error CQEs, the error state, and draining."""

from errno import ENOMEM, EPROTO

import pytest

from tests.support.firmware import hold_reply, wait_for_held_reply
from tests.support.kernel_client import Recv, Send
from tests.support.kernel_client.checks import (
    RECV_IDS,
    SEND_IDS,
    assert_carries_traffic,
    flushed,
    refused,
    results,
    succeeded,
)
from tests.support.mana import FAILED, RECV_ERROR, SEND_ERROR, VendorErr, error_cqe
from tests.support.verbs import STATES_TO_RTS, UNSIGNALLED, PollContext, QpState, WcOpcode, WcStatus
from tests.support.waiting import eventually

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")


# Every value of `enum mana_error_code`, in hex.
VENDOR_CODES = {
    WcStatus.LOC_LEN_ERR: "005 102 10f",
    WcStatus.LOC_QP_OP_ERR: "109 201 205 209 20a 20b 210 211 215 216 217",
    WcStatus.LOC_PROT_ERR: "143 1c3 202 203 204 206 207 208 220 221 222 223 224 225 226 227",
    WcStatus.LOC_ACCESS_ERR: "10b 183",
    WcStatus.REM_INV_REQ_ERR: "003",
    WcStatus.REM_ACCESS_ERR: "043 083 0c3 162",
    WcStatus.REM_OP_ERR: "161 163",
    WcStatus.RNR_RETRY_EXC_ERR: "164",
    WcStatus.RETRY_EXC_ERR: "1c6",
    WcStatus.FATAL_ERR: "108 10a 10c 111 145 185 1c5 212 213 214 218",
    WcStatus.WR_FLUSH_ERR: "1c7",
    # Unknown codes. An error CQE must not count as a success, even with code 0.
    WcStatus.GENERAL_ERR: "000 001 228 3ff",
}


def test_each_vendor_code_gives_its_status(device, qp, cq):
    expected = [
        (1, status, int(code, 16))
        for status, codes in VENDOR_CODES.items()
        for code in codes.split()
    ]
    found = []
    for _, _, code in expected:
        device.request("fail_send", qp, code=code)
        qp.post(Send(1))
        found += results(cq.poll())
        qp.restart()
    assert found == expected


def test_a_failed_send_fails_the_qp_and_the_rest_is_flushed(device, qp, cq):
    qp.post(Recv(100, 2))
    device.request("fail_send", qp, code=SEND_ERROR, nth=2)
    qp.post(Send(1, 3), Send(4, send_flags=UNSIGNALLED))

    wcs = cq.collect(6)
    failure = (2, WcStatus.LOC_PROT_ERR, SEND_ERROR)
    assert results(wcs, SEND_IDS) == [*succeeded(1), failure, *flushed(3, 4)]
    assert results(wcs, RECV_IDS) == flushed(100, 101)
    assert {wc.qp_id for wc in wcs} == {qp.id}
    eventually(lambda: qp.query()["qp_state"] == QpState.ERR)


def test_a_failed_receive_fails_the_qp_and_the_rest_is_flushed(device, qp, cq, sender):
    device.request("hold_sends", qp)
    qp.post(Send(1, 2))
    qp.post(Recv(100, 3))
    device.request("fail_recv", qp, code=RECV_ERROR, nth=2)
    sender.post(Send(1, 2, to=qp.peer))

    wcs = cq.collect(5)
    failure = (101, WcStatus.LOC_ACCESS_ERR, RECV_ERROR)
    assert results(wcs, RECV_IDS) == [*succeeded(100), failure, *flushed(102)]
    assert results(wcs, SEND_IDS) == flushed(1, 2)
    eventually(lambda: qp.query()["qp_state"] == QpState.ERR)


def test_a_failed_send_completes_even_if_unsignalled(device, qp, cq):
    device.request("fail_send", qp, code=SEND_ERROR)
    qp.post(Send(1, 2, send_flags=UNSIGNALLED))
    assert results(cq.collect(2)) == [(1, WcStatus.LOC_PROT_ERR, SEND_ERROR), *flushed(2)]


def test_a_datagram_longer_than_its_buffer_is_a_length_error(qp, cq, sender):
    qp.post(Recv(100, 2, length=100))
    sender.post(Send(1, to=qp.peer, length=61))
    assert results(cq.collect(2)) == [
        (100, WcStatus.LOC_LEN_ERR, VendorErr.RX_MSG_LEN_OVFL),
        *flushed(101),
    ]


def test_an_error_cqe_makes_the_driver_stop_the_qp_in_the_device(device, qp, cq):
    qp.post(Recv(100))
    device.request("write_cqe", qp, side="recv", words=error_cqe(RECV_ERROR))
    assert device.qp(qp)["state"] == "rts"

    assert results(cq.poll()) == [(100, WcStatus.LOC_ACCESS_ERR, RECV_ERROR)]
    eventually(lambda: device.qp(qp)["state"] == "err")


def test_no_request_is_flushed_before_the_device_has_stopped(device, model, qp, cq):
    qp.post(Recv(100))
    device.request("write_cqe", qp, side="send", words=error_cqe(SEND_ERROR))
    hold_reply(model, "modify_qp")
    assert cq.poll(sync=False) == []
    wait_for_held_reply(model)
    assert cq.poll(sync=False) == []
    model.request("release_replies")
    assert results(cq.collect(1)) == flushed(100)


def test_a_failed_qp_flushes_even_if_the_firmware_refuses_err_and_reset(device, model, qp, cq):
    model.request("command_fault", command="modify_qp", count=2, status=FAILED)
    qp.post(Recv(100))
    device.request("fail_send", qp, code=SEND_ERROR)
    qp.post(Send(1))
    wcs = cq.poll()

    eventually(lambda: model.request("command_faults")[0]["hit"] == 2)
    eventually(lambda: qp.query()["qp_state"] == QpState.ERR)
    qp.post(Send(2))
    wcs += cq.collect(3 - len(wcs))
    assert results(wcs, SEND_IDS) == [(1, WcStatus.LOC_PROT_ERR, SEND_ERROR), *flushed(2)]
    assert results(wcs, RECV_IDS) == flushed(100)


def test_nothing_is_flushed_until_the_firmware_confirms_the_stop(device, model, qp, cq):
    qp.post(Recv(100))
    model.request("command_fault", command="modify_qp", count=0, length=8)
    qp.modify(QpState.ERR)
    qp.post(Recv(101))
    eventually(lambda: model.request("command_faults")[0]["hit"] >= 3)
    assert (cq.poll(), qp.query()["qp_state"]) == ([], QpState.ERR)
    model.request("clear_faults")
    assert results(cq.collect(2)) == flushed(100, 101)


def test_a_healthy_qp_that_the_firmware_will_not_stop_keeps_its_buffers(model, qp, cq):
    qp.post(Recv(100))
    model.request("command_fault", command="modify_qp", count=2, status=FAILED)
    with refused(EPROTO):
        qp.modify(QpState.ERR)
    assert (cq.poll(), qp.query()["qp_state"]) == ([], QpState.RTS)


@pytest.mark.parametrize("unnoticed", [False, True], ids=["healthy", "failed unnoticed"])
def test_drain_works_if_the_firmware_refuses_err_to_err(client, device, model, unnoticed):
    qp = client.qp(client.cq(poll_ctx=PollContext.SOFTIRQ))
    qp.post(Recv(100, 2))
    if unnoticed:
        device.request("swallow_cqes", qp, side="send")
        device.request("fail_now", qp, side="send", code=SEND_ERROR)
    model.request("configure", refuse_err_to_err=True)
    qp.drain()
    qp.drain()
    model.request("configure", refuse_err_to_err=False)
    assert results(client.completions()) == flushed(100, 101)


def test_a_failed_qp_is_stopped_on_a_workqueue_with_a_rescuer(guest, device, model, qp):
    """Storage clients wait for the flush during memory reclaim, when no new worker can start."""
    hold_reply(model, "modify_qp")
    device.request("qp_fatal", qp)
    wait_for_held_reply(model)
    # In a worker's name, a plus sign precedes the workqueue that it is serving.
    guest.run("grep -qs 'kworker/.*+mana_ib' /proc/[0-9]*/comm")
    guest.run("grep -qs '^kworker/R-mana_ib' /proc/[0-9]*/comm")


def test_an_error_cqe_for_an_empty_queue_still_fails_the_qp(device, qp, cq):
    qp.post(Recv(100))
    device.request("fail_now", qp, side="send", code=SEND_ERROR)
    assert results(cq.collect(1)) == flushed(100)
    qp.post(Send(1))
    assert results(cq.poll()) == flushed(1)


def test_a_fatal_event_reaches_the_client_and_the_qp_is_flushed(client, device):
    qp = client.qp(client.cq(poll_ctx=PollContext.WORKQUEUE))
    qp.post(Recv(100, 2))
    device.request("qp_fatal", qp)
    assert results(client.completions(2)) == flushed(100, 101)
    eventually(lambda: qp.query()["fatal_events"] == 1)
    eventually(lambda: qp.query()["qp_state"] == QpState.ERR)


def test_a_late_fatal_event_does_not_fail_the_next_use_of_a_qp(client, device, qp, cq):
    qp.modify(QpState.RESET)
    device.request("qp_fatal", qp, stop=False)
    eventually(lambda: qp.query()["fatal_events"] == 1)
    for state in STATES_TO_RTS:
        qp.modify(state)
    assert_carries_traffic(qp, cq)


def test_the_error_state_flushes_both_queues(device, qp, cq):
    device.request("hold_sends", qp)
    qp.post(Send(1), Send(2, 2, send_flags=UNSIGNALLED), Send(4))
    qp.post(Recv(100, 3))
    qp.modify(QpState.ERR)

    wcs = cq.poll()
    assert results(wcs, SEND_IDS) == flushed(1, 2, 3, 4)
    assert results(wcs, RECV_IDS) == flushed(100, 101, 102)
    assert {(wc.wr_id in SEND_IDS, wc.opcode) for wc in wcs} == {
        (True, WcOpcode.SEND),
        (False, WcOpcode.RECV),
    }
    assert cq.poll() == []


def test_each_queue_is_flushed_to_its_own_cq(client, device, cq):
    recv_cq = client.cq()
    qp = client.qp(cq, recv_cq)
    device.request("hold_sends", qp)
    qp.post(Send(1))
    qp.post(Recv(100))
    qp.modify(QpState.ERR)
    assert (results(recv_cq.poll()), results(cq.poll())) == (flushed(100), flushed(1))


@pytest.mark.parametrize(("request_type", "depth"), [(Send, "max_send_wr"), (Recv, "max_recv_wr")])
def test_posts_in_the_error_state_are_flushed_and_limited_by_the_queue_size(
    qp, cq, request_type, depth
):
    qp.modify(QpState.ERR)
    for _ in range(3):
        with refused(ENOMEM, bad_wr_id=qp.cap[depth]):
            qp.post(request_type(0, qp.cap[depth] + 1))
        assert results(cq.poll()) == flushed(*range(qp.cap[depth]))


def test_each_request_completes_once_if_the_device_also_flushes(device, model, qp, cq):
    device.request("hold_sends", qp)
    qp.post(Send(1, 2))
    qp.post(Recv(100, 2))
    model.request("configure", ud_flush_cqes=True)
    qp.modify(QpState.ERR)
    model.request("configure", ud_flush_cqes=False)
    assert device.cq(qp)["written"] == 2

    wcs = cq.poll()
    assert [wc.wr_id for wc in wcs if wc.wr_id in SEND_IDS] == [1, 2]
    assert [wc.wr_id for wc in wcs if wc.wr_id in RECV_IDS] == [100, 101]
    assert {wc.status for wc in wcs} == {WcStatus.WR_FLUSH_ERR}


@pytest.mark.parametrize(
    "context", sorted(set(PollContext) - {PollContext.MANUAL}), ids=lambda c: c.name
)
def test_drain_returns_once_all_requests_have_completed(client, device, context):
    qp = client.qp(client.cq(poll_ctx=context), client.cq(poll_ctx=context))
    qp.post(Send(1))
    device.request("hold_sends", qp)
    qp.post(Send(2, send_flags=UNSIGNALLED), Send(3))
    qp.post(Recv(100, 3))
    qp.drain()

    wcs = client.completions()
    assert results(wcs, SEND_IDS) == [*succeeded(1), *flushed(2, 3)]
    assert results(wcs, RECV_IDS) == flushed(100, 101, 102)


@pytest.mark.parametrize("state", [QpState.INIT, QpState.RTS], ids=lambda s: s.name)
def test_an_idle_qp_can_be_drained_twice(client, state):
    qp = client.qp(client.cq(poll_ctx=PollContext.SOFTIRQ), state=state)
    qp.drain()
    qp.drain()
    assert qp.query()["qp_state"] == QpState.ERR
    assert client.completions() == []
