# SPDX-License-Identifier: GPL-2.0
"""The list of measurements, and the code that takes them on one driver."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from harness.bench import boot
from harness.model import Model
from harness.settings import Driver
from tests.support.firmware import set_features
from tests.support.kernel_client import Client, Device
from tests.support.mana import Feature
from tests.support.verbs import QpState

from . import control_path, data_path, drain, nvme_io, rc_path
from .data_path import LIST, Cost, WrongCompletions
from .drain import Step

_T = TypeVar("_T")


@dataclass(frozen=True)
class Operation:
    """A row of the data path's table."""

    name: str
    run: Callable[[Client], Cost] | None
    """If None, the figure is the first poll of the sweep at `SWEEP_ROW` QPs."""
    upstream: int | None = None
    """What `UPSTREAM` took, in one earlier run. The bench cannot build that driver."""
    c_defect: str | None = None
    """Why the C driver has no figure: how its completions are wrong."""


UPSTREAM = "76da3c7497c3"
SWEEP_ROW = 256

OPERATIONS = [
    Operation("UD send", partial(data_path.post_sends, count=1), 546),
    Operation("UD send, in a list of 32", partial(data_path.post_sends, count=LIST), 429),
    Operation("UD receive, in a list of 32", data_path.post_receives, 240),
    Operation("Poll one UD send, after its event", partial(drain.one_qp, step=Step.POLL), 667),
    Operation("The empty poll after that", partial(drain.one_qp, step=Step.POLL_AGAIN), 138),
    Operation("Arming after that", partial(drain.one_qp, step=Step.ARM)),
    Operation("The empty poll after arming", partial(drain.one_qp, step=Step.POLL_AFTER_ARMING)),
    Operation(f"Poll one UD send, {SWEEP_ROW} QPs on the CQ", None, 667),
    Operation("Poll one UD send, after an empty poll", data_path.busy_poll),
    Operation("Poll 32 UD sends, each", data_path.poll_sends, 530),
    Operation("Poll 32 UD sends of 32 QPs, each", data_path.poll_interleaved),
    Operation("Poll 32 UD receives, each", data_path.poll_receives),
    Operation(
        "Poll 32 UD sends, the last signalled, each",
        partial(data_path.poll_sends, signal_each=False),
        c_defect="wrong request",
    ),
    Operation("Poll 32 flushed requests, each", data_path.poll_flushes, c_defect="no flush"),
]

RC_OPERATIONS = [
    Operation("RC send", partial(rc_path.post_sends, count=1), 638),
    Operation("RC send, in a list of 32", partial(rc_path.post_sends, count=LIST), 446),
    Operation("RC read, in a list of 32", rc_path.post_reads, 670),
    Operation("RC receive, in a list of 32", rc_path.post_receives, 240),
    Operation("A registration and an RC send", rc_path.post_io, 1176),
    Operation("Map 32 pages, each", rc_path.map_pages, 76),
    Operation("Poll one RC send, after its event", rc_path.poll_one_send, 793),
    Operation("Poll 32 RC sends, each", partial(rc_path.poll_sends, count=LIST), 191),
    Operation(
        "Poll 32 RC sends, the last signalled, each",
        partial(rc_path.poll_sends, count=LIST, signal_each=False),
        140,
    ),
    Operation("Poll 32 RC receives, each", rc_path.poll_receives, 487),
]
"""The C driver of Linux 7.3 has no kernel RC."""

Scaled = dict[str, float]
"""One cost at several sizes, smallest first. The last size is about ten times the previous one."""


@dataclass
class Figures:
    """All that was measured on one driver."""

    kernel: str = ""
    operations: dict[str, Cost] = field(default_factory=dict)
    """By name. Those that the driver cannot do are missing."""
    sweep: dict[int, tuple[Cost, Cost]] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=dict)
    control: dict[str, Scaled] = field(default_factory=dict)
    breakdown: dict[str, Counter[str]] = field(default_factory=dict)
    """The instructions of some control verbs, by the kind of work."""
    nvme: dict[str, nvme_io.IoCost] = field(default_factory=dict)


def collect(driver: Driver, *, quick: bool) -> Figures:
    """Boots a guest for one driver, and measures it. `quick` leaves out all but the data path."""
    with boot(driver, icount=True) as bench, bench.explaining():
        (guest,) = bench.guests
        figures = Figures(guest.run("uname -r").stdout.strip())
        with Client(guest) as client:
            # First, while the slab caches have no free objects from other measurements.
            memory = None if quick else _measure_and_clear(client, control_path.memory)
            figures.sweep = _measure_and_clear(client, drain.sweep)
            _operations(figures, client, driver, OPERATIONS)

            sends, receives = _measure_and_clear(client, data_path.doorbells, Device(bench.model))
            figures.resources["Doorbells for a list of 32 sends"] = sends
            figures.resources["Doorbells for a list of 32 receives"] = receives
            if memory:
                figures.resources["KiB for a QP of 128 sends and 128 receives"] = memory[0]
                figures.resources["KiB for a CQ of 256 entries"] = memory[1]
                _control_path(figures, client, bench.model)
                figures.breakdown = _measure_and_clear(client, control_path.breakdown, bench)
            if driver == "rust":
                # Last, so that all other figures use the same firmware features as the C driver.
                set_features(guest, bench.model, Feature.ALL)
                _operations(figures, client, driver, RC_OPERATIONS)
        bench.check()
    if driver == "rust" and not quick:
        figures.nvme = nvme_io.collect()
    return figures


def _measure_and_clear(client: Client, run: Callable[..., _T], *arguments: object) -> _T:
    try:
        return run(client, *arguments)
    finally:
        client.clear()


def _operations(figures: Figures, client: Client, driver: Driver, rows: list[Operation]) -> None:
    for operation in rows:
        if not operation.run:
            figures.operations[operation.name] = figures.sweep[SWEEP_ROW][0]
            continue
        try:
            figures.operations[operation.name] = _measure_and_clear(client, operation.run)
        except WrongCompletions:
            if not (driver == "c" and operation.c_defect):
                raise


def _control_path(figures: Figures, client: Client, model: Model) -> None:
    def note(size: str, costs: dict[str, float]) -> None:
        for name, cost in costs.items():
            figures.control.setdefault(name, {})[size] = cost

    for live in (100, 1000):
        size = f"{live:,} live"
        create, destroy = _measure_and_clear(client, control_path.qps, model, live, QpState.RESET)
        note(size, {"Create a QP": create, "Destroy a QP in RESET": destroy})
        _, destroy = _measure_and_clear(client, control_path.qps, model, live, QpState.RTS)
        note(size, {"Destroy a QP in RTS": destroy})
        create, destroy = _measure_and_clear(client, control_path.cqs, model, live)
        note(size, {"Create a CQ": create, "Destroy a CQ": destroy})
    for mib in (1, 25, 256):
        register, deregister = control_path.registration(client, model, mib)
        note(f"{mib} MiB", {"Register, per page": register, "Deregister, per page": deregister})
    for count in (10, 100):
        cost = control_path.connections(client, model, count)
        note(f"{count} connections", {"Connect with rdma_cm, each": cost})
