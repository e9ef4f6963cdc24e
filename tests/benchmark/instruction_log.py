# SPDX-License-Identifier: GPL-2.0
"""Lists the functions that a guest runs, from QEMU's log of each instruction."""

import bisect
import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter

from harness.bench import Bench

# Return thunks count as part of the function that they end.
_THUNK = re.compile(r"\w*thunk")
_LOGGED_ADDRESS = re.compile(r"^Trace [^/]*/([0-9a-f]+)/", re.MULTILINE)


@dataclass
class Run:
    """Instructions of one function that ran in a row."""

    function: str
    """Its name, and then its module in brackets."""
    instructions: int
    is_call: bool
    """The first of them is the function's first."""


class InstructionLog:
    """For a guest with one vCPU. Create it after all modules are loaded."""

    def __init__(self, bench: Bench, guest: int = 0) -> None:
        self._guest = bench.guests[guest]
        self._file = bench.shared / "instructions"
        lines = self._guest.run("grep -i ' t ' /proc/kallsyms").stdout.splitlines()
        self._functions = sorted(
            (int(address, 16), " ".join(name)) for address, _, *name in map(str.split, lines)
        )

    @contextmanager
    def record(self) -> Iterator[list[Run]]:
        """Fills the list when the block ends."""
        runs: list[Run] = []
        self._monitor("one-insn-per-tb on", f"logfile {self._file}", "log exec,nochain")
        yield runs
        self._monitor("log none", "one-insn-per-tb off")

        locate = functools.cache(self._locate)
        for address in _LOGGED_ADDRESS.findall(self._file.read_text()):
            function, is_start = locate(address)
            if runs and (function is None or function == runs[-1].function):
                runs[-1].instructions += 1
            elif function:
                runs.append(Run(function, 1, is_start))
        self._file.unlink()

    def _locate(self, logged: str) -> tuple[str | None, bool]:
        address = int(logged, 16)
        index = bisect.bisect(self._functions, address, key=itemgetter(0))
        start, function = self._functions[index - 1] if index else (0, "user space")
        return None if _THUNK.match(function) else function, address == start

    def _monitor(self, *commands: str) -> None:
        for command in commands:
            self._guest.qmp("human-monitor-command", **{"command-line": command})
