# SPDX-License-Identifier: GPL-2.0
"""Dynamic debug gives the reason for a refused verb, with the value and the limit."""

import errno

import pytest

from tests.support.firmware import set_features
from tests.support.kernel_client import Mr, RcQp, RcSend, Recv, Send, Sge, VerbError
from tests.support.mana import ETHERNET, PAGE, Feature
from tests.support.uverbs import Context, Process
from tests.support.verbs import SEND_INLINE, WR_ATOMIC_WRITE, WR_RDMA_WRITE, QpState, QpType

from .common import BENCH

pytestmark = BENCH

ACCESS_HUGETLB = 1 << 7


def case(name, action, *patterns):
    return pytest.param(action, patterns, id=name)


def on_ethernet(context):
    return Context(context.process, ETHERNET)


def qp_of(context, *arguments, **keywords):
    return context.qp(context.pd(), context.cq(), *arguments, **keywords)


@pytest.mark.parametrize(
    ("verb", "patterns"),
    [
        case(
            "too many SGEs",
            lambda context: qp_of(context, cap=(8, 8, 100, 1)),
            r"max_send_sge 100 is over the device's max_send_sge of \d+",
            "create_qp failed: EPROTO",
        ),
        case(
            "too large a raw QP",
            lambda context: qp_of(on_ethernet(context), QpType.RAW_PACKET, cap=(5000, 0, 1, 0)),
            "max_send_wr 5000 is over the device's max_qp_wr of 2048",
            "create_qp failed: EINVAL",
        ),
        case(
            "too large a ring",
            lambda context: qp_of(context, QpType.UC, sq_size=2**28),
            "a queue of 268435456 bytes is over the limit of 134217728",
        ),
        case(
            "too large a CQ",
            lambda context: context.cq(2**22),
            "cqe 4194304 is over the limit of 2097152",
            "create_cq failed: EINVAL",
        ),
        case(
            "a UD QP",
            lambda context: qp_of(context, QpType.UD),
            "a process cannot create a Ud QP",
        ),
        case(
            "an RC QP on Ethernet",
            lambda context: qp_of(on_ethernet(context)),
            "the Ethernet device serves only raw packet QPs",
        ),
        case(
            "a port that does not exist",
            lambda context: qp_of(on_ethernet(context), QpType.RAW_PACKET, port=7),
            "port 7 is not within 1 to 1",
        ),
        case(
            "a port whose netdev is up",
            lambda context: qp_of(on_ethernet(context), QpType.RAW_PACKET),
            "port 1 is in use: its netdev is up",
        ),
        case(
            "a skipped state",
            lambda context: qp_of(context).modify(QpState.RTS),
            r"QP \d+ did not go from Reset to Rts with attr_mask 0x12e01",
            "modify_qp failed: EPROTO",
        ),
        case(
            "memory that is not mapped",
            lambda context: context.mr(context.pd(), address=PAGE),
            "cannot pin 4096 bytes at address 0x1000",
            "reg_user_mr failed: EFAULT",
        ),
        case(
            "an access flag that the device lacks",
            lambda context: context.mr(context.pd(), access=ACCESS_HUGETLB),
            "access 0x80 has flags outside the supported 0x3f",
        ),
        case(
            "a page that is no doorbell",
            lambda context: context.doorbell(offset=3 * PAGE),
            "page offset 3 is not 0",
            "mmap failed: EINVAL",
        ),
    ],
)
def test_a_process_learns_the_reason_for(debug_log, context, verb, patterns):
    with pytest.raises(OSError):
        verb(context)
    debug_log.require(*patterns)


def test_a_process_learns_its_memlock_limit(guest, debug_log):
    limited = f"prlimit --memlock={2 * PAGE} setpriv --bounding-set=-all --inh-caps=-all"
    with Process(guest, limited) as process:
        context = Context(process, "mana_0")
        with pytest.raises(OSError) as raised:
            context.mr(context.pd(), 3 * PAGE)
    assert raised.value.errno == errno.ENOMEM
    debug_log.require("cannot pin 12288 more bytes; RLIMIT_MEMLOCK is 8192")


