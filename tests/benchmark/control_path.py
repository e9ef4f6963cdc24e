# SPDX-License-Identifier: GPL-2.0
"""Counts the instructions and the memory that creating and destroying objects costs."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

from harness.bench import Bench
from harness.model import Model
from tests.support.kernel_client import Client, Cq, Qp, command
from tests.support.mana import PAGE
from tests.support.programs import program
from tests.support.verbs import QpState

from .breakdown import by_kind
from .instruction_log import InstructionLog

REPEATS = 41
QP_SIZE = {"max_send_wr": 128, "max_recv_wr": 128}
CQ_ENTRIES = 256

_METER_BUSY = 3


@contextmanager
def _slow_firmware(model: Model, delay_ms: int = 2) -> Iterator[None]:
    """Delays replies so that the guest always sleeps for them, whatever the host's load."""
    model.request("command_fault", count=0, delay_ms=delay_ms)
    yield
    model.request("clear_faults")


def _count(client: Client, name: str, **arguments: int) -> int:
    # `sync` sleeps, which lets the tasks that delivered the script go idle before we measure.
    script = [command("sync"), command(name, **arguments, meter=_METER_BUSY)]
    return int(client.run(script)[1]["instructions"])


def _replace(
    client: Client, model: Model, kind: str, live: int, make: Callable[[], Qp | Cq], **size: int
) -> tuple[float, float]:
    """Returns the cost of creating one more object, and of destroying the oldest."""
    objects = deque(make().id for _ in range(live))
    creating, destroying = [], []
    with _slow_firmware(model):
        for _ in range(REPEATS):
            id = next(client.ids)
            creating.append(_count(client, f"create_{kind}", **{kind: id}, **size))
            client.call(f"destroy_{kind}", **{kind: id})
            objects.append(make().id)
            destroying.append(_count(client, f"destroy_{kind}", **{kind: objects.popleft()}))
    overhead = _count(client, "noop")
    # Timers and other tasks add thousands of instructions to about half of the calls.
    return quantiles(creating, n=10)[0] - overhead, quantiles(destroying, n=10)[0] - overhead


def qps(client: Client, model: Model, live: int, state: QpState) -> tuple[float, float]:
    """Creates and destroys UD QPs, among `live` others on the same CQ that are in `state`."""
    cq = client.cq(CQ_ENTRIES)
    size = {"send_cq": cq.id, "recv_cq": cq.id, **QP_SIZE}
    return _replace(
        client, model, "qp", live, lambda: client.qp(cq, None, state, **QP_SIZE), **size
    )


def cqs(client: Client, model: Model, live: int) -> tuple[float, float]:
    """Creates and destroys CQs, among `live` others."""
    return _replace(client, model, "cq", live, lambda: client.cq(CQ_ENTRIES), cqe=CQ_ENTRIES)


def breakdown(client: Client, bench: Bench) -> dict[str, Counter[str]]:
    """Breaks create and destroy down by kind of work, among 100 QPs and 100 CQs."""
    cq = client.cq(CQ_ENTRIES)
    for _ in range(100):
        client.qp(cq, None, QpState.RESET, **QP_SIZE)
        client.cq(CQ_ENTRIES)
    log = InstructionLog(bench)

    def split(name: str, **arguments: int) -> Counter[str]:
        return by_kind(log, lambda: _count(client, name, **arguments))

    sizes = {"qp": {"send_cq": cq.id, "recv_cq": cq.id, **QP_SIZE}, "cq": {"cqe": CQ_ENTRIES}}
    found = {}
    # A guest that logs each instruction takes longer to fall asleep.
    with _slow_firmware(bench.model, delay_ms=50):
        for kind, size in sizes.items():
            ids = ({kind: next(client.ids)} for _ in range(5))
            pairs = [
                (split(f"create_{kind}", **id, **size), split(f"destroy_{kind}", **id))
                for id in ids
            ]
            for verb, calls in zip(("Create", "Destroy"), zip(*pairs, strict=True), strict=True):
                found[f"{verb} a {kind.upper()}"] = min(calls, key=Counter.total)
    return found


def _user_verbs(client: Client, model: Model, arguments: str) -> list[list[int]]:
    binary = program(Path(__file__).with_name("user_verbs.c"))
    with _slow_firmware(model):
        lines = client.guest.run(f"{binary} {arguments}", timeout=600).stdout.splitlines()
    return [[int(word) for word in line.split()] for line in lines]


def registration(client: Client, model: Model, mib: int) -> tuple[float, float]:
    """Returns the cost for each page of registering a user's memory, and of deregistering it."""
    size = mib << 20
    registering, deregistering = zip(*_user_verbs(client, model, f"register {size} 9"), strict=True)
    return median(registering) * PAGE / size, median(deregistering) * PAGE / size


def connections(client: Client, model: Model, count: int) -> float:
    """Returns the cost for each of `count` rdma_cm connections, both ends counted."""
    arguments = f"connect {client.guest.address} {count}"
    return median(_user_verbs(client, model, arguments)[0][0] for _ in range(3)) / count


def _free_bytes(client: Client) -> int:
    zones = client.guest.run("echo 1 >/proc/sys/vm/stat_refresh; cat /proc/zoneinfo").stdout
    # `count` is the free pages that a CPU keeps for itself.
    return PAGE * sum(map(int, re.findall(r"(?:pages free|count:) +(\d+)", zones)))


def memory(client: Client) -> tuple[float, float]:
    """Returns the KiB of kernel memory for a QP and for a CQ, as the mean over 1,000."""
    cq = client.cq(CQ_ENTRIES)

    def kib(make: Callable[[], object]) -> float:
        # These use up what the slab caches have to spare.
        for _ in range(100):
            make()
        before = _free_bytes(client)
        for _ in range(1000):
            make()
        return (before - _free_bytes(client)) / 1000 / 1024

    per_qp = kib(lambda: client.qp(cq, None, QpState.RESET, **QP_SIZE))
    return per_qp, kib(lambda: client.cq(CQ_ENTRIES))
