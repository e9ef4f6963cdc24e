# SPDX-License-Identifier: GPL-2.0
"""Breaks the cost of a sleeping verb down by kind of work, from QEMU's instruction log."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable
from operator import itemgetter

from harness.bench import Bench
from harness.host import BenchError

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

# Two functions of the client's meter. Return thunks count as part of the function that they end.
_CLOCK, _SWITCH = "busy_clock [", "note_switch"
_THUNK = re.compile(r"\w*thunk")
_LOGGED_ADDRESS = re.compile(r"^Trace [^/]*/([0-9a-f]+)/", re.MULTILINE)

_Run = tuple[str, int]
"""A function, and how many of its instructions ran in a row."""


class Profiler:
    """Profiles a guest with one vCPU. Create it after all modules are loaded."""

    def __init__(self, bench: Bench) -> None:
        self._guest = bench.guests[0]
        self._log = bench.shared / "instructions"
        lines = self._guest.run("grep -i ' t ' /proc/kallsyms").stdout.splitlines()
        self._functions = sorted(
            (int(address, 16), " ".join(name)) for address, _, *name in map(str.split, lines)
        )

    def breakdown(self, metered: Callable[[], int]) -> Counter[str]:
        """Calls `metered`, which returns a busy-time count, and breaks that count down."""
        self._monitor("one-insn-per-tb on", f"logfile {self._log}", "log exec,nochain")
        counted = metered()
        self._monitor("log none", "one-insn-per-tb off")

        runs = _busy(self._runs())
        logged = sum(instructions for _, instructions in runs)
        if abs(logged - counted) > counted / 10:
            raise BenchError(f"the meter counts {counted} instructions, and the log {logged}")

        totals: Counter[str] = Counter()
        for function, instructions in runs:
            kinds = (kind for kind, pattern in KINDS.items() if re.match(pattern, function))
            if kind := next(kinds, None):
                totals[kind] += instructions
        return totals

    def _monitor(self, *commands: str) -> None:
        for command in commands:
            self._guest.qmp("human-monitor-command", **{"command-line": command})

    def _runs(self) -> list[_Run]:
        functions = [""]
        for address in _LOGGED_ADDRESS.findall(self._log.read_text()):
            index = bisect.bisect(self._functions, int(address, 16), key=itemgetter(0))
            function = self._functions[index - 1][1]
            functions.append(functions[-1] if _THUNK.match(function) else function)
        self._log.unlink()
        return [(function, len(list(run))) for function, run in itertools.groupby(functions)]


def _busy(runs: list[_Run]) -> list[_Run]:
    """Returns the runs between the two readings of the clock, without those of the idle task."""
    readings = [index for index, (function, _) in enumerate(runs) if function.startswith(_CLOCK)]
    between = runs[readings[0] + 1 : readings[-1]]
    turns = (list(turn) for _, turn in itertools.groupby(between, lambda run: _SWITCH in run[0]))
    return [run for turn in turns if "schedule_idle" not in dict(turn) for run in turn]
