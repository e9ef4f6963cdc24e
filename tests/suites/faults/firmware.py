# SPDX-License-Identifier: GPL-2.0
"""Watching what the firmware is sent, and starting it afresh."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from harness.bench import Bench
from harness.guest import DEVICE, Guest
from harness.host import BenchError


@dataclass(frozen=True)
class Command:
    """A command, with its fields as in the trace."""

    name: str
    request: dict[str, Any]
    reply: dict[str, Any]
    raw: bytes


@contextmanager
def traced(bench: Bench) -> Iterator[list[Command]]:
    """Gives a list that has the commands of the block once that ends, less the periodic one."""
    commands: list[Command] = []
    path = bench.shared / "commands"
    bench.model.request("trace_start", path=str(path))
    try:
        yield commands
    finally:
        bench.model.request("trace_stop")
    for record in map(json.loads, path.read_text().splitlines()):
        if record["type"] == "command" and record["name"] != "query_stats":
            request, reply = record["request"], record["reply"] or {"fields": {}}
            raw = bytes.fromhex(request["hex"])
            commands.append(Command(record["name"], request["fields"], reply["fields"], raw))


def names(commands: list[Command]) -> list[str]:
    """Returns the name of each command."""
    return [command.name for command in commands]


def census(bench: Bench) -> Counter[str]:
    """Counts the firmware's objects. Subtracting an earlier count gives what has been added."""
    return Counter(bench.model.objects())


@contextmanager
def leaving_nothing(bench: Bench) -> Iterator[None]:
    """Requires that the block adds no object to the firmware."""
    before = census(bench)
    yield
    assert not census(bench) - before, f"left in the firmware: {census(bench) - before}"


def replug(bench: Bench) -> None:
    """Removes the NIC and adds it again, which ends what no driver could destroy."""
    guest = bench.guests[0]
    bench.model.request("clear_faults")
    guest.unplug_nic()
    guest.plug_nic()
    guest.wait_for_port()


def shorten_timeout(bench: Bench, ms: int) -> None:
    """Sets how long mana.ko waits for a reply, unless it is resetting the device."""
    with suppress(BenchError):
        bench.model.request("command_timeout", ms=ms)


def fall_silent(bench: Bench) -> None:
    """Has mana.ko find the device silent, unless it has already."""
    shorten_timeout(bench, 100)
    bench.model.request("clear_faults")
    bench.model.request("halt")


@contextmanager
def reset_cycle(guest: Guest) -> Iterator[None]:
    """Ends when mana.ko has finished a reset that begins inside it."""
    guest.run("dmesg --clear")
    yield
    log = guest.start("exec dmesg --follow")
    log.wait_for("MANA reset cycle completed")
    log.kill()


def fall_silent_until_reset(bench: Bench) -> None:
    """Also waits for the recovery."""
    guest = bench.guests[0]
    fall_silent(bench)
    guest.wait_until(f"! [ -e /sys/class/infiniband/{DEVICE} ]")
    guest.wait_until(f"[ -e /sys/class/infiniband/{DEVICE} ]")
    guest.start_network().wait()
    guest.wait_for_port()
