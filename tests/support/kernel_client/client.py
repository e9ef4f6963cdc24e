# SPDX-License-Identifier: GPL-2.0
"""The client's objects. Each method is one round trip to the guest."""

import itertools
import time
from collections.abc import Callable, Sequence
from ipaddress import IPv4Address
from typing import Self

from harness.guest import Guest

from .channel import Channel, Command, Reply, command
from .verbs import CQ_NEXT_COMP, Context, Peer, Recv, Send, State, Wc

PATIENCE_MS = 60_000
"""How long the guest waits for something that should happen."""

UP = (State.INIT, State.RTR, State.RTS)
"""The way from RESET to a working QP."""

_NO_SUCH_QPN = 0xFFFFF0


def eventually(condition: Callable[[], object]) -> None:
    """Waits for something that the guest does in its own time."""
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError("the condition never came true")
        time.sleep(0.02)


class Client:
    """The kernel verbs client of one guest. Leaving a `with` block destroys all its objects."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.ids = itertools.count(1)
        self._channel = Channel(guest)
        self._ahs: dict[tuple[int, int], int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        """Whether it still takes commands."""
        return self._channel.is_open

    def close(self) -> None:
        """Destroys all objects, and lets go of the module."""
        self.clear()
        self._channel.close()

    def run(self, script: Sequence[Command]) -> list[Reply]:
        """Runs commands back to back, and returns a reply for each."""
        return self._channel.run(script)

    def call(self, name: str, **arguments: int | None) -> Reply:
        """Runs one command."""
        return self.run([command(name, **arguments)])[0]

    def clear(self) -> None:
        """Stops all jobs and destroys all objects. Call it after a device removal, too."""
        self.call("clear")
        self._ahs.clear()

    def sync(self) -> None:
        """Waits until the device has acted on every doorbell so far."""
        self.call("sync")

    def cq(self, entries: int = 64, context: Context = Context.RAW, **more: int) -> "Cq":
        """Creates a CQ."""
        id = next(self.ids)
        return Cq(
            self, id, context, self.call("cq", cq=id, entries=entries, context=context, **more)
        )

    def qp(
        self, cq: "Cq", recv_cq: "Cq | None" = None, state: State = State.RTS, **more: int
    ) -> "Qp":
        """Creates a UD QP and takes it up to `state`."""
        id = next(self.ids)
        create = command("qp", qp=id, send_cq=cq.id, recv_cq=(recv_cq or cq).id, **more)
        moves = [command("modify", qp=id, state=step) for step in UP if step <= state]
        return Qp(self, id, self.run([create, *moves])[0])

    def gsi(self) -> "Qp":
        """Borrows the GSI QP. Its sends are all signalled, and end in `completions`."""
        id = next(self.ids)
        return Qp(self, id, self.call("gsi", qp=id))

    def peer(self, qpn: int) -> Peer:
        """Returns the address of one of this guest's QPs."""
        return Peer(self.guest.index, self.guest.address, qpn)

    def route(self, to: Peer | None = None, source: Peer | None = None) -> dict[str, int]:
        """Returns the arguments for the way between two ports. Each is by default our first."""
        to, source = to or self.peer(0), source or self.peer(0)
        return {
            "port": source.port,
            "from": int(IPv4Address(source.address)),
            "to": int(IPv4Address(to.address)),
            "mac": to.mac,
        }

    def ah(self, to: Peer | None = None, source: Peer | None = None) -> int:
        """Returns the id of an address handle for a `route`."""
        route = self.route(to, source)
        ends = route["from"], route["to"]
        if ends not in self._ahs:
            id = next(self.ids)
            self.call("ah", ah=id, **route)
            self._ahs[ends] = id
        return self._ahs[ends]

    def completions(self, count: int = 0) -> list[Wc]:
        """Waits for `count` completions of the CQs that the core polls, and returns all so far."""
        reply = self.call("completions", count=count, timeout=PATIENCE_MS)
        return [Wc.parse(fields) for fields in reply["wcs"]]

    def send_mads(
        self,
        id: int,
        count: int = 1,
        to: Peer | None = None,
        source: Peer | None = None,
        **more: int,
    ) -> None:
        """Sends MADs through the MAD layer. They end, and arrive, in `completions`."""
        self.call("mad", ah=self.ah(to, source), id=id, count=count, **more)

    def job(self, kind: str, **arguments: int) -> "Job":
        """Prepares a job."""
        id = next(self.ids)
        self.call(kind, job=id, **arguments)
        return Job(self, id)

    def churn(self, rounds: int, threads: int = 2, *, share_cqs: bool = False) -> "Job":
        """Prepares threads that each create, use and destroy a QP `rounds` times."""
        return self.job("churn", ah=self.ah(), rounds=rounds, threads=threads, share_cqs=share_cqs)


