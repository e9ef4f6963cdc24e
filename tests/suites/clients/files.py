# SPDX-License-Identifier: GPL-2.0
"""The clients that serve files: NFS and SMB Direct."""

import signal

from harness.bench import Bench
from tests.support import nfs

from .connection import Storage


class Nfs(Storage):
    backing, path = f"{nfs.EXPORTED}/file", f"{nfs.MOUNTED}/file"

    def __init__(self, bench: Bench) -> None:
        server, client = bench.guests
        super().__init__(bench)
        self._share = nfs.Share(server, client)
        self._share.mount()

    def close(self) -> None:
        self._share.unmount()
        self._share.remove()


class Smb(Storage):
    _SHARED, _MOUNTED = "/tmp/smb-share", "/tmp/smb-mount"
    backing, path = f"{_SHARED}/file", f"{_MOUNTED}/file"

    _CONFIGURATION = f"""
        [share]
        path = {_SHARED}
        read only = no
    """

    def __init__(self, bench: Bench) -> None:
        server, client = bench.guests
        super().__init__(bench)
        loading = client.start(f"modprobe cifs && mkdir {self._MOUNTED}")
        server.run(
            f"cat >/etc/ksmbd/ksmbd.conf && modprobe ksmbd && mkdir -m 777 {self._SHARED} &&"
            " ksmbd.adduser --password=test daemon",
            stdin=self._CONFIGURATION,
        )
        self._daemon = server.start("exec ksmbd.mountd --nodetach")
        server.wait_until("rdma resource show cm_id | grep -q 'LISTEN.*:445'")
        loading.wait()
        options = f"rdma,vers=3.1.1,ip={server.address},username=daemon,password=test,hard"
        client.run(f"mount -t cifs -o {options} //{server.address}/share {self._MOUNTED}")

    def close(self) -> None:
        self.client.run(f"umount {self._MOUNTED} && rmdir {self._MOUNTED}")
        # Not `ksmbd.control --shutdown`: over any device, that stops a thread that may have ended.
        self._daemon.kill(signal.SIGTERM)
        self._daemon.wait(check=False)
        self.server.run(f"rm -r {self._SHARED}")
