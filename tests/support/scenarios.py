# SPDX-License-Identifier: GPL-2.0
"""Runs the scenarios of programs/scenario, and sets up the ports and GIDs that they need."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import kernel
from harness.guest import Guest
from harness.job import Job

from . import programs

TWO_PORTS: dict[str, Any] = {"guests": 2, "model_config": {"ports": 2}}
"""The bench that scenarios need. The second port's netdev is down, so raw QPs can use it."""

SECOND_NETDEV = "eth1"
HUGE_PAGES = 64


@functools.cache
def _program() -> Path:
    folder = programs.FOLDER / "scenario"
    main = folder / "main.c"
    # The guest's mana-abi.h is older than its kernel.
    flags = ["-iquote", str(kernel.source() / "include/uapi/rdma")]
    return programs.program(main, *sorted(set(folder.glob("*.c")) - {main}), flags=flags)


def reserve_huge_pages(guest: Guest, count: int = HUGE_PAGES) -> None:
    pool = "/proc/sys/vm/nr_hugepages"
    guest.run(f"echo {count} >{pool} && grep -qx {count} {pool}")


def start(guest: Guest, words: str) -> Job:
    return guest.start(f"exec {_program()} {words}")


def finish(job: Job) -> dict[str, str]:
    """Waits for a scenario to exit, and returns its "step: result" lines as a dict."""
    job.close_input()
    return dict(line.split(": ", 1) for line in job.wait().stdout.splitlines())


def run(guest: Guest, words: str) -> dict[str, str]:
    return finish(start(guest, words))


def await_event(guest: Guest, qp_type: str) -> tuple[Job, int]:
    """Starts a process that waits for an asynchronous event. Returns the job and its QP number."""
    job = start(guest, f"await-event {qp_type} {ipv4_gid(guest.address)}")
    return job, int(job.wait_for(r"waiting with QP (\d+)\n")[1])


def ipv4_gid(address: str) -> str:
    """Returns an IPv4 address as a GID."""
    return f"::ffff:{address}"


def uverbs_file(device: str) -> str:
    """Returns a shell expression for the path of a device's uverbs file."""
    names = f"grep -lx {device} /sys/class/infiniband_verbs/*/ibdev"
    return f"/dev/infiniband/$({names} | cut -d/ -f5)"


def gids(guest: Guest, port: int) -> dict[str, str]:
    """Returns the GIDs of a port of mana_0, each with its netdev."""
    script = f"""cd /sys/class/infiniband/mana_0/ports/{port}
        for entry in gids/*; do
            read gid <$entry && read netdev <gid_attrs/ndevs/${{entry#*/}} && echo $gid $netdev
        done"""
    return dict(line.split() for line in guest.run(script, check=False).stdout.splitlines())


def wait_for_gid(guest: Guest, port: int, address: str, netdev: str | None) -> None:
    """Waits until an IPv4 address is a GID of `netdev` or, with None, until the GID is gone."""
    digits = bytes(map(int, address.split("."))).hex(":", 2)
    folder = f"/sys/class/infiniband/mana_0/ports/{port}"
    entry = f"grep -ls ffff:{digits} {folder}/gids/*"
    if netdev:
        guest.wait_until(f"entry=$({entry}) && grep -qsx {netdev} {folder}/*/ndevs/${{entry##*/}}")
    else:
        guest.wait_until(f"! {entry}")


@contextmanager
def second_port_up(guest: Guest) -> Iterator[None]:
    """Brings the second netdev up, without an address."""
    guest.run(f"ip link set {SECOND_NETDEV} addrgenmode none && ip link set {SECOND_NETDEV} up")
    guest.wait_until("grep -q ACTIVE /sys/class/infiniband/mana_0/ports/2/state")
    yield
    guest.run(f"ip address flush dev {SECOND_NETDEV} && ip link set {SECOND_NETDEV} down")