class Cq:
    """A completion queue."""

    def __init__(self, client: Client, id: int, context: Context, created: Reply) -> None:
        self.client = client
        self.id = id
        self.context = context
        self.entries: int = created["entries"]
        self.cqn: int = created["cqn"]
        """Its number in `rdma resource show cq`."""

    def poll(self, budget: int = 256) -> list[Wc]:
        """Polls once, after the device has acted on every doorbell so far."""
        script = [command("sync"), command("poll", cq=self.id, budget=budget)]
        reply = self.client.run(script)[1]
        if reply["ret"] > budget:
            raise AssertionError(f"a poll for {budget} completions returned {reply['ret']}")
        return [Wc.parse(fields) for fields in reply["wcs"]]

    def poll_all(self, budget: int = 256) -> list[Wc]:
        """Returns all that the device has to tell. On RC, a poll may only ask for the next CQE."""
        wcs: list[Wc] = []
        while polled := self.poll(budget) or self.poll(budget):
            wcs += polled
        return wcs

    def collect(self, count: int, budget: int = 256) -> list[Wc]:
        """Polls until `count` completions have come and the CQ is empty, and returns all."""
        wcs: list[Wc] = []

        def enough() -> bool:
            while polled := self.poll(budget):
                wcs.extend(polled)
            return len(wcs) >= count

        eventually(enough)
        return wcs

    def process(self, budget: int = -1) -> int:
        """Likewise for a DIRECT CQ, whose completions go to `Client.completions`."""
        script = [command("sync"), command("process", cq=self.id, budget=budget)]
        return int(self.client.run(script)[1]["ret"])

    def arm(self, flags: int = CQ_NEXT_COMP) -> int:
        """Returns what `ib_req_notify_cq` does."""
        return int(self.client.call("arm", cq=self.id, flags=flags)["ret"])

    def events(self, count: int = 0, timeout_ms: int = PATIENCE_MS) -> int:
        """Waits until the handler has run `count` times in all, and returns how often it has."""
        reply = self.client.call("events", cq=self.id, count=count, timeout=timeout_ms)
        if reply["overlaps"] or reply["inside_verb"]:
            raise AssertionError(f"a handler overlapped another, or ran inside a verb: {reply}")
        return int(reply["events"])

    def destroy(self) -> None:
        """Destroys it."""
        self.client.call("destroy_cq", cq=self.id)


class Qp:
    """A UD or GSI queue pair."""

    def __init__(self, client: Client, id: int, created: Reply) -> None:
        self.client = client
        self.id = id
        self.qpn: int = created["qpn"]
        self.peer = client.peer(self.qpn)
        self.cap = {key: value for key, value in created.items() if key not in ("qpn", "ret")}
        """`send_wr`, `recv_wr`, `send_sge` and `recv_sge`, as creation reported them."""

    def post(self, *requests: Send | Recv) -> None:
        """Posts one list, of sends or of receives."""
        self.client.run(self.posting(*requests))

    def posting(self, *requests: Send | Recv, meter: int | None = None) -> list[Command]:
        """Returns the commands that `post` runs."""
        staged = [self._request(request, more=1) for request in requests[:-1]]
        return [*staged, self._request(requests[-1], meter=meter)]

    def _request(self, request: Send | Recv, **more: int | None) -> Command:
        more |= {"qp": self.id, "id": request.id, "count": request.count}
        more |= {"len": request.length, "sges": request.sges}
        sge = request.sge
        more |= {"sge_address": sge.address, "sge_len": sge.length, "sge_key": sge.key}
        if isinstance(request, Recv):
            return command("recv", **more)
        more |= {"flags": request.flags, "opcode": request.opcode}
        return command("send", **self._destination(request), **more)

    def _destination(self, send: Send) -> dict[str, int | None]:
        return {
            "ah": self.client.ah(send.to),
            "qpn": send.to.qpn if send.to else _NO_SUCH_QPN,
            "qkey": send.qkey,
            "pkey_index": send.pkey_index,
        }

    def modify(self, *states: State, psn: int | None = None) -> None:
        """Moves it to each state in turn."""
        self.client.run(self.moving(*states, psn=psn))

    def moving(self, *states: State, psn: int | None = None) -> list[Command]:
        """Returns the commands that `modify` runs."""
        return [command("modify", qp=self.id, state=to, psn=psn) for to in states]

    def restart(self) -> None:
        """Moves it to RESET, and up to RTS again."""
        self.modify(State.RESET, *UP)

    def query(self) -> Reply:
        """Returns `state`, the keys of `cap`, and the count of `fatal_events`."""
        return self.client.call("query", qp=self.id)

    def drain(self) -> None:
        """Calls `ib_drain_qp`."""
        self.client.call("drain", qp=self.id)

    def destroy(self) -> None:
        """Destroys it."""
        self.client.call("destroy_qp", qp=self.id)

    def traffic(self, count: int, to: Peer | None = None, **more: int) -> "Job":
        """Prepares checked traffic of `count` datagrams a sender, by default to this QP itself."""
        to = to or self.peer
        ah = self.client.ah(to)
        return self.client.job("traffic", qp=self.id, ah=ah, qpn=to.qpn, count=count, **more)


class Job:
    """Kernel threads that run between scripts. A device removal stops and destroys them."""

    def __init__(self, client: Client, id: int) -> None:
        self.client = client
        self.id = id

    def start(self) -> Self:
        """Starts the threads."""
        self.client.call("start", job=self.id)
        return self

    def report(self) -> Reply:
        """Returns the job's counters as they are now."""
        return self.client.call("join", job=self.id)

    def join(self, timeout_ms: int = 2 * PATIENCE_MS) -> Reply:
        """Waits for the job to end by itself, and returns its counters."""
        report = self.client.call("join", job=self.id, timeout=timeout_ms)
        if report["running"]:
            raise AssertionError(f"the job has stalled: {report}")
        return report

    def stop(self) -> Reply:
        """Ends the job early, and returns its counters."""
        self.client.call("stop", job=self.id)
        return self.report()
