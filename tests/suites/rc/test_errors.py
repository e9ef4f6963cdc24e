# SPDX-License-Identifier: GPL-2.0
"""A failure falls on the right request, and all others end once, in posting order."""

import time

import pytest

from tests.suites.engine.common import (
    RECV_FAULT,
    SEND_FAULT,
    UNSIGNALLED,
    endings,
    flushed,
    succeeded,
)
from tests.suites.rc.common import (
    FLUSHED,
    KEY_FAULT,
    MTU,
    RC_BENCH,
    RECEIVES,
    SENDS,
    error_cqe,
    statuses,
)
from tests.support.kernel_client import (
    Context,
    RcQp,
    Recv,
    Send,
    Sge,
    State,
    Status,
    eventually,
    verbs,
)

pytestmark = RC_BENCH

FENCED = verbs.SEND_FENCE | verbs.SEND_SIGNALED
BAD_KEY = Sge(key=0xBAD00)


def hold(device, qp):
    for side in ("send", "mmq"):
        device.fault("hold_sends", qp, side=side)


def post_one_of_each(qp, mr):
    qp.post(Recv(100, 2))
    qp.post(
        mr.register(1, UNSIGNALLED),
        mr.write(2, flags=UNSIGNALLED),
        mr.read(3),
        mr.invalidate(4, FENCED),
        mr.invalidate(5, UNSIGNALLED),
        Send(6),
    )


def assert_all_flushed(wcs):
    assert statuses(wcs, SENDS) == [(id, FLUSHED) for id in range(1, 7)]
    assert statuses(wcs, RECEIVES) == [(100, FLUSHED), (101, FLUSHED)]


@pytest.mark.parametrize("budget", [1, 16])
def test_a_failed_transfer_follows_the_successes_and_precedes_the_flush(
    device, qp, target, mr, budget
):
    device.fault("fail_send", qp, code=SEND_FAULT, nth=4, packet=1)
    qp.post(Recv(100))
    qp.post(
        target.write(1, count=2),
        target.read(3, flags=UNSIGNALLED),
        target.write(4, length=3 * MTU, flags=UNSIGNALLED),
        mr.register(5, verbs.SEND_FENCE),
        target.read(6),
    )
    wcs = qp.cq.collect(6, budget)
    failure = (4, Status.LOC_PROT_ERR, SEND_FAULT)
    assert endings(wcs, SENDS) == [*succeeded(1, 2), failure, *flushed(5, 6)]
    assert statuses(wcs, RECEIVES) == [(100, FLUSHED)]
    assert qp.query()["state"] == State.ERR


def test_a_registration_whose_cqe_follows_a_transfers_error_is_not_flushed(device, qp, mr):
    device.fault("stall_cqes", qp, side="mmq")
    device.fault("fail_send", qp, code=SEND_FAULT)
    qp.post(mr.register(1), mr.write(2))
    device.fault("release_cqes", qp, side="mmq")
    assert statuses(qp.cq.collect(2)) == [(1, Status.SUCCESS), (2, Status.LOC_PROT_ERR)]


def test_an_unsignalled_registration_before_a_failed_transfer_ends_in_silence(device, qp, mr):
    device.fault("fail_send", qp, code=SEND_FAULT)
    qp.post(mr.register(1, UNSIGNALLED), mr.write(2))
    assert statuses(qp.cq.collect(1)) == [(2, Status.LOC_PROT_ERR)]


def test_a_key_is_not_reported_invalid_because_a_later_transfer_failed(device, qp, target):
    device.fault("hold_sends", qp, side="mmq")
    qp.post(target.invalidate(1), Send(2))
    device.fault("fail_now", qp, side="send", code=SEND_FAULT)
    assert statuses(qp.cq.collect(2)) == [(1, FLUSHED), (2, Status.LOC_PROT_ERR)]


def test_a_fenced_key_change_that_fails_shows_that_earlier_transfers_succeeded(device, qp, target):
    device.fault("swallow_cqes", qp, side="send")
    device.fault("fail_send", qp, side="mmq", code=KEY_FAULT)
    qp.post(target.write(1), target.invalidate(2, verbs.SEND_FENCE), target.write(3))
    failure = (2, Status.LOC_PROT_ERR, KEY_FAULT)
    assert endings(qp.cq.collect(3)) == [*succeeded(1), failure, *flushed(3)]


def test_an_unfenced_key_change_that_fails_shows_nothing_of_them(device, qp, target, mr):
    device.fault("hold_sends", qp)
    device.fault("fail_send", qp, side="mmq", code=KEY_FAULT)
    qp.post(target.write(1), mr.register(2), target.write(3))
    failure = (2, Status.LOC_PROT_ERR, KEY_FAULT)
    assert endings(qp.cq.collect(3)) == [*flushed(1), failure, *flushed(3)]


def test_an_error_in_the_buffers_of_a_read_shows_nothing_of_earlier_transfers(device, qp, target):
    device.fault("hold_sends", qp)
    qp.post(target.write(1), target.read(2), target.read(3))
    device.fault("write_cqe", qp, side="read", words=error_cqe(RECV_FAULT, number=1), count=2)
    failure = (2, Status.LOC_ACCESS_ERR, RECV_FAULT)
    assert endings(qp.cq.collect(3)) == [*flushed(1), failure, *flushed(3)]


