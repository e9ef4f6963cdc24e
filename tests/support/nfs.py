# SPDX-License-Identifier: GPL-2.0
"""A folder that one guest exports to another with NFS over RDMA."""

from harness.guest import Guest

EXPORTED = "/tmp/exported"
MOUNTED = "/tmp/mounted"

_PORT = 20049
_PIPES = "/var/lib/nfs/rpc_pipefs"


class Share:
    """An empty folder. The server listens on no TCP port, so all goes over RDMA."""

    def __init__(self, server: Guest, client: Guest) -> None:
        self._server, self._client = server, client
        loading = client.start(f"modprobe --all nfsv4 rpcrdma && mkdir {MOUNTED}")
        server.run(f"""set -e
            modprobe --all nfsd rpcrdma
            mkdir -p {EXPORTED} {_PIPES}
            touch /var/lib/nfs/etab
            mount -t nfsd nfsd /proc/fs/nfsd
            mount -t rpc_pipefs rpc_pipefs {_PIPES}
            mount -t tmpfs tmpfs {EXPORTED}
            exportfs -i -o rw,fsid=0,no_root_squash,insecure {client.address}:{EXPORTED}
        """)
        self._daemons = [
            server.start("exec rpc.mountd --foreground --no-nfs-version 3"),
            # It tells the server that no client has locks to reclaim, which spares a grace period.
            server.start(f"exec nfsdcld -F -d -p {_PIPES} -s $(mktemp -d)"),
        ]
        self._daemons[1].wait_for("Starting event dispatch")
        server.run(f"""set -e
            cd /proc/fs/nfsd
            echo -3 +4 >versions
            echo 10 >nfsv4gracetime
            echo {1 << 20} >max_block_size
            echo rdma {_PORT} >portlist
            echo 4 >threads
        """)
        loading.wait()

    def mount(self) -> None:
        """Mounts it, with nothing in the client's cache."""
        options = f"vers=4.2,proto=rdma,port={_PORT}"
        self._client.run(f"mount -t nfs -o {options} {self._server.address}:/ {MOUNTED}")

    def unmount(self) -> None:
        """Unmounts it, which ends the connection."""
        self._client.run(f"umount {MOUNTED}")

    def remove(self) -> None:
        """Stops the server."""
        self._client.run(f"rmdir {MOUNTED}")
        self._server.run("echo 0 >/proc/fs/nfsd/threads && exportfs -ua")
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait(check=False)
        self._server.run(f"umount --lazy /proc/fs/nfsd {_PIPES} {EXPORTED}")
