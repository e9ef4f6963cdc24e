# SPDX-License-Identifier: GPL-2.0
"""Carries commands to the client module, and replies back."""

import errno
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NewType

from harness import build
from harness.guest import Guest

MODULE = Path(__file__).with_name("module")

Command = NewType("Command", str)
Reply = dict[str, Any]


class VerbError(Exception):
    """A command returned a negative errno."""

    def __init__(self, failed: Command, reply: Reply) -> None:
        self.errno: int = -reply["ret"]
        self.bad_wr_id: int | None = reply.get("bad_wr_id")
        """The `wr_id` of the request that `bad_wr` pointed to."""
        super().__init__(f"{errno.errorcode.get(self.errno, self.errno)} from `{failed}`")


def command(name: str, **arguments: int | None) -> Command:
    """Formats a command. An argument that is None keeps the module's default."""
    given = (f"{key}={int(value)}" for key, value in arguments.items() if value is not None)
    return Command(" ".join((name, *given)))


class Channel:
    """The module's debugfs file, opened by relay.c in the guest. Loads the module if needed."""

    def __init__(self, guest: Guest) -> None:
        guest.load_kmod(MODULE)
        relay = build.program(Path(__file__).with_name("relay.c"))
        # `keep` lets the relay outlive the test, for the teardown of fixtures.
        self._relay = guest.start(f"exec {relay}", keep=True)

    @property
    def is_open(self) -> bool:
        """False after `close`, or once a change of suite or driver has killed the relay."""
        return self._relay.status is None

    def run(self, script: Sequence[Command]) -> list[Reply]:
        """Runs all the commands in one round trip, then raises for the first that failed."""
        self._relay.write(";".join(script) + "\n")
        replies = [json.loads(self._relay.read_line()) for _ in script]
        for sent, reply in zip(script, replies, strict=True):
            if reply["ret"] < 0:
                raise VerbError(sent, reply)
        return replies

    def close(self) -> None:
        """Closes the file, so that the module can be unloaded."""
        self._relay.close_input()
        self._relay.wait()
