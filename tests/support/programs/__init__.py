# SPDX-License-Identifier: GPL-2.0
"""Builds the libibverbs programs that tests run in guests."""

from collections.abc import Sequence
from pathlib import Path

from harness import build
from harness.settings import Userland

FOLDER = Path(__file__).parent
RAW_PORT = FOLDER / "raw_port.c"
REMOVAL_WATCHER = FOLDER / "removal_watcher.c"


def program(*sources: Path, userland: Userland = "new", flags: Sequence[str] = ()) -> Path:
    """Builds a program that includes common.h, and returns a path that guests can run."""
    flags = ["-iquote", str(FOLDER), *flags]
    return build.program(*sources, FOLDER / "common.c", userland=userland, flags=flags)
