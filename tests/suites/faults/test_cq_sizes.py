# SPDX-License-Identifier: GPL-2.0
"""`max_cqe` limits the CQs of the Ethernet function only, as under the C driver."""

import pytest

from tests.support.kernel_client import Recv, Send
from tests.support.uverbs import Context, open_rnic
from tests.support.uverbs.refusal import refused_at_once

from .queries import device_attributes

CQE_SIZE = 64
DRIVER_MAX_CQE = 2**21


def test_a_process_gets_an_rnic_cq_above_max_cqe(guest):
    with open_rnic(guest) as context:
        entries = 2 * device_attributes(context)["max_cqe"]
        assert context.cq(entries, context.process.map(entries * CQE_SIZE)).cqe >= entries


@pytest.mark.parametrize("entries", [4224, 32766], ids=["srpt", "smc-r"])
def test_the_cq_that_a_kernel_client_asks_for_works(client, entries):
    cq = client.cq(entries)
    qp = client.qp(cq)
    qp.post(Recv(1))
    qp.post(Send(2, to=qp.peer))
    assert cq.cqe >= entries > client.call("query_device")["max_cqe"]
    assert sorted(wc.wr_id for wc in cq.poll()) == [1, 2]


def test_an_rnic_cq_above_the_drivers_cap_pins_nothing(bench, guest):
    with open_rnic(guest) as context:
        memory = context.process.map(2 * DRIVER_MAX_CQE * CQE_SIZE)
        with refused_at_once(bench):
            context.cq(2 * DRIVER_MAX_CQE, memory)


def test_an_ethernet_cq_above_max_cqe_is_refused(bench, guest):
    with open_rnic(guest) as context:
        ethernet = Context(context.process, "manae_0")
        entries = device_attributes(ethernet)["max_cqe"]
        memory = context.process.map(2 * entries * CQE_SIZE)
        ethernet.cq(entries, memory).destroy()
        with refused_at_once(bench):
            ethernet.cq(entries + 1, memory)
