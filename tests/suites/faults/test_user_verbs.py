# SPDX-License-Identifier: GPL-2.0
"""User-space contexts, CQs, RC and UC QPs: limits, bad arguments and failed responses."""

import errno
import fcntl
import mmap
import os

import pytest

from tests.support.firmware import traced
from tests.support.mana import PAGE
from tests.support.uverbs import Context, Udata, open_rnic
from tests.support.uverbs.context import RC_ATTR_MASKS
from tests.support.uverbs.process import NO_ACCESS
from tests.support.uverbs.refusal import refused, refused_at_once
from tests.support.verbs import QpAttr, QpState, QpType
from tests.support.waiting import eventually

MAX_SEND_SGE, MAX_RECV_SGE = 30, 15
MAX_QUEUE_BYTES = 128 << 20
DOORBELL_OFFSET_CQ = 0x800
CQ_DOORBELL_ARM, CQ_DOORBELL_TAIL_SHIFT = 1 << 63, 32
# In struct ib_uverbs_query_qp_resp.
QP_STATE_OFFSET = 108


@pytest.fixture
def context(guest):
    with open_rnic(guest) as opened:
        yield opened


def test_a_cq_reports_its_size(context):
    assert context.cq(128).cqe >= 128


def test_a_cq_size_that_wraps_is_refused(bench, context):
    for function in (context, Context(context.process, "manae_0")):
        for entries in (2**26, 2**26 + 64, 2**31 - 1, 2**32 - 1):
            with refused_at_once(bench):
                function.cq(entries)


def test_a_qp_that_the_firmware_finds_too_large_is_refused(bench, context):
    pd, cq = context.pd(), context.cq()
    for qp_type in (QpType.RC, QpType.UC):
        context.qp(pd, cq, qp_type, cap=(8, 8, MAX_SEND_SGE, MAX_RECV_SGE)).destroy()
        for sges in ((MAX_SEND_SGE + 1, 1), (1, MAX_RECV_SGE + 1), (2**28, 1), (1, 2**32 - 1)):
            with refused(bench, errno.EPROTO):
                context.qp(pd, cq, qp_type, cap=(8, 8, *sges))


def test_an_oversized_ring_is_refused_before_it_is_pinned(bench, context):
    pd, cq = context.pd(), context.cq()
    # An attempt to pin this would give EFAULT.
    reserved = context.process.map(2**32, NO_ACCESS)
    for ring in (MAX_QUEUE_BYTES + PAGE, 2**32 - PAGE):
        for qp_type in (QpType.RC, QpType.UC):
            with refused_at_once(bench):
                context.qp(pd, cq, qp_type, sq_size=ring, address=reserved)


def test_an_empty_mr_or_ring_is_refused(bench, context):
    pd, cq = context.pd(), context.cq()
    for address in (context.memory, context.memory + 1):
        with refused_at_once(bench):
            context.mr(pd, 0, address)
        with refused_at_once(bench):
            context.cq(0, address)
        with refused_at_once(bench):
            context.qp(pd, cq, QpType.UC, sq_size=0, address=address)


def test_a_connected_qp_with_an_indirection_table_is_refused(bench, context):
    pd, cq = context.pd(), context.cq()
    table = context.table([context.wq(pd, cq)])
    for qp_type in (QpType.RC, QpType.UC):
        # With max_send_wr = 0, the core passes no send CQ either.
        for max_send_wr in (8, 0):
            with refused(bench):
                context.qp(pd, cq, qp_type, cap=(max_send_wr, 0, 1, 0), table=table)


def test_a_ud_qp_is_refused(bench, context):
    pd, cq = context.pd(), context.cq()
    with refused_at_once(bench, errno.EINVAL, errno.EOPNOTSUPP):
        context.qp(pd, cq, QpType.UD)


def test_the_firmware_decides_whether_a_transition_is_valid(bench, context):
    qp = context.qp(context.pd(), context.cq())
    with refused(bench, errno.EPROTO):
        qp.modify(QpState.RTS)
    qp.modify(QpState.INIT)
    # The specification asks for this attribute, but programs leave it out under the C driver.
    qp.modify(QpState.RTR, RC_ATTR_MASKS[QpState.RTR] & ~QpAttr.MIN_RNR_TIMER)
    assert bench.model.request("qp")["state"] == "rtr"


