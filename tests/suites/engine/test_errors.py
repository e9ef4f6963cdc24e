# SPDX-License-Identifier: GPL-2.0
"""Error CQEs, the error state, and draining."""

import time
from errno import ENOMEM, EPROTO

import pytest

from tests.suites.engine.common import (
    DEBUG_BENCH,
    RECV_FAULT,
    SEND_FAULT,
    UNSIGNALLED,
    endings,
    flushed,
    refused,
    succeeded,
)
from tests.support.kernel_client import Context, Opcode, Recv, Send, State, Status, eventually

pytestmark = DEBUG_BENCH

SENDS, RECEIVES = range(100), range(100, 200)

VENDOR_CODES = {
    Status.LOC_LEN_ERR: "005 102 10f",
    Status.LOC_QP_OP_ERR: "109 201 205 209 20a 20b 210 211 215 216 217",
    Status.LOC_PROT_ERR: "143 1c3 202 203 204 206 207 208 220 221 222 223 224 225 226 227",
    Status.LOC_ACCESS_ERR: "10b 183",
    Status.REM_INV_REQ_ERR: "003",
    Status.REM_ACCESS_ERR: "043 083 0c3 162",
    Status.REM_OP_ERR: "161 163",
    Status.RNR_RETRY_EXC_ERR: "164",
    Status.RETRY_EXC_ERR: "1c6",
    Status.FATAL_ERR: "108 10a 10c 111 145 185 1c5 212 213 214 218",
    Status.WR_FLUSH_ERR: "1c7",
    # An error CQE must not read as a success, even with the code for one.
    Status.GENERAL_ERR: "000 001 228 3ff",
}


def test_each_vendor_code_gives_its_status(device, qp, cq):
    expected = [
        (1, status, int(code, 16))
        for status, codes in VENDOR_CODES.items()
        for code in codes.split()
    ]
    found = []
    for _, _, code in expected:
        device.fault("fail_send", qp, code=code)
        qp.post(Send(1))
        found += endings(cq.poll())
        qp.restart()
    assert found == expected


def test_a_failed_send_fails_the_qp_and_the_rest_is_flushed(device, qp, cq):
    qp.post(Recv(100, 2))
    device.fault("fail_send", qp, code=SEND_FAULT, nth=2)
    qp.post(Send(1, 3), Send(4, flags=UNSIGNALLED))

    wcs = cq.collect(6)
    failure = (2, Status.LOC_PROT_ERR, SEND_FAULT)
    assert endings(wcs, SENDS) == [*succeeded(1), failure, *flushed(3, 4)]
    assert endings(wcs, RECEIVES) == flushed(100, 101)
    assert {wc.qp for wc in wcs} == {qp.id}
    eventually(lambda: qp.query()["state"] == State.ERR)


def test_a_failed_receive_fails_the_qp_and_the_rest_is_flushed(device, qp, cq, sender):
    device.fault("hold_sends", qp)
    qp.post(Send(1, 2))
    qp.post(Recv(100, 3))
    device.fault("fail_recv", qp, code=RECV_FAULT, nth=2)
    sender.post(Send(1, 2, to=qp.peer))

    wcs = cq.collect(5)
    failure = (101, Status.LOC_ACCESS_ERR, RECV_FAULT)
    assert endings(wcs, RECEIVES) == [*succeeded(100), failure, *flushed(102)]
    assert endings(wcs, SENDS) == flushed(1, 2)
    eventually(lambda: qp.query()["state"] == State.ERR)


def test_a_failed_send_completes_even_if_unsignalled(device, qp, cq):
    device.fault("fail_send", qp, code=SEND_FAULT)
    qp.post(Send(1, 2, flags=UNSIGNALLED))
    assert endings(cq.collect(2)) == [(1, Status.LOC_PROT_ERR, SEND_FAULT), *flushed(2)]


def test_a_datagram_that_outgrows_its_buffer_is_a_length_error(qp, cq, sender):
    qp.post(Recv(100, 2, length=100))
    sender.post(Send(1, to=qp.peer, length=61))
    assert endings(cq.collect(2)) == [(100, Status.LOC_LEN_ERR, 0x102), *flushed(101)]


