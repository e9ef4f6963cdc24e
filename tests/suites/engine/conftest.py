# SPDX-License-Identifier: GPL-2.0
"""The completion engine, through the RDMA core, with faults injected in the model."""

import pytest

from harness.model import Model
from tests.support.kernel_client import Client, Cq, Device, Qp
from tests.support.kernel_client.fixtures import *  # noqa: F403


@pytest.fixture
def device(model: Model) -> Device:
    """The model's side of the client's queues."""
    return Device(model)


@pytest.fixture
def qp(client: Client, cq: Cq) -> Qp:
    """A UD QP in RTS, with both sides on `cq`."""
    return client.qp(cq, send_sge=2, recv_sge=2)


@pytest.fixture
def sender(client: Client) -> Qp:
    """A QP on a CQ of its own, to send to `qp`."""
    return client.qp(client.cq(256), send_wr=256)
