# SPDX-License-Identifier: GPL-2.0
"""The GIDs, the state and the events of a port, whatever is stacked on its netdev."""

import json
from ipaddress import IPv6Address
from pathlib import Path

import pytest

from harness import workloads
from harness.guest import NETDEV
from tests.support import scenarios
from tests.support.scenarios import SECOND_NETDEV, ipv4_gid
from tests.support.waiting import PERFTEST_LISTENS, eventually

pytestmark = pytest.mark.bench(**scenarios.TWO_PORTS)

FAKE_NETVSC = Path(__file__).with_name("fake_netvsc")
PORT = "/sys/class/infiniband/mana_0/ports/1"
MAC, PEER_MAC = "02:00:00:00:01:01", "02:00:00:00:02:01"
LINK_LOCAL = "fe80::ff:fe00:101"
OTHER_ADDRESS, LAST_ADDRESS = "198.51.100.1", "203.0.113.1"

MASTERS = {
    "netvsc0": None,
    "bond0": "bond mode active-backup miimon 100",
    "team0": "team",
    "br0": "bridge",
}
"""What follows `ip link add NAME type`."""


@pytest.fixture(autouse=True)
def plain_netdev(bench, guest):
    """Restores the netdevs after a test. That hangs if the driver has leaked a reference to one."""
    guest.run("modprobe bonding max_bonds=0 && modprobe dummy numdummies=0")
    before = gids(guest)
    yield
    if bench.reusable:
        bench.reusable = False
        ip(guest, f"link set {NETDEV} nomaster", "link set netvsc0 down", check=False)
        added = "ls /sys/class/net | grep -vx -e lo -e 'eth[01]' -e netvsc0 -e bonding_masters"
        guest.run(f"for name in $({added}); do ip link delete $name; done", check=False)
        guest.start_network().wait()
        expect_gids(guest, before)
        assert netdev_of_port(guest) == NETDEV
        bench.reusable = True


def ip(guest, *commands, check=True):
    guest.run("ip -force -batch -", stdin="\n".join(commands) + "\n", check=check)


def gids(guest):
    return {IPv6Address(gid): netdev for gid, netdev in scenarios.gids(guest, 1).items()}


def gids_of(netdev, *addresses):
    return {IPv6Address(address): netdev for address in addresses}


def expect_gids(guest, expected):
    eventually(lambda: gids(guest) == expected)


def firmware_addresses(model):
    return sorted(IPv6Address(address) for address in model.request("addresses"))


def netdev_of_port(guest):
    return json.loads(guest.run("rdma -j link show mana_0/1").stdout)[0].get("netdev")


def wait_for_gid_updates(guest, netdev):
    """Waits until the core has handled all changes so far, which it does in order."""
    ip(guest, f"address add {LAST_ADDRESS}/32 dev {netdev}")
    scenarios.wait_for_gid(guest, 1, LAST_ADDRESS, netdev)
    ip(guest, f"address del {LAST_ADDRESS}/32 dev {netdev}")
    scenarios.wait_for_gid(guest, 1, LAST_ADDRESS, None)


def enslave(guest, master):
    """Moves the IPv4 address only after the netdev has its master, as network managers do."""
    if MASTERS[master]:
        ip(guest, f"link add {master} address {MAC} type {MASTERS[master]}")
    else:
        guest.load_kmod(FAKE_NETVSC)
    ip(
        guest,
        f"link set {NETDEV} down",
        f"link set {NETDEV} master {master}",
        f"address flush dev {NETDEV}",
        f"link set {NETDEV} up",
        f"link set {master} up",
        f"address replace {guest.address}/24 dev {master}",
    )
    expect_gids(guest, gids_of(master, LINK_LOCAL, ipv4_gid(guest.address)))


class PortEvents:
    """The port events that a process gets from now on."""

    def __init__(self, guest):
        self._job = guest.start("exec ibv_asyncwatch -d mana_0")
        self._job.read_line()

    def next(self):
        while "GID_CHANGE" in (line := self._job.read_line(timeout=20)):
            pass
        assert line.endswith("port 1"), line
        return line.split()[1]


def check_link_events(guest, model, events):
    def shown():
        return guest.run(f"cat {PORT}/state {PORT}/phys_state").stdout.split()[1::2]

    model.request("link", up=False)
    assert (events.next(), shown()) == ("IBV_EVENT_PORT_ERR", ["DOWN", "Polling"])
    assert "DOWN" in guest.run("cat /sys/class/infiniband/manae_0/ports/2/state").stdout
    model.request("link", up=True)
    assert (events.next(), shown()) == ("IBV_EVENT_PORT_ACTIVE", ["ACTIVE", "LinkUp"])
    ip(guest, f"link set {NETDEV} down")
    assert (events.next(), shown()) == ("IBV_EVENT_PORT_ERR", ["DOWN", "Disabled"])
    ip(guest, f"link set {NETDEV} up")
    assert (events.next(), shown()) == ("IBV_EVENT_PORT_ACTIVE", ["ACTIVE", "LinkUp"])


def test_each_change_of_state_gives_one_event(guest, model):
    check_link_events(guest, model, PortEvents(guest))


