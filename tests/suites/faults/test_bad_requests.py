# SPDX-License-Identifier: GPL-2.0
"""Malformed requests in each of the driver's uverbs handlers.

MANA_IB_SEED and MANA_IB_ROUNDS change the random requests. The model checks every command that
results, including its reserved bytes.
"""

import errno
import os
import random
import struct

from tests.support.firmware import object_counts, traced
from tests.support.mana import PAGE
from tests.support.uverbs import Udata, open_rnic
from tests.support.uverbs.process import UNWRITTEN
from tests.support.uverbs.refusal import refused
from tests.support.verbs import QpType

from . import create_verbs
from .sweep import attempt

SEED = int(os.environ.get("MANA_IB_SEED", "1"))
ROUNDS = int(os.environ.get("MANA_IB_ROUNDS", "40"))

RESPONSE_FIELDS = {
    "context": 4,
    "PD": 4,
    "MR": 0,
    "MW": 0,
    "CQ": 4,
    "RC QP": 16,
    "UC QP": 12,
    "Ethernet PD": 4,
    "Ethernet CQ": 4,
    "WQ": 0,
    "table": 0,
    "RSS QP": 8 + 2 * 8,
    "raw QP": 12,
}
"""The verbs that have udata, and the bytes of each response that are not reserved."""

CLEAN_ERRORS = {errno.EINVAL, errno.EOPNOTSUPP, errno.EFAULT, errno.ENOMEM, errno.EPROTO}
EXTREMES = [0, 1, 63, 64, PAGE - 1, PAGE, 3 * PAGE, 2**24, 2**27 + 1, 2**31 - 1, 2**31, 2**32 - 1]


def verbs_with_udata(guest):
    return create_verbs.user_verbs(guest, *RESPONSE_FIELDS)


def generate(rng):
    """Returns udata with one to three flaws."""

    def shorten(request):
        return request[: rng.randrange(len(request) + 1)]

    def lengthen(request):
        more = 8 * rng.randrange(1, 64)
        return request + rng.choice([bytes(more), rng.randbytes(more), bytes(more - 1) + b"\1"])

    def overwrite(request, change):
        words = [word for (word,) in struct.iter_unpack("I", request[: len(request) & ~3])]
        if words:
            index = rng.randrange(len(words))
            words[index] = change(words[index])
        return struct.pack(f"{len(words)}I", *words)

    def extreme(request):
        return overwrite(request, lambda _: rng.choice(EXTREMES))

    def flip(request):
        return overwrite(request, lambda word: word ^ 1 << rng.randrange(32))

    def edit(request):
        for flaw in rng.choices([shorten, lengthen, extreme, flip], [1, 1, 4, 4], k=flaws):
            request = flaw(request)
        return request

    flaws = rng.choice([1, 1, 2, 3])
    outlen = rng.choice([None, None, 0, 4, 8, 24, 1024])
    return Udata(edit, outlen, rng.choice([None] * 8 + ["driver", "all"]))


def test_generated_requests_are_served_or_cleanly_refused(bench, guest):
    print(f"seed: {SEED}")
    served = refusals = 0
    for case in verbs_with_udata(guest):
        rng = random.Random(f"{SEED} {case.name}")
        before, pinned = object_counts(bench), case.process.pinned()
        for _ in range(ROUNDS):
            case.process.udata = generate(rng)
            created, error = attempt(case.create)
            if error:
                assert error.errno in CLEAN_ERRORS, case.name
                refusals += 1
            else:
                assert not any(created.response[RESPONSE_FIELDS[case.name] :]), case.name
                created.destroy()
                served += 1
        case.create().destroy()
        assert not object_counts(bench) - before, case.name
        assert case.process.pinned() == pinned, case.name
    assert served and refusals


def test_a_response_is_written_in_full_and_padded_with_zeroes(guest):
    for case in verbs_with_udata(guest):
        case.process.udata = Udata(outlen=1024)
        response, meant = case.create().response, RESPONSE_FIELDS[case.name]
        assert response[meant:] == bytes(1024 - meant), case.name
        assert bytes([UNWRITTEN] * 4) not in response, case.name


def test_an_unwritable_response_leaves_nothing(bench, guest):
    for case in verbs_with_udata(guest):
        pinned = case.process.pinned()
        for part in ("driver", "all"):
            case.process.udata = Udata(outlen=8, unwritable=part)
            with refused(bench, errno.EFAULT):
                case.create()
        assert case.process.pinned() == pinned, case.name
        case.create()


def test_an_unknown_extension_of_a_request_is_refused(bench, guest):
    for case in verbs_with_udata(guest):
        case.process.udata = Udata(lambda request: request + bytes(7) + b"\1")
        with refused(bench, errno.EOPNOTSUPP):
            case.create()
        case.process.udata = Udata(lambda request: request + bytes(8))
        case.create()


def test_generated_attributes_never_reach_the_device_malformed(bench, guest):
    """Attributes in the core's part of a request also end up in firmware commands."""
    print(f"seed: {SEED}")
    rng = random.Random(SEED)
    wide = [*EXTREMES, 2**32, 2**63, 2**64 - PAGE, 2**64 - 1]
    with open_rnic(guest) as context:
        pd, cq, dm = context.pd(), context.cq(), context.dm()
        verbs = [
            lambda: context.mr(
                pd,
                rng.choice(wide[:7] * 3 + wide),
                context.memory + rng.choice(wide[:7]),
                rng.choice(wide),
                rng.choice([1, 7, 1 | 1 << rng.randrange(32)]),
            ),
            lambda: context.dm(rng.choice(wide), rng.choice(EXTREMES)),
            lambda: context.dm_mr(pd, dm, rng.choice(wide), rng.choice(wide)),
            lambda: context.mw(pd, rng.choice([0, 1, 2, 3, 255])),
            lambda: context.cq(rng.choice(EXTREMES), comp_vector=rng.choice([0, 1, 2, 2**32 - 1])),
            lambda: context.qp(
                pd,
                cq,
                rng.choice([QpType.RC, QpType.UC]),
                cap=rng.choices([1] * 12 + EXTREMES, k=4),
                sq_size=rng.choice([PAGE] * 6 + EXTREMES),
            ),
        ]
        before, pinned = object_counts(bench), context.process.pinned()
        with traced(bench) as commands:
            for verb in verbs * ROUNDS:
                created, error = attempt(verb)
                if error:
                    assert error.errno in CLEAN_ERRORS
                else:
                    created.destroy()
        assert len(commands) >= ROUNDS
        assert object_counts(bench) == before
        assert context.process.pinned() == pinned