def test_an_error_cqe_makes_the_driver_stop_the_qp_in_the_device(device, qp, cq):
    qp.post(Recv(100))
    device.fault("write_cqe", qp, side="recv", words=[34 | RECV_FAULT << 8])
    assert device.qp(qp)["state"] == "rts"

    assert endings(cq.poll()) == [(100, Status.LOC_ACCESS_ERR, RECV_FAULT)]
    eventually(lambda: device.qp(qp)["state"] == "err")


def test_no_buffer_is_given_back_before_the_device_has_stopped(device, model, qp, cq):
    qp.post(Recv(100))
    model.request("command_fault", command="modify_qp", delay_ms=500)
    start = time.monotonic()
    device.fault("write_cqe", qp, side="send", words=[34 | SEND_FAULT << 8])
    assert endings(cq.collect(1)) == flushed(100)
    assert time.monotonic() - start >= 0.5


def test_a_failed_qp_flushes_even_if_the_firmware_refuses_err_and_reset(device, model, qp, cq):
    model.request("command_fault", command="modify_qp", count=2, status=1)
    qp.post(Recv(100))
    device.fault("fail_send", qp, code=SEND_FAULT)
    qp.post(Send(1))
    wcs = cq.poll()

    eventually(lambda: model.request("command_faults")[0]["hit"] == 2)
    eventually(lambda: qp.query()["state"] == State.ERR)
    qp.post(Send(2))
    wcs += cq.collect(3 - len(wcs))
    assert endings(wcs, SENDS) == [(1, Status.LOC_PROT_ERR, SEND_FAULT), *flushed(2)]
    assert endings(wcs, RECEIVES) == flushed(100)


def test_nothing_is_flushed_until_the_firmware_confirms_the_stop(device, model, qp, cq):
    qp.post(Recv(100))
    model.request("command_fault", command="modify_qp", count=0, length=8)
    qp.modify(State.ERR)
    qp.post(Recv(101))
    eventually(lambda: model.request("command_faults")[0]["hit"] >= 3)
    assert (cq.poll(), qp.query()["state"]) == ([], State.ERR)
    model.request("clear_faults")
    assert endings(cq.collect(2)) == flushed(100, 101)


def test_a_healthy_qp_that_the_firmware_will_not_stop_keeps_its_buffers(model, qp, cq):
    qp.post(Recv(100))
    model.request("command_fault", command="modify_qp", count=2, status=1)
    with refused(EPROTO):
        qp.modify(State.ERR)
    assert (cq.poll(), qp.query()["state"]) == ([], State.RTS)


@pytest.mark.parametrize("unnoticed", [False, True], ids=["healthy", "failed unnoticed"])
def test_drain_works_if_the_firmware_refuses_err_to_err(client, device, model, unnoticed):
    qp = client.qp(client.cq(context=Context.SOFTIRQ))
    qp.post(Recv(100, 2))
    if unnoticed:
        device.fault("swallow_cqes", qp, side="send")
        device.fault("fail_now", qp, side="send", code=SEND_FAULT)
    model.request("configure", refuse_err_to_err=True)
    qp.drain()
    qp.drain()
    model.request("configure", refuse_err_to_err=False)
    assert endings(client.completions()) == flushed(100, 101)


def test_a_failed_qp_is_stopped_on_a_workqueue_with_a_rescuer(guest, device, model, qp):
    """Storage clients wait for that while they free memory, so it must need no new worker."""
    model.request("command_fault", command="modify_qp", count=0, length=8, delay_ms=500)
    device.fault("qp_fatal", qp)
    # A plus sign marks the workqueue that a worker is serving just now.
    guest.wait_until("grep -qs 'kworker/.*+mana_ib' /proc/[0-9]*/comm")
    guest.run("grep -qs '^kworker/R-mana_ib' /proc/[0-9]*/comm")


