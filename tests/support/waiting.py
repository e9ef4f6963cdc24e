# SPDX-License-Identifier: GPL-2.0
"""Waits for things that happen asynchronously in a guest."""

import time
from collections.abc import Callable

from harness.job import DEFAULT_TIMEOUT

PERFTEST_PORT = 18515

# Shell conditions for `Guest.wait_until`.
CM_LISTENS = "rdma resource show cm_id | grep -q LISTEN"
# Not `ss`, because the debug kernel has no socket diagnostics.
PERFTEST_LISTENS = f"grep -q ':{PERFTEST_PORT:X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6"


def eventually(condition: Callable[[], object], awaited: str = "a condition") -> None:
    """Polls `condition` until it is true. `awaited` describes it in the time-out's message."""
    deadline = time.monotonic() + DEFAULT_TIMEOUT
    pause = 0.01
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"time-out after {DEFAULT_TIMEOUT:g} s, waiting for {awaited}")
        time.sleep(pause)
        # Most conditions run a command in the guest, which slows a busy guest further.
        pause = min(1.5 * pause, 0.2)
