# SPDX-License-Identifier: GPL-2.0
"""Failing the n-th allocation of a system call, with the debug kernel's fault injection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from harness.guest import Guest
from tests.support.uverbs import Process

from .sweep import Fault, Trial, attempt

_T = TypeVar("_T")

_SLAB, _PAGES = "failslab", "fail_page_alloc"
_DEFAULTS = {
    "ignore-gfp-wait": "Y",
    "verbose": 2,
    "stacktrace-depth": 32,
    "require-start": 0,
    "require-end": 2**64 - 1,
    "reject-start": 0,
    "reject-end": 0,
}

_STACK_DEPTHS = {_SLAB: 8, _PAGES: 14}
"""How many stack frames above the allocation to search for the driver.

This covers the allocator and a function or two of mana.ko or the RDMA core, but leaves out the
thousands of allocations that sysfs makes.
"""


def allocation_fault(process: Process) -> Fault:
    """Fails the n-th allocation of the process's next system call."""

    def fault(nth: int, verb: Callable[[], _T]) -> Trial[_T]:
        process.fail_allocation = nth
        outcome = attempt(verb)
        return Trial(f"allocation {nth}" if process.allocation_failed else None, *outcome)

    return fault


@contextmanager
def fallible_allocations(guest: Guest, *, near_driver: bool) -> Iterator[None]:
    """Enables `allocation_fault` for slab objects and pages: all, or only the driver's."""
    script = r"grep -E -A1 ' add_dma_entry$|\[mana_ib\]' /proc/kallsyms"
    lines = [line.split() for line in guest.run(script).stdout.splitlines() if line != "--"]
    driver = [int(line[0], 16) for line in lines if line[1] in "tT" and line[-1] == "[mana_ib]"]
    # DMA debugging would switch itself off if its own allocation failed.
    start, end = (int(line[0], 16) for line in lines[:2])
    assert lines[0][2] == "add_dma_entry"

    for allocator, depth in _STACK_DEPTHS.items():
        settings: dict[str, object] = {
            "ignore-gfp-wait": "N",
            "verbose": 0,
            "reject-start": start,
            "reject-end": end,
        }
        if near_driver:
            settings |= {"require-start": min(driver), "require-end": max(driver)}
            settings |= {"stacktrace-depth": depth}
        _configure(guest, allocator, settings)
    _configure(guest, _PAGES, {"min-order": 0})
    yield
    _configure(guest, _SLAB, _DEFAULTS)
    _configure(guest, _PAGES, _DEFAULTS | {"min-order": 1})


def _configure(guest: Guest, allocator: str, settings: dict[str, object]) -> None:
    writes = (f"echo {value} >{name}" for name, value in settings.items())
    guest.run(" && ".join((f"cd /sys/kernel/debug/{allocator}", *writes)))
