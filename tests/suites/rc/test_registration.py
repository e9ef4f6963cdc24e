# SPDX-License-Identifier: GPL-2.0
"""A key gives access to exactly its pages, from its registration until its invalidation."""

from errno import EINVAL, EOPNOTSUPP

import pytest

from tests.support import verbs
from tests.support.kernel_client import Mr, RcSend, Recv, Send, SgBuffer, rc_pair
from tests.support.kernel_client.checks import refused, results, statuses, succeeded
from tests.support.mana import PAGE
from tests.support.verbs import UNSIGNALLED, Access, WcOpcode, WcStatus

from .common import RC_BENCH

pytestmark = RC_BENCH

MAX_PAGES = 504


def status_of(client, request):
    """Runs a request on a new connection, since an error breaks it, and returns its status."""
    qp, _ = rc_pair(client.cq())
    qp.post(request)
    (wc,) = qp.cq.collect(1)
    return wc.status


def as_registered(model, mr):
    mr.client.sync()
    return next(entry for entry in model.request("fast_mrs") if entry["rkey"] == mr.rkey)


def test_a_key_works_from_registration_to_invalidation(client, qp, buffer):
    mr = Mr.mapped_to(buffer)
    assert status_of(client, mr.write(1)) == WcStatus.REM_ACCESS_ERR
    qp.post(mr.register(2), mr.write(3), mr.invalidate(4, verbs.SEND_SIGNALED | verbs.SEND_FENCE))
    assert [(wc.wr_id, wc.status, wc.opcode) for wc in qp.cq.poll_all()] == [
        (2, WcStatus.SUCCESS, WcOpcode.REG_MR),
        (3, WcStatus.SUCCESS, WcOpcode.RDMA_WRITE),
        (4, WcStatus.SUCCESS, WcOpcode.LOCAL_INV),
    ]
    assert status_of(client, mr.write(5)) == WcStatus.REM_ACCESS_ERR
    assert buffer.holds_only(3)


def test_a_send_invalidates_the_key_that_it_names(client, qp, peer, target):
    peer.post(Recv(100))
    qp.post(RcSend(1, opcode=verbs.WR_SEND_WITH_INV, rkey=target.rkey))
    assert [(wc.wr_id, wc.status, wc.opcode) for wc in qp.cq.poll_all()] == [
        (1, WcStatus.SUCCESS, WcOpcode.SEND)
    ]
    assert [(wc.tag, wc.wc_flags, wc.ex) for wc in peer.cq.poll_all()] == [
        (1, verbs.WC_WITH_INVALIDATE, target.rkey)
    ]
    assert status_of(client, target.read(2)) == WcStatus.REM_ACCESS_ERR


def test_an_mr_can_be_used_again_for_fewer_pages_under_a_new_key(client, qp, buffer, target):
    stale, smaller = target.write(1), SgBuffer(client, 100)
    qp.post(target.invalidate(2))
    assert results(qp.cq.poll_all()) == succeeded(2)
    assert target.map(smaller) == 1
    qp.post(target.register(3), target.write(4))
    assert results(qp.cq.poll_all()) == succeeded(3, 4)
    assert status_of(client, stale) == WcStatus.REM_ACCESS_ERR
    assert smaller.holds_only(4) and buffer.is_zero()


def test_an_lkey_works_for_sends_receives_and_reads(client, qp, peer, buffer, target):
    local = SgBuffer(client, 2 * PAGE, offset=PAGE - 10)
    mr = Mr.mapped_to(local)
    local.fill(71)
    buffer.fill(72)
    peer.post(Recv(100))
    qp.post(
        mr.register(1, UNSIGNALLED, Access.LOCAL_WRITE),
        Send(2, sge=mr.sge(), send_flags=UNSIGNALLED),
        target.read(3, sge=mr.sge(offset=100)),
    )
    qp.post(Recv(101, length=64, sge=mr.sge(offset=PAGE)))
    peer.post(Send(73))
    assert sorted(results(qp.cq.poll_all())) == succeeded(3, 101)
    assert (peer.cq.poll_all()[0].tag, local.tag(100), local.tag(PAGE)) == (71, 72, 73)


