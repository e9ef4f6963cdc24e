# SPDX-License-Identifier: GPL-2.0
"""The ways in which containers get RDMA, and are limited in it."""

import pytest

from harness.accounts import UID
from harness.guest import DEVICE, NETDEV
from tests.support.waiting import CM_LISTENS

pytestmark = pytest.mark.bench(guests=2, cpus=1)

INSIDE = "ip netns exec box"
ADDRESS = "192.0.2.100"
GID = "0000:0000:0000:0000:0000:ffff:c000:0264"
CGROUP = "/sys/fs/cgroup/box"


@pytest.fixture
def box(bench, guest):
    """A network namespace on the first guest."""
    guest.run("ip netns add box && ip -n box link set lo up")
    yield
    if bench.reusable:
        guest.run(f"ip -n box link set {NETDEV} netns 1; ip netns delete box")
        guest.start_network().wait()
        guest.wait_for_port()


def configure(guest, netdev):
    guest.run(f"ip -n box address add {ADDRESS}/24 dev {netdev}; ip -n box link set {netdev} up")
    guest.wait_until(f"{INSIDE} sh -c 'grep -qs {GID} /sys/class/infiniband/*/ports/1/gids/*'")


def rping(server, address, client, server_prefix="", client_prefix=""):
    options = f"-a {address} -C 3 -v -V"
    listener = server.start(f"exec {server_prefix} rping -s {options}")
    server.wait_until(f"{server_prefix} {CM_LISTENS}")
    assert client.run(f"{client_prefix} rping -c {options}").stdout.count("ping data") == 3
    listener.wait()


def require_traffic_both_ways(bench):
    guest, peer = bench.guests
    rping(peer, peer.address, guest, client_prefix=INSIDE)
    rping(guest, ADDRESS, peer, server_prefix=INSIDE)
    peer.run(f"ip neighbour flush {ADDRESS}")


@pytest.mark.parametrize("kind", ["ipvlan mode l2", "macvlan mode bridge"])
def test_a_virtual_netdev(bench, guest, box, kind):
    guest.run(f"ip link add link {NETDEV} name inner0 netns box type {kind}")
    configure(guest, "inner0")
    require_traffic_both_ways(bench)
    rping(guest, guest.address, bench.guests[1])
    guest.run("ip -n box link delete inner0")


def test_a_moved_netdev(bench, guest, box):
    guest.run(f"ip link set {NETDEV} netns box")
    configure(guest, NETDEV)
    require_traffic_both_ways(bench)


def test_an_exclusive_namespace(bench, guest):
    bench.reusable = False
    # The mode can change only while there is one namespace, and deleting one ends later.
    guest.wait_until("rdma system set netns exclusive")
    guest.run("ip netns add box && ip -n box link set lo up")
    assert DEVICE not in guest.run(f"{INSIDE} ibv_devices").stdout

    guest.run(f"ip link set {NETDEV} netns box && rdma dev set {DEVICE} netns box")
    configure(guest, NETDEV)
    assert DEVICE not in guest.run("ibv_devices").stdout
    require_traffic_both_ways(bench)

    guest.run("ip netns delete box")
    guest.start_network().wait()
    guest.wait_for_port()
    rping(guest, guest.address, bench.guests[1])


def test_the_rdma_cgroup(bench, guest):
    guest.run(f"""set -e
        mount -t cgroup2 none /sys/fs/cgroup
        echo +rdma >/sys/fs/cgroup/cgroup.subtree_control
        mkdir {CGROUP}
    """)
    enter = f"echo $$ >{CGROUP}/cgroup.procs; exec"
    pingpong = f"{enter} ibv_rc_pingpong -d {DEVICE} -g 0"
    for limit, message in (
        ("hca_handle=0 hca_object=max", "Couldn't get context"),
        ("hca_handle=max hca_object=3", "Couldn't create QP"),
    ):
        guest.run(f"echo {DEVICE} {limit} >{CGROUP}/rdma.max")
        assert message in guest.run(pingpong, check=False).stderr

    guest.run(f"echo {DEVICE} hca_handle=4 hca_object=20 >{CGROUP}/rdma.max")
    peer = bench.guests[1]
    rping(peer, peer.address, guest, client_prefix=enter)
    assert f"{DEVICE} hca_handle=0 hca_object=0" in guest.run(f"cat {CGROUP}/rdma.current").stdout
    guest.run(f"rmdir {CGROUP} && umount /sys/fs/cgroup")


def test_memlock(bench, guest, model):
    def limited(kib):
        return f"prlimit --memlock={kib << 10} setpriv --reuid={UID} --regid={UID} --clear-groups"

    before = model.objects()
    # 64 KiB is what older container engines give. The first fails at a queue, the second at an MR.
    for kib, size, message in ((64, 4096, "Couldn't create"), (1024, 2 << 20, "register MR")):
        command = f"{limited(kib)} ibv_rc_pingpong -d {DEVICE} -g 0 -s {size} -r 2000"
        assert message in guest.run(command, check=False).stderr
        assert model.objects() == before
    peer = bench.guests[1]
    rping(peer, peer.address, guest, client_prefix=limited(1024))
