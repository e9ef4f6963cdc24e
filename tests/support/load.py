# SPDX-License-Identifier: GPL-2.0
"""Programs that keep one guest's NIC busy, in loopback.

RDMA needs its netdev up and DPDK needs its netdev down, so the NIC has a port for each.
"""

from collections.abc import Callable, Iterable

from harness import workloads
from harness.guest import PCI_ADDRESS, Guest
from harness.job import Job
from harness.model import Model

from .kernel_client import Client
from .leaks import Resources
from .mana import ETHERNET, RNIC
from .programs import RAW_PORT, REMOVAL_WATCHER, program
from .verbs import PollContext
from .waiting import CM_LISTENS, PERFTEST_LISTENS, eventually

TWO_PORTS = {"ports": 2}

SPARE_PORT, SPARE_NETDEV = 2, "eth1"

_ENDLESS = 10**7
# Polling loops would otherwise starve the teardown that is being tested.
_EXEC_NICELY = "exec nice -n 5"


class Programs:
    """Processes that use one RDMA device."""

    def __init__(self, guest: Guest, device: str) -> None:
        self.guest = guest
        self.device = device
        self.jobs: list[Job] = []

    def start(self, command: str) -> Job:
        """Starts another process."""
        self.jobs.append(self.guest.start(command))
        return self.jobs[-1]

    def wait_until_busy(self) -> None:
        """Waits until the processes make progress."""
        raise NotImplementedError

    def require_removal_event(self) -> None:
        """Requires that the processes got the device removal event, if they listen for it."""

    def require_running(self) -> None:
        """Fails if a process has exited."""
        for job in self.jobs:
            assert job.status is None, f"`{job.command}` has ended: {job.stdout}{job.stderr}"


class RemovalWatcher(Programs):
    """Holds objects and pinned pages, and waits for IBV_EVENT_DEVICE_FATAL."""

    def __init__(self, guest: Guest, device: str) -> None:
        super().__init__(guest, device)
        self._job = self.start(f"exec {program(REMOVAL_WATCHER)} {device}")

    def wait_until_busy(self) -> None:
        self._job.wait_for("holding")

    def require_removal_event(self) -> None:
        self._job.wait_for("fatal event")
        self._job.close_input()
        self._job.wait()


class Connection(Programs):
    """A server and a client. The model's QP counters show their progress."""

    def __init__(self, guest: Guest, model: Model, server: str, ready: str, client: str) -> None:
        super().__init__(guest, RNIC)
        self._model = model
        others = self._sends()
        self.start(f"{_EXEC_NICELY} {server}")
        self._wait_for(lambda: not guest.run(ready, check=False).status, server)
        self.start(f"{_EXEC_NICELY} {client}")
        self._wait_for(lambda: len(self._sends().keys() - others) >= 2, client)
        self._qps = self._sends().keys() - others

    def wait_until_busy(self) -> None:
        def sends() -> int:
            return sum(count for qp, count in self._sends().items() if qp in self._qps)

        earlier = sends()
        self._wait_for(lambda: sends() > earlier + 4, "RC traffic")

    def _wait_for(self, condition: Callable[[], bool], awaited: str) -> None:
        def check() -> bool:
            self.require_running()
            return condition()

        eventually(check, awaited)

    def _sends(self) -> dict[int, int]:
        connected = (qp for qp in self._model.request("qps") if qp["state"] in ("rtr", "rts"))
        return {qp["qp"]: qp["sends"] for qp in connected if qp["type"] == "rc"}


def rping(guest: Guest, model: Model) -> Connection:
    """Sends, reads and writes with checked payloads, and waits for interrupts."""
    options = f"-a {guest.address} -S 2000 -V"
    return Connection(guest, model, f"rping -s {options}", CM_LISTENS, f"rping -c {options}")


