# SPDX-License-Identifier: GPL-2.0
"""The request that failed gets the error, and all others complete once, in posting order."""

import pytest

from tests.support import verbs
from tests.support.firmware import hold_reply, wait_for_held_reply
from tests.support.kernel_client import RcQp, Recv, Send
from tests.support.kernel_client.checks import (
    RECV_IDS,
    SEND_IDS,
    flushed,
    results,
    statuses,
    succeeded,
)
from tests.support.mana import MMQ_ERROR, RECV_ERROR, SEND_ERROR, VendorErr, error_cqe
from tests.support.verbs import UNSIGNALLED, PollContext, QpState, WcOpcode, WcStatus
from tests.support.waiting import eventually

from .common import BAD_LKEY, FENCED, FLUSHED, MTU, RC_BENCH, hold_requests

pytestmark = RC_BENCH


def post_one_of_each(qp, mr):
    qp.post(Recv(100, 2))
    qp.post(
        mr.register(1, UNSIGNALLED),
        mr.write(2, send_flags=UNSIGNALLED),
        mr.read(3),
        mr.invalidate(4, FENCED),
        mr.invalidate(5, UNSIGNALLED),
        Send(6),
    )


def assert_all_flushed(wcs):
    assert statuses(wcs, SEND_IDS) == [(id, FLUSHED) for id in range(1, 7)]
    assert statuses(wcs, RECV_IDS) == [(100, FLUSHED), (101, FLUSHED)]


@pytest.mark.parametrize("budget", [1, 16])
def test_a_failed_transfer_follows_the_successes_and_precedes_the_flush(
    device, qp, target, mr, budget
):
    device.request("fail_send", qp, code=SEND_ERROR, nth=4, packet=1)
    qp.post(Recv(100))
    qp.post(
        target.write(1, count=2),
        target.read(3, send_flags=UNSIGNALLED),
        target.write(4, length=3 * MTU, send_flags=UNSIGNALLED),
        mr.register(5, verbs.SEND_FENCE),
        target.read(6),
    )
    wcs = qp.cq.collect(6, budget)
    failure = (4, WcStatus.LOC_PROT_ERR, SEND_ERROR)
    assert results(wcs, SEND_IDS) == [*succeeded(1, 2), failure, *flushed(5, 6)]
    assert statuses(wcs, RECV_IDS) == [(100, FLUSHED)]
    assert qp.query()["qp_state"] == QpState.ERR


def test_failed_and_flushed_requests_complete_with_their_own_opcodes(device, qp, mr):
    """SMC tells a registration's completion from a send's by the opcode, whatever the status."""
    hold_requests(device, qp)
    device.request("fail_send", qp, side="mmq", code=MMQ_ERROR)
    post_one_of_each(qp, mr)
    device.request("release_sends", qp, side="mmq")
    pending_at_the_failure = qp.cq.collect(8)
    post_one_of_each(qp, mr)
    posted_after_it = qp.cq.collect(8)
    opcodes = ("REG_MR", "RDMA_WRITE", "RDMA_READ", "LOCAL_INV", "LOCAL_INV", "SEND")
    for wcs in (pending_at_the_failure, posted_after_it):
        assert WcStatus.SUCCESS not in {wc.status for wc in wcs}
        assert [wc.opcode for wc in wcs if wc.wr_id in SEND_IDS] == [WcOpcode[o] for o in opcodes]


def test_a_reg_mr_whose_cqe_comes_after_a_send_error_is_not_flushed(device, qp, mr):
    device.request("stall_cqes", qp, side="mmq")
    device.request("fail_send", qp, code=SEND_ERROR)
    qp.post(mr.register(1), mr.write(2))
    device.request("release_cqes", qp, side="mmq")
    assert statuses(qp.cq.collect(2)) == [(1, WcStatus.SUCCESS), (2, WcStatus.LOC_PROT_ERR)]


