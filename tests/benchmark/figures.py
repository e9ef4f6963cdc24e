# SPDX-License-Identifier: GPL-2.0
"""The list of measurements, and the code that takes them on one driver."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from harness.bench import boot
from harness.model import Model
from harness.settings import Driver
from tests.support.firmware import set_features
from tests.support.kernel_client import Client, Device
from tests.support.mana import Feature
from tests.support.verbs import QpState

from . import control_path, data_path, rc_path
from .data_path import LIST, Cost, WrongCompletions

_T = TypeVar("_T")


@dataclass(frozen=True)
class Operation:
    """A row of the data path's table."""

    name: str
    run: Callable[[Client], Cost] | None = None
    """If None, the figure is taken from the sweep over QP counts, at `qps` and `empty`."""
    qps: int = 1
    empty: bool = False
    c_defect: str | None = None
    """Why the C driver has no figure: how its completions are wrong."""


OPERATIONS = [
    Operation(
        "Post a list of 32 sends, per send",
        lambda client: data_path.post_sends(client, LIST),
    ),
    Operation("Post a list of 32 receives, per receive", data_path.post_receives),
    Operation("Poll 32 completions, per completion", data_path.poll_sends),
    Operation("Post one send", lambda client: data_path.post_sends(client, 1)),
    Operation("Poll one completion"),
    Operation("Poll an empty CQ", empty=True),
    Operation("Poll one completion, 256 QPs on the CQ", qps=256),
    Operation("Poll an empty CQ, 256 QPs on it", qps=256, empty=True),
    Operation("Poll 32 receive completions, per completion", run=data_path.poll_receives),
    Operation("Poll 32 completions of 32 QPs, per completion", run=data_path.poll_interleaved),
    Operation(
        "Poll 31 unsignalled sends and one signalled, per send",
        run=lambda client: data_path.poll_sends(client, signal_each=False),
        c_defect="wrong request",
    ),
    Operation(
        "Poll 32 flushed requests, per request", run=data_path.poll_flushes, c_defect="no flush"
    ),
]

RC_OPERATIONS: dict[str, Callable[[Client], Cost]] = {
    "Post a list of 32 RC sends, per send": lambda client: rc_path.post_sends(client, LIST),
    "Post a list of 32 RC reads, per read": rc_path.post_reads,
    "Post a list of 32 RC receives, per receive": rc_path.post_receives,
    "Post one RC send": lambda client: rc_path.post_sends(client, 1),
    "Post a registration and an RC send": rc_path.post_io,
    "Map 32 pages for a registration, per page": rc_path.map_pages,
    "Poll 32 RC sends, per completion": lambda client: rc_path.poll_sends(client, LIST),
    "Poll 31 unsignalled RC sends and one signalled, per send": lambda client: rc_path.poll_sends(
        client, LIST, signal_each=False
    ),
    "Poll one RC send": lambda client: rc_path.poll_sends(client, 1),
    "Poll 32 RC receives, per completion": rc_path.poll_receives,
}
"""How to measure each row of the table for kernel RC, which the C driver does not have."""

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


def collect(driver: Driver, *, quick: bool) -> Figures:
    """Boots a guest for one driver, and measures it. `quick` leaves out all but the data path."""
    with boot(driver, icount=True) as bench, bench.explaining():
        (guest,) = bench.guests
        figures = Figures(guest.run("uname -r").stdout.strip())
        with Client(guest) as client:
            # First, while the slab caches have no free objects from other measurements.
            memory = None if quick else _measure_and_clear(client, control_path.memory)
            _data_path(figures, client, driver)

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
                for name, run in RC_OPERATIONS.items():
                    figures.operations[name] = _measure_and_clear(client, run)
        bench.check()
    return figures


def _measure_and_clear(client: Client, run: Callable[..., _T], *arguments: object) -> _T:
    try:
        return run(client, *arguments)
    finally:
        client.clear()


def _data_path(figures: Figures, client: Client, driver: Driver) -> None:
    figures.sweep = _measure_and_clear(client, data_path.sweep)
    for operation in OPERATIONS:
        if not operation.run:
            figures.operations[operation.name] = figures.sweep[operation.qps][operation.empty]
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
