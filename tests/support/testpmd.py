# SPDX-License-Identifier: GPL-2.0
"""Drives Debian's dpdk-testpmd on one port of a guest's NIC."""

import re

from harness.guest import PCI_ADDRESS, Guest

QUEUES = 4


def mac(guest: Guest, port: int) -> str:
    return f"02:00:00:00:{guest.index + 1:02x}:{port:02x}"


class Testpmd:
    """A running testpmd. The port's netdev must be down, and the guest must have huge pages."""

    __test__ = False

    def __init__(self, guest: Guest, port: int, peer: str, eal_options: str = "") -> None:
        self._job = guest.start(
            f"exec stdbuf -oL dpdk-testpmd -l 0-1 -m 64 --in-memory --no-telemetry {eal_options}"
            f" -a {PCI_ADDRESS},mac={mac(guest, port)} -- -i --rxq={QUEUES} --txq={QUEUES}"
            f" --rxd=256 --txd=256 --total-num-mbufs=4096 --forward-mode=rxonly --eth-peer=0,{peer}"
        )
        self._commands = 0
        self.command("show port summary 0")

    def command(self, line: str) -> str:
        """Runs a command, and returns its output."""
        start = len(self._job.stdout)
        # A command with a known answer marks the end of the output.
        self._commands += 1
        self._job.write(f"{line}\nset verbose 0\n")
        self._job.wait_for(rf"(?s)\A(?:.*?Change verbose level){{{self._commands}}}")
        return self._job.stdout[start:]

    def packets(self) -> tuple[int, int]:
        """Returns how many packets the port has received and sent."""
        shown = self.command("show port stats 0")
        received, sent = re.findall(r"[RT]X-packets: (\d+)", shown)
        return int(received), int(sent)

    def quit(self) -> None:
        self._job.write("quit\n")
        self._job.wait()