def test_an_unsignalled_reg_mr_before_a_failed_write_has_no_completion(device, qp, mr):
    device.request("fail_send", qp, code=SEND_ERROR)
    qp.post(mr.register(1, UNSIGNALLED), mr.write(2))
    assert statuses(qp.cq.collect(1)) == [(2, WcStatus.LOC_PROT_ERR)]


def test_a_pending_local_inv_is_flushed_when_a_later_send_fails(device, qp, target):
    device.request("hold_sends", qp, side="mmq")
    qp.post(target.invalidate(1), Send(2))
    device.request("fail_now", qp, side="send", code=SEND_ERROR)
    assert statuses(qp.cq.collect(2)) == [(1, FLUSHED), (2, WcStatus.LOC_PROT_ERR)]


def test_a_failed_fenced_local_inv_implies_that_earlier_writes_succeeded(device, qp, target):
    device.request("swallow_cqes", qp, side="send")
    device.request("fail_send", qp, side="mmq", code=MMQ_ERROR)
    qp.post(target.write(1), target.invalidate(2, verbs.SEND_FENCE), target.write(3))
    failure = (2, WcStatus.LOC_PROT_ERR, MMQ_ERROR)
    assert results(qp.cq.collect(3)) == [*succeeded(1), failure, *flushed(3)]


def test_a_failed_unfenced_reg_mr_flushes_earlier_writes(device, qp, target, mr):
    device.request("hold_sends", qp)
    device.request("fail_send", qp, side="mmq", code=MMQ_ERROR)
    qp.post(target.write(1), mr.register(2), target.write(3))
    failure = (2, WcStatus.LOC_PROT_ERR, MMQ_ERROR)
    assert results(qp.cq.collect(3)) == [*flushed(1), failure, *flushed(3)]


def test_a_local_error_of_a_read_flushes_earlier_writes(device, qp, target):
    device.request("hold_sends", qp)
    qp.post(target.write(1), target.read(2), target.read(3))
    device.request(
        "write_cqe", qp, side="read", words=error_cqe(RECV_ERROR, sequence_number=1), count=2
    )
    failure = (2, WcStatus.LOC_ACCESS_ERR, RECV_ERROR)
    assert results(qp.cq.collect(3)) == [*flushed(1), failure, *flushed(3)]


@pytest.mark.parametrize("side", ["send", "mmq", "read"])
def test_an_error_cqe_that_matches_no_request_flushes_all(device, qp, mr, side):
    hold_requests(device, qp)
    post_one_of_each(qp, mr)
    device.request("write_cqe", qp, side=side, words=error_cqe(SEND_ERROR, sequence_number=1000))
    assert_all_flushed(qp.cq.collect(8))
    assert device.qp(qp)["state"] == "err"


def test_a_bad_local_key_is_a_protection_error(qp, target):
    qp.post(target.write(1), target.write(2, sge=BAD_LKEY))
    assert statuses(qp.cq.collect(2)) == [(1, WcStatus.SUCCESS), (2, WcStatus.LOC_PROT_ERR)]


def test_a_message_longer_than_its_buffer_fails_both_ends(qp, peer):
    """The peer's NAK says "invalid request", which Linux and rdma-core report as REM_OP_ERR."""
    peer.post(Recv(100, 2, length=63))
    qp.post(Send(1, 2))
    assert results(qp.cq.collect(2)) == [
        (1, WcStatus.REM_OP_ERR, VendorErr.RX_INVALID_REQ_NAK),
        *flushed(2),
    ]
    assert statuses(peer.cq.collect(2)) == [(100, WcStatus.LOC_LEN_ERR), (101, FLUSHED)]


def test_a_length_beyond_the_buffer_is_an_error(device, qp, peer):
    device.request("false_length", peer, length=129)
    peer.post(Recv(100, length=128))
    qp.post(Send(1))
    assert statuses(peer.cq.collect(1)) == [(100, WcStatus.LOC_LEN_ERR)]


