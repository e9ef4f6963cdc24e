# SPDX-License-Identifier: GPL-2.0
"""Malformed requests in each of the driver's uverbs structures.

MANA_IB_SEED and MANA_IB_ROUNDS change the generated ones. The model judges whatever reaches it,
down to the reserved bytes of each command.
"""

import errno
import os
import random
import struct

from tests.suites.faults import scenarios
from tests.suites.faults.firmware import census, traced
from tests.suites.faults.refusal import refused
from tests.suites.faults.sweep import attempt
from tests.support.uverbs import PAGE, QpType, Udata, rnic
from tests.support.uverbs.process import UNWRITTEN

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
"""The verbs that have udata, and how many bytes of their responses have a meaning."""

CLEAN_ERRORS = {errno.EINVAL, errno.EOPNOTSUPP, errno.EFAULT, errno.ENOMEM, errno.EPROTO}
EXTREMES = [0, 1, 63, 64, PAGE - 1, PAGE, 3 * PAGE, 2**24, 2**27 + 1, 2**31 - 1, 2**31, 2**32 - 1]


def structures(guest):
    return scenarios.of_users(guest, *RESPONSE_FIELDS)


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
    room = rng.choice([None, None, 0, 4, 8, 24, 1024])
    return Udata(edit, room, rng.choice([None] * 8 + ["driver", "all"]))


def test_generated_requests_are_served_or_cleanly_refused(bench, guest):
    print(f"seed: {SEED}")
    served = refusals = 0
    for scenario in structures(guest):
        rng = random.Random(f"{SEED} {scenario.name}")
        before, pinned = census(bench), scenario.process.pinned()
        for _ in range(ROUNDS):
            scenario.process.udata = generate(rng)
            created, error = attempt(scenario.create)
            if error:
                assert error.errno in CLEAN_ERRORS, scenario.name
                refusals += 1
            else:
                assert not any(created.response[RESPONSE_FIELDS[scenario.name] :]), scenario.name
                created.destroy()
                served += 1
        scenario.create().destroy()
        assert not census(bench) - before, scenario.name
        assert scenario.process.pinned() == pinned, scenario.name
    assert served and refusals


def test_a_response_is_written_in_full_and_padded_with_zeroes(guest):
    for scenario in structures(guest):
        scenario.process.udata = Udata(room=1024)
        response, meant = scenario.create().response, RESPONSE_FIELDS[scenario.name]
        assert response[meant:] == bytes(1024 - meant), scenario.name
        assert bytes([UNWRITTEN] * 4) not in response, scenario.name


def test_an_unwritable_response_leaves_nothing(bench, guest):
    for scenario in structures(guest):
        pinned = scenario.process.pinned()
        for part in ("driver", "all"):
            scenario.process.udata = Udata(room=8, unwritable=part)
            with refused(bench, errno.EFAULT):
                scenario.create()
        assert scenario.process.pinned() == pinned, scenario.name
        scenario.create()


def test_an_unknown_extension_of_a_request_is_refused(bench, guest):
    for scenario in structures(guest):
        scenario.process.udata = Udata(lambda request: request + bytes(7) + b"\1")
        with refused(bench, errno.EOPNOTSUPP):
            scenario.create()
        scenario.process.udata = Udata(lambda request: request + bytes(8))
        scenario.create()


def test_generated_attributes_never_reach_the_device_malformed(bench, guest):
    """The core's part of a request ends up in commands too."""
    print(f"seed: {SEED}")
    rng = random.Random(SEED)
    wide = [*EXTREMES, 2**32, 2**63, 2**64 - PAGE, 2**64 - 1]
    with rnic(guest) as context:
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
            lambda: context.cq(rng.choice(EXTREMES), vector=rng.choice([0, 1, 2, 2**32 - 1])),
            lambda: context.qp(
                pd,
                cq,
                rng.choice([QpType.RC, QpType.UC]),
                capacities=rng.choices([1] * 12 + EXTREMES, k=4),
                ring=rng.choice([PAGE] * 6 + EXTREMES),
            ),
        ]
        before, pinned = census(bench), context.process.pinned()
        with traced(bench) as commands:
            for verb in verbs * ROUNDS:
                created, error = attempt(verb)
                if error:
                    assert error.errno in CLEAN_ERRORS
                else:
                    created.destroy()
        assert len(commands) >= ROUNDS
        assert census(bench) == before
        assert context.process.pinned() == pinned
