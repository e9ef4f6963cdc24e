# SPDX-License-Identifier: GPL-2.0
"""Counts the instructions and the memory that objects cost."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

from harness import build
from harness.bench import Bench
from harness.model import Model
from tests.support.kernel_client import Client, Cq, Qp, State, command

from .shares import Splitter

REPEATS = 41
PAGE = 4096
QP_SIZE = {"send_wr": 128, "recv_wr": 128}
CQ_ENTRIES = 256

_BUSY = 3


@contextmanager
def _slow_firmware(model: Model, delay_ms: int = 2) -> Iterator[None]:
    """Makes the guest sleep for every command. Else that would depend on the host's scheduler."""
    model.request("command_fault", count=0, delay_ms=delay_ms)
    yield
    model.request("clear_faults")


def _count(client: Client, name: str, **arguments: int) -> int:
    # While `sync` sleeps, the tasks that brought us the script go back to sleep too.
    script = [command("sync"), command(name, **arguments, meter=_BUSY)]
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
            creating.append(_count(client, kind, **{kind: id}, **size))
            client.call(f"destroy_{kind}", **{kind: id})
            objects.append(make().id)
            destroying.append(_count(client, f"destroy_{kind}", **{kind: objects.popleft()}))
    overhead = _count(client, "nothing")
    # Timers and other tasks add thousands of instructions to about half of the calls.
    return quantiles(creating, n=10)[0] - overhead, quantiles(destroying, n=10)[0] - overhead


def qps(client: Client, model: Model, live: int, state: State) -> tuple[float, float]:
    """Creates and destroys UD QPs, among `live` others on the same CQ that are in `state`."""
    cq = client.cq(CQ_ENTRIES)
    size = {"send_cq": cq.id, "recv_cq": cq.id, **QP_SIZE}
    return _replace(
        client, model, "qp", live, lambda: client.qp(cq, None, state, **QP_SIZE), **size
    )


def cqs(client: Client, model: Model, live: int) -> tuple[float, float]:
    """Creates and destroys CQs, among `live` others."""
    return _replace(client, model, "cq", live, lambda: client.cq(CQ_ENTRIES), entries=CQ_ENTRIES)


def shares(client: Client, bench: Bench) -> dict[str, Counter[str]]:
    """Splits creating and destroying by the kind of work, among 100 objects of each type."""
    cq = client.cq(CQ_ENTRIES)
    for _ in range(100):
        client.qp(cq, None, State.RESET, **QP_SIZE)
        client.cq(CQ_ENTRIES)
    splitter = Splitter(bench)

    def split(name: str, **arguments: int) -> Counter[str]:
        return splitter.split(lambda: _count(client, name, **arguments))

    sizes = {"qp": {"send_cq": cq.id, "recv_cq": cq.id, **QP_SIZE}, "cq": {"entries": CQ_ENTRIES}}
    found = {}
    # A guest that logs each instruction takes longer to fall asleep.
    with _slow_firmware(bench.model, delay_ms=50):
        for kind, size in sizes.items():
            ids = ({kind: next(client.ids)} for _ in range(5))
            lives = [(split(kind, **id, **size), split(f"destroy_{kind}", **id)) for id in ids]
            for verb, calls in zip(("Create", "Destroy"), zip(*lives, strict=True), strict=True):
                found[f"{verb} a {kind.upper()}"] = min(calls, key=Counter.total)
    return found


def _user_verbs(client: Client, model: Model, arguments: str) -> list[list[int]]:
    program = build.program(Path(__file__).with_name("user_verbs.c"))
    with _slow_firmware(model):
        lines = client.guest.run(f"{program} {arguments}", timeout=600).stdout.splitlines()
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

    per_qp = kib(lambda: client.qp(cq, None, State.RESET, **QP_SIZE))
    return per_qp, kib(lambda: client.cq(CQ_ENTRIES))
