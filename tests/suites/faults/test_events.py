# SPDX-License-Identifier: GPL-2.0
"""The driver's EQs: events that make no sense, and commands for an EQ that fail."""

import pytest

from tests.suites.faults.checks import until
from tests.suites.faults.firmware import census, names, traced
from tests.suites.faults.scenarios import Binding
from tests.suites.faults.sweep import attempt
from tests.support.kernel_client import Recv, Send
from tests.support.uverbs import Process

COMPLETION, RESET_REQUEST = 3, 135
UNKNOWN_TYPES = (0, 1, 5, 63, 177, 255)
JUNK = 2**32 - 1


def test_events_that_name_nothing_are_passed_over(guest, model, client):
    cq = client.cq()
    in_model = model.request("cq", qp=client.qp(cq).qpn, side="send")
    unused_id = max(other["id"] for other in model.request("cqs")) + 100

    def write_eqe(kind, detail):
        model.request("write_eqe", eq=in_model["eq"], type=kind, words=[detail, JUNK, JUNK])

    cq.arm()
    for kind in UNKNOWN_TYPES:
        write_eqe(kind, JUNK)
    for id in (unused_id, 2**24 - 1):
        write_eqe(COMPLETION, id)
    write_eqe(COMPLETION, 0xFF << 24 | in_model["id"])
    assert cq.events(1) == 1
    assert guest.warnings() == []


def test_a_throttle_event_wakes_an_armed_kernel_cq(model, client):
    for qp, cq in [(client.qp(cq), cq) for cq in [client.cq() for _ in range(3)]]:
        cq.arm()
        model.request("throttle", qp=qp.qpn, side="send")
        qp.post(Recv(1))
        qp.post(Send(2, to=qp.peer))
        assert cq.events(1, timeout_ms=20_000) == 1


def test_a_refused_eq_create_or_destroy_leaves_nothing(bench, guest, model):
    with Process(guest) as process:
        binding = Binding(process, "rdma")
        model.request("command_fault", command="destroy_eq", status=1)
        with traced(bench) as commands:
            binding.unbind()
        unbound = census(bench)
        assert "destroy_eq" in names(commands) and unbound["eq"] == 0

        model.request("command_fault", command="create_eq", nth=2, status=1)
        assert attempt(binding.bind)[1]
        assert census(bench) == unbound
        binding.bind()
    guest.wait_for_port()


@pytest.mark.long
def test_a_reset_request_on_an_eq_of_the_driver_reaches_mana_ko(bench, guest, model):
    bench.reusable = False
    eq = min(cq["eq"] for cq in model.request("cqs") if cq["owner"] == "rdma")
    model.request("write_eqe", eq=eq, type=RESET_REQUEST)
    until(lambda: f"Start MANA service type:{RESET_REQUEST}" in guest.dmesg(), "the reset")
    guest.wait_until("! [ -e /sys/class/infiniband/mana_0 ]")
    guest.wait_for_port()
