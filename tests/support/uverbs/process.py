# SPDX-License-Identifier: GPL-2.0
"""A guest process, syscalls.c, that makes system calls on behalf of the host."""

import mmap
import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness import build
from harness.guest import Guest
from tests.support.mana import PAGE

READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
NO_ACCESS = 0
UNWRITTEN = 0xA5
"""The byte that fills an output buffer before a call."""

_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_MAP_FIXED = 0x10
_AT_FDCWD = -100
_F_ADD_SEALS, _F_SEAL_SHRINK = 1033, 2
_UDMABUF_CREATE = 0x40187542


@dataclass(frozen=True)
class Udata:
    """Describes how to corrupt the driver's part of a request and its response buffer."""

    edit: Callable[[bytes], bytes] = lambda request: request
    """Edits the request. The result is truncated to whole words."""
    outlen: int | None = None
    """The size of the response buffer."""
    unwritable: str | None = None
    """Makes part of the response buffer unwritable: the "driver" part, or "all"."""
    at: int | None = None
    """Another address for the response buffer. The response is then not read back."""


class Process:
    """Leaving a `with` block ends the process, and waits until the kernel has cleaned up."""

    def __init__(self, guest: Guest, wrapper: str = "") -> None:
        """`wrapper` is a command that runs the program, such as one that drops privileges."""
        self.guest = guest
        program = build.program(Path(__file__).with_name("syscalls.c"))
        self.job = guest.start(f"exec {wrapper} {program}")
        self.fail_allocation = 0
        """Which allocation of the next call is to fail, counted from 1. Needs the debug kernel."""
        self.allocation_failed = False
        """Whether the last call with `fail_allocation` set made that many allocations."""
        self.udata = Udata()
        """Applies to the next verb that is sent with `write`."""
        self.input = self.map(3 * PAGE, flags=_ANONYMOUS | mmap.MAP_POPULATE)
        self.output = self.input + PAGE
        self.unwritable = self.output + PAGE
        """An inaccessible page, directly after `output`."""
        self.map(PAGE, NO_ACCESS, _ANONYMOUS | _MAP_FIXED, at=self.unwritable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.job.close_input()
        if not failure:
            # The bench kills a fixture's process before the fixture ends.
            self.job.wait(check=False)

    def call(self, name: str, *arguments: int, data: bytes = b"") -> int:
        """Makes a system call, with `data` at `self.input`."""
        return self.exchange(name, *arguments, data=data)[0]

    def exchange(
        self, name: str, *arguments: int, data: bytes = b"", fetch: tuple[int, int] = (0, 0)
    ) -> tuple[int, bytes]:
        """As `call`, and also returns the memory at `fetch`, which is an address and a length."""
        nth, self.fail_allocation = self.fail_allocation, 0
        address, length = fetch
        _, _, outcome, fetched = self._run(
            f"put {self.input:x} {data.hex()}" if data else "put",
            f"put {address:x} {f'{UNWRITTEN:x}' * length}",
            " ".join((name, *(f"{value % 2**64:x}" for value in (nth, *arguments)))),
            f"get {address:x} {length:x}",
        )
        result, reached = map(int, outcome.split())
        if nth:
            self.allocation_failed = bool(reached)
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        return result, bytes.fromhex(fetched)

    def get(self, address: int, length: int) -> bytes:
        """Reads the process's memory."""
        return bytes.fromhex(self._run(f"get {address:x} {length:x}")[0])

    def store(self, address: int, value: int) -> None:
        """Writes 64 bits with one store, as a doorbell requires."""
        self._run(f"store {address:x} {value:x}")

    def map(
        self,
        length: int,
        protection: int = READ_WRITE,
        flags: int = _ANONYMOUS,
        fd: int = -1,
        offset: int = 0,
        at: int = 0,
    ) -> int:
        """Calls `mmap`, by default for new memory."""
        return self.call("mmap", at, length, protection, flags, fd, offset)

    def open(self, path: str, flags: int = os.O_RDWR) -> int:
        """Returns a file descriptor."""
        return self.call("openat", _AT_FDCWD, self.input, flags, data=path.encode() + b"\0")

    def write(self, fd: int, data: bytes) -> None:
        self.call("write", fd, self.input, len(data), data=data)

    def read(self, fd: int, length: int = PAGE) -> bytes:
        return self.get(self.output, self.call("read", fd, self.output, length))

    def read_file(self, path: str) -> str:
        """Returns the start of a file."""
        fd = self.open(path, os.O_RDONLY)
        text = self.read(fd).decode()
        self.call("close", fd)
        return text

    def pinned(self) -> int:
        """Returns how many pages the process has pinned."""
        (kib,) = re.findall(r"VmPin:\s*(\d+)", self.read_file("/proc/self/status"))
        return int(kib) * 1024 // PAGE

    def dma_buf(self, length: int) -> int:
        """Returns the file descriptor of a new dma-buf."""
        memory = self.call("memfd_create", self.input, os.MFD_ALLOW_SEALING, data=b"buffer\0")
        self.call("ftruncate", memory, length)
        self.call("fcntl", memory, _F_ADD_SEALS, _F_SEAL_SHRINK)
        device, request = self.open("/dev/udmabuf"), struct.pack("IIQQ", memory, 0, 0, length)
        return self.call("ioctl", device, _UDMABUF_CREATE, self.input, data=request)

    def _run(self, *commands: str) -> list[str]:
        self.job.write("\n".join(commands) + "\n\n")
        return [self.job.read_line() for _ in commands]
