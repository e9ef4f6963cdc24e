# SPDX-License-Identifier: GPL-2.0
"""The suite's bench, and readers for the log and the counters."""

import json
import re

import pytest

from harness.guest import Guest
from tests.support.mana import RNIC, Feature
from tests.support.waiting import eventually

BENCH = pytest.mark.bench(
    model_config={"feature_flags": int(Feature.ALL)},
    driver="rust",
    cpus=1,
    tracing=True,
)


class Log:
    """The driver's lines in the kernel's log, since this object was made."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        guest.run("dmesg --clear")

    def lines(self) -> list[str]:
        return [line for line in self._guest.dmesg().splitlines() if "mana_ib" in line]

    def wait_for(self, pattern: str) -> str:
        """Returns the first line that has a match, which a work item or an interrupt may write."""

        def matches() -> list[str]:
            return [line for line in self.lines() if re.search(pattern, line)]

        eventually(matches, f"a line with {pattern!r}")
        return matches()[0]

    def require(self, *patterns: str) -> None:
        """Requires a match for each pattern now."""
        text = "\n".join(self.lines())
        missing = [pattern for pattern in patterns if not re.search(pattern, text)]
        if missing:
            raise AssertionError(f"no line has {missing}:\n{text}")


def counts(guest: Guest, device: str = RNIC) -> dict[str, int]:
    """Returns the driver's own counters from `rdma statistic`, without their prefix."""
    (shown,) = json.loads(guest.run(f"rdma -j statistic show link {device}/1").stdout)
    prefix = "driver_"
    return {name.removeprefix(prefix): shown[name] for name in shown if name.startswith(prefix)}


def risen(guest: Guest, before: dict[str, int]) -> dict[str, int]:
    """Returns how much each counter has risen since `before`, if it has."""
    return {name: now - before[name] for name, now in counts(guest).items() if now != before[name]}