@pytest.mark.parametrize(
    ("verb", "patterns"),
    [
        case(
            "a send before RTS",
            lambda cq: cq.client.qp(cq, state=QpState.INIT).post(Send(1)),
            r"post_send on QP \d+: the QP has not reached RTS",
        ),
        case(
            "a full SQ",
            lambda cq: cq.client.qp(cq, max_send_wr=4).post(Send(1, 5)),
            "the SQ is full: max_send_wr is 4",
        ),
        case(
            "a full RQ",
            lambda cq: cq.client.qp(cq, max_recv_wr=3).post(Recv(1, 4)),
            r"post_recv on QP \d+: the RQ is full: max_recv_wr is 3",
        ),
        case(
            "too many send SGEs",
            lambda cq: cq.client.qp(cq, max_send_sge=1).post(Send(1), Send(2, num_sge=2)),
            "num_sge 2 is over its max_send_sge of 1",
        ),
        case(
            "too many receive SGEs",
            lambda cq: cq.client.qp(cq, max_recv_sge=2).post(Recv(1, num_sge=3)),
            "num_sge 3 is over its max_recv_sge of 2",
        ),
        case(
            "inline data",
            lambda cq: cq.client.qp(cq).post(Send(1, send_flags=SEND_INLINE)),
            "the WR is inline, and max_inline_data is 0",
        ),
        case(
            "a write on UD",
            lambda cq: cq.client.qp(cq).post(Send(1, opcode=WR_RDMA_WRITE)),
            "opcode 0 is not IB_WR_SEND",
        ),
        case(
            "an atomic",
            lambda cq: RcQp(cq).connect().post(RcSend(1, opcode=WR_ATOMIC_WRITE)),
            "opcode 15 is not supported",
        ),
        case(
            "too long a message",
            lambda cq: RcQp(cq).connect().post(RcSend(1, sge=Sge(length=2**24 + 1))),
            "16777217 bytes are over the max_msg_sz of 16777216",
        ),
        case(
            "a skipped state",
            lambda cq: RcQp(cq).modify(QpState.RTS),
            r"QP \d+ cannot go from Reset to Rts",
        ),
        case(
            "too many SGEs in a QP",
            lambda cq: cq.client.qp(cq, max_recv_sge=16),
            r"an RQ cannot hold \d+ WRs of 16 SGEs",
            r"max_recv_sge 16 is over the device's max_recv_sge of \d+",
        ),
        case(
            "too many pages",
            lambda cq: Mr(cq.client, 505),
            "max_num_sg 505 is not within 1 to 504",
            "alloc_mr failed: EINVAL",
        ),
    ],
)
def test_a_kernel_client_learns_the_reason_for(debug_log, cq, verb, patterns):
    with pytest.raises(VerbError):
        verb(cq)
    debug_log.require(*patterns)


def test_a_refusal_is_silent_without_dynamic_debug(log, context):
    with pytest.raises(OSError):
        context.cq(2**22)
    assert log.lines() == []


@pytest.mark.parametrize(
    ("features", "parameters", "shown"),
    [
        (Feature.LINUX_7_3, "kernel_rc=1", "off, because the firmware lacks 0x4200 EXTENDED_WQES"),
        (Feature.ALL, "kernel_rc=0", "off, because of kernel_rc=0"),
    ],
)
def test_the_probe_says_why_kernel_rc_is_off(
    guest, model, client, log, features, parameters, shown
):
    set_features(guest, model, features, parameters)
    offered = f"features: {features:#x} CLIENT_ERROR_CQE DEV_COUNTERS MULTI_PORTS"
    log.require(f"mana_0: Rust mana_ib on .*, {offered}.*, kernel RC: {shown}")
    caps = guest.run("cat /sys/kernel/debug/mana_ib-*/adapter_caps").stdout
    assert offered in caps and f"kernel_rc: {shown}" in caps

    guest.run("echo module mana_ib +p >/proc/dynamic_debug/control")
    client.clear()
    with pytest.raises(VerbError):
        RcQp(client.cq())
    log.require(f"kernel RC is {shown}")
    set_features(guest, model, Feature.ALL)
    log.require("kernel RC: on")
