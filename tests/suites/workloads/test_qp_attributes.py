# SPDX-License-Identifier: GPL-2.0
"""A QP has the capacities that creation reports, and a query returns its attributes."""

import errno
import json
import struct
from ipaddress import IPv6Address

import pytest

from tests.support import scenarios
from tests.support.kernel_client import Client, Recv, Send
from tests.support.mana import PAGE
from tests.support.uverbs import Context, Process, open_rnic
from tests.support.uverbs.context import HOP_LIMIT
from tests.support.verbs import QpState, QpType, WcStatus
from tests.support.waiting import CM_LISTENS

pytestmark = pytest.mark.bench(**scenarios.TWO_PORTS)

FREE_PORT = 2


@pytest.fixture
def ethernet(guest):
    with Process(guest) as process:
        yield Context(process, "manae_0")


@pytest.mark.parametrize("qp_type", [QpType.RC, QpType.UC], ids=["rc", "uc"])
def test_a_process_is_granted_no_inline_data(guest, qp_type):
    with open_rnic(guest) as context:
        qp = context.qp(context.pd(), context.cq(), qp_type, cap=(9, 7, 3, 2, 256))
        assert qp.cap == [9, 7, 3, 2, 0]


def test_rsockets_work_without_inline_data(bench):
    server, client = bench.guests
    # With -T v, rstream compares the bytes. It would send 32 bytes inline if it could.
    command = "rstream -S 32 -C 4 -I 2 -T v"
    listener = server.start(command)
    server.wait_until(CM_LISTENS)
    results = [client.run(f"{command} -s {server.address}", timeout=30), listener.wait()]
    for result in results:
        assert "custom" in result.stdout
        assert "fail" not in result.stdout + result.stderr


def test_a_ud_qp_is_granted_at_most_two_send_sges(guest):
    with Client(guest) as client:
        cq = client.cq()
        qp = client.qp(
            cq, max_send_sge=client.call("query_device")["max_send_sge"], max_inline_data=64
        )
        assert qp.cap["max_send_sge"] == 2
        qp.post(Recv(1, length=200))
        qp.post(Send(2, to=qp.peer, num_sge=2, length=100))
        assert [wc.status for wc in cq.collect(2)] == [WcStatus.SUCCESS] * 2


def test_the_firmware_may_accept_more_than_it_reports(bench, guest, model):
    driver = guest.driver
    guest.unload_driver()
    reported = {
        "max_requester_sq_size": 1024 * 512,
        "max_send_sge_count": 1,
        "max_recv_sge_count": 1,
    }
    model.request("command_fault", command="query_adapter_caps", set=reported)
    guest.load_driver(driver)
    scenarios.reserve_huge_pages(guest)

    # These QPs have 9 sends of 3 SGEs, and 7 receives of 2.
    for qp_type in ("rc", "uc"):
        seen = scenarios.run(guest, f"connect {qp_type} 1 {guest.address6}")
        assert set(seen.values()) == {"intact"}
    with open_rnic(guest) as context:
        qp = context.qp(context.pd(), context.cq(), cap=(2048, 2048, 1, 1))
        assert qp.cap[:2] == [2048, 2048]
    with Client(guest) as client:
        assert client.call("query_device")["max_qp_wr"] == 1024
        qp = client.qp(client.cq(), max_send_wr=2048, max_send_sge=2, max_recv_sge=2)
        assert (qp.cap["max_send_wr"], qp.cap["max_send_sge"], qp.cap["max_recv_sge"]) == (
            2048,
            2,
            2,
        )
    bench.tidy(everything=True)
    guest.unload_driver()


def test_a_raw_qp_is_granted_only_a_send_queue(ethernet):
    pd, cq = ethernet.pd(), ethernet.cq()
    # The C driver does not look at the receive side either.
    asked = (64, 4096, 2, 16, 256)
    qp = ethernet.qp(pd, cq, QpType.RAW_PACKET, cap=asked, port=FREE_PORT)
    assert qp.cap == [64, 0, 2, 0, 0]


@pytest.mark.parametrize("asked", [(2049, 0, 1, 0), (8, 0, 31, 0)], ids=["requests", "sges"])
def test_a_raw_qp_over_the_limits_is_refused(ethernet, asked):
    with pytest.raises(OSError) as raised:
        ethernet.qp(ethernet.pd(), ethernet.cq(), QpType.RAW_PACKET, cap=asked, port=FREE_PORT)
    assert raised.value.errno == errno.EINVAL


def test_every_raw_qp_is_listed(guest, ethernet):
    def cq():
        return ethernet.cq(address=ethernet.process.map(PAGE))

    pd = ethernet.pd()
    qps = [ethernet.qp(pd, cq(), QpType.RAW_PACKET, port=FREE_PORT) for _ in range(2)]
    qps.append(ethernet.rss_qp(pd, ethernet.table([ethernet.wq(pd, cq())]), port=FREE_PORT))
    shown = json.loads(guest.run("rdma -j resource show qp link manae_0").stdout)
    assert sorted(qp["lqpn"] for qp in shown) == sorted({qp.qpn for qp in qps})
    assert len(shown) == 3


def test_a_query_gives_the_path(guest):
    with open_rnic(guest) as context:
        qp = context.qp(context.pd(), context.cq())
        for state in (QpState.INIT, QpState.RTR, QpState.RTS):
            qp.modify(state, traffic_class=0x68)
        # The start of `struct ib_uverbs_query_qp_resp`.
        dgid, *route, is_global, port = struct.unpack_from("16s8x3B3x2B", qp.query())
        assert IPv6Address(dgid) == IPv6Address(scenarios.ipv4_gid(guest.address))
        assert (route, is_global, port) == ([context.gid_index, HOP_LIMIT, 0x68], 1, 1)
