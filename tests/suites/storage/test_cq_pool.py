# SPDX-License-Identifier: GPL-2.0
"""The RDMA core's pool of CQs, which trusts `max_cqe`."""

from tests.support.kernel_client import Client
from tests.support.verbs import PollContext

from .device import KERNEL_RC

pytestmark = KERNEL_RC

# The CQ sizes that these clients request. The cloud kernel does not have the clients themselves.
ENTRIES = {"rtrs": 2052, "iser": 2560, "srpt": 4224}


def test_the_pool_has_cqs_for_storage_clients_above_max_qp_wr(bench, guest):
    with Client(guest) as client:
        assert client.call("query_device")["max_qp_wr"] < min(ENTRIES.values())
        for name, entries in ENTRIES.items():
            assert client.cq(entries, PollContext.WORKQUEUE, pooled=1).cqe >= entries, name
    # The pool keeps its CQs until the device goes.
    bench.tidy(everything=True)
    guest.unload_driver()