def test_a_key_allows_only_what_was_asked_for(client, qp, mr):
    ok, denied = WcStatus.SUCCESS, WcStatus.REM_ACCESS_ERR
    for access, expected in {
        Access.REMOTE_READ: (ok, denied),
        Access.LOCAL_WRITE | Access.REMOTE_WRITE: (denied, ok),
        Access.LOCAL_WRITE: (denied, denied),
    }.items():
        qp.post(mr.invalidate(1, UNSIGNALLED), mr.register(2, access=access))
        assert results(qp.cq.poll_all()) == succeeded(2)
        assert (status_of(client, mr.read(3)), status_of(client, mr.write(4))) == expected, access


def test_a_key_allows_no_access_outside_its_mr(client, buffer, target):
    last = target.length - 64
    assert status_of(client, target.write(1, offset=-1)) == WcStatus.REM_ACCESS_ERR
    assert status_of(client, target.write(2, offset=last + 1)) == WcStatus.REM_ACCESS_ERR
    assert status_of(client, target.write(3, offset=last)) == WcStatus.SUCCESS
    assert buffer.holds_only(3, last)


def test_reg_mr_uses_the_iova_that_the_mr_has_when_it_is_posted(qp, buffer):
    """NFS stores a request id in the upper half of the iova."""
    mr = Mr(qp.client, buffer.pages)
    mr.map(buffer, iova_offset=0x7654_3210 << 32)
    qp.post(mr.register(1), mr.write(2, offset=1000, length=200))
    assert results(qp.cq.poll_all()) == succeeded(1, 2)
    assert buffer.holds_only(2, 1000, 200)


@pytest.mark.parametrize(
    ("pages", "page_size"), [(2, PAGE), (8, PAGE), (9, PAGE), (MAX_PAGES, PAGE), (3, 1 << 16)]
)
def test_a_page_list_of_any_length_reaches_its_last_page(client, model, qp, pages, page_size):
    buffer = SgBuffer(client, pages * page_size, page_size=page_size)
    mr, offset = Mr(client, MAX_PAGES), (pages - 1) * page_size - 32
    assert mr.map(buffer) == pages
    qp.post(mr.register(1), mr.write(2, offset))
    assert results(qp.cq.poll_all()) == succeeded(1, 2)
    assert buffer.holds_only(2, offset)
    registered = as_registered(model, mr)
    assert (registered["pages"], registered["page_size"]) == (pages, page_size)


def test_map_mr_sg_stops_at_max_num_sg(client, qp):
    buffer, mr = SgBuffer(client, (MAX_PAGES + 1) * PAGE), Mr(client, MAX_PAGES)
    assert (mr.map(buffer), mr.length) == (MAX_PAGES, MAX_PAGES * PAGE)
    qp.post(mr.register(1), mr.write(2, offset=mr.length - 64))
    assert results(qp.cq.poll_all()) == succeeded(1, 2)
    assert buffer.holds_only(2, mr.length - 64)


def test_what_the_device_cannot_register_is_refused(client, mr):
    for pages in (0, MAX_PAGES + 1, 2**29, 2**32 - 1):
        with refused(EINVAL):
            Mr(client, pages)
    with refused(EOPNOTSUPP):
        Mr(client, mr_type=verbs.MR_TYPE_SG_GAPS)
    with refused(EINVAL):
        mr.map(SgBuffer(client, 100, page_size=512))


def test_a_reg_mr_or_local_inv_that_the_device_rejects_fails(client, target):
    unknown_key = RcSend(1, num_sge=0, opcode=verbs.WR_LOCAL_INV, rkey=target.rkey ^ 0xFF)
    assert status_of(client, unknown_key) == WcStatus.LOC_PROT_ERR
    qp, _ = rc_pair(client.cq())
    qp.post(target.register(2, UNSIGNALLED), target.write(3))
    assert statuses(qp.cq.collect(2)) == [(2, WcStatus.LOC_PROT_ERR), (3, WcStatus.WR_FLUSH_ERR)]


def test_a_registered_mr_can_be_destroyed(client, target):
    target.destroy()
    assert status_of(client, target.read(1)) == WcStatus.REM_ACCESS_ERR
