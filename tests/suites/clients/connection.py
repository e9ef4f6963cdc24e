# SPDX-License-Identifier: GPL-2.0
"""What the tests need of every kernel client."""

from abc import ABC, abstractmethod

from harness.bench import Bench
from harness.guest import Guest
from harness.job import Job

SIZE_KIB = 1024

_DATA = "/tmp/data"
_NEW_DATA = f"head -c {SIZE_KIB}K /dev/urandom >{_DATA}"


class Connection(ABC):
    """A server on one guest, and its client on another. The constructor connects them."""

    completes_pending_io = True
    """Whether a transfer succeeds although its QP fails, because the client repeats it."""

    def __init__(self, bench: Bench) -> None:
        self.server, self.client = bench.guests

    @abstractmethod
    def start_transfer(self) -> Job:
        """Starts to send new random data."""

    @abstractmethod
    def verify(self, transfer: Job) -> None:
        """Requires that the data of `transfer` has arrived, and that data comes back intact."""

    @abstractmethod
    def close(self) -> None:
        """Disconnects, and stops the server."""

    def exchange(self) -> None:
        """Moves new data both ways."""
        self.verify(self.start_transfer())

    def wait_for_reconnection(self) -> None:  # noqa: B027
        """After a QP failure. Most clients queue their I/O meanwhile, and need no waiting."""

    def restore(self, rebound: Guest) -> None:  # noqa: B027
        """Does what a user must do after the RDMA device of `rebound` has gone and come back."""


class Storage(Connection):
    """A file of the server, which the client sees as a file or a disk."""

    backing = "/tmp/backing"
    """Its path on the server."""
    path: str
    """Its path on the client."""

    def start_transfer(self) -> Job:
        # Small requests travel inside their commands, and large ones need registration and RDMA.
        dd = f"dd if={_DATA} of={self.path} oflag=direct conv=notrunc status=none"
        return self.client.start(
            f"{_NEW_DATA} && {dd} bs=4K count=8 &&"
            f" {dd} bs=496K skip=32768B seek=32768B && cksum <{_DATA}"
        )

    def verify(self, transfer: Job) -> None:
        assert transfer.wait().stdout == self.server.run(f"cksum <{self.backing}").stdout
        replaced = self.server.run(
            f"{_NEW_DATA} && dd if={_DATA} of={self.backing} bs=1M conv=notrunc status=none &&"
            f" cksum <{_DATA}"
        )
        read = self.client.run(f"dd if={self.path} iflag=direct bs=1M count=1 status=none | cksum")
        assert read.stdout == replaced.stdout
