# SPDX-License-Identifier: GPL-2.0
"""The GSI QP, through the MAD layer and beside it."""

from errno import EINVAL

import pytest

from tests.suites.engine.common import (
    DEBUG_BENCH,
    endings,
    flushed,
    refused,
    succeeded,
)
from tests.support.kernel_client import GRH, Opcode, Send, Status

pytestmark = DEBUG_BENCH

MAD_BYTES = 256
MAD_SEND_QUEUE = 128
QP1_QKEY = 0x80010000


@pytest.fixture
def gsi(client):
    return client.gsi()


@pytest.fixture
def doomed_gsi(bench, guest, gsi):
    """The GSI QP, for a test that ends it. Only a new device has a new one."""
    yield gsi
    if bench.reusable:
        guest.unload_driver()
        guest.load_driver("rust")


def sends(wcs):
    return [(wc.id, wc.status) for wc in wcs if wc.opcode == Opcode.SEND]


def test_a_mad_arrives_from_qp_1_under_the_only_pkey(client, gsi):
    client.send_mads(7)
    wcs = client.completions(2)
    (received,) = (wc for wc in wcs if wc.opcode == Opcode.RECV)

    assert sends(wcs) == [(7, Status.SUCCESS)]
    assert (received.tag, received.byte_len) == (7, GRH + MAD_BYTES)
    assert (gsi.qpn, received.src_qp, received.pkey_index) == (1, 1, 0)


def test_the_qkey_is_always_that_of_qp_1(client, device, gsi):
    gsi.post(Send(1, qkey=0x1234))
    assert [(wc.status, wc.pkey_index) for wc in client.completions(1)] == [(Status.SUCCESS, 0)]
    assert device.qp(gsi)["last_send"]["fields"]["qkey"] == QP1_QKEY


@pytest.mark.parametrize("index", [1, 0xFFFF])
def test_another_pkey_index_is_refused_and_never_sent(client, device, gsi, index):
    before = device.qp(gsi)["sends"]
    with refused(EINVAL, bad=2):
        gsi.post(Send(1), Send(2, pkey_index=index), Send(3))
    with refused(EINVAL):
        client.send_mads(4, pkey_index=index)

    assert endings(client.completions(1)) == succeeded(1)
    assert device.qp(gsi)["sends"] == before + 1


def test_a_ud_send_ignores_the_pkey_index(qp, cq):
    """The field is only valid for GSI, so other callers may leave anything in it."""
    qp.post(Send(1, pkey_index=0xFFFF))
    assert endings(cq.poll()) == succeeded(1)


def test_the_send_queue_holds_all_that_the_mad_layer_posts(client, device, gsi):
    count = MAD_SEND_QUEUE + 20
    device.fault("hold_sends", gsi)
    client.send_mads(0, count)
    queue = device.qp(gsi)["send"]
    assert queue["producer"] - queue["consumer"] == MAD_SEND_QUEUE * 96 <= queue["size"]

    device.fault("release_sends", gsi)
    wcs = client.completions(2 * count)
    assert sends(wcs) == [(id, Status.SUCCESS) for id in range(count)]
    assert [wc.tag for wc in wcs if wc.opcode == Opcode.RECV] == list(range(count))


def test_drain_ends_sends_in_posting_order(client, device, doomed_gsi):
    device.fault("hold_sends", doomed_gsi)
    doomed_gsi.post(Send(1, 5))
    device.fault("release_sends", doomed_gsi, count=2)
    doomed_gsi.drain()
    assert endings(client.completions()) == [*succeeded(1, 2), *flushed(3, 4, 5)]


def test_removal_ends_sends_whose_cqes_are_lost(client, guest, device, doomed_gsi):
    """The MAD layer posts the last 20 only as the first are flushed, so after the drain began."""
    count = MAD_SEND_QUEUE + 20
    device.fault("swallow_cqes", doomed_gsi, side="send")
    client.send_mads(0, count)
    assert sends(client.completions(MAD_SEND_QUEUE)) == []

    guest.unload_driver()
    assert sends(client.completions(count)) == [(id, Status.WR_FLUSH_ERR) for id in range(count)]
