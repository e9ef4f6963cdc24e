# SPDX-License-Identifier: GPL-2.0
"""Counts what posting and polling cost on a kernel RC QP, which only the Rust driver has."""

from collections.abc import Sequence

from tests.support import verbs
from tests.support.kernel_client import (
    Client,
    Command,
    Mr,
    Recv,
    Reply,
    Send,
    SgBuffer,
    Wc,
    rc_pair,
)
from tests.support.mana import PAGE

from .data_path import LIST, PAYLOAD, Cost, WrongCompletions, check, measure, metered_poll
from .drain import Step, drain

IO_PAGES = 32


class _Link:
    """Two connected QPs. The first sends."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.qp, self.peer = rc_pair(client.cq(256), max_send_wr=128, max_recv_wr=128)

    def post(self, requests: Sequence[Send], meter: int) -> Reply:
        return self.client.run(self.qp.post_commands(*requests, meter=meter))[-1]

    def post_receives(self, count: int) -> None:
        self.peer.post(Recv(0, count))

    def check_arrival(self, count: int) -> None:
        _check_payloads(self.peer.cq.poll(), range(count))


def _check_payloads(wcs: Sequence[Wc], tags: Sequence[int]) -> None:
    check(wcs, range(len(tags)))
    if [(wc.tag, wc.byte_len) for wc in wcs] != [(tag, PAYLOAD) for tag in tags]:
        raise WrongCompletions("a payload is damaged")


def post_sends(client: Client, count: int) -> Cost:
    """Posts a list of sends."""
    link = _Link(client)

    def trial(meter: int) -> Reply:
        link.post_receives(count)
        reply = link.post([Send(0, count, length=PAYLOAD)], meter)
        check(link.qp.cq.poll(), range(count))
        link.check_arrival(count)
        return reply

    return measure(client, trial, count)


def post_reads(client: Client) -> Cost:
    """Posts a list of READs, each of which takes a WQE in two rings."""
    link, buffer = _Link(client), SgBuffer(client)
    mr = Mr.mapped_to(buffer)
    buffer.fill(7, length=PAYLOAD)
    link.peer.post(mr.register(0))

    def trial(meter: int) -> Reply:
        reply = link.post([mr.read(0, count=LIST, length=PAYLOAD)], meter)
        _check_payloads(link.qp.cq.poll(), [7] * LIST)
        return reply

    return measure(client, trial, LIST)


def post_receives(client: Client) -> Cost:
    """Posts a list of receives."""
    link = _Link(client)

    def trial(meter: int) -> Reply:
        (reply,) = client.run(link.peer.post_commands(Recv(0, LIST), meter=meter))
        link.qp.post(Send(0, LIST, length=PAYLOAD))
        check(link.qp.cq.poll(), range(LIST))
        link.check_arrival(LIST)
        return reply

    return measure(client, trial, LIST)


def poll_one_send(client: Client) -> Cost:
    """Polls the ACK of one send, after its completion event."""
    link = _Link(client)

    def post(wr_id: int) -> list[Command]:
        link.peer.cq.poll()
        return link.peer.post_commands(Recv(0)) + link.qp.post_commands(Send(wr_id))

    return drain(link.qp.cq, post, Step.POLL)


def poll_sends(client: Client, count: int, *, signal_each: bool = True) -> Cost:
    """Polls the one CQE for a list of sends, of which all or only the last are signalled."""
    link, last = _Link(client), count - 1
    sends = [Send(0, count)] if signal_each else [Send(0, last, send_flags=0), Send(last)]

    def trial(meter: int) -> Reply:
        link.post_receives(count)
        reply, wcs = metered_poll(link.qp.cq, link.qp.post_commands(*sends), meter)
        check(wcs, range(count) if signal_each else [last])
        link.check_arrival(count)
        return reply

    return measure(client, trial, count)


def poll_receives(client: Client) -> Cost:
    """Polls a list of receives."""
    link = _Link(client)
    posts = link.peer.post_commands(Recv(0, LIST)) + link.qp.post_commands(
        Send(0, LIST, length=PAYLOAD)
    )

    def trial(meter: int) -> Reply:
        reply, wcs = metered_poll(link.peer.cq, posts, meter)
        _check_payloads(wcs, range(LIST))
        check(link.qp.cq.poll(), range(LIST))
        return reply

    return measure(client, trial, LIST)


def post_io(client: Client) -> Cost:
    """Posts what starts a storage request: a registration, and the send that names its key."""
    link, mr = _Link(client), Mr.mapped_to(SgBuffer(client, IO_PAGES * PAGE))

    def trial(meter: int) -> Reply:
        link.post_receives(1)
        reply = link.post([mr.register(1, send_flags=0), Send(0, length=PAYLOAD)], meter)
        link.qp.post(mr.invalidate(2, verbs.SEND_FENCE | verbs.SEND_SIGNALED))
        check(link.qp.cq.poll(), [0, 2])
        link.check_arrival(1)
        return reply

    return measure(client, trial)


def map_pages(client: Client) -> Cost:
    """Maps a scatterlist that has an entry for each page."""
    buffer, mr = SgBuffer(client, IO_PAGES * PAGE), Mr(client, IO_PAGES)

    def trial(meter: int) -> Reply:
        reply = client.call("map_mr_sg", mr=mr.id, buffer=buffer.id, meter=meter)
        if (reply["ret"], reply["length"]) != (IO_PAGES, IO_PAGES * PAGE):
            raise WrongCompletions(f"the MR took {reply['length']} bytes")
        return reply

    return measure(client, trial, IO_PAGES)
