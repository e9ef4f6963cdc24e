# SPDX-License-Identifier: GPL-2.0
"""The RDMA core's pool of CQs, which trusts `max_cqe`."""

from tests.suites.storage.device import KERNEL_RC
from tests.support.kernel_client import Client, Context

pytestmark = KERNEL_RC

# The cloud kernel lacks these clients, so the test asks in their place.
ENTRIES = {"rtrs": 2052, "iser": 2560, "srpt": 4224}


def test_the_pool_has_cqs_for_storage_clients_above_max_qp_wr(bench, guest):
    with Client(guest) as client:
        assert client.call("device")["max_qp_wr"] < min(ENTRIES.values())
        for name, entries in ENTRIES.items():
            assert client.cq(entries, Context.WORKQUEUE, pooled=1).entries >= entries, name
    # The pool keeps its CQs until the device goes.
    bench.tidy(everything=True)
    guest.unload_driver()
