# SPDX-License-Identifier: GPL-2.0
"""The calls that a consumer makes for one completion, each counted in its place."""

import itertools
from collections.abc import Callable
from enum import IntEnum

from tests.support import verbs
from tests.support.kernel_client import Client, Command, Cq, Qp, Reply, Send, Wc, command

from .data_path import LIST, Cost, WrongCompletions, check, measure

QP_COUNTS = [2**power for power in range(11)]


class Step(IntEnum):
    """What follows the completion event. The RDMA core's own loops leave out the empty polls."""

    POLL = 0
    POLL_AGAIN = 1
    ARM = 2
    POLL_AFTER_ARMING = 3


def drain(cq: Cq, post: Callable[[int], list[Command]], step: Step) -> Cost:
    """Counts one `step`. `post` gives the commands that cause a completion with some `wr_id`."""
    ids = itertools.count()
    flags = verbs.CQ_NEXT_COMP | verbs.CQ_REPORT_MISSED_EVENTS
    poll = ("poll_cq", {"budget": LIST})
    steps = [poll, poll, ("req_notify_cq", {"flags": flags}), poll]

    def trial(meter: int) -> Reply:
        wr_id, events = next(ids), cq.events() + 1
        script = [*post(wr_id), command("events", cq=cq.id, count=events, timeout_ms=60_000)]
        script.append(command("sync"))
        script += [
            command(name, cq=cq.id, **arguments, meter=meter if index == step else 0)
            for index, (name, arguments) in enumerate(steps)
        ]
        *_, event, _, first, again, arm, last = cq.client.run(script)
        check([Wc.parse(fields) for fields in first["wcs"]], [wr_id])
        if (event["events"], again["ret"], arm["ret"], last["ret"]) != (events, 0, 0, 0):
            raise WrongCompletions("an event is missing, or an empty CQ has completions")
        return (first, again, arm, last)[step]

    cq.arm()
    return measure(cq.client, trial)


def one_qp(client: Client, step: Step) -> Cost:
    """Counts one `step` for a UD send."""
    cq = client.cq(256)
    qp = client.qp(cq)
    return drain(cq, lambda wr_id: qp.post_commands(Send(wr_id)), step)


def sweep(client: Client) -> dict[int, tuple[Cost, Cost]]:
    """Counts the first two polls, with more and more QPs on the CQ."""
    cq = client.cq(256)
    qps: list[Qp] = []

    def post(wr_id: int) -> list[Command]:
        # A prime stride, so that the QP that completes is neither always new nor always old.
        return qps[wr_id * 37 % len(qps)].post_commands(Send(wr_id))

    costs = {}
    for count in QP_COUNTS:
        qps += [client.qp(cq) for _ in range(count - len(qps))]
        costs[count] = drain(cq, post, Step.POLL), drain(cq, post, Step.POLL_AGAIN)
    return costs
