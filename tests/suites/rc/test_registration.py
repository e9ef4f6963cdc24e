# SPDX-License-Identifier: GPL-2.0
"""A key gives access to its pages from its registration to its invalidation, and no other."""

from errno import EINVAL, EOPNOTSUPP

import pytest

from tests.suites.engine.common import UNSIGNALLED, endings, refused, succeeded
from tests.suites.rc.common import RC_BENCH, statuses
from tests.support.kernel_client import (
    Access,
    Mr,
    Opcode,
    RcSend,
    Recv,
    Region,
    Send,
    Status,
    rc_pair,
    verbs,
)
from tests.support.kernel_client.memory import PAGE

pytestmark = RC_BENCH

MAX_PAGES = 504
MR_TYPE_SG_GAPS = 1


def outcome(client, request):
    """Runs a request on a connection of its own, since a failure ends that."""
    qp, _ = rc_pair(client.cq())
    qp.post(request)
    (wc,) = qp.cq.collect(1)
    return wc.status


def as_registered(model, mr):
    mr.client.sync()
    return next(entry for entry in model.request("fast_mrs") if entry["rkey"] == mr.rkey)


def test_a_key_works_from_registration_to_invalidation(client, qp, region):
    mr = Mr.over(region)
    assert outcome(client, mr.write(1)) == Status.REM_ACCESS_ERR
    qp.post(mr.register(2), mr.write(3), mr.invalidate(4, verbs.SEND_SIGNALED | verbs.SEND_FENCE))
    assert [(wc.id, wc.status, wc.opcode) for wc in qp.cq.poll_all()] == [
        (2, Status.SUCCESS, Opcode.REG_MR),
        (3, Status.SUCCESS, Opcode.RDMA_WRITE),
        (4, Status.SUCCESS, Opcode.LOCAL_INV),
    ]
    assert outcome(client, mr.write(5)) == Status.REM_ACCESS_ERR
    assert region.holds_only(3)


def test_a_send_invalidates_the_key_that_it_names(client, qp, peer, target):
    peer.post(Recv(100))
    qp.post(RcSend(1, opcode=verbs.WR_SEND_WITH_INV, key=target.rkey))
    assert [(wc.id, wc.status, wc.opcode) for wc in qp.cq.poll_all()] == [
        (1, Status.SUCCESS, Opcode.SEND)
    ]
    assert [(wc.tag, wc.flags, wc.extra) for wc in peer.cq.poll_all()] == [
        (1, verbs.WC_WITH_INVALIDATE, target.rkey)
    ]
    assert outcome(client, target.read(2)) == Status.REM_ACCESS_ERR


def test_an_mr_can_be_used_again_for_fewer_pages_under_a_new_key(client, qp, region, target):
    stale, smaller = target.write(1), Region(client, 100)
    qp.post(target.invalidate(2))
    assert endings(qp.cq.poll_all()) == succeeded(2)
    assert target.map(smaller) == 1
    qp.post(target.register(3), target.write(4))
    assert endings(qp.cq.poll_all()) == succeeded(3, 4)
    assert outcome(client, stale) == Status.REM_ACCESS_ERR
    assert smaller.holds_only(4) and region.is_blank()


def test_a_local_key_serves_sends_receives_and_reads(client, qp, peer, region, target):
    local = Region(client, 2 * PAGE, offset=PAGE - 10)
    mr = Mr.over(local)
    local.fill(71)
    region.fill(72)
    peer.post(Recv(100))
    qp.post(
        mr.register(1, UNSIGNALLED, Access.LOCAL_WRITE),
        Send(2, sge=mr.sge(), flags=UNSIGNALLED),
        target.read(3, sge=mr.sge(at=100)),
    )
    qp.post(Recv(101, length=64, sge=mr.sge(at=PAGE)))
    peer.post(Send(73))
    assert sorted(endings(qp.cq.poll_all())) == succeeded(3, 101)
    assert (peer.cq.poll_all()[0].tag, local.tag(100), local.tag(PAGE)) == (71, 72, 73)


