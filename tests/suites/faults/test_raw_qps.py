# SPDX-License-Identifier: GPL-2.0
"""Raw packet QPs, and the RSS steering of their port."""

import errno

import pytest

from harness.guest import NETDEV
from tests.support.firmware import leaving_nothing, names, object_counts, replug, traced
from tests.support.leaks import pinned_pages
from tests.support.mana import FAILED
from tests.support.uverbs import Context, Process, Udata, open_ethernet
from tests.support.uverbs.context import RSS_KEY
from tests.support.uverbs.refusal import refused, refused_at_once
from tests.support.verbs import QpType

from .create_verbs import pd_owning_port, rss_qp


@pytest.fixture
def context(guest):
    with open_ethernet(guest) as opened:
        yield opened


def steering(commands):
    return [command for command in commands if command.name == "config_vport_rx"]


def assert_reception_stops_first(commands):
    order = names(commands)
    stop = steering(commands)[-1]
    assert stop.request["rx_enable"] == 0
    assert commands.index(stop) < order.index("destroy_wq_object")


def test_wqs_that_share_a_cq_are_refused_quietly(bench, guest, context):
    pd, cq = pd_owning_port(context), context.cq()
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


def test_a_table_larger_than_that_of_the_vport_is_refused(bench, context):
    pd = pd_owning_port(context)
    table = context.table([context.wq(pd, context.cq())] * 128)
    with refused_at_once(bench):
        context.rss_qp(pd, table)


@pytest.mark.parametrize(
    "fault", [{"status": FAILED}, {"set": {"cq_id": 2**24}}], ids=["refused", "bad CQ id"]
)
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
        before = object_counts(bench)["wq_object"]
        model.request("command_fault", command="config_vport_rx", count=0, status=FAILED)
        qp.destroy()
        assert object_counts(bench)["wq_object"] == before
    assert pinned_pages(guest) > 0
    replug(bench)
    model.take_violations()


def test_a_port_that_does_not_exist_is_refused(bench, context):
    create = rss_qp(context)
    pd, cq = context.pd(), context.cq()
    for port in (0, 2, 2**32 - 1):
        with refused(bench, unsent="config_vport"):
            context.qp(pd, cq, QpType.RAW_PACKET, port=port)
        with refused(bench, unsent="config_vport"):
            create(port=port)


def test_each_function_refuses_the_qps_of_the_other(bench, context):
    on_rnic = Context(context.process, "mana_0")
    for function, kind in (
        (context, QpType.RC),
        (context, QpType.UC),
        (on_rnic, QpType.RAW_PACKET),
    ):
        pd, cq = function.pd(), function.cq()
        with refused_at_once(bench, errno.EINVAL, errno.EOPNOTSUPP):
            function.qp(pd, cq, kind)


def test_the_mtu_can_be_set_under_a_raw_qp(bench, guest, context):
    qp = context.qp(context.pd(), context.cq(), QpType.RAW_PACKET)
    for mtu in (1400, 1500):
        guest.run(f"ip link set {NETDEV} mtu {mtu}")
        assert int(guest.run(f"cat /sys/class/net/{NETDEV}/mtu").stdout) == mtu
    with traced(bench) as commands:
        qp.destroy()
    assert "destroy_wq_object" in names(commands)
