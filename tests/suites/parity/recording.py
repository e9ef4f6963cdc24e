# SPDX-License-Identifier: GPL-2.0
"""Runs a workload on the first guest, and records what the firmware and the user see of it."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness.bench import Bench
from harness.settings import Driver
from tests.support.firmware import PERIODIC_COMMAND

Record = dict[str, Any]
"""A line of the model's trace."""


@dataclass
class Run:
    """What a workload runs on."""

    bench: Bench
    driver: Driver

    def __post_init__(self) -> None:
        self.guest, self.peer = self.bench.guests
        self.model = self.bench.model

    @contextmanager
    def recording(self, on: bool) -> Iterator[None]:
        """Pauses or resumes recording. Pause where commands depend on timing, as at link-up."""
        self.model.request("trace_mark", label="on" if on else "off")
        yield
        self.model.request("trace_mark", label="off" if on else "on")


@dataclass(frozen=True)
class Workload:
    name: str
    run: Callable[[Run], Mapping[str, Any]]
    """Runs the workload, and returns the results that a user can see."""
    random: tuple[str, ...] = ()
    """The fields whose values are picked at random."""
    fixed_pages: bool = False
    """All its memory is from huge pages, so even small regions have the same layout each time."""
    wqes: bool = True


@dataclass
class Recording:
    seen: dict[str, Any]
    violations: list[str] = field(default_factory=list)
    commands: list[Record] = field(default_factory=list)
    sends: list[Record] = field(default_factory=list)
    receives: list[Record] = field(default_factory=list)


def record(workload: Workload, run: Run) -> Recording:
    trace = run.bench.shared.with_name("trace")
    run.model.request("configure", trace_wqes=workload.wqes)
    run.model.request("trace_start", path=str(trace))
    recording = Recording(dict(workload.run(run)))
    run.model.request("trace_stop")
    recording.violations = run.model.take_violations()
    recording.seen["objects left"] = run.model.objects()
    run.bench.check()

    paused = False
    for entry in map(json.loads, trace.read_text().splitlines()):
        if entry["type"] == "mark":
            paused = entry["label"] == "off"
        elif paused or entry["nic"] != run.guest.index:
            continue
        elif entry["type"] == "wqe":
            (recording.sends if entry["side"] == "send" else recording.receives).append(entry)
        elif entry["name"] != PERIODIC_COMMAND:
            recording.commands.append(entry)
    return recording
