# SPDX-License-Identifier: GPL-2.0
"""Counts what the driver does for one I/O of an NVMe host: mapping, posts, interrupts, polls."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from harness.bench import Bench, boot
from harness.host import BenchError
from tests.support.mana import Feature
from tests.support.nvme import DISK, Disk
from tests.support.programs import program
from tests.support.waiting import eventually

from .instruction_log import InstructionLog, Run

IOS = {1: 8, 32: 32}
"""How many I/Os are counted at each depth."""

_DRIVER = "[mana_ib]"
# The kernel's functions that the driver's data path calls.
_CALLEE = re.compile(r"_raw_spin|rust_helper_|_R\w*6kernel|local_interrupt_|__rcu_read")
_LOCK = re.compile(r"_raw_spin_lock")


@dataclass(frozen=True)
class IoCost:
    """The mean for one I/O."""

    instructions: float
    locks: float
    doorbells: float
    interrupts: float


def collect() -> dict[str, IoCost]:
    """Boots a target and a host, and measures reads and writes of two sizes at two depths."""
    config = {"feature_flags": int(Feature.ALL)}
    with boot("rust", guests=2, cpus=1, model_config=config) as bench, bench.explaining():
        target, host = bench.guests
        Disk(target, host, mib=8).connect(queues=1)
        log = InstructionLog(bench, host.index)
        costs = {
            f"{verb.title()} {kib} KiB, depth {depth}": _measure(bench, log, verb, kib, depth)
            for depth, kib, verb in itertools.product(IOS, (4, 128), ("write", "read"))
        }
        bench.check()
    return costs


def _measure(bench: Bench, log: InstructionLog, verb: str, kib: int, depth: int) -> IoCost:
    target, host = bench.guests
    binary = program(Path(__file__).with_name("direct_io.c"))
    job = host.start(f"exec {binary} {DISK} {verb} {kib << 10} {depth}")

    def replies() -> int:
        return sum(
            qp["receives"] for qp in bench.model.request("qps", host.index) if qp["type"] == "rc"
        )

    def batch() -> None:
        # The guests take turns, so that their speeds do not decide how completions are batched.
        expected = replies() + depth
        target.qmp("stop")
        job.write("\n")
        _expect(job.read_line(), "submitted")
        host.qmp("stop")
        target.qmp("cont")
        eventually(lambda: replies() >= expected, "the target's replies")
        host.qmp("cont")
        _expect(job.read_line(), "done")

    batch()
    with log.record() as runs:
        for _ in range(IOS[depth] // depth):
            batch()
    job.close_input()
    job.wait()

    ours = _of_the_driver(runs)
    calls = [run.function for run in ours if run.is_call]
    counts = (
        sum(run.instructions for run in ours),
        sum(bool(_LOCK.match(function)) for function in calls),
        sum(function.startswith("rs_ring_doorbell") for function in calls),
        sum(run.is_call and run.function.startswith("mana_gd_intr") for run in runs),
    )
    return IoCost(*(count / IOS[depth] for count in counts))


def _expect(line: str, expected: str) -> None:
    if line != expected:
        raise BenchError(f"direct_io says {line!r}, and not {expected!r}")


def _of_the_driver(runs: list[Run]) -> list[Run]:
    """Returns the driver's runs, and those of the kernel's functions that it has called."""
    ours, is_inside = [], False
    for run in runs:
        is_callee = is_inside and bool(_CALLEE.match(run.function))
        is_inside = is_callee or run.function.endswith(_DRIVER)
        if is_inside:
            ours.append(run)
    return ours
