# SPDX-License-Identifier: GPL-2.0
"""Commands that run in a guest, and the host's end of the channel to in_guest/agent.rs."""

import contextlib
import itertools
import os
import re
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar

from .host import BenchError, tail

DEFAULT_TIMEOUT = float(os.environ.get("MANA_IB_TIMEOUT", "180"))
"""In seconds. Emulation on a busy host is slow, so only a hang should reach it."""

_HEADER = struct.Struct("<cII")
_T = TypeVar("_T")


class Output(Protocol):
    """A binary file, as far as a job's output needs one."""

    def write(self, data: bytes, /) -> object: ...
    def flush(self) -> None: ...


Echo = tuple[Output, Output]
"""Where a job's standard output and error are copied to."""


class TimeoutExpired(BenchError):
    """A guest did not do in time what it was waited for."""


@dataclass(frozen=True)
class Result:
    """How a command ended. Death by a signal gives 128 plus its number, as in the shell."""

    status: int
    stdout: str
    stderr: str


class Agent:
    """The channel to one guest. `watch` raises if waiting for it has become pointless."""

    def __init__(self, port: socket.socket, watch: Callable[[], None]) -> None:
        self.running: dict[int, Job] = {}
        self._port = port
        self._watch = watch
        self._ready = False
        self._numbers = itertools.count(1)
        self._changed = threading.Condition()
        self._sending = threading.Lock()
        threading.Thread(target=self._receive, daemon=True).start()

    def wait_until_ready(self) -> None:
        """Waits for the guest to boot."""
        self.wait(lambda: self._ready or None, lambda: "the guest to boot", 2 * DEFAULT_TIMEOUT)

    def start(self, command: str, echo: Echo | None, keep: bool) -> "Job":
        """Starts a shell command."""
        job = Job(self, next(self._numbers), command, echo, keep)
        self.running[job.number] = job
        self.send(b"S", job.number, command.encode())
        return job

    def send(self, kind: bytes, job: int, payload: bytes = b"") -> None:
        """Sends a frame. If the guest is gone, the next wait says why."""
        with self._sending, contextlib.suppress(OSError):
            self._port.sendall(_HEADER.pack(kind, job, len(payload)) + payload)

    def wait(
        self, poll: Callable[[], _T | None], what: Callable[[], str], timeout: float | None
    ) -> _T:
        """Returns the first answer of `poll` that is not None."""
        start = time.monotonic()
        with self._changed:
            while (answer := poll()) is None:
                self._watch()
                if timeout is not None and time.monotonic() - start > timeout:
                    raise TimeoutExpired(f"time-out after {timeout:g} s, waiting for {what()}")
                self._changed.wait(0.05)
        return answer

    def _receive(self) -> None:
        with contextlib.suppress(OSError), self._port.makefile("rb") as stream:
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                kind, number, length = _HEADER.unpack(header)
                payload = stream.read(length)
                with self._changed:
                    if kind == b"R":
                        self._ready = True
                    elif kind == b"X" and payload:
                        ended = self.running.pop(number)
                        ended.ended_at, ended.status = time.monotonic(), payload[0]
                    elif job := self.running.get(number):
                        job.deliver(0 if kind == b"O" else 1, payload)
                    self._changed.notify_all()


class Job:
    """A command that runs in the background, in a process group of its own."""

    def __init__(
        self,
        agent: Agent,
        number: int,
        command: str,
        echo: Echo | None,
        keep: bool,
    ) -> None:
        self.number = number
        self.command = command
        self.keep = keep
        self.status: int | None = None
        self.ended_at = 0.0
        """By `time.monotonic`, once there is a status."""
        self._agent = agent
        self._echo = echo
        self._output = (bytearray(), bytearray())
        self._lines_end = 0

    @property
    def stdout(self) -> str:
        """The standard output so far."""
        return self._output[0].decode(errors="replace")

    @property
    def stderr(self) -> str:
        """The standard error so far."""
        return self._output[1].decode(errors="replace")

    def deliver(self, stream: int, data: bytes) -> None:
        """Takes output from the agent."""
        self._output[stream].extend(data)
        if self._echo:
            try:
                self._echo[stream].write(data)
                self._echo[stream].flush()
            except BrokenPipeError:
                self.kill(signal.SIGPIPE)

    def write(self, data: str | bytes) -> None:
        """Writes to the standard input."""
        self._agent.send(b"I", self.number, data.encode() if isinstance(data, str) else data)

    def close_input(self) -> None:
        """Ends the standard input."""
        self._agent.send(b"C", self.number)

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals the job's process group, without waiting."""
        if self.status is None:
            self._agent.send(b"K", self.number, bytes([number]))

    def read_line(self, timeout: float = DEFAULT_TIMEOUT) -> str:
        """Returns the next line of standard output, without its newline."""

        def line() -> str | None:
            start, end = self._lines_end, self._output[0].find(b"\n", self._lines_end)
            if end < 0:
                return None
            self._lines_end = end + 1
            return self._output[0][start:end].decode(errors="replace")

        return self._wait_while_running(line, "a line", timeout)

    def wait_for(self, pattern: str, timeout: float = DEFAULT_TIMEOUT) -> re.Match[str]:
        """Waits until the standard output or error matches `pattern`."""
        search = re.compile(pattern, re.MULTILINE).search
        return self._wait_while_running(
            lambda: search(self.stdout) or search(self.stderr), repr(pattern), timeout
        )

    def wait(self, timeout: float | None = DEFAULT_TIMEOUT, *, check: bool = True) -> Result:
        """Waits for the end. With `check`, a status other than 0 is an error."""
        status = self._agent.wait(lambda: self.status, self._describe, timeout)
        self.close_input()
        if check and status:
            raise BenchError(f"exit status {status} from {self._describe()}")
        return Result(status, self.stdout, self.stderr)

    def _wait_while_running(self, poll: Callable[[], _T | None], what: str, timeout: float) -> _T:
        def answer() -> _T | None:
            found = poll()
            if found is None and self.status is not None:
                raise BenchError(f"exit status {self.status} before {what} from {self._describe()}")
            return found

        return self._agent.wait(answer, lambda: f"{what} from {self._describe()}", timeout)

    def _describe(self) -> str:
        shown = () if self._echo else (tail(self.stdout), tail(self.stderr))
        return "\n".join(filter(None, (f"`{self.command}`", *shown)))
