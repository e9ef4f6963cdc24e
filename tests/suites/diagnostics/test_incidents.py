# SPDX-License-Identifier: GPL-2.0
"""What goes wrong in the device gets a line by default, within a rate limit, and a count."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.firmware import hold_reply, wait_for_held_reply
from tests.support.kernel_client import RcQp, RcSend, Recv, Send, Sge, VerbError
from tests.support.mana import ETHERNET, FAILED, RNIC, SEND_ERROR, CqeType, error_cqe
from tests.support.uverbs import Context
from tests.support.verbs import PollContext

from .common import BENCH, counts, risen

pytestmark = BENCH

BURST, INTERVAL = 10, 5
"""The kernel's default rate limit: so many lines in so many seconds."""


def reload_driver(guest, client):
    guest.unload_driver()
    client.clear()
    guest.load_driver("rust")


def test_a_refused_command(guest, model, log, context):
    before = counts(guest)
    model.request("command_fault", command="create_pd", status=0x2A)
    with pytest.raises(OSError):
        context.pd()
    log.require(f"{RNIC}: mana_ib: CreatePd failed with status 0x2a")
    assert risen(guest, before) == {"failed_commands": 1}


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ({"set": {"cq_id": 2**24}}, "queue id 0x1000000 does not fit a doorbell"),
        ({"length": 40}, "CreateCq got a reply that is cut short"),
    ],
)
def test_a_bad_reply(guest, model, log, context, fault, line):
    before = counts(guest)
    model.request("command_fault", command="create_cq", **fault)
    with pytest.raises(OSError):
        context.cq()
    log.require(f"{RNIC}: mana_ib: {line}")
    assert risen(guest, before) == {"bad_replies": 1}


def test_a_buffer_that_is_held_back(guest, model, log, context):
    mr, before = context.mr(context.pd(), 8192), counts(guest)
    model.request("command_fault", command="destroy_mr", status=FAILED)
    mr.destroy()
    log.require(r"DestroyMr of handle 0x\w+ is unconfirmed, so 8192 bytes are held back")
    assert risen(guest, before) == {"failed_commands": 1, "held_buffers": 1}


def test_an_error_cqe(guest, log, device, client, cq):
    qp, before = client.qp(cq), counts(guest)
    shown = device.qp(qp)
    device.request("fail_send", qp, code=SEND_ERROR)
    qp.post(Send(1))
    cq.collect(1)
    queues = f"QP {qp.qpn}, SQ {shown['send']['id']}, CQ {shown['send_cq']}"
    log.require(f"{RNIC}: mana_ib: {queues}: failed with .*{SEND_ERROR.name} .0x206.")
    assert risen(guest, before)["error_cqes"] == 1


@pytest.mark.parametrize(
    ("send", "cause"),
    [
        (RcSend(1, sge=Sge(lkey=0xBAD00)), r"SQ \d+, CQ \d+: failed with \w*TX_\w+"),
        (RcSend(1, length=256), r"RQ \d+, CQ \d+: failed with \w*RX_MSG_LEN_OVFL"),
    ],
    ids=["a wrong lkey", "a short receive"],
)
def test_the_cause_of_an_rc_failure(log, cq, send, cause):
    qp = RcQp(cq).connect()
    qp.post(Recv(100, length=128))
    qp.post(send)
    cq.collect(2)
    log.require(f"QP {qp.qpn}, {cause}")


def test_a_cqe_that_matches_no_request(guest, log, device, client, cq):
    qp, before = client.qp(cq), counts(guest)
    device.request("write_cqe", qp, side="recv", words=[CqeType.UD_SEND, 0x28])
    assert cq.poll() == []
    log.require(f"QP {qp.qpn}, RQ {qp.qpn}, .*: dropped a CQE that matches no WR .UD_SEND CQE 1 28")
    assert risen(guest, before) == {"dropped_cqes": 1}


def test_a_cqe_for_an_unknown_queue(log, device, client, cq):
    qp = client.qp(cq)
    device.request("write_cqe", qp, side="recv", words=[CqeType.UD_SEND, *[0] * 14, 4000])
    assert cq.poll() == []
    log.require(r"mana_ib: RQ 4000, CQ \d+: dropped a CQE for an unknown queue")


def test_the_cqe_of_a_destroyed_qp_is_only_counted(guest, log, client, cq):
    qp, before = client.qp(cq), counts(guest)
    qp.post(Send(1))
    client.sync()
    qp.destroy()
    assert cq.poll() == []
    assert (log.lines(), risen(guest, before)) == ([], {"stale_cqes": 1})


def test_a_cqe_that_arrives_during_a_destroy_is_only_counted(guest, model, log, device, client, cq):
    qp, before = client.qp(cq), counts(guest)
    shown = device.qp(qp)
    hold_reply(model, "modify_qp")
    with ThreadPoolExecutor(1) as pool:
        destroyed = pool.submit(qp.destroy)
        wait_for_held_reply(model)
        words = [CqeType.UD_SEND, *[0] * 14, shown["recv"]["id"]]
        model.request("write_cqe", cq=shown["recv_cq"], words=words)
        model.request("release_replies")
        destroyed.result()
    assert cq.poll() == []
    assert (log.lines(), risen(guest, before)) == ([], {"stale_cqes": 1})


