# SPDX-License-Identifier: GPL-2.0
"""Replies with extreme limits or impossible ids, and replies that are truncated.

The driver can refer to an object only by the id in the reply. After a falsified reply, its commands
therefore look wrong to the model, so these tests discard the model's violations.
"""

import errno

import pytest

from tests.support.firmware import leaving_nothing, replug, reply_fields
from tests.support.kernel_client import Recv, Send, VerbError
from tests.support.mana import EqeType
from tests.support.uverbs import Context, Process, open_rnic
from tests.support.uverbs.refusal import refused
from tests.support.verbs import QpType
from tests.support.waiting import eventually

from . import create_verbs
from .create_verbs import DriverBinding, kernel_client
from .queries import LIMITS, device_attributes
from .sweep import attempt

KERNEL_DOORBELLS = (1, 2, 3)
CAPABILITIES = {"rdma": ("query_adapter_caps", "mana_0"), "eth": ("query_max_resources", "manae_0")}


def falsify_reply(model, command, **fields):
    model.request("command_fault", command=command, set=fields)


def limit_fields(model, command):
    return [name for name in reply_fields(model, command) if name.startswith(("max_", "mw_"))]


@pytest.mark.parametrize("value", [2**32 - 1, 2**31, 1, 0])
def test_extreme_capabilities_give_sane_limits_or_no_device(guest, model, value):
    for function, (command, device) in CAPABILITIES.items():
        with Process(guest) as process:
            binding = DriverBinding(process, function)
            binding.unbind()
            falsify_reply(model, command, **dict.fromkeys(limit_fields(model, command), value))
            bound, _ = attempt(binding.bind)
            if bound:
                context = Context(process, device)
                limits = device_attributes(context)
                assert [name for name in LIMITS if limits[name] < 0] == []
                pd, cq = context.pd(), context.cq()
                with pytest.raises(OSError):
                    context.cq(2**26)
                with pytest.raises(OSError):
                    context.qp(pd, cq, cap=[2**32 - 1] * 4)
                binding.unbind()
            binding.bind()
    guest.wait_for_port()


def test_a_cq_id_out_of_range_or_in_use_is_refused(bench, guest, model):
    with open_rnic(guest) as context, kernel_client(guest) as client:
        cq = client.cq()
        qp = client.qp(cq)
        taken = model.request("qp", qp=qp.qpn)["send_cq"]
        for wrong in (2**32 - 1, 2**24, taken):
            falsify_reply(model, "create_cq", cq_id=wrong)
            with refused(bench, errno.EINVAL, errno.EPROTO):
                context.cq()
            falsify_reply(model, "create_cq", cq_id=wrong)
            with leaving_nothing(bench), pytest.raises(VerbError):
                client.cq()

        # The CQ that really has the id still gets its events.
        cq.arm()
        qp.post(Send(1))
        assert cq.events(1) == 1


def test_a_queue_id_out_of_range_or_in_use_is_refused(bench, guest, model):
    with open_rnic(guest) as context, kernel_client(guest) as client:
        pd, user_cq, cq = context.pd(), context.cq(), client.cq()
        qp = client.qp(cq)
        send_id = model.request("qp", qp=qp.qpn)["send"]["id"]
        wrong = [{side: id} for side in ("sq_id", "rq_id") for id in (2**24, 2**32 - 1)]
        wrong.append({"rq_id": qp.qpn})
        for fields in wrong:
            for qp_type in (QpType.RC, QpType.UC):
                falsify_reply(model, f"create_{qp_type.name.lower()}_qp", **fields)
                with refused(bench, errno.EINVAL, errno.EPROTO, errno.EBUSY):
                    context.qp(pd, user_cq, qp_type)
        for fields in [*wrong, {"sq_id": send_id}, {"sq_id": 0}, {"rq_id": 0}]:
            falsify_reply(model, "create_ud_qp", **fields)
            with leaving_nothing(bench), pytest.raises(VerbError):
                client.qp(cq)

        qp.post(Recv(1))
        qp.post(Send(2, to=qp.peer))
        assert sorted(wc.wr_id for wc in cq.poll()) == [1, 2]


def test_a_doorbell_page_of_the_kernel_or_beyond_the_bar_is_refused(bench, guest, model):
    with Process(guest) as process:
        context = Context(process, "mana_0", allocate=False)
        # The model gives the first pages to the channel and to the two functions.
        for page in (*KERNEL_DOORBELLS, 2**20, 2**32 - 1):
            falsify_reply(model, "allocate_doorbell", doorbell=page)
            with pytest.raises(OSError):
                context.allocate()
    replug(bench)
    model.take_violations()


def test_a_truncated_reply_fails_the_verb(bench, guest, model):
    header, handle, lkey = 32, 8, 4
    creates = {
        "context": "allocate_doorbell",
        "PD": "create_pd",
        "MR": "create_mr",
        "DM": "create_dm",
        "CQ": "create_cq",
        "RC QP": "create_rc_qp",
        "UC QP": "create_uc_qp",
    }
    for case in create_verbs.user_verbs(guest, *creates):
        for length in (8, header):
            model.request("command_fault", command=creates[case.name], length=length)
            assert attempt(case.create)[1], f"{case.name} from {length} bytes"
        if case.name in ("PD", "MR", "CQ", "RC QP", "UC QP"):
            # With a handle but no number, keys or ids, the driver must destroy the object.
            model.request("command_fault", command=creates[case.name], length=header + handle)
            with refused(bench, errno.EPROTO):
                case.create()
        if case.name == "MR":
            model.request("command_fault", command="create_mr", length=header + handle + lkey)
            with refused(bench, errno.EPROTO):
                case.create()
        case.create()
    replug(bench)
    model.take_violations()


def test_events_about_unknown_qps_are_ignored(guest, model):
    with kernel_client(guest) as client:
        qp = client.qp(client.cq())
        eqs = {cq["eq"] for cq in model.request("cqs") if cq["owner"] == "rdma"}
        # The EQ for QP-fatal events is created just before the completion EQs.
        for eq in (min(eqs) - 1, *eqs):
            for number in (0, 2**24 - 4, 2**24 + qp.qpn, 2**32 - 1):
                model.request("write_eqe", eq=eq, type=EqeType.RNIC_QP_FATAL, words=[number])
        client.sync()
        assert qp.query()["fatal_events"] == 0
        model.request("write_eqe", eq=min(eqs) - 1, type=EqeType.RNIC_QP_FATAL, words=[qp.qpn])
        eventually(lambda: qp.query()["fatal_events"] == 1)