def test_a_forbidden_access_fails_the_responder_with_an_event(qp, peer, mr):
    peer.post(Recv(100))
    qp.post(mr.write(1))
    assert statuses(qp.cq.collect(1)) == [(1, WcStatus.REM_ACCESS_ERR)]
    assert statuses(peer.cq.collect(1)) == [(100, FLUSHED)]
    eventually(lambda: peer.query()["fatal_events"] == 1)


def test_a_request_fails_once_its_retries_are_used_up(cq, peer):
    RcQp(cq).connect(rnr_retry=0).post(Send(1))
    assert statuses(cq.collect(1)) == [(1, WcStatus.RNR_RETRY_EXC_ERR)]
    peer.modify(QpState.RESET)
    RcQp(cq).connect(peer.peer, timeout=1).post(Send(2, 2))
    assert statuses(cq.collect(2)) == [(2, WcStatus.RETRY_EXC_ERR), (3, FLUSHED)]


@pytest.mark.parametrize("budget", [1, 16])
def test_the_error_state_flushes_all_rings_in_posting_order(device, qp, mr, budget):
    hold_requests(device, qp)
    post_one_of_each(qp, mr)
    qp.modify(QpState.ERR)
    assert_all_flushed(qp.cq.collect(8, budget))


def test_successes_that_are_partly_polled_come_before_the_flush(device, qp, target):
    qp.post(target.write(1, count=3))
    assert results(qp.cq.poll(1)) == succeeded(1)
    hold_requests(device, qp)
    qp.post(target.write(4))
    qp.modify(QpState.ERR)
    assert results(qp.cq.collect(3, budget=1)) == [*succeeded(2, 3), *flushed(4)]


def test_a_post_to_a_failed_qp_wakes_its_cq_and_never_runs(device, qp, cq, mr):
    qp.modify(QpState.ERR)
    for events, request in enumerate((mr.register(1, UNSIGNALLED), mr.read(2), Recv(3)), 1):
        cq.arm()
        qp.post(request)
        assert (cq.events(events), results(cq.poll_all())) == (events, flushed(request.wr_id))
    queues = device.qp(qp)
    assert [queues[side]["doorbells"] for side in ("send", "mmq", "recv")] == [0, 0, 0]


def test_a_flush_between_poll_and_arm_is_reported_as_missed(qp, cq, mr):
    qp.modify(QpState.ERR)
    assert cq.poll_all() == []
    qp.post(mr.register(1))
    assert cq.arm(verbs.CQ_NEXT_COMP | verbs.CQ_REPORT_MISSED_EVENTS) == 1


def test_no_request_is_flushed_before_the_device_has_stopped(device, model, qp, target):
    device.request("hold_sends", qp)
    qp.post(target.read(1))
    device.request("write_cqe", qp, side="recv", words=error_cqe(RECV_ERROR))
    hold_reply(model, "modify_qp")
    assert qp.cq.poll(sync=False) == []
    wait_for_held_reply(model)
    assert qp.cq.poll(sync=False) == []
    model.request("release_replies")
    assert results(qp.cq.collect(1)) == flushed(1)


@pytest.mark.parametrize("context", list(PollContext)[1:], ids=lambda context: context.name)
def test_drain_returns_once_all_requests_have_completed(client, device, mr, context):
    """The kernel would warn if the handler of a DIRECT CQ were called."""
    qp = RcQp(client.cq(64, context)).connect()
    hold_requests(device, qp)
    post_one_of_each(qp, mr)
    qp.drain()
    assert_all_flushed(client.completions())


def test_a_ud_qp_can_still_be_drained(client):
    qp = client.qp(client.cq(64, PollContext.SOFTIRQ))
    qp.post(Recv(100))
    qp.post(Send(1, send_flags=UNSIGNALLED))
    qp.drain()
    assert sorted(results(client.completions())) == flushed(1, 100)
