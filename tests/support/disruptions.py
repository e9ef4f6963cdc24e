# SPDX-License-Identifier: GPL-2.0
"""The ways in which Azure, an administrator or a fault removes RDMA devices that are in use.

Each disruption is a context manager that yields the names of the devices that it has removed. They
come back when the block ends.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from harness.guest import PCI_ADDRESS, Guest
from harness.model import Model

from .firmware import reset_cycle
from .leaks import pinned_pages
from .load import Load, require_traffic
from .mana import ETHERNET, RNIC
from .waiting import eventually

Devices = tuple[str, ...]
Disruption = Callable[[Guest, Model], AbstractContextManager[Devices]]

BOTH_DEVICES = (RNIC, ETHERNET)

_DRIVER = "/sys/bus/auxiliary/drivers/mana_ib*"
_FUNCTIONS = "$(ls /sys/bus/auxiliary/devices | grep ^mana)"
_SHORT_COMMAND_TIMEOUT_MS = 3000


@contextmanager
def unbind(guest: Guest, _model: Model) -> Iterator[Devices]:
    """Unbinds the driver from both auxiliary devices."""
    guest.run(f"set -e; cd {_DRIVER}; for name in {_FUNCTIONS}; do echo $name >unbind; done")
    yield BOTH_DEVICES
    guest.run(f"set -e; cd {_DRIVER}; for name in {_FUNCTIONS}; do echo $name >bind; done")


@contextmanager
def unload(guest: Guest, _model: Model) -> Iterator[Devices]:
    """Unloads the module."""
    guest.run("rmmod mana_ib")
    yield BOTH_DEVICES
    guest.run("modprobe mana_ib")


@contextmanager
def pci_removal(guest: Guest, _model: Model) -> Iterator[Devices]:
    """Removes the NIC from its bus."""
    guest.unplug_nic()
    yield BOTH_DEVICES
    guest.plug_nic()


@contextmanager
def rdma_suspend(guest: Guest, model: Model) -> Iterator[Devices]:
    """Suspends the RNIC alone."""
    model.request("rdma_suspend")
    _wait_for_removal(guest, "rdma")
    yield (RNIC,)
    model.request("rdma_resume")


@contextmanager
def service_reset(guest: Guest, model: Model) -> Iterator[Devices]:
    """Makes the device halt and request a reset."""
    with reset_cycle(guest):
        model.request("service_reset")
        _wait_for_removal(guest)
        yield BOTH_DEVICES


@contextmanager
def silence(guest: Guest, model: Model) -> Iterator[Devices]:
    """Halts the device without an event. mana.ko resets it once a command has timed out."""
    with reset_cycle(guest):
        _halt(model)
        _wait_for_removal(guest)
        yield BOTH_DEVICES


@contextmanager
def unload_in_silence(guest: Guest, model: Model) -> Iterator[Devices]:
    """Unloads the module while the device is halted, before mana.ko has noticed."""
    with reset_cycle(guest):
        _halt(model)
        guest.run("rmmod mana_ib")
        yield BOTH_DEVICES
    guest.run("modprobe mana_ib")


@contextmanager
def kill(_guest: Guest, _model: Model) -> Iterator[Devices]:
    """Removes nothing, so that `survive` only kills the processes while they send."""
    yield ()


def survive(disruption: Disruption, load: Load) -> float:
    """Disrupts a device under load, and requires recovery. Returns the seconds of teardown."""
    guest, model = load.client.guest, load.model
    violations = model.take_violations()
    assert not violations, f"model violation: {violations[0]}"

    start = time.monotonic()
    with disruption(guest, model) as gone:
        seconds = time.monotonic() - start
        if gone == BOTH_DEVICES:
            eventually(lambda: not pinned_pages(guest), "the pages to be unpinned")
        for part in load.parts:
            if part.device in gone:
                part.require_removal_event()
            else:
                part.wait_until_busy()
        load.kill()

    wait_for_devices(guest)
    require_traffic(load.client)
    load.idle.require_restored(guest, model)
    return seconds


def wait_for_devices(guest: Guest) -> None:
    """Waits until both devices can be used."""
    guest.wait_for_port()
    guest.wait_until(
        "[ $(ls /dev/infiniband | grep -c uverbs) = 2 ] && [ -e /dev/infiniband/umad0 ]"
    )


def _halt(model: Model) -> None:
    model.request("command_timeout", ms=_SHORT_COMMAND_TIMEOUT_MS)
    model.request("halt")


def _wait_for_removal(guest: Guest, function: str = "*") -> None:
    """Waits for the auxiliary device to leave sysfs, which happens after the driver's remove."""
    guest.wait_until(f"set -- /sys/bus/pci/devices/{PCI_ADDRESS}/mana.{function}.*; ! [ -e $1 ]")
    # In a reset, the RNIC is unregistered after that.
    guest.wait_until(f"! [ -e /sys/class/infiniband/{RNIC} ]")
