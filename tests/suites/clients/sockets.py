# SPDX-License-Identifier: GPL-2.0
"""The clients that serve sockets: RDS and SMC-R."""

import re
from pathlib import Path

from harness.bench import Bench
from harness.guest import Guest
from harness.job import Job
from tests.support import programs
from tests.support.waiting import eventually

from .connection import Connection


class _Echo(Connection):
    """A program that sends data to its server, and compares what comes back."""

    completes_pending_io = False

    def __init__(self, bench: Bench, source: str) -> None:
        super().__init__(bench)
        server = self.server
        self.program = programs.program(Path(__file__).with_name(source))
        self._listener = server.start(f"exec {self.program} serve {server.address}")
        self._listener.wait_for("listening")

    def start_transfer(self) -> Job:
        job = self._start_client()
        job.close_input()
        return job

    def verify(self, transfer: Job) -> None:
        assert transfer.wait().stdout == "verified\n"

    def open_socket(self) -> Job:
        """Returns a client that has exchanged data, and keeps its socket until its input ends."""
        job = self._start_client()
        job.wait_for("verified")
        return job

    def close(self) -> None:
        self._listener.kill()
        self._listener.wait(check=False)

    def _start_client(self) -> Job:
        return self.client.start(
            f"exec {self.program} send {self.server.address} {self.client.address}"
        )


class Rds(_Echo):
    completes_pending_io = True

    def __init__(self, bench: Bench) -> None:
        server, client = bench.guests
        for job in [guest.start("modprobe rds_rdma") for guest in (server, client)]:
            job.wait()
        # Both ends connect, and reject each other's requests for as long as those overlap.
        server.run("cd /proc/sys/net/rds && echo 20000 | tee reconnect_max_* reconnect_min_*")
        super().__init__(bench, "rds_echo.c")
        # If RDS makes its connection object for an incoming request, it breaks lockdep's rules over
        # any device, and lockdep turns itself off. So each end makes one before they can meet.
        bench.model.request("cut", server.index)
        for guest, peer in ((server, client), (client, server)):
            guest.run(f"{self.program} ping {peer.address} {guest.address}")
        bench.model.request("cut", server.index, on=False)


class Smc(_Echo):
    def __init__(self, bench: Bench) -> None:
        server, client = bench.guests
        # On RoCE v2 both ends need the same enterprise id, or SMC falls back to TCP.
        add_eid = programs.program(Path(__file__).with_name("smc_add_eid.c"))
        for guest in (server, client):
            family = guest.run("modprobe smc && genl ctrl get name SMC_GEN_NETLINK").stdout
            guest.run(f"{add_eid} {re.findall(r'ID: (0x[0-9a-f]+)', family)[0]}")
        super().__init__(bench, "smc_echo.c")

    def restore(self, rebound: Guest) -> None:
        # The other end keeps its dead link until a connection picks it, and falls back to TCP.
        def succeeds() -> bool:
            return self.start_transfer().wait(check=False).status == 0

        eventually(lambda: succeeds() and succeeds(), "two connections in a row over RDMA")
