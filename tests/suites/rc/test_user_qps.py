# SPDX-License-Identifier: GPL-2.0
"""User-space QPs on firmware with the features that came after Linux 7.3."""

from errno import EFAULT, EINVAL, EOPNOTSUPP

from tests.support.mana import PAGE
from tests.support.uverbs import Context, Process
from tests.support.uverbs.refusal import refused
from tests.support.verbs import QpState, QpType

from .common import RC_BENCH
from .extended_request import (
    FIXED_SIZE,
    SUPPORTS_EXTENDED_REQUEST,
    SUPPORTS_SHORT_PDN,
    SUPPORTS_SQ_POW2,
    WITH_MMQ,
    extended_qp,
)

pytestmark = RC_BENCH


def test_the_extended_request_selects_fixed_size_wqes_and_an_mmq(guest, model):
    with Process(guest) as process:
        context = Context(process, "mana_0", allocate=False)
        assert context.allocate().response_words == [
            SUPPORTS_SHORT_PDN | SUPPORTS_EXTENDED_REQUEST | SUPPORTS_SQ_POW2,
            0,
        ]
        parents = context.pd(), context.cq()
        pinned = process.pinned()
        for comp_mask in (0, FIXED_SIZE, WITH_MMQ, FIXED_SIZE | WITH_MMQ):
            fixed = bool(comp_mask & FIXED_SIZE)
            qp = extended_qp(context, parents, comp_mask, max_send_sge=6, trailer=not fixed)
            made = model.request("qp", qp=qp.qpn)
            queues = [made[name] for name in ("send", "responder_send", "read", "recv", "mmq")]
            assert qp.response_words == [*(queue["id"] if queue else 0 for queue in queues), 0]
            assert made["wqe_size"] == (256 if fixed else None)
            assert bool(made["mmq"]) == bool(comp_mask & WITH_MMQ)
            qp.destroy()
        assert process.pinned() == pinned


def test_the_short_request_and_uc_qps_still_work(guest, model):
    with Process(guest) as process:
        context = Context(process, "mana_0")
        for kind in (QpType.RC, QpType.UC):
            qp = context.qp(context.pd(), context.cq(), kind)
            qp.modify(QpState.INIT)
            made = model.request("qp", qp=qp.qpn)
            assert (made["type"], made["state"]) == (kind.name.lower(), "init")
            assert made["wqe_size"] is None


def test_a_bad_extension_is_refused_and_leaves_nothing(bench, guest):
    with Process(guest) as process:
        context = Context(process, "mana_0")
        parents = context.pd(), context.cq()
        pinned = process.pinned()
        bad_requests = [
            (EOPNOTSUPP, 1 << 2, {}),
            (EOPNOTSUPP, 1 << 31, {}),
            (EINVAL, FIXED_SIZE, {"max_send_sge": 30}),
            # In 32 bits, the size of such a WQE is that of one without SGEs.
            (EINVAL, FIXED_SIZE, {"max_send_sge": 2**28}),
            (EINVAL, WITH_MMQ, {"mmq": (context.memory, 0)}),
            (EINVAL, WITH_MMQ, {"mmq": (context.memory, 2**31)}),
            (EINVAL, WITH_MMQ, {"mmq": (context.memory + 64, PAGE)}),
            (EFAULT, WITH_MMQ, {"mmq": (process.unwritable, PAGE)}),
        ]
        for code, comp_mask, fields in bad_requests:
            with refused(bench, code, unsent="create_rc_qp"):
                extended_qp(context, parents, comp_mask, **fields)
        assert process.pinned() == pinned
