# SPDX-License-Identifier: GPL-2.0
"""An NVMe namespace that one guest serves to another over RDMA."""

import json
from collections.abc import Mapping
from typing import Any

from harness.guest import Guest
from harness.job import Job

DEPTH = 32
BACKING = "/tmp/namespace"
"""The namespace's file on the target."""
DISK = "/dev/nvme0n1"

_NQN = "nqn.2014-08.org.nvmexpress:mana-ib-test"
_HOST_ID = "6d616e61-0000-4000-8000-000000000001"
_SUBSYSTEM = f"/sys/kernel/config/nvmet/subsystems/{_NQN}"
# It keeps the port open. Over any device, closing one can cause a false report of lockdep.
_PLACEHOLDER = f"{_SUBSYSTEM}-placeholder"
_PORT = "/sys/kernel/config/nvmet/ports/1"
_CONTROLLER = "/sys/class/nvme/nvme0"


class Disk:
    """An NVMe namespace, initially all zeros, so that stale data cannot hide a lost write."""

    def __init__(self, target: Guest, host: Guest, mib: int) -> None:
        self._target, self._host = target, host
        loading = host.start("[ -e /sys/module/nvme_rdma ] || modprobe nvme-rdma")
        target.run(f"""set -e
            [ -e /sys/module/nvmet_rdma ] || modprobe nvmet-rdma
            [ -e /sys/kernel/config/nvmet ] || mount -t configfs configfs /sys/kernel/config
            truncate --size={mib}M {BACKING}
            mkdir {_SUBSYSTEM} {_SUBSYSTEM}/namespaces/1
            echo 1 >{_SUBSYSTEM}/attr_allow_any_host
            cd {_SUBSYSTEM}/namespaces/1
            printf {BACKING} >device_path; echo 1 >buffered_io; echo 1 >enable
            if ! [ -e {_PORT} ]; then
                mkdir {_PORT} {_PLACEHOLDER} && cd {_PORT}
                echo rdma >addr_trtype; echo ipv4 >addr_adrfam
                echo 0.0.0.0 >addr_traddr; echo 4420 >addr_trsvcid
                ln -s {_PLACEHOLDER} subsystems/
            fi
            ln -s {_SUBSYSTEM} {_PORT}/subsystems/
        """)
        loading.wait()
        self._earlier_reconnections = self._count_reconnections()

    def connect(self, queues: int, options: str = "") -> None:
        """Connects with this many I/O queues, and these further options of `nvme connect`."""
        # On a busy machine, a short keep-alive would end connections that no test has touched.
        self._host.run(
            f"nvme connect -t rdma -a {self._target.address} -s 4420 -n {_NQN}"
            f" --hostnqn=nqn.2014-08.org.nvmexpress:uuid:{_HOST_ID} --hostid={_HOST_ID}"
            f" --nr-io-queues={queues} --reconnect-delay=1 --keep-alive-tmo=600 {options}"
        )
        # The scan for namespaces is done when the disk can be read.
        self._host.wait_until(f"head -c 1 {DISK} >/dev/null")

    def remove(self) -> None:
        """Disconnects, and removes the namespace."""
        self._host.run(f"echo 1 >{_CONTROLLER}/delete_controller")
        self._target.run(f"""set -e
            rm {_PORT}/subsystems/{_NQN} {BACKING}
            rmdir {_SUBSYSTEM}/namespaces/1 {_SUBSYSTEM}
        """)

    def reconnections(self) -> int:
        """Counts the host's reconnections since this disk was made."""
        return self._count_reconnections() - self._earlier_reconnections

    def wait_for_state(self, state: str) -> None:
        """Waits until the host's controller is "live" or "connecting"."""
        self._host.wait_until(f"read state <{_CONTROLLER}/state && [ $state = {state} ]")

    def start_fio(self, jobs: Mapping[str, str]) -> Job:
        """Starts fio jobs, given by name and options, which write blocks and then verify them."""
        return self._host.start(
            f"fio --output-format=json --thread --filename={DISK} --direct=1 --ioengine=libaio"
            f" --iodepth={DEPTH} --rw=randwrite --verify=crc32c --verify_fatal=1"
            " --verify_state_save=0 --clocksource=clock_gettime "
            + " ".join(f"--name={name} {options}" for name, options in jobs.items())
        )

    def results(self, fio: Job) -> dict[str, Any]:
        """Requires that fio met no error, and returns the results of its jobs."""
        jobs = {job["jobname"]: job for job in json.loads(fio.wait().stdout)["jobs"]}
        for job in jobs.values():
            assert (job["error"], job["read"]["short_ios"], job["write"]["short_ios"]) == (0, 0, 0)
        return jobs

    def finish_fio(self, fio: Job) -> dict[str, Any]:
        """As `results`, and requires that all that fio wrote was verified."""
        jobs = self.results(fio)
        for job in jobs.values():
            assert job["read"]["total_ios"] == job["write"]["total_ios"] > 0, job
        return jobs

    def compare_ends(self) -> None:
        """Compares the disk as the host reads it with the target's backing file.

        fio alone would miss a bug that affects writes and reads alike, such as pages in the wrong
        order.
        """
        remote = self._host.start(f"dd if={DISK} iflag=direct bs=1M status=none | cksum")
        assert self._target.run(f"cksum <{BACKING}").stdout == remote.wait().stdout

    def _count_reconnections(self) -> int:
        return self._host.dmesg().count("Successfully reconnected")