def test_a_key_allows_only_what_was_asked_for(client, qp, mr):
    ok, denied = Status.SUCCESS, Status.REM_ACCESS_ERR
    for access, expected in {
        Access.REMOTE_READ: (ok, denied),
        Access.LOCAL_WRITE | Access.REMOTE_WRITE: (denied, ok),
        Access.LOCAL_WRITE: (denied, denied),
    }.items():
        qp.post(mr.invalidate(1, UNSIGNALLED), mr.register(2, access=access))
        assert endings(qp.cq.poll_all()) == succeeded(2)
        assert (outcome(client, mr.read(3)), outcome(client, mr.write(4))) == expected, access


def test_a_key_ends_where_its_region_does(client, region, target):
    last = target.length - 64
    assert outcome(client, target.write(1, at=-1)) == Status.REM_ACCESS_ERR
    assert outcome(client, target.write(2, at=last + 1)) == Status.REM_ACCESS_ERR
    assert outcome(client, target.write(3, at=last)) == Status.SUCCESS
    assert region.holds_only(3, last)


def test_the_address_is_the_one_that_the_mr_has_when_it_is_registered(qp, region):
    """NFS puts its own number in the upper half."""
    mr = Mr(qp.client, region.pages)
    mr.map(region, shift=0x7654_3210 << 32)
    qp.post(mr.register(1), mr.write(2, at=1000, length=200))
    assert endings(qp.cq.poll_all()) == succeeded(1, 2)
    assert region.holds_only(2, 1000, 200)


@pytest.mark.parametrize(
    ("pages", "page_size"), [(2, PAGE), (8, PAGE), (9, PAGE), (MAX_PAGES, PAGE), (3, 1 << 16)]
)
def test_a_list_of_any_length_reaches_its_last_page(client, model, qp, pages, page_size):
    region = Region(client, pages * page_size, page_size=page_size)
    mr, at = Mr(client, MAX_PAGES), (pages - 1) * page_size - 32
    assert mr.map(region) == pages
    qp.post(mr.register(1), mr.write(2, at))
    assert endings(qp.cq.poll_all()) == succeeded(1, 2)
    assert region.holds_only(2, at)
    registered = as_registered(model, mr)
    assert (registered["pages"], registered["page_size"]) == (pages, page_size)


def test_an_mr_takes_no_more_pages_than_it_has_room_for(client, qp):
    region, mr = Region(client, (MAX_PAGES + 1) * PAGE), Mr(client, MAX_PAGES)
    assert (mr.map(region), mr.length) == (MAX_PAGES, MAX_PAGES * PAGE)
    qp.post(mr.register(1), mr.write(2, at=mr.length - 64))
    assert endings(qp.cq.poll_all()) == succeeded(1, 2)
    assert region.holds_only(2, mr.length - 64)


def test_what_the_device_cannot_register_is_refused(client, mr):
    for pages in (0, MAX_PAGES + 1, 2**29, 2**32 - 1):
        with refused(EINVAL):
            Mr(client, pages)
    with refused(EOPNOTSUPP):
        Mr(client, type=MR_TYPE_SG_GAPS)
    with refused(EINVAL):
        mr.map(Region(client, 100, page_size=512))


def test_a_key_change_that_the_device_rejects_fails(client, target):
    unknown_key = RcSend(1, sges=0, opcode=verbs.WR_LOCAL_INV, key=target.rkey ^ 0xFF)
    assert outcome(client, unknown_key) == Status.LOC_PROT_ERR
    qp, _ = rc_pair(client.cq())
    qp.post(target.register(2, UNSIGNALLED), target.write(3))
    assert statuses(qp.cq.collect(2)) == [(2, Status.LOC_PROT_ERR), (3, Status.WR_FLUSH_ERR)]


def test_a_registered_mr_can_be_destroyed(client, target):
    target.destroy()
    assert outcome(client, target.read(1)) == Status.REM_ACCESS_ERR