@pytest.mark.parametrize("master", MASTERS)
def test_a_port_works_under_a_master(bench, guest, model, master):
    peer = bench.guests[1]
    rate = guest.run(f"cat {PORT}/rate").stdout
    enslave(guest, master)
    assert netdev_of_port(guest) == master
    assert guest.run(f"cat {PORT}/rate").stdout == rate
    # When a bond picks its active slave, the core moves the link-local GID to another index.
    if master != "bond0":
        assert guest.run(f"cat {PORT}/gid_attrs/ndevs/0").stdout == f"{master}\n"

    ip(
        guest,
        f"link add link {master} name vlan0 up type vlan id 100",
        f"address add {OTHER_ADDRESS}/24 dev vlan0",
    )
    wait_for_gid_updates(guest, master)
    assert set(gids(guest).values()) == {master}
    assert IPv6Address(ipv4_gid(OTHER_ADDRESS)) not in firmware_addresses(model)

    if master == "team0":
        # Without its daemon, a team passes no ARP.
        ip(guest, f"neighbour replace {peer.address} lladdr {PEER_MAC} dev {master}")
        ip(peer, f"neighbour replace {guest.address} lladdr {MAC} dev {NETDEV} nud reachable")
    workloads.rping(guest, peer, count=3)

    events = PortEvents(guest)
    if master in ("netvsc0", "br0"):
        # This leaves the port active, so it must give no event.
        ip(guest, f"link set {master} down", f"link set {master} up")
    check_link_events(guest, model, events)


def test_addresses_stay_with_the_netdev_in_a_vrf(bench, guest):
    ip(guest, "link add vrf0 up type vrf table 10", f"link set {NETDEV} master vrf0")
    wait_for_gid_updates(guest, NETDEV)
    assert netdev_of_port(guest) == NETDEV
    assert gids(guest)[IPv6Address(ipv4_gid(guest.address))] == NETDEV
    assert "100 iters" in loop_pingpong(guest)


def loop_pingpong(guest):
    """Connects over the loopback, which needs no route in the VRF."""
    command = f"ibv_rc_pingpong -d mana_0 -g {guest.gid_index()} -n 100"
    server = guest.start(command)
    guest.wait_until(PERFTEST_LISTENS)
    guest.run(f"{command} localhost")
    return server.wait().stdout


@pytest.mark.parametrize(
    "commands",
    [
        pytest.param([f"link add link {NETDEV} name top0 type vlan id 100"], id="vlan"),
        pytest.param([f"link add link {NETDEV} name top0 type macsec"], id="macsec"),
        pytest.param([f"link add top0 type vxlan id 1 dev {NETDEV} dstport 4789"], id="vxlan"),
        pytest.param(
            [
                f"link add link {NETDEV} name vlan0 up type vlan id 100",
                "link add top0 type bridge",
                "link set vlan0 master top0",
            ],
            id="bridge-on-vlan",
        ),
    ],
)
def test_an_address_behind_a_tag_or_tunnel_is_no_gid(guest, model, commands):
    before = gids(guest), firmware_addresses(model)
    ip(guest, *commands, "link set top0 up", f"address add {OTHER_ADDRESS}/24 dev top0")
    wait_for_gid_updates(guest, NETDEV)
    assert (gids(guest), firmware_addresses(model)) == before


def test_rdma_cm_refuses_the_address_of_a_vlan_at_once(guest):
    ip(
        guest,
        f"link add link {NETDEV} name vlan0 up type vlan id 100",
        f"address add {OTHER_ADDRESS}/24 dev vlan0",
    )
    wait_for_gid_updates(guest, NETDEV)
    result = guest.run(f"rping -s -a {OTHER_ADDRESS}", check=False, timeout=20)
    assert "rdma_bind_addr: No such device" in result.stderr


def test_the_address_of_an_ipvlan_connects(bench, guest):
    ip(
        guest,
        f"link add link {NETDEV} name ipvlan0 type ipvlan mode l2",
        "link set ipvlan0 addrgenmode none",
        "link set ipvlan0 up",
        f"address del {guest.address}/24 dev {NETDEV}",
        f"address add {guest.address}/24 dev ipvlan0",
    )
    scenarios.wait_for_gid(guest, 1, guest.address, "ipvlan0")
    workloads.rping(guest, bench.guests[1], count=3)


def test_the_firmware_keeps_an_address_until_its_last_gid_goes(guest, model):
    address = IPv6Address(ipv4_gid(guest.address))
    with scenarios.second_port_up(guest):
        ip(guest, f"address add {guest.address}/32 dev {SECOND_NETDEV}")
        scenarios.wait_for_gid(guest, 2, guest.address, SECOND_NETDEV)
        assert firmware_addresses(model).count(address) == 1
    scenarios.wait_for_gid(guest, 2, guest.address, None)
    assert firmware_addresses(model).count(address) == 1


def test_a_port_has_no_gids_while_its_bond_uses_another_nic(bench, guest):
    enslave(guest, "bond0")
    offered = gids(guest)
    ip(guest, "link add dummy0 type dummy", "link set dummy0 master bond0")
    guest.wait_until("ip link set bond0 type bond active_slave dummy0")
    expect_gids(guest, {})
    ip(guest, f"link set bond0 type bond active_slave {NETDEV}")
    eventually(lambda: offered.items() <= gids(guest).items())
    workloads.rping(guest, bench.guests[1], count=3)


def test_a_port_works_after_leaving_a_master_with_another_mac(bench, guest):
    driver = guest.driver
    ip(guest, "link add br0 address 02:00:00:00:77:77 type bridge", f"link set {NETDEV} master br0")
    guest.unload_driver()
    guest.load_driver(driver, wait=False)
    ip(guest, f"link set {NETDEV} nomaster")
    guest.wait_for_port()
    workloads.rping(guest, bench.guests[1], count=3)
