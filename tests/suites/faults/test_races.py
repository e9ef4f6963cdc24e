# SPDX-License-Identifier: GPL-2.0
"""Destroying objects races with the device's events, and with the reuse of their ids."""

from contextlib import contextmanager

from tests.support.kernel_client import TIMEOUT_MS, command
from tests.support.load import SPARE_NETDEV, SPARE_PORT
from tests.support.mana import EqeType
from tests.support.programs import RAW_PORT, program
from tests.support.verbs import QpState
from tests.support.waiting import eventually

from .common import CHURN, TWO_PORT_BENCH

ROUNDS = 10

# A fast and long stream of events would leave an emulated guest no time for anything else.
FAST = {"count": 200, "interval_us": 500}
LONG = {"count": 100_000, "interval_us": 50_000}


@contextmanager
def event_storm(model, op, **arguments):
    """Sends events until the block ends."""
    model.request(op, **arguments)
    yield
    model.request("clear_faults")


def churn(guest, kind):
    return guest.start(f"exec {program(CHURN)} {kind} {ROUNDS}")


def cq_ids(model, owner):
    return {cq["id"] for cq in model.request("cqs") if cq["owner"] == owner}


def ping_between_the_ports(guest):
    """A link-local address of another interface is reached over the wire."""
    guest.wait_until(f"ping -c 1 -W 1 fe80::ff:fe00:101%{SPARE_NETDEV}")


def test_a_user_cq_can_be_destroyed_amid_its_interrupts(guest, model):
    others = cq_ids(model, "rdma")
    process = churn(guest, "armed-cq")
    for _ in range(ROUNDS):
        assert process.read_line().endswith("armed")
        (id,) = cq_ids(model, "rdma") - others
        with event_storm(model, "cq_event", cq=id, **FAST):
            process.write("\n")
            assert process.read_line() == "gone"
        process.write("\n")
    process.wait()


def test_a_kernel_cq_can_be_destroyed_amid_its_interrupts(model, client):
    """The client frees the handler's context right after the destroy, so KASAN sees a late use."""
    others = cq_ids(model, "rdma")
    for _ in range(ROUNDS):
        cq = client.cq(handler_delay_us=500)
        cq.arm()
        (id,) = cq_ids(model, "rdma") - others
        with event_storm(model, "cq_event", cq=id, **FAST):
            woken = command("events", cq=cq.id, count=1, timeout_ms=TIMEOUT_MS)
            assert client.run([woken, command("destroy_cq", cq=cq.id)])[0]["events"]


def test_an_event_for_a_destroyed_cq_is_ignored(guest, model, client):
    others = cq_ids(model, "rdma")
    cq, neighbour = client.cq(), client.cq()
    gone, alive = sorted(cq_ids(model, "rdma") - others)
    eq = model.request("cq", cq=gone)["eq"]
    cq.destroy()

    neighbour.arm()
    for id in (gone, alive):
        model.request("write_eqe", eq=eq, type=EqeType.COMPLETION, words=[id])
    assert neighbour.events(1) == 1
    assert guest.warnings() == []


def test_user_qps_can_be_destroyed_amid_their_fatal_events(guest, model):
    with event_storm(model, "qp_fatal", all=True, **LONG):
        for process in [churn(guest, "failed-qp") for _ in range(2)]:
            assert process.wait().stdout == "." * ROUNDS


def test_kernel_qps_can_be_destroyed_amid_their_fatal_events(model, client):
    """Each event starts a move to the error state and a flush, which destroy then races with."""
    cq, qp = client.cq(), next(client.ids)
    script = [
        command("create_qp", qp=qp, send_cq=cq.id, recv_cq=cq.id),
        command("modify_qp", qp=qp, qp_state=QpState.INIT),
        command("post_recv", qp=qp, wr_id=1, count=4),
        command("req_notify_cq", cq=cq.id),
        command("sync"),
        command("query_qp", qp=qp),
        command("destroy_qp", qp=qp),
    ]
    hit = []

    def enough_were_hit():
        hit.extend(reply for reply in client.run(script * 10) if reply.get("fatal_events"))
        return len(hit) >= ROUNDS

    with event_storm(model, "qp_fatal", all=True, stop=False, **LONG):
        eventually(enough_were_hit, "fatal events")
    assert cq.poll() == []


@TWO_PORT_BENCH
def test_queue_ids_can_be_reused_at_once_by_kernel_user_and_ethernet_queues(guest, model, client):
    """The model assigns the lowest free id, so each of the three reuses the ids of the others."""
    flapping = guest.start(f"""set -e
        for i in $(seq 2); do
            ip link set {SPARE_NETDEV} up; ip link set {SPARE_NETDEV} down
            printf cqQC | {program(RAW_PORT)} {SPARE_PORT}
        done
    """)
    process = churn(guest, "all")
    report = client.churn(ROUNDS).start().join()
    assert (report["rounds_passed"], report["late_events"]) == (2 * ROUNDS, 0), report
    assert process.wait().stdout == "." * ROUNDS
    flapping.wait()


@TWO_PORT_BENCH
def test_a_cq_that_outlives_its_raw_qp_leaves_its_id_to_ethernet(guest, model):
    port = guest.start(f"exec {program(RAW_PORT)} {SPARE_PORT}")

    def steps(letters):
        port.write(letters)
        return {int(id) for _ in letters for id in port.read_line().split()}

    ids = steps("cqQ")
    guest.run(f"ip link set {SPARE_NETDEV} up")
    assert ids <= cq_ids(model, "eth")

    steps("C")
    # mana.ko warns if it has lost one of these CQs.
    for id in ids:
        model.request("cq_event", cq=id)
    ping_between_the_ports(guest)

    guest.run(f"ip link set {SPARE_NETDEV} down")
    assert steps("cqQ") == ids


@TWO_PORT_BENCH
def test_new_raw_qps_can_take_the_ids_of_cqs_that_outlive_theirs(guest):
    """The second `c` abandons the first CQs, which live on until the process ends."""
    port = guest.run(f"exec {program(RAW_PORT)} {SPARE_PORT}", stdin="cqQcqQC")
    ids = port.stdout.split()
    assert len(ids) == 4 and ids[:2] == ids[2:]
