# SPDX-License-Identifier: GPL-2.0
"""Mistakes that drivers have made with raw packet QPs and their steering."""

import errno

import pytest

from harness.guest import NETDEV
from tests.suites.faults.checks import Footprint
from tests.suites.faults.firmware import census, leaving_nothing, names, replug, traced
from tests.suites.faults.refusal import refused, refused_at_once
from tests.suites.faults.scenarios import claimed_pd, rss_qp
from tests.support.uverbs import Context, Process, QpType, Udata, ethernet
from tests.support.uverbs.context import RSS_KEY


@pytest.fixture
def context(guest):
    with ethernet(guest) as opened:
        yield opened


def steering(commands):
    return [command for command in commands if command.name == "config_vport_rx"]


def assert_reception_stops_first(commands):
    order = names(commands)
    stop = steering(commands)[-1]
    assert stop.request["rx_enable"] == 0
    assert commands.index(stop) < order.index("destroy_wq_object")


def test_wqs_that_share_a_cq_are_refused_quietly(bench, guest, context):
    pd, cq = claimed_pd(context), context.cq()
    first = context.wq(pd, cq)
    tables = [context.table([first, second]) for second in (context.wq(pd, cq), first)]
    quiet = guest.warnings()
    for table in tables:
        with refused(bench, unsent="config_vport_rx"):
            context.rss_qp(pd, table)
    assert guest.warnings() == quiet


def test_an_overlong_hash_key_is_refused(bench, context):
    create = rss_qp(context)
    for length in (41, 2**32 - 1):
        with refused(bench, unsent="config_vport_rx"):
            create(key_length=length)


def test_a_short_hash_key_is_padded_with_zeroes(bench, context):
    create = rss_qp(context)
    with traced(bench) as commands:
        create(key_length=7)
    assert RSS_KEY[:7] + bytes(33) in steering(commands)[0].raw


def test_steering_asks_for_coalescing_and_fills_the_table(bench, context):
    create = rss_qp(context)
    with traced(bench) as commands:
        create()
    (request,) = (command.request for command in steering(commands))
    assert (request["version"], request["coalescing"], request["table_entries"]) == (2, 1, 64)


def test_a_table_may_not_outgrow_the_vports(bench, context):
    pd = claimed_pd(context)
    table = context.table([context.wq(pd, context.cq())] * 128)
    with refused_at_once(bench):
        context.rss_qp(pd, table)


@pytest.mark.parametrize("fault", [{"status": 1}, {"set": {"cq_id": 2**24}}], ids=["fails", "lies"])
def test_an_rss_qp_unwinds_from_each_of_its_wq_objects(bench, model, context, fault):
    create = rss_qp(context, queues=4)
    for nth in range(1, 5):
        model.request("command_fault", command="create_wq_object", nth=nth, **fault)
        with refused(bench, errno.EPROTO, errno.EINVAL, unsent="config_vport_rx"):
            create()
        model.request("clear_faults")


def test_an_unwritable_response_stops_reception_before_the_queues_go(bench, context):
    create = rss_qp(context)
    context.process.udata = Udata(unwritable="driver")
    with leaving_nothing(bench), traced(bench) as commands, pytest.raises(OSError, match="address"):
        create()
    assert_reception_stops_first(commands)


def test_destroy_stops_reception_before_the_queues_go(bench, context):
    qp = rss_qp(context)()
    with traced(bench) as commands:
        qp.destroy()
    assert_reception_stops_first(commands)


def test_the_queues_stay_while_the_firmware_refuses_to_stop_reception(bench, guest, model):
    guest.run(f"ip link set {NETDEV} down")
    with Process(guest) as process:
        qp = rss_qp(Context(process, "manae_0"))()
        before = census(bench)["wq_object"]
        model.request("command_fault", command="config_vport_rx", count=0, status=1)
        qp.destroy()
        assert census(bench)["wq_object"] == before
    assert Footprint.of(guest, model).pinned_pages > 0
    replug(bench)
    model.take_violations()


def test_a_port_that_does_not_exist_is_refused(bench, context):
    create = rss_qp(context)
    pd, cq = context.pd(), context.cq()
    for port in (0, 2, 2**32 - 1):
        with refused(bench, unsent="config_vport"):
            context.qp(pd, cq, QpType.RAW, port=port)
        with refused(bench, unsent="config_vport"):
            create(port=port)


def test_each_function_refuses_the_qps_of_the_other(bench, context):
    on_rnic = Context(context.process, "mana_0")
    for function, kind in ((context, QpType.RC), (context, QpType.UC), (on_rnic, QpType.RAW)):
        pd, cq = function.pd(), function.cq()
        with refused_at_once(bench, errno.EINVAL, errno.EOPNOTSUPP):
            function.qp(pd, cq, kind)


def test_the_mtu_can_be_set_under_a_raw_qp(guest, context):
    qp = context.qp(context.pd(), context.cq(), QpType.RAW)
    changed = guest.run(f"ip link set {NETDEV} mtu 1400", check=False)
    qp.destroy()
    assert not changed.status or "busy" in changed.stderr
    guest.run(f"ip link set {NETDEV} mtu 1500")
