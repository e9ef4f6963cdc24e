# SPDX-License-Identifier: GPL-2.0
"""Counts the instructions, locks and doorbells of posting and polling."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean

from tests.support.kernel_client import (
    Client,
    Command,
    Cq,
    Device,
    Qp,
    Recv,
    Reply,
    Send,
    Wc,
    command,
)
from tests.support.verbs import GRH_SIZE, QpState, WcStatus

LIST = 32
PAYLOAD = 64
REPEATS = 32


_METER_COUNT, _METER_STEPS = 1, 2
_LOCK_ENTRY = re.compile(r"_raw_(spin|read|write)_(try)?lock\w*\+0x0/")

Trial = Callable[[int], Reply]
"""Runs an operation once under a meter, checks its completions, and returns the meter's reply."""


class WrongCompletions(Exception):
    """The driver did not complete what was posted, so its cost means nothing."""


@dataclass(frozen=True)
class Cost:
    """`instructions` is for one request or completion; the rest is for the whole call."""

    instructions: float
    locks: int
    atomics: int
    steps: dict[str, int]
    """How often each instruction ran, by `function+offset/size`."""


def measure(client: Client, trial: Trial, units: int = 1) -> Cost:
    """Takes the mean of several counts, and single-steps one more call."""
    trial(_METER_COUNT)
    overhead = client.call("noop", meter=_METER_COUNT)["instructions"]
    instructions = mean(trial(_METER_COUNT)["instructions"] - overhead for _ in range(REPEATS))

    stepped = trial(_METER_STEPS)["steps"]
    steps = Counter({place: times for place, times, _ in stepped})
    steps -= {place: times for place, times, _ in client.call("noop", meter=_METER_STEPS)["steps"]}
    return Cost(
        instructions / units,
        locks=sum(times for place, times, _ in stepped if _LOCK_ENTRY.match(place)),
        atomics=sum(times for _, times, atomic in stepped if atomic),
        steps=dict(steps),
    )


def check(wcs: Sequence[Wc], ids: Iterable[int], status: WcStatus = WcStatus.SUCCESS) -> None:
    """Requires completions for exactly these requests, in order and with this status."""
    if [(wc.wr_id, wc.status) for wc in wcs] != [(id, status) for id in ids]:
        raise WrongCompletions(f"got {[(wc.wr_id, wc.status.name) for wc in wcs]}")
    if any(wc.qp_id < 0 for wc in wcs):
        raise WrongCompletions("a completion points to the wrong QP")


def _check_datagrams(wcs: Sequence[Wc]) -> None:
    check(wcs, range(LIST))
    if any((wc.tag, wc.byte_len) != (wc.wr_id, GRH_SIZE + PAYLOAD) for wc in wcs):
        raise WrongCompletions("a datagram is damaged")


def metered_poll(cq: Cq, before: list[Command], meter: int) -> tuple[Reply, list[Wc]]:
    """Runs commands, and polls once the device has acted on them."""
    poll = command("poll_cq", cq=cq.id, budget=LIST, meter=meter)
    reply = cq.client.run([*before, command("sync"), poll])[-1]
    return reply, [Wc.parse(fields) for fields in reply["wcs"]]


def _queue(client: Client) -> tuple[Qp, Cq]:
    cq = client.cq(256)
    return client.qp(cq, max_send_wr=128, max_recv_wr=128), cq


def post_sends(client: Client, count: int) -> Cost:
    """Posts a list of sends."""
    qp, cq = _queue(client)

    def trial(meter: int) -> Reply:
        (reply,) = client.run(qp.post_commands(Send(0, count, length=PAYLOAD), meter=meter))
        check(cq.poll(), range(count))
        return reply

    return measure(client, trial, count)


def post_receives(client: Client) -> Cost:
    """Posts a list of receives."""
    (qp, cq), (sender, sender_cq) = _queue(client), _queue(client)

    def trial(meter: int) -> Reply:
        (reply,) = client.run(qp.post_commands(Recv(0, LIST), meter=meter))
        sender.post(Send(0, LIST, to=qp.peer, length=PAYLOAD))
        _check_datagrams(cq.poll())
        check(sender_cq.poll(), range(LIST))
        return reply

    return measure(client, trial, LIST)


def poll_sends(client: Client, *, signal_each: bool = True) -> Cost:
    """Polls a list of sends, of which all or only the last are signalled."""
    qp, cq = _queue(client)
    last = LIST - 1
    sends = [Send(0, LIST)] if signal_each else [Send(0, last, send_flags=0), Send(last)]

    def trial(meter: int) -> Reply:
        reply, wcs = metered_poll(cq, qp.post_commands(*sends), meter)
        check(wcs, range(LIST) if signal_each else [last])
        return reply

    return measure(client, trial, LIST)


def poll_receives(client: Client) -> Cost:
    """Polls a list of receives."""
    (qp, cq), (sender, sender_cq) = _queue(client), _queue(client)
    posts = qp.post_commands(Recv(0, LIST)) + sender.post_commands(
        Send(0, LIST, to=qp.peer, length=PAYLOAD)
    )

    def trial(meter: int) -> Reply:
        reply, wcs = metered_poll(cq, posts, meter)
        _check_datagrams(wcs)
        check(sender_cq.poll(), range(LIST))
        return reply

    return measure(client, trial, LIST)


def poll_interleaved(client: Client) -> Cost:
    """Polls one send from each of many QPs."""
    cq = client.cq(256)
    posts = [post for id in range(LIST) for post in client.qp(cq).post_commands(Send(id))]

    def trial(meter: int) -> Reply:
        reply, wcs = metered_poll(cq, posts, meter)
        check(wcs, range(LIST))
        return reply

    return measure(client, trial, LIST)


def poll_flushes(client: Client) -> Cost:
    """Polls receives that were pending when their QP entered the error state."""
    qp, cq = _queue(client)
    posts = [*qp.post_commands(Recv(0, LIST)), command("modify_qp", qp=qp.id, qp_state=QpState.ERR)]

    def trial(meter: int) -> Reply:
        reply, wcs = metered_poll(cq, posts, meter)
        check(wcs, range(LIST), WcStatus.WR_FLUSH_ERR)
        qp.restart()
        return reply

    return measure(client, trial, LIST)


def busy_poll(client: Client) -> Cost:
    """Polls one completion without an event, after a poll that found nothing."""
    qp, cq = _queue(client)

    def trial(meter: int) -> Reply:
        check(cq.poll(), [])
        reply, wcs = metered_poll(cq, qp.post_commands(Send(0)), meter)
        check(wcs, [0])
        return reply

    return measure(client, trial)


def doorbells(client: Client, device: Device) -> tuple[int, int]:
    """Returns how many doorbells the device gets for a list of sends, and for one of receives."""
    qp, _ = _queue(client)
    qp.post(Send(0, LIST))
    qp.post(Recv(0, LIST))
    queues = device.qp(qp)
    return queues["send"]["doorbells"], queues["recv"]["doorbells"]
