# SPDX-License-Identifier: GPL-2.0
"""Breaks the cost of a sleeping verb down by kind of work, from QEMU's instruction log."""

import itertools
import re
from collections import Counter
from collections.abc import Callable

from harness.host import BenchError

from .instruction_log import InstructionLog, Run

KINDS = {
    "Driver and its helpers": r"rust_helper_|.*\[mana_ib\]",
    "Clearing bytes": r"memset|clear_(high)?page",
    "Copying bytes": r"memcpy|memmove",
    "Slab allocator": r".*(kv?malloc|kv?realloc|kv?free|kmem_cache|slab|sheaf|_pcs_|is_vmalloc)",
    "Work items": r"\w*_work(_sync)?$|try_to_grab_pending",
    "XArrays": r"_*xas?_",
}
"""A pattern for the functions of each kind. The first match wins.

The driver comes first and is matched by its module, so the names of its functions do not matter.
All other code costs the same under both drivers, apart from interrupts that fall into a call.
"""

# Two functions of the client's meter.
_CLOCK, _SWITCH = "busy_clock [", "note_switch"


def by_kind(log: InstructionLog, metered: Callable[[], int]) -> Counter[str]:
    """Calls `metered`, which returns a busy-time count, and breaks that count down."""
    with log.record() as runs:
        counted = metered()
    runs = _busy(runs)
    logged = sum(run.instructions for run in runs)
    if abs(logged - counted) > counted / 10:
        raise BenchError(f"the meter counts {counted} instructions, and the log {logged}")

    totals: Counter[str] = Counter()
    for run in runs:
        kinds = (kind for kind, pattern in KINDS.items() if re.match(pattern, run.function))
        if kind := next(kinds, None):
            totals[kind] += run.instructions
    return totals


def _busy(runs: list[Run]) -> list[Run]:
    """Returns the runs between the two readings of the clock, without those of the idle task."""
    readings = [index for index, run in enumerate(runs) if run.function.startswith(_CLOCK)]
    between = runs[readings[0] + 1 : readings[-1]]
    turns = (list(it) for _, it in itertools.groupby(between, lambda run: _SWITCH in run.function))
    busy = (turn for turn in turns if all(run.function != "schedule_idle" for run in turn))
    return [run for turn in busy for run in turn]
