# SPDX-License-Identifier: GPL-2.0
"""Destruction against the device's events, and against the next owner of an id."""

from contextlib import contextmanager

from tests.suites.faults.checks import until
from tests.suites.faults.load import SPARE_NETDEV, SPARE_PORT, TWO_PORT_BENCH, app
from tests.support.kernel_client import State, command
from tests.support.kernel_client.client import PATIENCE_MS

ROUNDS = 10
COMPLETION_EVENT = 3

# A storm that is both dense and lasting would leave an emulated guest no time for anything else.
DENSE = {"count": 200, "interval_us": 500}
LASTING = {"count": 100_000, "interval_us": 50_000}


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


def ping_between_the_ports(guest):
    """A link-local address of another interface is reached over the wire."""
    guest.wait_until(f"ping -c 1 -W 1 fe80::ff:fe00:101%{SPARE_NETDEV}")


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


def test_user_qps_can_be_destroyed_amid_their_fatal_events(guest, model):
    with storm(model, "qp_fatal", all=True, **LASTING):
        for process in [churn(guest, "failed-qp") for _ in range(2)]:
            assert process.wait().stdout == "." * ROUNDS


def test_kernel_qps_can_be_destroyed_amid_their_fatal_events(model, client):
    """Each event starts a move to the error state and a flush, which destroy then races with."""
    cq, qp = client.cq(), next(client.ids)
    life = [
        command("qp", qp=qp, send_cq=cq.id, recv_cq=cq.id),
        command("modify", qp=qp, state=State.INIT),
        command("recv", qp=qp, id=1, count=4),
        command("arm", cq=cq.id),
        command("sync"),
        command("query", qp=qp),
        command("destroy_qp", qp=qp),
    ]
    hit = []

    def enough_were_hit():
        hit.extend(reply for reply in client.run(life * 10) if reply.get("fatal_events"))
        return len(hit) >= ROUNDS

    with storm(model, "qp_fatal", all=True, stop=False, **LASTING):
        until(enough_were_hit, "fatal events")
    assert cq.poll() == []


@TWO_PORT_BENCH
def test_ids_can_pass_at_once_between_the_kernel_processes_and_ethernet(guest, model, client):
    """The model gives out the lowest free id, so each of the three gets those of the others."""
    flapping = guest.start(f"""set -e
        for i in $(seq 2); do
            ip link set {SPARE_NETDEV} up; ip link set {SPARE_NETDEV} down
            printf cqQC | {app("raw_port")} {SPARE_PORT}
        done
    """)
    process = churn(guest, "all")
    report = client.churn(ROUNDS).start().join()
    assert (report["completed"], report["late_events"]) == (2 * ROUNDS, 0), report
    assert process.wait().stdout == "." * ROUNDS
    flapping.wait()


@TWO_PORT_BENCH
def test_a_cq_that_outlives_its_raw_qp_leaves_its_id_to_ethernet(guest, model):
    port = guest.start(f"exec {app('raw_port')} {SPARE_PORT}")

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
    port = guest.run(f"exec {app('raw_port')} {SPARE_PORT}", stdin="cqQcqQC")
    ids = port.stdout.split()
    assert len(ids) == 4 and ids[:2] == ids[2:]
