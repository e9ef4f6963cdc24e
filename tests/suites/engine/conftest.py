# SPDX-License-Identifier: GPL-2.0
"""The kernel data path on UD and GSI QPs, through the RDMA core, with faults from the model."""

import pytest

from tests.support.kernel_client import Client, Cq, Qp
from tests.support.kernel_client.fixtures import *  # noqa: F403


@pytest.fixture
def gsi(client: Client) -> Qp:
    return client.gsi()


@pytest.fixture
def qp(client: Client, cq: Cq) -> Qp:
    """A UD QP in RTS, with both queues on `cq`."""
    return client.qp(cq, max_send_sge=2, max_recv_sge=2)


@pytest.fixture
def sender(client: Client) -> Qp:
    """A QP on a CQ of its own, to send to `qp`."""
    return client.qp(client.cq(256), max_send_wr=256)
