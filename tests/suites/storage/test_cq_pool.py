# SPDX-License-Identifier: GPL-2.0
"""The RDMA core's pool of CQs, which trusts `max_cqe`."""

from collections.abc import Iterator
from errno import ENOSPC

import pytest

from tests.support.kernel_client import Client
from tests.support.kernel_client.checks import refused
from tests.support.mana import RNIC
from tests.support.nvme import Disk
from tests.support.uverbs import Context, Process
from tests.support.verbs import PollContext

from .device import KERNEL_RC

pytestmark = KERNEL_RC

DEEPEST_NVMET_QUEUE = 3 * 65536
"""The CQ entries that nvmet asks for, if a remote host names the largest queue that it can."""


@pytest.fixture(autouse=True)
def empty_pools(bench) -> Iterator[None]:
    """The pool keeps its CQs until the device goes."""
    usual = bench.model.request("configure")["max_cq_entries"]
    yield
    if bench.reusable:
        bench.model.request("configure", max_cq_entries=usual)
        bench.use(None)


def reload(bench, **config):
    bench.use(None)
    bench.model.request("configure", **config)
    bench.use("rust")


def assert_a_process_gets_a_cq(guest):
    with Process(guest) as process:
        Context(process, RNIC).cq()


@pytest.mark.parametrize(
    ("firmware_limit", "max_cqe"),
    [(1 << 20, 32768), pytest.param(8192, 8192, marks=pytest.mark.long), (2048, 2048)],
)
def test_a_request_above_max_cqe_is_refused_and_leaves_cqs_for_others(
    bench, guest, model, firmware_limit, max_cqe
):
    reload(bench, max_cq_entries=firmware_limit)
    with Client(guest) as client:
        assert client.call("query_device")["max_cqe"] == max_cqe
        before = model.objects()["cq"]
        for _ in range(2):
            with refused(ENOSPC):
                client.cq(DEEPEST_NVMET_QUEUE, PollContext.WORKQUEUE, pooled=1)
        assert model.objects()["cq"] - before <= model.request("configure")["max_cq_count"] // 8
        for context in (PollContext.WORKQUEUE, PollContext.SOFTIRQ):
            assert client.cq(max_cqe, context, pooled=1).cqe == max_cqe
    assert_a_process_gets_a_cq(guest)


def test_nvme_connects_with_the_deepest_queues(bench):
    disk = Disk(*bench.guests, mib=1)
    disk.connect(queues=2, options="--queue-size=1024")
    disk.finish_fio(disk.start_fio({"deep": "--bs=16k"}))
    for guest in bench.guests:
        assert bench.model.objects(guest.index)["cq"] < 16
        assert_a_process_gets_a_cq(guest)
    disk.remove()
