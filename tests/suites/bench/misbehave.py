# SPDX-License-Identifier: GPL-2.0
"""Commands that misbehave in ways that the bench must detect."""

from pathlib import Path

from harness import build

PROBE = Path(__file__).with_name("probe")


def probe(action: str) -> str:
    """Returns the command that makes the probe module do `action`."""
    return f"cat /sys/kernel/debug/bench_probe/{action}"


def stray_doorbell() -> str:
    """Returns a command that causes a model violation."""
    return str(build.program(Path(__file__).with_name("stray_doorbell.c")))
