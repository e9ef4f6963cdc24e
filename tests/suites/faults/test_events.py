# SPDX-License-Identifier: GPL-2.0
"""The driver's EQs: invalid events, and EQ commands that fail."""

import pytest

from tests.support.firmware import names, object_counts, traced
from tests.support.kernel_client import Recv, Send
from tests.support.mana import FAILED, EqeType
from tests.support.uverbs import Process
from tests.support.waiting import eventually

from .create_verbs import DriverBinding
from .sweep import attempt

UNKNOWN_TYPES = (0, 1, 5, 63, 177, 255)
JUNK = 2**32 - 1


def test_events_of_unknown_types_and_for_unknown_cqs_are_ignored(guest, model, client):
    cq = client.cq()
    in_model = model.request("cq", qp=client.qp(cq).qpn, side="send")
    unused_id = max(other["id"] for other in model.request("cqs")) + 100

    def write_eqe(kind, detail):
        model.request("write_eqe", eq=in_model["eq"], type=kind, words=[detail, JUNK, JUNK])

    cq.arm()
    for kind in UNKNOWN_TYPES:
        write_eqe(kind, JUNK)
    for id in (unused_id, 2**24 - 1):
        write_eqe(EqeType.COMPLETION, id)
    write_eqe(EqeType.COMPLETION, 0xFF << 24 | in_model["id"])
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
        binding = DriverBinding(process, "rdma")
        model.request("command_fault", command="destroy_eq", status=FAILED)
        with traced(bench) as commands:
            binding.unbind()
        unbound = object_counts(bench)
        assert "destroy_eq" in names(commands) and unbound["eq"] == 0

        model.request("command_fault", command="create_eq", nth=2, status=FAILED)
        assert attempt(binding.bind)[1]
        assert object_counts(bench) == unbound
        binding.bind()
    guest.wait_for_port()


@pytest.mark.long
def test_a_reset_request_on_an_eq_of_the_driver_reaches_mana_ko(bench, guest, model):
    bench.reusable = False
    eq = min(cq["eq"] for cq in model.request("cqs") if cq["owner"] == "rdma")
    # As in the model's own `service_reset`, a firmware that asks for a reset no longer answers.
    model.request("halt")
    model.request("write_eqe", eq=eq, type=EqeType.HWC_RESET_REQUEST)
    eventually(
        lambda: f"Start MANA service type:{EqeType.HWC_RESET_REQUEST}" in guest.dmesg(), "the reset"
    )
    guest.wait_until("! [ -e /sys/class/infiniband/mana_0 ]")
    guest.wait_for_port()
