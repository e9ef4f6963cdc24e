# SPDX-License-Identifier: GPL-2.0
"""rdma-core's own programs, run between two guests with their payloads checked."""

import re

from .guest import DEVICE, Guest
from .host import BenchError
from .job import Job, Result

_PINGPONG_PORT = 18515


def devinfo(guest: Guest) -> str:
    """Returns what ibv_devinfo says of the RDMA device, whose port must be active."""
    output = guest.run(f"ibv_devinfo -d {DEVICE}").stdout
    _require("PORT_ACTIVE" in output, "the port is not active", output)
    return output


def rping(server: Guest, client: Guest, count: int = 10, size: int = 64, ipv6: bool = False) -> str:
    """Connects with rdma_cm, then pings by send, RDMA read and RDMA write.

    Returns the client's output.
    """
    address = server.address6 if ipv6 else server.address
    options = f"-a {address} -C {count} -S {size} -v -V"
    listener = server.start(f"rping -s {options}")
    server.wait_until("rdma resource show cm_id | grep -q 'LISTEN.* comm rping'")
    output = _both(listener, client.start(f"rping -c {options}"))[1].stdout

    # rping can end early with status 0, so count the pings that it compared.
    pings = [int(number) for number in re.findall(r"^ping data: rdma-ping-(\d+):", output, re.M)]
    _require(pings == list(range(count)), f"rping did not complete {count} pings", output)
    return output


def pingpong(
    server: Guest,
    client: Guest,
    count: int = 100,
    size: int = 16384,
    options: str = "",
    program: str = "ibv_rc_pingpong",
) -> str:
    """Bounces sends between two QPs that were connected over TCP. Returns the client's output."""

    def command(guest: Guest) -> str:
        return f"{program} -d {DEVICE} -g {guest.gid_index()} -n {count} -s {size} -c {options}"

    listener = server.start(command(server))
    server.wait_until(f"ss -Hltn sport = {_PINGPONG_PORT} | grep -q .")
    served, result = _both(listener, client.start(f"{command(client)} {server.address}"))

    # The server checks a mark in each page, and a bad one does not change its status.
    _require("invalid data" not in served.stdout, "the payload is wrong", served.stdout)
    for output in (served.stdout, result.stdout):
        _require(f"{count} iters in" in output, f"{program} did not finish", output)
    return result.stdout


def _both(server: Job, client: Job) -> tuple[Result, Result]:
    try:
        result = client.wait()
    except BenchError as error:
        raise BenchError(f"{error}\nthe server said:\n{server.stdout}{server.stderr}") from None
    return server.wait(), result


def _require(holds: bool, problem: str, output: str) -> None:
    if not holds:
        raise BenchError(f"{problem}:\n{output}")