def test_an_overrun_cq_is_reported_once(guest, log, device, client, cq):
    qp, before = client.qp(cq), counts(guest)
    device.request("overrun_cq", qp, side="send")
    for _ in range(2):
        with pytest.raises(VerbError):
            cq.poll()
    log.require(f"{RNIC}: mana_ib: CQ {device.cq(qp)['id']} is overrun")
    assert risen(guest, before) == {"cq_overruns": 1}


def test_a_fatal_event_for_a_process(guest, model, log, context):
    qp, before = context.qp(context.pd(), context.cq()), counts(guest)
    model.request("qp_fatal", qp=qp.qpn)
    log.wait_for(f"{RNIC}: mana_ib: QP {qp.qpn}, RQ {qp.qpn}: the device reports QP_FATAL")
    assert risen(guest, before) == {"fatal_events": 1}


def test_a_restart_of_qp_1(guest, log, device, client):
    before = counts(guest)
    device.request("qp_fatal", client.gsi())
    log.wait_for("QP 1 of port 1 has failed, and is restarted")
    log.require(r"QP 1, RQ \d+: the device reports QP_FATAL")
    assert risen(guest, before).items() >= {"fatal_events": 1, "gsi_restarts": 1}.items()


def test_routine_events_are_only_counted(guest, model, log, device, client, cq):
    qp, before = client.qp(cq), counts(guest)
    cq.arm()
    model.request("write_eqe", eq=device.cq(qp)["eq"], type=63)
    device.request("throttle", qp, side="send")
    qp.post(Send(1))
    assert cq.events(1) == 1
    assert (log.lines(), risen(guest, before)) == ([], {"throttle_events": 1, "unknown_events": 1})


def test_sysfs_shows_the_counts_while_the_firmware_refuses_its_own(guest, model):
    folder = f"/sys/class/infiniband/{RNIC}/ports/1/hw_counters"
    before = counts(guest)["failed_commands"]
    guest.run(f"echo 0 >{folder}/lifespan")
    model.request("command_fault", command="query_port_counters", count=0, status=FAILED)
    assert guest.run(f"cat {folder}/rx_packets", check=False).status != 0
    assert int(guest.run(f"cat {folder}/driver_failed_commands").stdout) == before + 1


def test_the_ethernet_device_has_its_own_counts(guest, model, context):
    ethernet = Context(context.process, ETHERNET)
    before, failed = counts(guest), counts(guest, ETHERNET)["failed_commands"]
    model.request("command_fault", command="create_pd", status=FAILED)
    with pytest.raises(OSError):
        ethernet.pd()
    assert (risen(guest, before), counts(guest, ETHERNET)["failed_commands"]) == ({}, failed + 1)


def test_draining_an_rc_qp_and_unloading_log_nothing(guest, log, client):
    cq = client.cq(poll_ctx=PollContext.WORKQUEUE)
    qp = RcQp(cq).connect()
    qp.post(Recv(100, 4))
    qp.post(RcSend(1, 2))
    client.completions(4)
    qp.drain()
    guest.unload_driver()
    assert log.lines() == []
    client.clear()
    guest.load_driver("rust")


def test_the_debugfs_file_can_be_closed_after_an_unload(guest, client):
    reader = guest.start("exec 3<$(ls /sys/kernel/debug/mana_ib-*/adapter_caps); echo open; cat")
    reader.wait_for("open")
    guest.unload_driver()
    reader.close_input()
    reader.wait()
    client.clear()
    guest.load_driver("rust")


def test_a_failed_probe(guest, model, log, client):
    guest.unload_driver()
    model.request("command_fault", command="create_adapter", status=0x2B)
    guest.load_driver("rust", wait=False)
    log.require("CreateAdapter failed with status 0x2b", "the probe of the Rdma function failed")
    reload_driver(guest, client)


def test_10000_failures_in_a_row_stay_within_the_rate_limit(guest, model, log, device, client):
    cq, before = client.cq(16384), counts(guest)
    qp = client.qp(cq)
    device.request("write_cqe", qp, side="recv", words=[CqeType.UD_SEND], count=10_000)
    device.request("write_cqe", qp, side="send", words=error_cqe(SEND_ERROR), count=5000)
    cq.poll_all()
    # A flood of one kind does not hide another.
    device.request("qp_fatal", qp)
    log.wait_for("QP_FATAL")
    expected = {"dropped_cqes": 10_000, "error_cqes": 5000, "fatal_events": 1}
    assert risen(guest, before) == expected

    for kind in ("matches no WR", "failed with"):
        times = [float(re.match(r"\[ *([\d.]+)", it)[1]) for it in log.lines() if kind in it]
        assert 0 < len(times) <= BURST * (2 + (times[-1] - times[0]) // INTERVAL)
    # The next test starts with new limits.
    reload_driver(guest, client)
