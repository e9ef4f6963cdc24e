# SPDX-License-Identifier: GPL-2.0
"""Checks for leaked firmware objects, pinned pages and kernel memory."""

import time
from dataclasses import dataclass
from typing import Self

from harness.guest import Guest
from harness.job import DEFAULT_TIMEOUT
from harness.model import Model

RELEASE_TIMEOUT = DEFAULT_TIMEOUT / 6
"""The seconds that the kernel may take to release resources in the background."""


def pinned_pages(guest: Guest) -> int:
    """Returns the number of user pages that are pinned in the whole guest."""
    # Without the refresh, each CPU holds back its latest counts for up to a second.
    script = "echo >/proc/sys/vm/stat_refresh && exec grep nr_foll_pin_ /proc/vmstat"
    acquired, released = guest.run(script).stdout.split()[1::2]
    return int(acquired) - int(released)


@dataclass(frozen=True)
class Resources:
    """A snapshot of a guest's firmware objects and pinned pages."""

    objects: dict[str, int]
    pinned_pages: int

    @classmethod
    def of(cls, guest: Guest, model: Model) -> Self:
        pinned = pinned_pages(guest)
        return cls(model.objects(guest.index), pinned)

    def require_restored(
        self, guest: Guest, model: Model, timeout: float = RELEASE_TIMEOUT
    ) -> None:
        """Waits until the guest's resources equal this snapshot again."""
        deadline = time.monotonic() + timeout
        while (found := self.of(guest, model)) != self:
            if time.monotonic() > deadline:
                raise AssertionError(f"left behind: {found._minus(self)}")
            time.sleep(0.2)

    def _minus(self, other: Self) -> dict[str, int]:
        kinds = sorted({*self.objects, *other.objects})
        more = {kind: self.objects.get(kind, 0) - other.objects.get(kind, 0) for kind in kinds}
        more["pinned pages"] = self.pinned_pages - other.pinned_pages
        return {kind: count for kind, count in more.items() if count}


def require_no_leaks(guest: Guest) -> None:
    """Fails if kmemleak has found anything since the last call."""
    if leaks := guest.leaks():
        raise AssertionError(f"kmemleak reports:\n{leaks}")


def require_detectors_on(guest: Guest) -> None:
    """Fails if lockdep or DMA debugging has turned itself off, which both can do silently."""
    state = guest.run(
        "grep -h debug_locks: /proc/lockdep_stats; cat /sys/kernel/debug/dma-api/disabled"
    )
    assert state.stdout.split() == ["debug_locks:", "1", "N"], f"a detector is off: {state.stdout}"
