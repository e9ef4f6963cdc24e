# SPDX-License-Identifier: GPL-2.0
"""The capacity of an RC QP, and the requests that it refuses."""

from errno import EINVAL, ENOMEM, EOPNOTSUPP, EPROTO

import pytest

from tests.support import verbs
from tests.support.firmware import reply_fields
from tests.support.kernel_client import NO_TAG, Mr, RcQp, RcSend, Recv, Send, Sge, VerbError
from tests.support.kernel_client.checks import refused, results, succeeded
from tests.support.mana import FAILED
from tests.support.verbs import UNSIGNALLED, Access, QpState

from .common import RC_BENCH, assert_connected

pytestmark = RC_BENCH

MAX_MESSAGE = 16 << 20
UNSUPPORTED_OPCODES = (
    verbs.WR_ATOMIC_CMP_AND_SWP,
    verbs.WR_ATOMIC_FETCH_AND_ADD,
    verbs.WR_MASKED_ATOMIC_CMP_AND_SWP,
    verbs.WR_MASKED_ATOMIC_FETCH_AND_ADD,
    verbs.WR_ATOMIC_WRITE,
    verbs.WR_BIND_MW,
    verbs.WR_RDMA_READ_WITH_INV,
    verbs.WR_REG_MR_INTEGRITY,
)


def test_the_device_reports_what_kernel_rc_can_do(client):
    limits = client.call("query_device")
    assert (limits["mem_mgt_extensions"], limits["max_fast_reg_page_list_len"]) == (1, 504)
    assert (limits["max_send_sge"], limits["max_sge_rd"]) == (29, 15)


def test_sizes_beyond_the_limits_are_refused_at_creation(client, cq):
    limits = client.call("query_device")
    maxima = {
        # The driver's own limit is a ring of 128 MiB.
        "max_send_wr": 2**21,
        "max_recv_wr": 2**22,
        "max_send_sge": limits["max_send_sge"],
        "max_recv_sge": limits["max_recv_sge"],
    }
    for name, limit in maxima.items():
        for asked in (limit + 1, 2**26, 2**28, 2**32 - 1):
            with refused(EINVAL):
                RcQp(cq, **{name: asked})


def test_a_size_of_zero_counts_as_one(cq):
    qp = RcQp(cq, max_send_wr=0, max_recv_wr=0, max_send_sge=0, max_recv_sge=0).connect()
    assert set(qp.cap.values()) == {1}
    assert_connected(qp, qp)


def test_query_returns_the_capacities_and_attributes(cq, peer):
    attr = {"sq_psn": 0x123456, "rq_psn": 0xABCDEF, "path_mtu": 512}
    attr |= {"qp_access_flags": Access.REMOTE_READ, "timeout": 19, "retry_cnt": 5, "rnr_retry": 3}
    qp = RcQp(cq, max_send_wr=9, max_recv_wr=7, max_send_sge=3, max_recv_sge=2, sq_sig_all=True)
    assert qp.query()["qp_state"] == QpState.RESET
    expected = {"qp_state": QpState.RTS, "sq_sig_all": 1, "dest_qp_num": peer.qpn, **qp.cap, **attr}
    assert qp.connect(peer.peer, **attr).query().items() >= expected.items()


def test_sq_sig_all_completes_every_request(cq, mr):
    qp = RcQp(cq, sq_sig_all=True).connect()
    qp.post(mr.register(1, UNSIGNALLED), mr.write(2, send_flags=UNSIGNALLED))
    assert results(cq.poll_all()) == succeeded(1, 2)


def test_the_send_queue_holds_its_capacity_of_any_one_kind(device, cq, buffer, target, mr):
    depth, sges = 70, 15
    qp = RcQp(cq, max_send_wr=depth, max_send_sge=sges).connect()
    fields = {"count": depth + 1, "length": 90, "num_sge": sges}
    invalidations = RcSend(0, depth + 1, num_sge=0, opcode=verbs.WR_LOCAL_INV, rkey=mr.rkey)
    for side, requests, tag in (
        ("send", target.write(0, **fields), NO_TAG),
        ("send", target.read(0, **fields), depth - 1),
        ("mmq", invalidations, NO_TAG),
    ):
        device.request("hold_sends", qp, side=side)
        with refused(ENOMEM, bad_wr_id=depth):
            qp.post(requests)
        device.request("release_sends", qp, side=side)
        wcs = cq.poll_all()
        assert (results(wcs), {wc.tag for wc in wcs}) == (succeeded(*range(depth)), {tag})


