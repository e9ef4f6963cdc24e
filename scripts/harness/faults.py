# SPDX-License-Identifier: GPL-2.0
"""The faults that a user can cause by name, also from outside the process that runs the bench."""

import json
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import accounts, cache
from .bench import Bench
from .host import BenchError

FAULTS: Mapping[str, tuple[str, Mapping[str, Any]]] = {
    "cut": ("drop all packets, while the link stays up", {"op": "cut"}),
    "reconnect": ("undo cut", {"op": "cut", "on": False}),
    "link-down": ("take the link down", {"op": "link", "up": False}),
    "link-up": ("undo link-down", {"op": "link", "up": True}),
    "fail-qp": ("fail every RC, UC and UD QP", {"op": "qp_fatal", "all": True}),
    "reset": ("reset the device, which is back about 10 s later", {"op": "service_reset"}),
}
"""What each does, and the model's request for it."""

_RECORD = "vm.json"


@dataclass(frozen=True)
class Fault:
    """A fault of one guest's NIC."""

    name: str
    guest: int

    @classmethod
    def parse(cls, text: str, guests: int) -> "Fault":
        """Reads NAME or NAME:GUEST."""
        name, _, guest = text.partition(":")
        if name not in FAULTS:
            raise BenchError(f"there is no fault {name!r}", f"pick one of {', '.join(FAULTS)}")
        return cls(name, guest_index(guest, guests) if guest else 0)

    def __str__(self) -> str:
        return f"{self.name} on {accounts.host_name(self.guest)}"

    def cause(self, control: Path) -> None:
        """Sends the request to the model's control socket."""
        request = {**FAULTS[self.name][1], "nic": self.guest}
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(control))
                connection.sendall(json.dumps(request).encode() + b"\n")
                reply = json.loads(connection.makefile().readline())
        except (OSError, ValueError) as error:
            raise BenchError(f"the model does not answer: {error}") from None
        if "error" in reply:
            raise BenchError(f"cannot cause {self}: {reply['error']}")


def guest_index(name: str, guests: int) -> int:
    """Reads a guest's name or number."""
    names = [accounts.host_name(index) for index in range(guests)]
    for index, known in enumerate(names):
        if name in (known, str(index)):
            return index
    raise BenchError(f"there is no guest {name!r}", f"pick one of {', '.join(names)}")


def offer(bench: Bench) -> None:
    """Lets `find_bench` find this bench until it ends."""
    record = {"pid": os.getpid(), "guests": len(bench.guests), "control": str(bench.model.control)}
    new = bench.model.control.with_name("new.json")
    new.write_text(json.dumps(record))
    new.rename(new.with_name(_RECORD))


def find_bench(pid: int | None) -> tuple[Path, int]:
    """Returns the control socket and the number of guests of this user's running `scripts/vm`."""
    files = [folder / _RECORD for folder in cache.running()]
    records = [json.loads(file.read_text()) for file in files if file.exists()]
    records = [record for record in records if pid in (None, record["pid"])]
    if not records:
        which = f" with the process id {pid}" if pid else ""
        raise BenchError(f"no scripts/vm{which} is running", "start one, and wait for its guests")
    if len(records) > 1:
        choices = " or ".join(f"--pid {record['pid']}" for record in records)
        raise BenchError("more than one scripts/vm is running", f"add {choices}")
    return Path(records[0]["control"]), records[0]["guests"]