@pytest.mark.parametrize("side", ["send", "mmq", "read"])
def test_an_error_cqe_that_fits_no_request_blames_none(device, qp, mr, side):
    hold(device, qp)
    post_one_of_each(qp, mr)
    device.fault("write_cqe", qp, side=side, words=error_cqe(SEND_FAULT, number=1000))
    assert_all_flushed(qp.cq.collect(8))
    assert device.qp(qp)["state"] == "err"


def test_a_bad_local_key_is_a_protection_error(qp, target):
    qp.post(target.write(1), target.write(2, sge=BAD_KEY))
    assert statuses(qp.cq.collect(2)) == [(1, Status.SUCCESS), (2, Status.LOC_PROT_ERR)]


def test_a_message_that_outgrows_its_buffer_fails_both_ends(qp, peer):
    """The peer's NAK says "invalid request", which Linux and rdma-core report as REM_OP_ERR."""
    peer.post(Recv(100, 2, length=63))
    qp.post(Send(1, 2))
    assert endings(qp.cq.collect(2)) == [(1, Status.REM_OP_ERR, 0x161), *flushed(2)]
    assert statuses(peer.cq.collect(2)) == [(100, Status.LOC_LEN_ERR), (101, FLUSHED)]


def test_a_length_beyond_the_buffer_is_an_error(device, qp, peer):
    device.fault("false_length", peer, length=129)
    peer.post(Recv(100, length=128))
    qp.post(Send(1))
    assert statuses(peer.cq.collect(1)) == [(100, Status.LOC_LEN_ERR)]


def test_a_forbidden_access_fails_the_responder_with_an_event(qp, peer, mr):
    peer.post(Recv(100))
    qp.post(mr.write(1))
    assert statuses(qp.cq.collect(1)) == [(1, Status.REM_ACCESS_ERR)]
    assert statuses(peer.cq.collect(1)) == [(100, FLUSHED)]
    eventually(lambda: peer.query()["fatal_events"] == 1)


def test_a_request_fails_once_its_retries_are_used_up(cq, peer):
    RcQp(cq).connect(rnr_retries=0).post(Send(1))
    assert statuses(cq.collect(1)) == [(1, Status.RNR_RETRY_EXC_ERR)]
    peer.modify(State.RESET)
    RcQp(cq).connect(peer.peer, ack_timeout=1).post(Send(2, 2))
    assert statuses(cq.collect(2)) == [(2, Status.RETRY_EXC_ERR), (3, FLUSHED)]


@pytest.mark.parametrize("budget", [1, 16])
def test_the_error_state_flushes_all_rings_in_posting_order(device, qp, mr, budget):
    hold(device, qp)
    post_one_of_each(qp, mr)
    qp.modify(State.ERR)
    assert_all_flushed(qp.cq.collect(8, budget))


def test_successes_that_are_half_polled_come_before_the_flush(device, qp, target):
    qp.post(target.write(1, count=3))
    assert endings(qp.cq.poll(1)) == succeeded(1)
    hold(device, qp)
    qp.post(target.write(4))
    qp.modify(State.ERR)
    assert endings(qp.cq.collect(3, budget=1)) == [*succeeded(2, 3), *flushed(4)]


def test_a_post_to_a_failed_qp_wakes_its_cq_and_never_runs(device, qp, cq, mr):
    qp.modify(State.ERR)
    for events, request in enumerate((mr.register(1, UNSIGNALLED), mr.read(2), Recv(3)), 1):
        cq.arm()
        qp.post(request)
        assert (cq.events(events), endings(cq.poll_all())) == (events, flushed(request.id))
    queues = device.qp(qp)
    assert [queues[side]["doorbells"] for side in ("send", "mmq", "recv")] == [0, 0, 0]


def test_flush_work_between_the_poll_and_the_arming_is_reported(qp, cq, mr):
    qp.modify(State.ERR)
    assert cq.poll_all() == []
    qp.post(mr.register(1))
    assert cq.arm(verbs.CQ_NEXT_COMP | verbs.CQ_REPORT_MISSED_EVENTS) == 1


def test_no_buffer_is_given_back_before_the_device_has_stopped(device, model, qp, target):
    device.fault("hold_sends", qp)
    qp.post(target.read(1))
    model.request("command_fault", command="modify_qp", delay_ms=500)
    start = time.monotonic()
    device.fault("write_cqe", qp, side="recv", words=error_cqe(RECV_FAULT))
    assert endings(qp.cq.collect(1)) == flushed(1)
    assert time.monotonic() - start >= 0.5


@pytest.mark.parametrize("context", list(Context)[1:], ids=lambda context: context.name)
def test_drain_returns_once_all_requests_have_ended(client, device, mr, context):
    """The kernel would warn if the handler of a DIRECT CQ were called."""
    qp = RcQp(client.cq(64, context)).connect()
    hold(device, qp)
    post_one_of_each(qp, mr)
    qp.drain()
    assert_all_flushed(client.completions())


def test_a_ud_qp_can_still_be_drained(client):
    qp = client.qp(client.cq(64, Context.SOFTIRQ))
    qp.post(Recv(100))
    qp.post(Send(1, flags=UNSIGNALLED))
    qp.drain()
    assert sorted(endings(client.completions())) == flushed(1, 100)
