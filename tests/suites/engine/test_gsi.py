# SPDX-License-Identifier: GPL-2.0
"""The GSI QP, used through the MAD layer and directly."""

from errno import EINVAL

import pytest

from tests.support.kernel_client import Send
from tests.support.kernel_client.checks import flushed, refused, results, succeeded
from tests.support.verbs import GRH_SIZE, QP1_QKEY, WcOpcode, WcStatus

pytestmark = pytest.mark.bench(kernel="debug", driver="rust")

MAD_BYTES = 256
MAD_SEND_QUEUE = 128
MAD_WQE_SIZE = 96


@pytest.fixture
def disposable_gsi(bench, guest, gsi):
    """The GSI QP, for a test that leaves it unusable. The driver is reloaded afterwards."""
    yield gsi
    if bench.reusable:
        guest.unload_driver()
        guest.load_driver("rust")


def send_statuses(wcs):
    return [(wc.wr_id, wc.status) for wc in wcs if wc.opcode == WcOpcode.SEND]


def test_a_mad_arrives_from_qp_1_under_the_only_pkey(client, gsi):
    client.send_mads(7)
    wcs = client.completions(2)
    (received,) = (wc for wc in wcs if wc.opcode == WcOpcode.RECV)

    assert send_statuses(wcs) == [(7, WcStatus.SUCCESS)]
    assert (received.tag, received.byte_len) == (7, GRH_SIZE + MAD_BYTES)
    assert (gsi.qpn, received.src_qp, received.pkey_index) == (1, 1, 0)


def test_the_qkey_is_always_that_of_qp_1(client, device, gsi):
    gsi.post(Send(1, remote_qkey=0x1234))
    assert [(wc.status, wc.pkey_index) for wc in client.completions(1)] == [(WcStatus.SUCCESS, 0)]
    assert device.qp(gsi)["last_send"]["fields"]["qkey"] == QP1_QKEY


@pytest.mark.parametrize("index", [1, 0xFFFF])
def test_another_pkey_index_is_refused_and_never_sent(client, device, gsi, index):
    before = device.qp(gsi)["sends"]
    with refused(EINVAL, bad_wr_id=2):
        gsi.post(Send(1), Send(2, pkey_index=index), Send(3))
    with refused(EINVAL):
        client.send_mads(4, pkey_index=index)

    assert results(client.completions(1)) == succeeded(1)
    assert device.qp(gsi)["sends"] == before + 1


def test_a_ud_send_ignores_the_pkey_index(qp, cq):
    """The field is only valid for GSI, so other callers may leave anything in it."""
    qp.post(Send(1, pkey_index=0xFFFF))
    assert results(cq.poll()) == succeeded(1)


def test_the_send_queue_holds_all_that_the_mad_layer_posts(client, device, gsi):
    count = MAD_SEND_QUEUE + 20
    device.request("hold_sends", gsi)
    client.send_mads(0, count)
    queue = device.qp(gsi)["send"]
    assert queue["producer"] - queue["consumer"] == MAD_SEND_QUEUE * MAD_WQE_SIZE <= queue["size"]

    device.request("release_sends", gsi)
    wcs = client.completions(2 * count)
    assert send_statuses(wcs) == [(id, WcStatus.SUCCESS) for id in range(count)]
    assert [wc.tag for wc in wcs if wc.opcode == WcOpcode.RECV] == list(range(count))


def test_drain_completes_sends_in_posting_order(client, device, disposable_gsi):
    device.request("hold_sends", disposable_gsi)
    disposable_gsi.post(Send(1, 5))
    device.request("release_sends", disposable_gsi, count=2)
    disposable_gsi.drain()
    assert results(client.completions()) == [*succeeded(1, 2), *flushed(3, 4, 5)]


def test_removal_flushes_sends_whose_cqes_are_lost(client, guest, device, disposable_gsi):
    """The MAD layer queues the last 20, and posts them only after the drain has begun."""
    count = MAD_SEND_QUEUE + 20
    device.request("swallow_cqes", disposable_gsi, side="send")
    client.send_mads(0, count)
    assert send_statuses(client.completions(MAD_SEND_QUEUE)) == []

    guest.unload_driver()
    assert send_statuses(client.completions(count)) == [
        (id, WcStatus.WR_FLUSH_ERR) for id in range(count)
    ]
