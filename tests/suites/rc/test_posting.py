# SPDX-License-Identifier: GPL-2.0
"""What a QP holds, and what it refuses."""

from errno import EINVAL, ENOMEM, EOPNOTSUPP, EPROTO

import pytest

from tests.suites.engine.common import UNSIGNALLED, endings, refused, succeeded
from tests.suites.rc.common import RC_BENCH, assert_connected
from tests.support.kernel_client import (
    Access,
    Mr,
    RcQp,
    RcSend,
    Recv,
    Send,
    Sge,
    State,
    VerbError,
    verbs,
)

pytestmark = RC_BENCH

MAX_MESSAGE = 16 << 20
ATOMICS = (5, 6, 12, 13, 15)
BIND_MW, READ_WITH_INV, REG_MR_INTEGRITY = 8, 11, 0x21


def test_the_device_reports_what_kernel_rc_can_do(client):
    limits = client.call("device")
    assert (limits["fast_registration"], limits["max_mr_pages"]) == (1, 504)
    assert (limits["max_send_sge"], limits["max_sge_rd"]) == (29, 15)


def test_sizes_beyond_the_limits_are_refused_at_creation(client, cq):
    limits = client.call("device")
    most = {
        # The driver's own limit is a ring of 128 MiB.
        "send_wr": 2**21,
        "recv_wr": 2**22,
        "send_sge": limits["max_send_sge"],
        "recv_sge": limits["max_recv_sge"],
    }
    for name, limit in most.items():
        for asked in (limit + 1, 2**26, 2**28, 2**32 - 1):
            with refused(EINVAL):
                RcQp(cq, **{name: asked})


def test_a_size_of_zero_counts_as_one(cq):
    qp = RcQp(cq, send_wr=0, recv_wr=0, send_sge=0, recv_sge=0).connect()
    assert set(qp.cap.values()) == {1}
    assert_connected(qp, qp)


def test_query_repeats_the_capacities_and_the_connection(cq, peer):
    connection = {"send_psn": 0x123456, "recv_psn": 0xABCDEF, "mtu": 512}
    connection |= {"access": Access.REMOTE_READ, "ack_timeout": 19, "retries": 5, "rnr_retries": 3}
    qp = RcQp(cq, send_wr=9, recv_wr=7, send_sge=3, recv_sge=2, signal_all=True)
    assert qp.query()["state"] == State.RESET
    expected = {"state": State.RTS, "signal_all": 1, "qpn": peer.qpn, **qp.cap, **connection}
    assert qp.connect(peer.peer, **connection).query().items() >= expected.items()


def test_signal_all_completes_every_request(cq, mr):
    qp = RcQp(cq, signal_all=True).connect()
    qp.post(mr.register(1, UNSIGNALLED), mr.write(2, flags=UNSIGNALLED))
    assert endings(cq.poll_all()) == succeeded(1, 2)


def test_the_send_queue_holds_its_capacity_of_any_one_kind(device, cq, region, target, mr):
    depth, sges = 70, 15
    qp = RcQp(cq, send_wr=depth, send_sge=sges).connect()
    fields = {"count": depth + 1, "length": 90, "sges": sges}
    invalidations = RcSend(0, depth + 1, sges=0, opcode=verbs.WR_LOCAL_INV, key=mr.rkey)
    for side, requests, tag in (
        ("send", target.write(0, **fields), -1),
        ("send", target.read(0, **fields), depth - 1),
        ("mmq", invalidations, -1),
    ):
        device.fault("hold_sends", qp, side=side)
        with refused(ENOMEM, bad=depth):
            qp.post(requests)
        device.fault("release_sends", qp, side=side)
        wcs = cq.poll_all()
        assert (endings(wcs), {wc.tag for wc in wcs}) == (succeeded(*range(depth)), {tag})


def test_transfers_and_key_changes_share_that_capacity(cq, mr):
    qp = RcQp(cq, send_wr=3).connect()
    with refused(ENOMEM, bad=4):
        qp.post(mr.register(1), mr.write(2), mr.read(3), mr.invalidate(4))
    with refused(ENOMEM, bad=5):
        qp.post(mr.read(5))
    assert endings(cq.poll_all()) == succeeded(1, 2, 3)
    qp.post(mr.read(6))
    assert [(wc.id, wc.tag) for wc in cq.poll_all()] == [(6, 2)]


def test_a_full_receive_queue_refuses_more(qp):
    with refused(ENOMEM, bad=qp.cap["recv_wr"]):
        qp.post(Recv(0, qp.cap["recv_wr"] + 1))


def test_a_malformed_request_ends_its_list_and_uses_no_number(client, qp, peer, target, mr):
    """The model checks the PSN, SSN, RSN and FSN of whatever follows."""
    flaws = [
        (EINVAL, Send(2, sges=3)),
        (EINVAL, Send(2, sges=30)),
        (EINVAL, Send(2, sges=-1)),
        (EINVAL, target.read(2, sges=3)),
        (EINVAL, Send(2, flags=verbs.SEND_SIGNALED | verbs.SEND_INLINE)),
        (EINVAL, target.write(2, sge=Sge(length=MAX_MESSAGE + 1))),
        (EINVAL, target.read(2, sges=2, sge=Sge(length=MAX_MESSAGE // 2 + 1))),
        # In 32 bits these lengths add up to 64.
        (EINVAL, target.write(2, sges=2, sge=Sge(length=2**31 + 32))),
        (EINVAL, Mr(client).register(2)),
        (EINVAL, mr.register(2, access=1 << 5)),
        *(
            (EOPNOTSUPP, Send(2, opcode=opcode))
            for opcode in (*ATOMICS, BIND_MW, READ_WITH_INV, REG_MR_INTEGRITY, 1000)
        ),
    ]
    for code, flaw in flaws:
        with refused(code, bad=2):
            qp.post(target.read(1), flaw, target.read(3))
        assert endings(qp.cq.poll_all()) == succeeded(1), flaw
    qp.post(mr.register(4))
    assert endings(qp.cq.poll_all()) == succeeded(4)
    assert_connected(qp, peer)


def test_a_read_has_no_more_sges_than_a_receive(client, cq, target):
    limit = client.call("device")["max_sge_rd"]
    qp = RcQp(cq, send_sge=limit + 1).connect()
    with refused(EINVAL, bad=1):
        qp.post(target.read(1, sges=limit + 1))


def test_nothing_is_sent_before_rts(qp, mr):
    for state in (State.RESET, State.INIT, State.RTR):
        qp.modify(state)
        for request in (Send(1), mr.register(1)):
            with refused(EINVAL, bad=1):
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
            model.request("command_fault", nth=nth, status=1)
            with pytest.raises(VerbError):
                create()
            model.request("clear_faults")
            assert model.objects() == before, nth


def test_a_qp_whose_queue_ids_do_not_belong_together_is_refused(model, cq):
    (create,) = (entry for entry in model.request("commands") if entry["name"] == "create_rc_qp")
    ids = [name for name in create["reply"] if name.endswith("_id")]
    assert len(ids) == 5, create
    for name in ids:
        model.request("command_fault", command="create_rc_qp", set={name: 0x1003})
        with refused(EPROTO):
            RcQp(cq)
