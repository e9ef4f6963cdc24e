# SPDX-License-Identifier: GPL-2.0
"""The clients that serve a disk: NVMe, iSER, SRP and RNBD."""

from harness.bench import Bench
from harness.guest import DEVICE, Guest
from tests.support import nvme

from .connection import SIZE_KIB, Storage

_CONFIGFS = "mountpoint -q /sys/kernel/config || mount -t configfs configfs /sys/kernel/config"
_LIO = "/sys/kernel/config/target"
_BACKSTORE = f"{_LIO}/core/fileio_0/disk"
_FIRST_GID = f"/sys/class/infiniband/{DEVICE}/ports/1/gids/0"


class Nvme(Storage):
    backing, path = nvme.BACKING, nvme.DISK

    def __init__(self, bench: Bench) -> None:
        server, client = bench.guests
        super().__init__(bench)
        self._disk = nvme.Disk(server, client, mib=SIZE_KIB // 1024)
        self._disk.connect(queues=1)

    def restore(self, rebound: Guest) -> None:
        if rebound is self.client:
            self._disk.connect(queues=1)

    def close(self) -> None:
        self._disk.remove()


class _ScsiDisk(Storage):
    """A LUN of the kernel's SCSI target, LIO."""

    path = "/dev/sda"

    def __init__(self, bench: Bench, target: str, initiator: str) -> None:
        server, client = bench.guests
        super().__init__(bench)
        loading = client.start(f"modprobe --all sd_mod {initiator}")
        server.run(f"""set -e
            modprobe --all target_core_file {target}
            {_CONFIGFS}
            mkdir -p {_BACKSTORE}
            echo fd_dev_name={self.backing},fd_dev_size={SIZE_KIB * 1024} >{_BACKSTORE}/control
            echo 1 >{_BACKSTORE}/enable
        """)
        loading.wait()

    def wait_for_disk(self) -> None:
        self.client.wait_until(f"head -c 1 {self.path} >/dev/null")

    def close(self) -> None:
        self.client.wait_until(f"! [ -e {self.path} ]")
        self.server.run(f"rmdir {_BACKSTORE} && rm {self.backing}")


class Iser(_ScsiDisk):
    _IQN = "iqn.2026-01.org.example:mana-ib-test"
    _TPG = f"{_LIO}/iscsi/{_IQN}/tpgt_1"

    def __init__(self, bench: Bench) -> None:
        server, client = bench.guests
        super().__init__(bench, "ib_isert", "ib_iser")
        self._portal = f"{self._TPG}/np/0.0.0.0:3260"
        server.run(f"""set -e
            mkdir -p {self._TPG}/lun/lun_0 {self._portal}
            ln -s {_BACKSTORE} {self._TPG}/lun/lun_0/disk
            echo 1 >{self._portal}/iser
            cd {self._TPG}/attrib
            echo 0 | tee authentication demo_mode_write_protect
            echo 1 | tee generate_node_acls cache_dynamic_acls ../enable
        """)
        client.run(
            "mkdir -p /run/lock/iscsi /var/lib/iscsi &&"
            f" echo InitiatorName={self._IQN}-host >/etc/iscsi/initiatorname.iscsi"
        )
        client.start("exec iscsid --foreground")
        client.wait_until("grep -q ISCSIADM /proc/net/unix")
        self._node = f"iscsiadm -m node -T {self._IQN} -p {server.address}:3260,1 -I iser"
        client.run(f"{self._node} -o new && {self._node} --login")
        self.wait_for_disk()

    def close(self) -> None:
        self.client.run(f"{self._node} --logout && {self._node} -o delete")
        self.server.run(f"""set -e
            echo 0 >{self._TPG}/enable
            rm {self._TPG}/lun/lun_0/disk
            rmdir {self._portal} {self._TPG}/lun/lun_0 {self._TPG} {_LIO}/iscsi/{self._IQN}
        """)
        super().close()


class Srp(_ScsiDisk):
    _PORT = 5555
    _PORT_NUMBER = f"{_LIO}/srpt/discovery_auth/rdma_cm_port"

    def __init__(self, bench: Bench) -> None:
        server, client = bench.guests
        super().__init__(bench, "ib_srpt", "ib_srp")
        names = server.run(f"cat {_FIRST_GID} /sys/module/ib_srpt/parameters/srpt_service_guid")
        gid, self._guid = names.stdout.replace(":", "").replace("0x", "").split()
        self._tpg = f"{_LIO}/srpt/0x{gid}/tpgt_1"
        client_gid = client.run(f"cat {_FIRST_GID}").stdout.replace(":", "").strip()
        self._acl = f"{self._tpg}/acls/0x{client_gid[16:]:0>32}"
        self._add_target()
        self._log_in()

    def _add_target(self) -> None:
        self.server.run(f"""set -e
            mkdir -p {self._tpg}/lun/lun_0 {self._acl}/lun_0
            ln -s {_BACKSTORE} {self._tpg}/lun/lun_0/disk
            ln -s {self._tpg}/lun/lun_0 {self._acl}/lun_0/disk
            echo 1 >{self._tpg}/enable
            echo {self._PORT} >{self._PORT_NUMBER}
        """)

    def _remove_target(self) -> None:
        self.server.run(f"""set -e
            echo 0 >{self._PORT_NUMBER}
            rm {self._acl}/lun_0/disk {self._tpg}/lun/lun_0/disk
            rmdir {self._acl}/lun_0 {self._acl} {self._tpg}/lun/lun_0 {self._tpg}
            rmdir $(dirname {self._tpg})
        """)

    def _log_in(self) -> None:
        target = (
            f"id_ext={self._guid},ioc_guid={self._guid},dest={self.server.address}:{self._PORT}"
        )
        self.client.run(f"printf {target} >/sys/class/infiniband_srp/srp-{DEVICE}-1/add_target")
        self.wait_for_disk()

    def restore(self, rebound: Guest) -> None:
        if rebound is self.client:
            self._log_in()
        else:
            self._remove_target()
            self._add_target()

    def close(self) -> None:
        self.client.run("echo 1 | tee /sys/class/srp_remote_ports/*/delete")
        self._remove_target()
        super().close()


class Rnbd(Storage):
    path = "/dev/rnbd0"
    completes_pending_io = False

    def __init__(self, bench: Bench) -> None:
        server, client = bench.guests
        super().__init__(bench)
        loading = client.start("modprobe rnbd-client")
        self._loop = server.run(f"""set -e
            modprobe --all loop rnbd-server
            truncate --size={SIZE_KIB}K {self.backing}
            losetup --find --show {self.backing}
        """).stdout.strip()
        loading.wait()
        options = f"sessname=test path=ip:{server.address} device_path={self._loop}"
        client.run(f"echo {options} >/sys/class/rnbd-client/ctl/map_device")

    def wait_for_reconnection(self) -> None:
        # By itself RTRS would wait for 30 s, and after a rebind of the client for ever.
        self.client.wait_until("echo 1 | tee /sys/class/rtrs-client/test/paths/*/reconnect")
        self.client.wait_until(f"dd if={self.path} iflag=direct count=1 status=none of=/dev/null")

    def restore(self, rebound: Guest) -> None:
        self.wait_for_reconnection()

    def close(self) -> None:
        self.client.run("echo normal >/sys/block/rnbd0/rnbd/unmap_device")
        self.server.run(f"losetup --detach {self._loop} && rm {self.backing}")
