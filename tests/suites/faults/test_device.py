# SPDX-License-Identifier: GPL-2.0
"""The attributes that a device reports, and how it follows its netdev."""

from harness.guest import DEVICE, NETDEV
from tests.support.uverbs import Context, open_rnic

from .queries import device_attributes, port_attributes

PORT = f"/sys/class/infiniband/{DEVICE}/ports/1"


def test_both_functions_have_a_guid_and_a_message_size(guest):
    with open_rnic(guest) as context:
        functions = [context, Context(context.process, "manae_0")]
        devices = [device_attributes(function) for function in functions]
        assert all(device["node_guid"] and device["sys_image_guid"] for device in devices)
        assert devices[0]["node_guid"] != devices[1]["node_guid"]
        assert all(port_attributes(function)["max_msg_sz"] >= 1500 for function in functions)


def test_max_mw_is_not_zero_if_windows_can_be_allocated(guest):
    with open_rnic(guest) as context:
        device = device_attributes(context)
        context.mw(context.pd())
        assert device["max_mw"] > 0


def test_the_rdma_mtu_leaves_room_for_the_headers(guest):
    found = {}
    # The MTU is quicker to change while the link is down.
    guest.run(f"ip link set {NETDEV} down")
    with open_rnic(guest) as context:
        for mtu in (1024, 2048, 4096, 4200, 1500):
            guest.run(f"ip link set {NETDEV} mtu {mtu}")
            found[mtu] = 128 << port_attributes(context)["active_mtu"]
    guest.start_network().wait()
    guest.wait_for_port()
    assert found == {1024: 512, 1500: 1024, 2048: 1024, 4096: 2048, 4200: 4096}


def test_the_gsi_qp_is_number_1(guest):
    (line,) = guest.run(f"rdma resource show qp link {DEVICE}/1").stdout.splitlines()
    assert "lqpn 1 type GSI" in line


def test_the_gids_follow_the_netdev_into_a_bond_and_back(guest):
    def wait_for_netdev(name):
        guest.wait_for_port()
        guest.wait_until(f"rdma link show {DEVICE}/1 | grep -qw 'netdev {name}'")
        assert guest.run(f"cat {PORT}/gid_attrs/ndevs/{guest.gid_index()}").stdout == f"{name}\n"

    guest.run(f"""set -e
        modprobe bonding max_bonds=0
        echo "link add bond0 type bond mode active-backup
            link set {NETDEV} down
            address flush dev {NETDEV}
            link set {NETDEV} master bond0
            link set bond0 up
            address add {guest.address}/24 dev bond0" | ip -batch -
    """)
    wait_for_netdev("bond0")
    # Deleting the bond blocks until the last reference to it is dropped.
    guest.run(f"ip link set {NETDEV} nomaster && ip link delete bond0")
    guest.start_network().wait()
    wait_for_netdev(NETDEV)
