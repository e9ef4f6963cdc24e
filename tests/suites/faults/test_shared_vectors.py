# SPDX-License-Identifier: GPL-2.0
"""The driver's interrupts and events, while mana.ko creates the netdev's queues."""

import time
from pathlib import Path

from harness.guest import NETDEV
from harness.job import DEFAULT_TIMEOUT
from tests.support.mana import EqeType

SLOW_EQ_LIST = Path(__file__).with_name("slow_eq_list")
# The MSI-X vector that the netdev's first queue and the RNIC's first completion EQ share.
VECTOR = 1


def test_interrupts_do_not_disturb_an_ethernet_eq_that_is_being_created(guest, model):
    cpu = int(guest.run(f"cat /proc/irq/*/mana_msi{VECTOR}@*/../effective_affinity_list").stdout)
    gsi_cq = model.request("cq", qp=1, side="recv")["id"]
    guest.load_kmod(SLOW_EQ_LIST, f"vector={VECTOR} cpu={1 - cpu}")
    model.request("cq_event", cq=gsi_cq, count=100_000, interval_us=4000)
    try:
        # Each change creates the netdev's EQs anew.
        for mtu in (1400, 1500):
            guest.run(f"taskset -c {cpu} ip link set {NETDEV} mtu {mtu}")
    finally:
        model.request("clear_faults")
        guest.unload_kmod(SLOW_EQ_LIST)
    assert guest.warnings() == []
    guest.wait_for_port()


def test_a_late_event_does_not_reach_an_ethernet_cq_that_has_taken_its_id(bench, guest, model):
    """mana.ko enters a CQ in its table before it sets up the NAPI that an event would schedule."""
    eq = model.request("cq", qp=1, side="recv")["eq"]
    id = min(cq["id"] for cq in model.request("cqs") if cq["owner"] == "eth")
    done = bench.shared / "mtu-changed"
    change = guest.start(f"""trap 'touch {done}' EXIT
        ip link set {NETDEV} mtu 1400 && ip link set {NETDEV} mtu 1500
    """)
    deadline = time.monotonic() + DEFAULT_TIMEOUT
    while not done.exists() and time.monotonic() < deadline:
        model.request("write_eqe", eq=eq, type=EqeType.COMPLETION, words=[id])
        time.sleep(0.004)
    change.wait()
    assert guest.warnings() == []
    guest.wait_for_port()