def perftest(guest: Guest, model: Model) -> Connection:
    """Writes without a pause, and polls."""
    command = f"ib_write_bw -d {RNIC} -x {guest.gid_index()} -F -s 4096 -t 8 -D 3600"
    return Connection(guest, model, command, PERFTEST_LISTENS, f"{command} {guest.address}")


class Testpmd(Programs):
    """DPDK on the spare port, where it answers pings that come from port 1."""

    _ADDRESS, _MAC = "192.0.2.9", "02:00:00:00:01:02"

    def __init__(self, guest: Guest) -> None:
        super().__init__(guest, ETHERNET)
        self._forwarding = False
        self._job = self.start(f"""set -e
            echo 24 >/proc/sys/vm/nr_hugepages
            {_EXEC_NICELY} stdbuf -oL dpdk-testpmd -l 0-1 -m 32 --in-memory --no-telemetry \
                -a {PCI_ADDRESS},mac={self._MAC} -- -i --rxq=2 --txq=2 --rxd=128 --txd=128 \
                --total-num-mbufs=2048 --forward-mode=icmpecho --no-mlockall
        """)
        self._job.wait_for("testpmd>")

    def wait_until_busy(self) -> None:
        if not self._forwarding:
            self._forwarding = True
            self._job.write("start\n")
            self.start(f"exec ping -q -i 1 {self._ADDRESS}")
        self.guest.wait_until(f"ping -c 1 -W 20 {self._ADDRESS}")

    def require_removal_event(self) -> None:
        self._job.wait_for("device removal event")


class KernelTraffic(Programs):
    """Checked datagrams of the kernel client."""

    def __init__(self, client: Client) -> None:
        super().__init__(client.guest, RNIC)
        qp = client.qp(client.cq(128, PollContext.SOFTIRQ), max_send_wr=8, max_recv_wr=32)
        self._traffic = qp.traffic(_ENDLESS, list_len=2, use_events=True).start()

    def wait_until_busy(self) -> None:
        earlier = self._traffic.report()["received"]
        eventually(lambda: self._traffic.report()["received"] > earlier + 4, "UD traffic")
        report = self._traffic.report()
        assert report["failed"] == report["misordered"] == report["corrupt"] == 0, report


WORKLOADS = ("testpmd", "perftest", "rping", "kernel client")


class Load:
    """Runs some of `WORKLOADS` at once, and a `RemovalWatcher` on each device."""

    def __init__(self, client: Client, model: Model, names: Iterable[str] = WORKLOADS) -> None:
        guest = client.guest
        starters: dict[str, Callable[[], Programs]] = {
            "testpmd": lambda: Testpmd(guest),
            "perftest": lambda: perftest(guest, model),
            "rping": lambda: rping(guest, model),
            "kernel client": lambda: KernelTraffic(client),
        }
        self.client = client
        self.model = model
        self.idle = Resources.of(guest, model)
        """The guest's resources before the load started."""
        self.parts: list[Programs] = [RemovalWatcher(guest, device) for device in (RNIC, ETHERNET)]
        self.parts += [starters[name]() for name in names]
        self.wait_until_busy()

    def wait_until_busy(self) -> None:
        """Waits until every workload has made progress."""
        for part in self.parts:
            part.wait_until_busy()

    def kill(self) -> None:
        """Kills all processes at once, and waits until they are gone."""
        jobs = [job for part in self.parts for job in part.jobs]
        for job in jobs:
            job.kill()
        for job in jobs:
            job.wait(check=False)
        self.client.clear()


def require_traffic(client: Client) -> None:
    """Requires that new consumers work: RC through rdma_cm, kernel UD, and raw packet QPs."""
    guest = client.guest
    raw_port = guest.start(f"printf cqQC | {program(RAW_PORT)} {SPARE_PORT}")
    workloads.rping(guest, guest, count=3)
    report = client.qp(client.cq(64, PollContext.SOFTIRQ)).traffic(10).start().join()
    assert (report["received"], report["corrupt"]) == (10, 0), report
    client.clear()
    raw_port.wait()
