# SPDX-License-Identifier: GPL-2.0
"""Connects the user's input and output to jobs in guests."""

import os
import shlex
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from .job import Job

_MAX_LINE = 1 << 16


class Labelled:
    """Puts a label before each line. It holds a line back until that ends, so that none mix."""

    def __init__(self, label: str, file: BinaryIO) -> None:
        self._label = f"{label}: ".encode()
        self._file = file
        self._partial = b""

    def write(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        self._file.write(b"".join(self._label + line + b"\n" for line in lines))
        if len(self._partial) > _MAX_LINE:
            self.end_line()

    def flush(self) -> None:
        self._file.flush()

    def end_line(self) -> None:
        """Writes a line that has no newline yet."""
        if self._partial:
            self.write(b"\n")
            self.flush()


def forward_input(jobs: Sequence[Job]) -> None:
    """Copies the standard input to each of `jobs`, in the background."""

    def forward() -> None:
        while data := os.read(0, 16384):
            for job in jobs:
                job.write(data)
        for job in jobs:
            job.close_input()

    threading.Thread(target=forward, daemon=True).start()


@contextmanager
def raw_input() -> Iterator[None]:
    """Leaves line editing and Ctrl-C to the guest's terminal."""
    saved = termios.tcgetattr(0)
    tty.setraw(0)
    # Other guests' lines still need a carriage return.
    mode = termios.tcgetattr(0)
    mode[tty.OFLAG] = saved[tty.OFLAG]
    termios.tcsetattr(0, termios.TCSANOW, mode)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)


def on_terminal(command: str) -> str:
    """Wraps a guest command so that it has a terminal like the user's."""
    columns, rows = os.get_terminal_size(0)
    inner = ["sh", "-c", f"stty rows {rows} cols {columns}; exec {command}"]
    spawn = f"import os, pty; exit(os.waitstatus_to_exitcode(pty.spawn({inner!r})))"
    return shlex.join(["env", f"TERM={os.environ.get('TERM', 'dumb')}", "python3", "-c", spawn])
