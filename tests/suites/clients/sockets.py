# SPDX-License-Identifier: GPL-2.0
"""The clients that serve sockets: RDS and SMC-R."""

import re
from pathlib import Path

from harness.guest import Guest
from harness.job import Job
from tests.support import programs
from tests.support.waiting import eventually

from .connection import Connection


class _Echo(Connection):
    """A program that sends data to its server, and compares what comes back."""

    completes_pending_io = False

    def __init__(self, server: Guest, client: Guest, source: str) -> None:
        super().__init__(server, client)
        self.program = programs.program(Path(__file__).with_name(source))
        self._listener = server.start(f"exec {self.program} serve {server.address}")
        self._listener.wait_for("listening")

    def start_transfer(self) -> Job:
        return self.client.start(
            f"exec {self.program} send {self.server.address} {self.client.address}"
        )

    def verify(self, transfer: Job) -> None:
        assert transfer.wait().stdout == "verified\n"

    def close(self) -> None:
        self._listener.kill()
        self._listener.wait(check=False)


class Rds(_Echo):
    completes_pending_io = True

    def __init__(self, server: Guest, client: Guest) -> None:
        for job in [guest.start("modprobe rds_rdma") for guest in (server, client)]:
            job.wait()
        # Both ends connect, and reject each other's requests for as long as those overlap.
        server.run("cd /proc/sys/net/rds && echo 20000 | tee reconnect_max_* reconnect_min_*")
        super().__init__(server, client, "rds_echo.c")
        # If RDS makes its connection object for an incoming request, it breaks lockdep's rules over
        # any device, and lockdep turns itself off. So each end makes one before they can meet.
        ends = ((server, client), (client, server))
        for guest, peer in ends:
            guest.run(
                f"ip route add unreachable {peer.address} &&"
                f" {self.program} ping {peer.address} {guest.address}"
            )
        for guest, peer in ends:
            guest.run(f"ip route del {peer.address}")


class Smc(_Echo):
    def __init__(self, server: Guest, client: Guest) -> None:
        # On RoCE v2 both ends need the same enterprise id, or SMC falls back to TCP.
        add_eid = programs.program(Path(__file__).with_name("smc_add_eid.c"))
        for guest in (server, client):
            family = guest.run("modprobe smc && genl ctrl get name SMC_GEN_NETLINK").stdout
            guest.run(f"{add_eid} {re.findall(r'ID: (0x[0-9a-f]+)', family)[0]}")
        super().__init__(server, client, "smc_echo.c")

    def restore(self, rebound: Guest) -> None:
        self.wait_for_reconnection()

    def wait_for_reconnection(self) -> None:
        # The other end keeps its dead link until a connection picks it, and falls back to TCP.
        def succeeds() -> bool:
            return self.start_transfer().wait(check=False).status == 0

        eventually(lambda: succeeds() and succeeds(), "two connections in a row over RDMA")
