# SPDX-License-Identifier: GPL-2.0
"""Observes the commands and objects of the model's firmware, reconfigures it, and resets it."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.bench import Bench
from harness.guest import Guest
from harness.host import BenchError
from harness.model import Model

from .mana import RNIC
from .waiting import eventually

PERIODIC_COMMAND = "query_stats"
"""mana.ko sends this every two seconds."""
ETHERNET_OBJECTS = {"eth_eq", "wq_object"}
"""The kinds of firmware object that mana.ko has while a link is up."""


@dataclass(frozen=True)
class TracedCommand:
    """A firmware command. `request` and `reply` have the fields that the model has decoded."""

    name: str
    request: dict[str, Any]
    reply: dict[str, Any]
    raw: bytes


@contextmanager
def traced(bench: Bench) -> Iterator[list[TracedCommand]]:
    """Yields a list that is filled with the block's commands when the block ends."""
    commands: list[TracedCommand] = []
    path = bench.shared / "commands"
    bench.model.request("trace_start", path=str(path))
    try:
        yield commands
    finally:
        bench.model.request("trace_stop")
    for record in map(json.loads, path.read_text().splitlines()):
        if record["type"] == "command" and record["name"] != PERIODIC_COMMAND:
            request, reply = record["request"], record["reply"] or {"fields": {}}
            raw = bytes.fromhex(request["hex"])
            commands.append(TracedCommand(record["name"], request["fields"], reply["fields"], raw))


def names(commands: list[TracedCommand]) -> list[str]:
    return [command.name for command in commands]


def times_sent(model: Model, command: str, nic: int = 0) -> int:
    """Returns how often the firmware has received a command since boot."""
    return int(_command_entry(model, command, nic)["count"])


def reply_fields(model: Model, command: str) -> list[str]:
    """Returns the names of the fields in a command's reply."""
    return list(_command_entry(model, command, 0)["reply"])


def _command_entry(model: Model, command: str, nic: int) -> Any:
    (entry,) = (entry for entry in model.request("commands", nic) if entry["name"] == command)
    return entry


def hold_reply(model: Model, command: str) -> None:
    """Makes the firmware run the next such command, but hold its reply until `release_replies`.

    All other commands block meanwhile, including `Client.sync`, `Cq.poll` and `Device.request`.
    """
    model.request("command_fault", command=command, hold=True)


def wait_for_held_reply(model: Model) -> None:
    """Waits until the firmware has run the command of the latest `hold_reply`."""
    eventually(lambda: model.request("command_faults")[-1]["hit"], "the command to hold")


@contextmanager
def periodic_query_paused(guest: Guest) -> Iterator[None]:
    """Lets a command time out without the risk that mana.ko resets the device.

    If mana.ko's periodic query waits behind a command that times out, it may get a time-out of only
    1 ms, and mana.ko resets the device if the query misses that.
    """
    module = Path(__file__).with_name("pause_stats")
    guest.load_kmod(module)
    yield
    guest.unload_kmod(module)


def object_counts(bench: Bench) -> Counter[str]:
    """Counts the firmware's objects by kind. Subtracting an earlier count leaves the new ones."""
    return Counter(bench.model.objects())


@contextmanager
def leaving_nothing(bench: Bench) -> Iterator[None]:
    """Requires that the block leaves no new object in the firmware."""
    before = object_counts(bench)
    yield
    left = object_counts(bench) - before
    assert not left, f"left in the firmware: {left}"


def set_features(guest: Guest, model: Model, features: int, parameters: str = "") -> None:
    """Reloads the Rust driver with these firmware features and module parameters, if needed."""
    offered = model.request("configure", guest.index)["feature_flags"]
    if (offered, guest.driver, guest.driver_options[0]) != (features, "rust", parameters):
        guest.unload_driver()
        model.request("configure", guest.index, feature_flags=features)
        guest.load_driver("rust", parameters)


def replug(bench: Bench) -> None:
    """Removes the NIC and adds it again. That frees the objects that the driver had to leave."""
    guest = bench.guests[0]
    bench.model.request("clear_faults")
    guest.unplug_nic()
    guest.plug_nic()
    guest.wait_for_port()


def shorten_timeout(bench: Bench, ms: int) -> None:
    """Sets how long mana.ko waits for a reply. Does nothing while the device is being reset."""
    with suppress(BenchError):
        bench.model.request("command_timeout", ms=ms)


def halt(bench: Bench) -> None:
    """Stops the firmware, so that mana.ko's next command times out and it resets the device."""
    shorten_timeout(bench, 100)
    bench.model.request("clear_faults")
    bench.model.request("halt")


def force_reset(bench: Bench) -> None:
    """Calls `halt`, and waits until the RNIC is back."""
    guest = bench.guests[0]
    halt(bench)
    guest.wait_until(f"! [ -e /sys/class/infiniband/{RNIC} ]")
    guest.wait_until(f"[ -e /sys/class/infiniband/{RNIC} ]")
    guest.start_network().wait()
    guest.wait_for_port()


@contextmanager
def reset_cycle(guest: Guest) -> Iterator[None]:
    """The block must cause a device reset. Leaving it waits until mana.ko has finished that."""
    guest.run("dmesg --clear")
    yield
    log = guest.start("exec dmesg --follow")
    log.wait_for("MANA reset cycle completed")
    log.kill()
