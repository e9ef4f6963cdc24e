# SPDX-License-Identifier: GPL-2.0
"""Each client moves verified data, also after faults."""

import pytest

from harness.model import Model
from tests.support.waiting import eventually

from .common import CLIENTS, CLIENTS_BENCH, rc_qps, rebind
from .connection import Connection

pytestmark = CLIENTS_BENCH


def exchange_over_rdma(model: Model, connection: Connection) -> None:
    def receives() -> dict[int, int]:
        return {qp["qp"]: qp["receives"] for qp in rc_qps(model, connection.server)}

    before = receives()
    connection.exchange()
    assert any(count != before.get(qp, 0) for qp, count in receives().items())


def fail_qps_during_a_transfer(model: Model, connection: Connection) -> None:
    client = connection.client
    for qp in rc_qps(model, client):
        model.request("hold_sends", client.index, qp=qp["qp"])
    transfer = connection.start_transfer()
    eventually(
        lambda: any(
            qp["send"]["producer"] != qp["send"]["consumer"] for qp in rc_qps(model, client)
        ),
        "a pending send",
    )
    model.request("qp_fatal", client.index, all=True)
    if connection.completes_pending_io:
        connection.verify(transfer)
    else:
        transfer.wait(check=False)
    connection.wait_for_reconnection()


@pytest.mark.parametrize("rebound", ["server", pytest.param("client", marks=pytest.mark.long)])
@pytest.mark.parametrize("name", CLIENTS)
def test_data_moves_also_after_a_qp_failure_and_a_rebind(bench, model, rebound, name):
    connection = CLIENTS[name](bench)
    exchange_over_rdma(model, connection)

    fail_qps_during_a_transfer(model, connection)
    exchange_over_rdma(model, connection)

    guest = getattr(connection, rebound)
    rebind(guest, model)
    connection.restore(guest)
    exchange_over_rdma(model, connection)
    connection.close()
