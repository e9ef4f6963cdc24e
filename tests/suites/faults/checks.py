# SPDX-License-Identifier: GPL-2.0
"""What must be as before once a fault is over."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from harness.guest import Guest
from harness.job import DEFAULT_TIMEOUT
from harness.model import Model

SETTLING_SECONDS = DEFAULT_TIMEOUT / 6
"""How long the kernel may take to release things in the background."""


@dataclass(frozen=True)
class Footprint:
    """What a guest holds: objects in the firmware, and pinned pages of processes."""

    objects: dict[str, int]
    pinned_pages: int

    @classmethod
    def of(cls, guest: Guest, model: Model) -> Self:
        """Measures it."""
        # Without the refresh, each CPU holds back its latest counts for up to a second.
        script = "echo >/proc/sys/vm/stat_refresh && exec grep nr_foll_pin_ /proc/vmstat"
        acquired, released = guest.run(script).stdout.split()[1::2]
        return cls(model.objects(guest.index), int(acquired) - int(released))

    def require(self, guest: Guest, model: Model, patience: float = SETTLING_SECONDS) -> None:
        """Waits until the guest holds exactly this."""
        deadline = time.monotonic() + patience
        while (found := self.of(guest, model)) != self:
            if time.monotonic() > deadline:
                raise AssertionError(f"left behind: {found.beyond(self)}")
            time.sleep(0.2)

    def beyond(self, other: Self) -> dict[str, int]:
        """Returns the differences from `other`."""
        kinds = sorted({*self.objects, *other.objects})
        more = {kind: self.objects.get(kind, 0) - other.objects.get(kind, 0) for kind in kinds}
        more["pinned pages"] = self.pinned_pages - other.pinned_pages
        return {kind: count for kind, count in more.items() if count}


def until(condition: Callable[[], object], what: str) -> None:
    """Waits for a guest that may be very busy."""
    deadline = time.monotonic() + DEFAULT_TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"time-out after {DEFAULT_TIMEOUT:g} s, waiting for {what}")
        time.sleep(0.2)


def require_no_leaks(guest: Guest) -> None:
    """Fails on what kmemleak has found since the last call."""
    if leaks := guest.leaks():
        raise AssertionError(f"kmemleak reports:\n{leaks}")


def require_detectors_on(guest: Guest) -> None:
    """Fails if lockdep or DMA debugging has given up, as both can without a report."""
    state = guest.run(
        "grep -h debug_locks: /proc/lockdep_stats; cat /sys/kernel/debug/dma-api/disabled"
    )
    assert state.stdout.split() == ["debug_locks:", "1", "N"], f"a detector is off: {state.stdout}"