def test_an_error_cqe_for_an_empty_queue_still_fails_the_qp(device, qp, cq):
    qp.post(Recv(100))
    device.fault("fail_now", qp, side="send", code=SEND_FAULT)
    assert endings(cq.collect(1)) == flushed(100)
    qp.post(Send(1))
    assert endings(cq.poll()) == flushed(1)


def test_a_fatal_event_reaches_the_client_and_the_qp_is_flushed(client, device):
    qp = client.qp(client.cq(context=Context.WORKQUEUE))
    qp.post(Recv(100, 2))
    device.fault("qp_fatal", qp)
    assert endings(client.completions(2)) == flushed(100, 101)
    eventually(lambda: qp.query()["fatal_events"] == 1)
    eventually(lambda: qp.query()["state"] == State.ERR)


def test_the_error_state_flushes_both_sides(device, qp, cq):
    device.fault("hold_sends", qp)
    qp.post(Send(1), Send(2, 2, flags=UNSIGNALLED), Send(4))
    qp.post(Recv(100, 3))
    qp.modify(State.ERR)

    wcs = cq.poll()
    assert endings(wcs, SENDS) == flushed(1, 2, 3, 4)
    assert endings(wcs, RECEIVES) == flushed(100, 101, 102)
    assert {(wc.id in SENDS, wc.opcode) for wc in wcs} == {
        (True, Opcode.SEND),
        (False, Opcode.RECV),
    }
    assert cq.poll() == []


def test_each_side_is_flushed_to_its_own_cq(client, device, cq):
    recv_cq = client.cq()
    qp = client.qp(cq, recv_cq)
    device.fault("hold_sends", qp)
    qp.post(Send(1))
    qp.post(Recv(100))
    qp.modify(State.ERR)
    assert (endings(recv_cq.poll()), endings(cq.poll())) == (flushed(100), flushed(1))


@pytest.mark.parametrize(("request_type", "depth"), [(Send, "send_wr"), (Recv, "recv_wr")])
def test_later_posts_are_flushed_and_still_bounded(qp, cq, request_type, depth):
    qp.modify(State.ERR)
    for _ in range(3):
        with refused(ENOMEM, bad=qp.cap[depth]):
            qp.post(request_type(0, qp.cap[depth] + 1))
        assert endings(cq.poll()) == flushed(*range(qp.cap[depth]))


def test_a_flush_by_the_device_too_ends_each_request_once(device, model, qp, cq):
    device.fault("hold_sends", qp)
    qp.post(Send(1, 2))
    qp.post(Recv(100, 2))
    model.request("configure", ud_flush_cqes=True)
    qp.modify(State.ERR)
    model.request("configure", ud_flush_cqes=False)
    assert device.cq(qp)["written"] == 2

    wcs = cq.poll()
    assert [wc.id for wc in wcs if wc.id in SENDS] == [1, 2]
    assert [wc.id for wc in wcs if wc.id in RECEIVES] == [100, 101]
    assert {wc.status for wc in wcs} == {Status.WR_FLUSH_ERR}


@pytest.mark.parametrize("context", sorted(set(Context) - {Context.RAW}), ids=lambda c: c.name)
def test_drain_returns_once_all_requests_have_ended(client, device, context):
    qp = client.qp(client.cq(context=context), client.cq(context=context))
    qp.post(Send(1))
    device.fault("hold_sends", qp)
    qp.post(Send(2, flags=UNSIGNALLED), Send(3))
    qp.post(Recv(100, 3))
    qp.drain()

    wcs = client.completions()
    assert endings(wcs, SENDS) == [*succeeded(1), *flushed(2, 3)]
    assert endings(wcs, RECEIVES) == flushed(100, 101, 102)


@pytest.mark.parametrize("state", [State.INIT, State.RTS], ids=lambda s: s.name)
def test_an_idle_qp_can_be_drained_twice(client, state):
    qp = client.qp(client.cq(context=Context.SOFTIRQ), state=state)
    qp.drain()
    qp.drain()
    assert qp.query()["state"] == State.ERR
    assert client.completions() == []
