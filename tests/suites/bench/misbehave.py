# SPDX-License-Identifier: GPL-2.0
"""Ways for a guest to do what the bench must notice."""

from pathlib import Path

from harness import build

PROBE = Path(__file__).with_name("probe")


def probe(action):
    """Returns the command that makes the probe module do `action`."""
    return f"cat /sys/kernel/debug/bench_probe/{action}"


def stray_doorbell():
    """Returns a command that commits a violation in the model."""
    return str(build.program(Path(__file__).with_name("stray_doorbell.c")))
