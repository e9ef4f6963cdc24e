# SPDX-License-Identifier: GPL-2.0
"""The client and its CQs, UD QPs and jobs. Most methods are one round trip to the guest."""

import itertools
from collections.abc import Sequence
from ipaddress import IPv4Address
from typing import Self

from harness.guest import Guest
from tests.support.verbs import CQ_NEXT_COMP, STATES_TO_RTS, PollContext, QpState
from tests.support.waiting import eventually

from .channel import Channel, Command, Reply, command
from .work_requests import Peer, Recv, Send, Wc

TIMEOUT_MS = 60_000
"""How long the module waits for a completion or an event that should come."""

_NO_SUCH_QPN = 0xFFFFF0


class Client:
    """The kernel verbs client of one guest. Leaving a `with` block destroys all its objects.

    Further keyword arguments of a method go to the module's command: see README.md.
    """

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.ids = itertools.count(1)
        """Yields an unused id for each new object."""
        self._channel = Channel(guest)
        self._ahs: dict[tuple[int, int], int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return self._channel.is_open

    def close(self) -> None:
        """Destroys all objects, and closes the module's file."""
        self.clear()
        self._channel.close()

    def run(self, script: Sequence[Command]) -> list[Reply]:
        """Runs commands back to back, and returns a reply for each."""
        return self._channel.run(script)

    def call(self, name: str, **arguments: int | None) -> Reply:
        """Runs one command."""
        return self.run([command(name, **arguments)])[0]

    def clear(self) -> None:
        """Stops all jobs and destroys all objects. After a device removal, forgets the old AHs."""
        self.call("clear")
        self._ahs.clear()

    def sync(self) -> None:
        """Waits until the device has processed every doorbell so far, with a firmware command."""
        self.call("sync")

    def cq(
        self, cqe: int = 64, poll_ctx: PollContext = PollContext.MANUAL, **arguments: int
    ) -> "Cq":
        """Creates a CQ."""
        id = next(self.ids)
        return Cq(self, id, self.call("create_cq", cq=id, cqe=cqe, poll_ctx=poll_ctx, **arguments))

    def qp(
        self, cq: "Cq", recv_cq: "Cq | None" = None, state: QpState = QpState.RTS, **init_attr: int
    ) -> "Qp":
        """Creates a UD QP and moves it to `state`. Without `recv_cq`, both queues use `cq`."""
        id = next(self.ids)
        create = command("create_qp", qp=id, send_cq=cq.id, recv_cq=(recv_cq or cq).id, **init_attr)
        modify = [command("modify_qp", qp=id, qp_state=to) for to in STATES_TO_RTS if to <= state]
        return Qp(self, id, self.run([create, *modify])[0])

    def gsi(self) -> "Qp":
        """Returns the MAD layer's GSI QP. All its sends are signalled: see `completions`."""
        id = next(self.ids)
        return Qp(self, id, self.call("gsi_qp", qp=id))

    def peer(self, qpn: int) -> Peer:
        """Returns the address of one of this guest's QPs."""
        return Peer(self.guest.index, self.guest.address, qpn)

    def ah_attr(self, to: Peer | None = None, source: Peer | None = None) -> dict[str, int]:
        """Returns a command's arguments for a path. Both ends default to this guest's port 1."""
        to, source = to or self.peer(0), source or self.peer(0)
        return {
            "port_num": source.port,
            "src_ip": int(IPv4Address(source.address)),
            "dst_ip": int(IPv4Address(to.address)),
            "dmac": to.mac,
        }

    def ah(self, to: Peer | None = None, source: Peer | None = None) -> int:
        """Returns the id of an address handle for a path, which is created on first use."""
        attr = self.ah_attr(to, source)
        ends = attr["src_ip"], attr["dst_ip"]
        if ends not in self._ahs:
            id = next(self.ids)
            self.call("create_ah", ah=id, **attr)
            self._ahs[ends] = id
        return self._ahs[ends]

    def completions(self, count: int = 0) -> list[Wc]:
        """Returns the completions that callbacks got since the last call. Waits for `count`."""
        reply = self.call("completions", count=count, timeout_ms=TIMEOUT_MS)
        return [Wc.parse(fields) for fields in reply["wcs"]]

    def send_mads(
        self,
        wr_id: int,
        count: int = 1,
        to: Peer | None = None,
        source: Peer | None = None,
        **arguments: int,
    ) -> None:
        """Sends MADs through the MAD layer. `completions` has both the sends and the receives."""
        self.call("send_mad", ah=self.ah(to, source), wr_id=wr_id, count=count, **arguments)

    def job(self, kind: str, **arguments: int) -> "Job":
        """Creates a job without starting it."""
        id = next(self.ids)
        self.call(kind, job=id, **arguments)
        return Job(self, id)

    def churn(self, rounds: int, threads: int = 2, *, share_cqs: bool = False) -> "Job":
        """Creates a job whose threads each create, use and destroy a UD QP `rounds` times."""
        return self.job("churn", ah=self.ah(), rounds=rounds, threads=threads, share_cqs=share_cqs)


class Cq:
    """A completion queue."""

    def __init__(self, client: Client, id: int, created: Reply) -> None:
        self.client = client
        self.id = id
        self.cqe: int = created["cqe"]
        self.cqn: int = created["cqn"]
        """The CQ's number in `rdma resource show cq`."""

    def poll(self, budget: int = 256, *, sync: bool = True) -> list[Wc]:
        """Calls `ib_poll_cq` once, by default after `Client.sync`."""
        poll = command("poll_cq", cq=self.id, budget=budget)
        reply = self.client.run([command("sync"), poll] if sync else [poll])[-1]
        if reply["ret"] > budget:
            raise AssertionError(f"a poll for {budget} completions returned {reply['ret']}")
        return [Wc.parse(fields) for fields in reply["wcs"]]

    def poll_all(self, budget: int = 256) -> list[Wc]:
        """Polls until two polls in a row are empty.

        On RC, a poll that returns nothing may still arm the QP and so cause the next CQE.
        """
        wcs: list[Wc] = []
        while polled := self.poll(budget) or self.poll(budget):
            wcs += polled
        return wcs

    def collect(self, count: int, budget: int = 256) -> list[Wc]:
        """Polls until at least `count` completions have come and the CQ is empty."""
        wcs: list[Wc] = []

        def enough() -> bool:
            while polled := self.poll(budget):
                wcs.extend(polled)
            return len(wcs) >= count

        eventually(enough, f"{count} completions")
        return wcs

    def process_direct(self, budget: int = -1) -> int:
        """Calls `ib_process_cq_direct`, whose completions go to `Client.completions`."""
        script = [command("sync"), command("process_cq_direct", cq=self.id, budget=budget)]
        return int(self.client.run(script)[1]["ret"])

    def arm(self, flags: int = CQ_NEXT_COMP) -> int:
        """Calls `ib_req_notify_cq`, and returns its result."""
        return int(self.client.call("req_notify_cq", cq=self.id, flags=flags)["ret"])

    def events(self, count: int = 0, timeout_ms: int = TIMEOUT_MS) -> int:
        """Waits until the completion handler has run `count` times in total, and returns the total.

        Fails if two calls of the handler overlapped, or if one was made from inside a verb.
        """
        reply = self.client.call("events", cq=self.id, count=count, timeout_ms=timeout_ms)
        if reply["overlaps"] or reply["inside_verb"]:
            raise AssertionError(f"a handler overlapped another, or ran inside a verb: {reply}")
        return int(reply["events"])

    def destroy(self) -> None:
        self.client.call("destroy_cq", cq=self.id)


class Qp:
    """A UD or GSI queue pair."""

    def __init__(self, client: Client, id: int, created: Reply) -> None:
        self.client = client
        self.id = id
        self.qpn: int = created["qpn"]
        self.peer = client.peer(self.qpn)
        """The address at which other QPs reach this one."""
        self.cap: dict[str, int] = {key: created[key] for key in created if key.startswith("max_")}
        """The `struct ib_qp_cap` that `ib_create_qp` returned."""

    def post(self, *requests: Send | Recv) -> None:
        """Posts sends or receives as one list."""
        self.client.run(self.post_commands(*requests))

    def post_commands(self, *requests: Send | Recv, meter: int | None = None) -> list[Command]:
        """Returns the commands of `post`, for use in a longer script."""
        chained = [self._post_command(request, more=1) for request in requests[:-1]]
        return [*chained, self._post_command(requests[-1], meter=meter)]

    def _post_command(self, wr: Send | Recv, **arguments: int | None) -> Command:
        arguments |= {"qp": self.id, "wr_id": wr.wr_id, "count": wr.count}
        arguments |= {"length": wr.length, "num_sge": wr.num_sge}
        arguments |= {"sge_addr": wr.sge.addr, "sge_length": wr.sge.length, "sge_lkey": wr.sge.lkey}
        if isinstance(wr, Recv):
            return command("post_recv", **arguments)
        arguments |= {"send_flags": wr.send_flags, "opcode": wr.opcode}
        return command("post_send", **self._transport_fields(wr), **arguments)

    def _transport_fields(self, send: Send) -> dict[str, int | None]:
        return {
            "ah": self.client.ah(send.to),
            "remote_qpn": send.to.qpn if send.to else _NO_SUCH_QPN,
            "remote_qkey": send.remote_qkey,
            "pkey_index": send.pkey_index,
        }

    def modify(self, *states: QpState, sq_psn: int | None = None) -> None:
        """Moves the QP to each state in turn."""
        self.client.run(self.modify_commands(*states, sq_psn=sq_psn))

    def modify_commands(self, *states: QpState, sq_psn: int | None = None) -> list[Command]:
        """Returns the commands of `modify`, for use in a longer script."""
        return [command("modify_qp", qp=self.id, qp_state=to, sq_psn=sq_psn) for to in states]

    def restart(self) -> None:
        """Moves the QP to RESET, and back to RTS."""
        self.modify(QpState.RESET, *STATES_TO_RTS)

    def query(self) -> Reply:
        """Returns the attributes from `ib_query_qp`, and the number of `fatal_events` so far."""
        return self.client.call("query_qp", qp=self.id)

    def drain(self) -> None:
        self.client.call("drain_qp", qp=self.id)

    def destroy(self) -> None:
        self.client.call("destroy_qp", qp=self.id)

    def traffic(self, count: int, to: Peer | None = None, **arguments: int) -> "Job":
        """Creates a job in which each sender sends `count` messages, by default to this QP."""
        to = to or self.peer
        arguments |= {"ah": self.client.ah(to), "remote_qpn": to.qpn}
        return self.client.job("traffic", qp=self.id, count=count, **arguments)


class Job:
    """Kernel threads that keep running between commands. A device removal destroys the job."""

    def __init__(self, client: Client, id: int) -> None:
        self.client = client
        self.id = id

    def start(self) -> Self:
        self.client.call("start", job=self.id)
        return self

    def report(self) -> Reply:
        """Returns the job's counters without waiting."""
        return self.client.call("join", job=self.id)

    def join(self, timeout_ms: int = 2 * TIMEOUT_MS) -> Reply:
        """Waits until the job has finished, and returns its counters."""
        report = self.client.call("join", job=self.id, timeout_ms=timeout_ms)
        if report["running"]:
            raise AssertionError(f"the job has stalled: {report}")
        return report

    def stop(self) -> Reply:
        """Stops the job early, and returns its counters."""
        self.client.call("stop", job=self.id)
        return self.report()
