# SPDX-License-Identifier: GPL-2.0
"""The driver's interrupts, while mana.ko creates an EQ on the same vector."""

from pathlib import Path

from harness.guest import NETDEV

SLOW_EQ_LIST = Path(__file__).with_name("slow_eq_list")
# That of the netdev's first queue, and of the RNIC's first completion vector.
VECTOR = 1


def test_interrupts_do_not_disturb_an_ethernet_eq_that_is_being_created(guest, model):
    cpu = int(guest.run(f"cat /proc/irq/*/mana_msi{VECTOR}@*/../effective_affinity_list").stdout)
    gsi_cq = model.request("cq", qp=1, side="recv")["id"]
    guest.load_kmod(SLOW_EQ_LIST, f"vector={VECTOR} cpu={1 - cpu}")
    model.request("cq_event", cq=gsi_cq, count=100_000, interval_us=4000)
    try:
        # Each change creates the netdev's EQs anew.
        for mtu in (1400, 1300, 1500):
            guest.run(f"taskset -c {cpu} ip link set {NETDEV} mtu {mtu}")
    finally:
        model.request("clear_faults")
        guest.unload_kmod(SLOW_EQ_LIST)
    assert guest.warnings() == []
    guest.wait_for_port()