def test_a_qp_that_the_device_has_failed_is_in_err_until_it_is_reset(model, context):
    qp = context.qp(context.pd(), context.cq())
    for state in RC_ATTR_MASKS:
        qp.modify(state)
    assert qp.query()[QP_STATE_OFFSET] == QpState.RTS
    model.request("qp_fatal", qp=qp.qpn)
    eventually(lambda: qp.query()[QP_STATE_OFFSET] == QpState.ERR)
    for state in (QpState.RESET, QpState.INIT):
        qp.modify(state)
        assert qp.query()[QP_STATE_OFFSET] == state


def test_a_late_fatal_event_does_not_fail_the_next_use_of_a_qp(model, context):
    qp = context.qp(context.pd(), context.cq())
    model.request("qp_fatal", qp=qp.qpn, stop=False)
    assert context.process.read(context.async_fd)
    qp.modify(QpState.INIT)
    assert qp.query()[QP_STATE_OFFSET] == QpState.INIT


def test_the_device_is_given_the_dscp_of_a_traffic_class(bench, context):
    qp = context.qp(context.pd(), context.cq())
    qp.modify(QpState.INIT)
    with traced(bench) as commands:
        qp.modify(QpState.RTR, traffic_class=0x68)
    assert [command.request["dscp"] for command in commands] == [26]


def test_a_context_with_an_unwritable_response_keeps_no_doorbell_page(bench, context):
    for device in ("mana_0", "manae_0"):
        other = Context(context.process, device, allocate=False)
        for _ in range(3):
            context.process.udata = Udata(unwritable="driver")
            with refused(bench, errno.EFAULT):
                other.allocate()
        other.allocate()


def test_nothing_but_one_doorbell_page_can_be_mapped(bench, context):
    context.doorbell()
    for offset in (PAGE, 2 * PAGE, 1 << 32, 1 << 44):
        with refused(bench):
            context.doorbell(offset=offset)
    with refused(bench):
        context.doorbell(2 * PAGE)
    with refused(bench):
        context.doorbell(flags=mmap.MAP_PRIVATE)
    with refused(bench):
        Context(context.process, "mana_0", allocate=False).doorbell()


def test_a_doorbell_page_reaches_only_the_queues_of_its_context(bench, model, context):
    cq, _ = context.cq().response_words
    arm = CQ_DOORBELL_ARM | 64 << CQ_DOORBELL_TAIL_SHIFT | cq
    others = [Context(context.process, device) for device in ("mana_0", "manae_0")]
    for other in others:
        context.process.store(other.doorbell() + DOORBELL_OFFSET_CQ, arm)
        # A command cannot overtake the doorbell.
        other.pd()
        (violation,) = model.take_violations()
        assert "page" in violation
        assert not model.request("cq", cq=cq)["armed"]
    context.process.store(context.doorbell() + DOORBELL_OFFSET_CQ, arm)
    eventually(lambda: model.request("cq", cq=cq)["armed"])


def test_a_cq_whose_creation_fails_leaves_no_event_on_its_channel(model, context):
    process, events = context.process, context.completion_channel()
    process.call("fcntl", events, fcntl.F_SETFL, os.O_NONBLOCK)
    # mana.ko warns of an event for an id that it has never heard of.
    context.cq().destroy()
    model.request("cq_event", count=100_000, interval_us=500)
    for _ in range(10):
        # Faulting in 60 pages before the copy fails leaves time for an event to arrive.
        buffer = process.map(61 * PAGE)
        process.call("munmap", buffer + 60 * PAGE, PAGE)
        process.udata = Udata(outlen=60 * PAGE, at=buffer)
        with pytest.raises(OSError, match="address"):
            context.cq(channel=events)
    model.request("clear_faults")
    with pytest.raises(BlockingIOError):
        process.read(events, 8)


def test_a_misaligned_request_leaves_the_count_of_pinned_pages_true(context):
    """RLIMIT_MEMLOCK is checked against this count, so it must not drop too far."""
    pd, held = context.pd(), context.mr(context.pd(), 8 * PAGE)
    for verb in (
        lambda: context.cq(address=context.memory + 64),
        lambda: context.mr(pd, PAGE, context.memory + 64, iova=0),
        lambda: context.mr(pd, PAGE, context.memory, iova=64),
    ):
        with pytest.raises(OSError):
            verb()
        assert context.process.pinned() == 8
    held.destroy()
