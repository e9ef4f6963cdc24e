# SPDX-License-Identifier: GPL-2.0
"""A firmware that reports nonsense: extreme limits, impossible ids, and replies cut short.

A driver can only name an object as it was told. So where a reply lies, the commands that follow
look wrong to the model, and these tests discard its complaints.
"""

import errno

import pytest

from tests.suites.faults import scenarios
from tests.suites.faults.firmware import fall_silent_until_reset, leaving_nothing, replug
from tests.suites.faults.queries import LIMITS, device_attributes
from tests.suites.faults.refusal import refused
from tests.suites.faults.scenarios import Binding, kernel_client
from tests.suites.faults.sweep import attempt
from tests.support.kernel_client import Recv, Send, VerbError, eventually
from tests.support.uverbs import Context, Process, QpType, rnic

KERNEL_DOORBELLS = (1, 2, 3)
CAPABILITIES = {"rdma": ("query_adapter_caps", "mana_0"), "eth": ("query_max_resources", "manae_0")}
QP_FATAL = 176


def lie(model, command, **fields):
    model.request("command_fault", command=command, set=fields)


def reply_fields(model, command):
    (entry,) = (entry for entry in model.request("commands") if entry["name"] == command)
    return [name for name in entry["reply"] if name.startswith(("max_", "mw_"))]


@pytest.mark.parametrize("value", [2**32 - 1, 2**31, 1, 0])
def test_extreme_capabilities_give_sane_limits_or_no_device(guest, model, value):
    for function, (command, device) in CAPABILITIES.items():
        with Process(guest) as process:
            binding = Binding(process, function)
            binding.unbind()
            lie(model, command, **dict.fromkeys(reply_fields(model, command), value))
            bound, _ = attempt(binding.bind)
            if bound:
                context = Context(process, device)
                limits = device_attributes(context)
                assert [name for name in LIMITS if limits[name] < 0] == []
                pd, cq = context.pd(), context.cq()
                with pytest.raises(OSError):
                    context.cq(2**26)
                with pytest.raises(OSError):
                    context.qp(pd, cq, capacities=[2**32 - 1] * 4)
                binding.unbind()
            binding.bind()
    guest.wait_for_port()


def test_a_cq_id_out_of_range_or_in_use_is_refused(bench, guest, model):
    with rnic(guest) as context, kernel_client(guest) as client:
        cq = client.cq()
        qp = client.qp(cq)
        taken = model.request("qp", qp=qp.qpn)["send_cq"]
        for wrong in (2**32 - 1, 2**24, taken):
            lie(model, "create_cq", cq_id=wrong)
            with refused(bench, errno.EINVAL, errno.EPROTO):
                context.cq()
            lie(model, "create_cq", cq_id=wrong)
            with leaving_nothing(bench), pytest.raises(VerbError):
                client.cq()

        # The true owner still gets its events.
        cq.arm()
        qp.post(Send(1))
        assert cq.events(1) == 1


def test_a_queue_id_out_of_range_or_in_use_is_refused(bench, guest, model):
    with rnic(guest) as context, kernel_client(guest) as client:
        pd, user_cq, cq = context.pd(), context.cq(), client.cq()
        qp = client.qp(cq)
        send_id = model.request("qp", qp=qp.qpn)["send"]["id"]
        wrong = [{side: id} for side in ("sq_id", "rq_id") for id in (2**24, 2**32 - 1)]
        wrong.append({"rq_id": qp.qpn})
        for fields in wrong:
            for kind in (QpType.RC, QpType.UC):
                lie(model, f"create_{kind.name.lower()}_qp", **fields)
                with refused(bench, errno.EINVAL, errno.EPROTO, errno.EBUSY):
                    context.qp(pd, user_cq, kind)
        for fields in [*wrong, {"sq_id": send_id}, {"sq_id": 0}, {"rq_id": 0}]:
            lie(model, "create_ud_qp", **fields)
            with leaving_nothing(bench), pytest.raises(VerbError):
                client.qp(cq)

        qp.post(Recv(1))
        qp.post(Send(2, to=qp.peer))
        assert sorted(wc.id for wc in cq.poll()) == [1, 2]


def test_a_doorbell_page_of_the_kernel_or_beyond_the_bar_is_refused(bench, guest, model):
    with Process(guest) as process:
        context = Context(process, "mana_0", start=False)
        # The model gives the first pages to the channel and to the two functions.
        for page in (*KERNEL_DOORBELLS, 2**20, 2**32 - 1):
            lie(model, "allocate_doorbell", doorbell=page)
            with pytest.raises(OSError):
                context.start()
    replug(bench)
    model.take_violations()


def test_a_reply_that_is_cut_short_names_no_object(bench, guest, model):
    header, name, local_key = 32, 8, 4
    creates = {
        "context": "allocate_doorbell",
        "PD": "create_pd",
        "MR": "create_mr",
        "DM": "create_dm",
        "CQ": "create_cq",
        "RC QP": "create_rc_qp",
        "UC QP": "create_uc_qp",
    }
    for scenario in scenarios.of_users(guest, *creates):
        for length in (8, header):
            model.request("command_fault", command=creates[scenario.name], length=length)
            assert attempt(scenario.create)[1], f"{scenario.name} from {length} bytes"
        if scenario.name in ("PD", "MR", "CQ", "RC QP", "UC QP"):
            # With its name but without its number, keys or ids, an object can only be destroyed.
            model.request("command_fault", command=creates[scenario.name], length=header + name)
            with refused(bench, errno.EPROTO):
                scenario.create()
        if scenario.name == "MR":
            model.request("command_fault", command="create_mr", length=header + name + local_key)
            with refused(bench, errno.EPROTO):
                scenario.create()
        scenario.create()
    model.take_violations()
    fall_silent_until_reset(bench)


def test_events_about_unknown_qps_are_ignored(guest, model):
    with kernel_client(guest) as client:
        qp = client.qp(client.cq())
        eqs = {cq["eq"] for cq in model.request("cqs") if cq["owner"] == "rdma"}
        # The EQ for failures is made just before those for completions.
        for eq in (min(eqs) - 1, *eqs):
            for number in (0, 2**24 - 4, 2**24 + qp.qpn, 2**32 - 1):
                model.request("write_eqe", eq=eq, type=QP_FATAL, words=[number])
        client.sync()
        assert qp.query()["fatal_events"] == 0
        model.request("write_eqe", eq=min(eqs) - 1, type=QP_FATAL, words=[qp.qpn])
        eventually(lambda: qp.query()["fatal_events"] == 1)
