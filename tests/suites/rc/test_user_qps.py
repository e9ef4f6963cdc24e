# SPDX-License-Identifier: GPL-2.0
"""A process's QPs on firmware that has the later features."""

from errno import EFAULT, EINVAL, EOPNOTSUPP

from tests.suites.faults.refusal import refused
from tests.suites.rc.common import RC_BENCH
from tests.suites.rc.user import (
    EXTENDED_REQUEST,
    FIXED_SIZE,
    NO_TRAILER,
    SHORT_PD_NUMBERS,
    WITH_MMQ,
    extended_qp,
)
from tests.support.uverbs import PAGE, Context, Process, QpType, State

pytestmark = RC_BENCH


def test_a_process_gets_what_its_request_asks_for(guest, model):
    with Process(guest) as process:
        context = Context(process, "mana_0", start=False)
        assert context.start().ids == [SHORT_PD_NUMBERS | EXTENDED_REQUEST | NO_TRAILER, 0]
        parents = context.pd(), context.cq()
        pinned = process.pinned()
        for options in (0, FIXED_SIZE, WITH_MMQ, FIXED_SIZE | WITH_MMQ):
            fixed = bool(options & FIXED_SIZE)
            qp = extended_qp(context, parents, options, send_sges=6, trailer=not fixed)
            made = model.request("qp", qp=qp.number)
            queues = [made[name] for name in ("send", "responder_send", "read", "recv", "mmq")]
            assert qp.ids == [*(queue["id"] if queue else 0 for queue in queues), 0]
            assert made["wqe_size"] == (256 if fixed else None)
            assert bool(made["mmq"]) == bool(options & WITH_MMQ)
            qp.destroy()
        assert process.pinned() == pinned


def test_the_short_request_and_uc_qps_still_work(guest, model):
    with Process(guest) as process:
        context = Context(process, "mana_0")
        for kind in (QpType.RC, QpType.UC):
            qp = context.qp(context.pd(), context.cq(), kind)
            qp.modify(State.INIT)
            made = model.request("qp", qp=qp.number)
            assert (made["type"], made["state"]) == (kind.name.lower(), "init")
            assert made["wqe_size"] is None


def test_a_bad_extension_is_refused_and_leaves_nothing(bench, guest):
    with Process(guest) as process:
        context = Context(process, "mana_0")
        parents = context.pd(), context.cq()
        pinned = process.pinned()
        flaws = [
            (EOPNOTSUPP, 1 << 2, {}),
            (EOPNOTSUPP, 1 << 31, {}),
            (EINVAL, FIXED_SIZE, {"send_sges": 30}),
            # In 32 bits, the size of such a WQE is that of one without SGEs.
            (EINVAL, FIXED_SIZE, {"send_sges": 2**28}),
            (EINVAL, WITH_MMQ, {"mmq": (context.memory, 0)}),
            (EINVAL, WITH_MMQ, {"mmq": (context.memory, 2**31)}),
            (EINVAL, WITH_MMQ, {"mmq": (context.memory + 64, PAGE)}),
            (EFAULT, WITH_MMQ, {"mmq": (process.unwritable, PAGE)}),
        ]
        for code, options, flaw in flaws:
            with refused(bench, code, unsent="create_rc_qp"):
                extended_qp(context, parents, options, **flaw)
        assert process.pinned() == pinned