def test_the_send_queue_and_the_mmq_share_max_send_wr(cq, mr):
    qp = RcQp(cq, max_send_wr=3).connect()
    with refused(ENOMEM, bad_wr_id=4):
        qp.post(mr.register(1), mr.write(2), mr.read(3), mr.invalidate(4))
    with refused(ENOMEM, bad_wr_id=5):
        qp.post(mr.read(5))
    assert results(cq.poll_all()) == succeeded(1, 2, 3)
    qp.post(mr.read(6))
    assert [(wc.wr_id, wc.tag) for wc in cq.poll_all()] == [(6, 2)]


def test_a_full_receive_queue_refuses_more(qp):
    with refused(ENOMEM, bad_wr_id=qp.cap["max_recv_wr"]):
        qp.post(Recv(0, qp.cap["max_recv_wr"] + 1))


def test_a_list_is_posted_up_to_a_malformed_request_which_uses_no_psn(client, qp, peer, target, mr):
    """The model checks the PSN, SSN, RSN and FSN of whatever follows."""
    malformed = [
        (EINVAL, Send(2, num_sge=3)),
        (EINVAL, Send(2, num_sge=30)),
        (EINVAL, Send(2, num_sge=-1)),
        (EINVAL, target.read(2, num_sge=3)),
        (EINVAL, Send(2, send_flags=verbs.SEND_SIGNALED | verbs.SEND_INLINE)),
        (EINVAL, target.write(2, sge=Sge(length=MAX_MESSAGE + 1))),
        (EINVAL, target.read(2, num_sge=2, sge=Sge(length=MAX_MESSAGE // 2 + 1))),
        # In 32 bits these lengths add up to 64.
        (EINVAL, target.write(2, num_sge=2, sge=Sge(length=2**31 + 32))),
        (EINVAL, Mr(client).register(2)),
        (EINVAL, mr.register(2, access=Access.ZERO_BASED)),
        *((EOPNOTSUPP, Send(2, opcode=opcode)) for opcode in (*UNSUPPORTED_OPCODES, 1000)),
    ]
    for code, request in malformed:
        with refused(code, bad_wr_id=2):
            qp.post(target.read(1), request, target.read(3))
        assert results(qp.cq.poll_all()) == succeeded(1), request
    qp.post(mr.register(4))
    assert results(qp.cq.poll_all()) == succeeded(4)
    assert_connected(qp, peer)


def test_a_read_has_no_more_sges_than_a_receive(client, cq, target):
    limit = client.call("query_device")["max_sge_rd"]
    qp = RcQp(cq, max_send_sge=limit + 1).connect()
    with refused(EINVAL, bad_wr_id=1):
        qp.post(target.read(1, num_sge=limit + 1))


def test_nothing_is_sent_before_rts(qp, mr):
    for state in (QpState.RESET, QpState.INIT, QpState.RTR):
        qp.modify(state)
        for request in (Send(1), mr.register(1)):
            with refused(EINVAL, bad_wr_id=1):
                qp.post(request)


def test_a_list_takes_one_doorbell_for_each_ring_that_it_uses(device, qp, mr):
    def doorbells():
        queues = device.qp(qp)
        return queues["send"]["doorbells"], queues["mmq"]["doorbells"]

    qp.post(mr.register(1), mr.write(2, count=3), mr.invalidate(5, verbs.SEND_FENCE))
    qp.post(mr.register(6))
    qp.post(mr.write(7, count=3))
    assert doorbells() == (2, 2)


def test_a_creation_that_the_firmware_refuses_leaves_nothing(client, model, cq):
    before = model.objects()
    rings = 5
    for create, commands in ((lambda: RcQp(cq), rings + 1), (lambda: Mr(client), 1)):
        for nth in range(1, commands + 1):
            model.request("command_fault", nth=nth, status=FAILED)
            with pytest.raises(VerbError):
                create()
            model.request("clear_faults")
            assert model.objects() == before, nth


def test_a_qp_whose_queue_ids_differ_beyond_the_subtype_bits_is_refused(model, cq):
    ids = [name for name in reply_fields(model, "create_rc_qp") if name.endswith("_id")]
    assert len(ids) == 5, ids
    for name in ids:
        model.request("command_fault", command="create_rc_qp", set={name: 0x1003})
        with refused(EPROTO):
            RcQp(cq)
