# SPDX-License-Identifier: GPL-2.0
"""Assertions on a uverbs request that the driver or the firmware refuses."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import pytest

from harness.bench import Bench
from tests.support.firmware import leaving_nothing, names, traced


@contextmanager
def refused(bench: Bench, *errnos: int, unsent: str | None = None) -> Iterator[None]:
    """Requires that the block fails, by default with EINVAL, and leaves nothing in the firmware.

    With `unsent`, no firmware command whose name starts with that string may be sent.
    """
    with leaving_nothing(bench), traced(bench) as commands, pytest.raises(OSError) as raised:
        yield
    assert raised.value.errno in (errnos or [errno.EINVAL])
    if unsent is not None:
        assert not [name for name in names(commands) if name.startswith(unsent)]


def refused_at_once(bench: Bench, *errnos: int) -> AbstractContextManager[None]:
    """As `refused`, and requires that no firmware command is sent."""
    return refused(bench, *errnos, unsent="")
