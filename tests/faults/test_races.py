# SPDX-License-Identifier: GPL-2.0
"""Destruction against the device's events."""

from contextlib import contextmanager

from tests.faults.load import TWO_PORT_BENCH, app
from tests.kclient import command
from tests.kclient.client import PATIENCE_MS

pytestmark = TWO_PORT_BENCH

ROUNDS = 10
COMPLETION_EVENT = 3

# A storm that is both dense and lasting would leave an emulated guest no time for anything else.
DENSE = {"count": 200, "interval_us": 500}


@contextmanager
def storm(model, op, **arguments):
    """Sends events until the block ends."""
    model.request(op, **arguments)
    yield
    model.request("clear_faults")


def churn(guest, kind):
    return guest.start(f"exec {app('churn')} {kind} {ROUNDS}")


def cq_ids(model, owner):
    return {cq["id"] for cq in model.request("cqs") if cq["owner"] == owner}


def test_a_user_cq_can_be_destroyed_amid_its_interrupts(guest, model):
    others = cq_ids(model, "rdma")
    process = churn(guest, "armed-cq")
    for _ in range(ROUNDS):
        assert process.read_line().endswith("armed")
        (id,) = cq_ids(model, "rdma") - others
        with storm(model, "cq_event", cq=id, **DENSE):
            process.write("\n")
            assert process.read_line() == "gone"
        process.write("\n")
    process.wait()


def test_a_kernel_cq_can_be_destroyed_amid_its_interrupts(model, client):
    """KASAN is the judge: the client frees the handler's context as soon as the CQ is gone."""
    others = cq_ids(model, "rdma")
    for _ in range(ROUNDS):
        cq = client.cq(linger_us=500)
        cq.arm()
        (id,) = cq_ids(model, "rdma") - others
        with storm(model, "cq_event", cq=id, **DENSE):
            woken = command("events", cq=cq.id, count=1, timeout=PATIENCE_MS)
            assert client.run([woken, command("destroy_cq", cq=cq.id)])[0]["events"]


def test_an_event_that_outlives_its_cq_is_ignored(guest, model, client):
    others = cq_ids(model, "rdma")
    cq, neighbour = client.cq(), client.cq()
    gone, alive = sorted(cq_ids(model, "rdma") - others)
    eq = model.request("cq", cq=gone)["eq"]
    cq.destroy()

    neighbour.arm()
    for id in (gone, alive):
        model.request("write_eqe", eq=eq, type=COMPLETION_EVENT, words=[id])
    assert neighbour.events(1) == 1
    assert guest.warnings() == []
