# SPDX-License-Identifier: GPL-2.0
"""Runs both drivers under each quirk of the model. Ours must work wherever the C driver does."""

from contextlib import contextmanager, suppress

import pytest

from tests.support.firmware import periodic_query_paused
from tests.support.kernel_client import Client, RcQp, Recv, Send, rc_pair
from tests.support.mana import Feature
from tests.support.uverbs import Process
from tests.support.verbs import PollContext, WcStatus

from . import workload

pytestmark = pytest.mark.bench(driver=None, cpus=1, model_config={"ports": 2})

# The quirks that the C driver works with, by what they change.
REPLY_QUIRKS = [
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
]
CQE_QUIRKS = [
    "cqe_reserved_junk",
    "cqe_unused_junk",
    "cqe_subtype_bits",
    "padded_receive_lengths",
    "receive_lengths_with_crc",
    "unsignalled_send_cqes",
    "unknown_cqe_types",
    "extra_cqes_for_no_queue",
]
EQE_QUIRKS = ["eqe_reserved_junk", "fatal_event_subtype_bits", "unknown_eqe_types"]
REQUIRED = REPLY_QUIRKS + CQE_QUIRKS + EQE_QUIRKS

# One run for each quirk takes minutes, so CI combines them. Neighbours in these lists may change
# the same bytes, so that one would hide the other. They go into different runs.
COMBINED = [REQUIRED[first::8] for first in range(8)]
RUNS = [
    *(pytest.param(names, id="+".join(names)) for names in COMBINED),
    *(pytest.param([name], id=name, marks=pytest.mark.long) for name in REQUIRED),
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
    """Turns quirks on, and requires that each of them takes effect in the block."""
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
    assert sorted(model.request("quirks")) == sorted([*REQUIRED, *FAILURES_OF_C])


@pytest.mark.parametrize("driver", ["c", "rust"])
@pytest.mark.parametrize("enabled", RUNS)
def test_a_driver_works(guest, model, client, driver, enabled):
    with quirks(model, *enabled):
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
    """After a time-out the driver relies on activity ids, which these quirks change."""
    counter = "/sys/class/infiniband/mana_0/ports/1/hw_counters/rx_packets"

    with quirks(model, quirk), workload.loaded(guest, model, "rust"), Process(guest) as process:
        model.request("command_fault", command="query_port_counters", ignore=True)
        with periodic_query_paused(guest):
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
    with quirks(model, *names), workload.loaded(guest, model, "rust"):
        # Each transfer registers, writes, reads and invalidates.
        report = RcQp(client.cq(64, PollContext.SOFTIRQ)).connect().transfers(4).start().join()
        assert (report["received"], report["failed"], report["corrupt"]) == (4, 0, 0)

        qp, peer = rc_pair(client.cq(256))
        peer.post(Recv(100), Recv(101, length=8))
        qp.post(Send(1))
        assert [(wc.wr_id, wc.status) for wc in qp.cq.poll_all()] == [(1, WcStatus.SUCCESS)]
        assert [(wc.wr_id, wc.tag, wc.wc_flags) for wc in peer.cq.poll_all()] == [(100, 1, 0)]
        qp.post(Send(2))
        assert [wc.status for wc in qp.cq.collect(1)] == [WcStatus.REM_OP_ERR]
        assert [wc.status for wc in peer.cq.collect(1)] == [WcStatus.LOC_LEN_ERR]
        client.clear()
    model.request("configure", feature_flags=Feature.LINUX_7_3)
