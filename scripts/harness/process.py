# SPDX-License-Identifier: GPL-2.0
"""The host processes behind a guest, and the sockets that lead to them."""

import json
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

from . import host
from .host import Argv, BenchError

_ANSWER_TIMEOUT = 120


class Process:
    """A server that logs to a file and ends, at the latest, with the thread that started it."""

    def __init__(self, name: str, argv: Argv, log: Path) -> None:
        self.name = name
        self.log = log
        with log.open("wb") as file:
            self._child = subprocess.Popen(
                host.tethered(argv), stdin=subprocess.PIPE, stdout=file, stderr=file
            )

    @property
    def pid(self) -> int:
        """The process id."""
        return self._child.pid

    def watch(self) -> None:
        """Raises if the process has ended."""
        if (status := self._child.poll()) is not None:
            output = host.tail(self.log.read_text(errors="replace"), 20)
            raise BenchError(f"{self.name} ended with status {status}\n{output}".strip())

    def wait_for_socket(self, path: Path) -> None:
        """Waits until the process listens at `path`, without taking its one connection."""
        deadline = time.monotonic() + _ANSWER_TIMEOUT
        while not _is_listening(path):
            self.watch()
            if time.monotonic() > deadline:
                raise BenchError(f"time-out waiting for {self.name} to listen at {path}")
            time.sleep(0.01)

    def connect(self, path: Path) -> socket.socket:
        """Connects to a socket of the process."""
        self.wait_for_socket(path)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(path))
        return connection

    def stop(self) -> None:
        """Ends the process."""
        self._child.kill()
        self._child.communicate()


class JsonLines:
    """A connection to a process that speaks one JSON object a line."""

    def __init__(self, process: Process, path: Path) -> None:
        self._process = process
        self._socket = process.connect(path)
        self._socket.settimeout(_ANSWER_TIMEOUT)
        self._lines = self._socket.makefile("rb")

    def send(self, message: dict[str, Any]) -> None:
        """Sends an object."""
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError as error:
            raise self._broken(error) from None

    def receive(self) -> dict[str, Any]:
        """Returns the next object."""
        try:
            return dict(json.loads(self._lines.readline()))
        except (OSError, ValueError) as error:
            raise self._broken(error) from None

    def close(self) -> None:
        """Closes the connection."""
        self._lines.close()
        self._socket.close()

    def _broken(self, error: Exception) -> BenchError:
        self._process.watch()
        output = host.tail(self._process.log.read_text(errors="replace"), 20)
        return BenchError(f"{self._process.name} does not answer: {error}\n{output}".strip())


def _is_listening(path: Path) -> bool:
    accepts_connections = "00010000"
    sockets = Path("/proc/net/unix").read_text(errors="replace").splitlines()
    return any(line.endswith(f" {path}") and accepts_connections in line for line in sockets)
