# SPDX-License-Identifier: GPL-2.0
"""Each device reports the capabilities that it has, and no others."""

import re

import pytest

from tests.support import scenarios

pytestmark = pytest.mark.bench(**scenarios.TWO_PORTS)


def devinfo(guest, device):
    """Returns the values of the device and its last port, and the names of the flags."""
    shown = guest.run(f"ibv_devinfo -v -d {device}").stdout
    values = dict(re.findall(r"^\s*(\w+):[ \t]+(.+)$", shown, re.MULTILINE))
    return values, set(re.findall(r"^\s*([A-Z_]+)$", shown, re.MULTILINE))


def test_only_the_rnic_offers_rc_and_port_events(guest):
    rnic_only = {"RC_RNR_NAK_GEN", "PORT_ACTIVE_EVENT"}
    (rnic, rnic_flags), (raw, raw_flags) = devinfo(guest, "mana_0"), devinfo(guest, "manae_0")
    assert rnic_flags >= rnic_only
    assert not raw_flags & rnic_only
    for limit in ("max_ah", "max_sge_rd", "max_qp_rd_atom", "local_ca_ack_delay"):
        assert int(rnic[limit]) > 0 == int(raw[limit]), limit


def test_the_rss_table_can_be_as_large_as_shown(guest, model):
    assert devinfo(guest, "mana_0")[0]["max_wq_type_rq"] == "0"
    shown, flags = devinfo(guest, "manae_0")
    size = int(shown["max_rwq_indirection_table_size"])
    assert "SUPPORT_RAW_PACKET" in flags
    assert int(shown["max_wq_type_rq"]) >= size
    scenarios.reserve_huge_pages(guest)
    # How many WQs a vport can have is up to the firmware.
    usual = model.request("configure")["vport_queues"]
    model.request("configure", vport_queues=2 * size)
    results = [scenarios.run(guest, f"steering 2 {size.bit_length() - less}") for less in (1, 0)]
    model.request("configure", vport_queues=usual)
    assert [set(seen.values()) for seen in results] == [{"ok"}, {"EINVAL"}]


def test_every_file_in_sysfs_can_be_read(guest):
    # The attributes of an empty GID entry are an error, by the core's design.
    script = """cd /sys/class/infiniband
        find */ -name power -prune -o -name gid_attrs -prune -o -type f -perm -u+r -print0 |
            xargs -0 --verbose cat >/dev/null"""
    assert "manae_0/ports/2/rate" in guest.run(script).stderr


def test_both_devices_show_the_speed_of_the_link(guest):
    mbps = int(guest.run("cat /sys/class/net/eth0/speed").stdout)
    rates = guest.run("cat /sys/class/infiniband/*/ports/*/rate").stdout.splitlines()
    assert [int(rate.split()[0]) * 1000 for rate in rates] == [mbps] * 4
