# SPDX-License-Identifier: GPL-2.0
"""Each of the model's quirks, under both drivers. One that the C driver passes binds ours."""

from contextlib import contextmanager, suppress

import pytest

from tests.suites.quirks import workload
from tests.support.kernel_client import (
    Client,
    Context,
    Feature,
    RcQp,
    Recv,
    Send,
    Status,
    eventually,
    rc_pair,
)
from tests.support.uverbs import Process

pytestmark = pytest.mark.bench(driver=None, cpus=1, model_config={"ports": 2})

BINDING = [
    "opcode_not_echoed",
    "version_not_echoed",
    "device_not_echoed",
    "activity_not_echoed",
    "own_activity_ids",
    "reply_size_unset",
    "reply_size_padded",
    "reply_reserved_junk",
    "reply_unused_junk",
    "reply_unused_zero",
    "replies_without_padding",
    "old_reply_versions",
    "success_as_more_entries",
    "refusals_with_junk",
    "refusals_without_body",
    "unknown_feature_bits",
    "understated_limits",
    "handles_from_zero",
    "cqe_reserved_junk",
    "cqe_unused_junk",
    "cqe_subtype_bits",
    "padded_receive_lengths",
    "receive_lengths_with_crc",
    "unsignalled_send_cqes",
    "unknown_cqe_types",
    "extra_cqes_for_no_queue",
    "eqe_reserved_junk",
    "fatal_event_subtype_bits",
    "unknown_eqe_types",
]

FAILURES_OF_C = {
    # mana.ko rejects a reply that is longer than its caller's buffer.
    "longer_replies": "a device is missing",
    # It takes any CQE of a receive queue for the oldest receive.
    "extra_cqes_for_live_queues": "the receives are wrong",
}


@pytest.fixture
def client(guest):
    with Client(guest) as opened:
        yield opened


@contextmanager
def quirks(model, *names):
    """Turns quirks on, and requires that each of them acts."""
    before = model.request("quirks")
    model.request("configure", quirks=names)
    try:
        yield
    finally:
        model.request("configure", quirks=[])
    after = model.request("quirks")
    assert [name for name in names if after[name] == before[name]] == [], "a quirk did not act"


def use(driver, guest, model, client):
    with workload.loaded(guest, model, driver):
        workload.run(guest, model, client)


def test_every_quirk_of_the_model_is_listed(model):
    assert sorted(model.request("quirks")) == sorted([*BINDING, *FAILURES_OF_C])


@pytest.mark.parametrize("driver", ["c", "rust"])
@pytest.mark.parametrize("quirk", BINDING)
def test_a_driver_works(guest, model, client, driver, quirk):
    with quirks(model, quirk):
        use(driver, guest, model, client)


@pytest.mark.parametrize("quirk", FAILURES_OF_C)
def test_the_c_driver_fails(guest, model, client, quirk):
    with quirks(model, quirk), pytest.raises(AssertionError, match=FAILURES_OF_C[quirk]):
        use("c", guest, model, client)


@pytest.mark.parametrize("quirk", FAILURES_OF_C)
def test_our_driver_works_or_fails_as_the_c_driver_does(guest, model, client, quirk):
    before = model.objects()
    with quirks(model, quirk):
        try:
            use("rust", guest, model, client)
        except AssertionError as failure:
            if FAILURES_OF_C[quirk] not in str(failure):
                raise
    assert model.objects() == before


@pytest.mark.parametrize("quirk", ["activity_not_echoed", "own_activity_ids"])
def test_our_driver_recovers_from_a_lost_reply(guest, model, client, quirk):
    """Only after a time-out does it number its commands, which these quirks could then defeat."""
    counter = "/sys/class/infiniband/mana_0/ports/1/hw_counters/rx_packets"

    def periodic_queries():
        (entry,) = (one for one in model.request("commands") if one["name"] == "query_stats")
        return entry["count"]

    with quirks(model, quirk), workload.loaded(guest, model, "rust"), Process(guest) as process:
        model.request("command_fault", command="query_port_counters", ignore=True)
        # mana.ko resets the device if its query, sent every 2 s, times out as well.
        earlier = periodic_queries()
        eventually(lambda: periodic_queries() > earlier)
        model.request("command_timeout", ms=1000)
        with pytest.raises(TimeoutError):
            process.read_file(counter)
        model.request("command_timeout", ms=model.request("configure")["command_timeout_ms"])
        model.request("clear_faults")
        # The driver may take one more reply for the lost one.
        with suppress(OSError):
            process.read_file(counter)
        workload.run(guest, model, client)


def test_kernel_rc_works_with_the_cqes_that_the_provider_takes(guest, model, client):
    """The C driver has no kernel RC, but rdma-core's provider reads the same CQEs."""
    names = ("cqe_reserved_junk", "cqe_unused_junk", "extra_cqes_for_no_queue")
    model.request("configure", feature_flags=Feature.ALL)
    with quirks(model, *names), workload.loaded(guest, model, "rust", "kernel_rc=1"):
        # Each transfer registers, writes, reads and invalidates.
        report = RcQp(client.cq(64, Context.SOFTIRQ)).connect().transfers(4).start().join()
        assert (report["received"], report["failed"], report["corrupt"]) == (4, 0, 0)

        qp, peer = rc_pair(client.cq(256))
        peer.post(Recv(100), Recv(101, length=8))
        qp.post(Send(1))
        assert [(wc.id, wc.status) for wc in qp.cq.poll_all()] == [(1, Status.SUCCESS)]
        assert [(wc.id, wc.tag, wc.flags) for wc in peer.cq.poll_all()] == [(100, 1, 0)]
        qp.post(Send(2))
        assert [wc.status for wc in qp.cq.collect(1)] == [Status.REM_OP_ERR]
        assert [wc.status for wc in peer.cq.collect(1)] == [Status.LOC_LEN_ERR]
        client.clear()
    model.request("configure", feature_flags=Feature.LINUX_7_3)
