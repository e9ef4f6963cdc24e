# SPDX-License-Identifier: GPL-2.0
"""RC QPs, connected without a connection manager."""

from typing import Self

from .channel import command
from .client import UP, Cq, Job, Qp
from .verbs import QPT_RC, Peer, RcSend, Send


class RcQp(Qp):
    """An RC queue pair. It starts in RESET, and `restart` keeps its connection."""

    def __init__(self, cq: Cq, recv_cq: Cq | None = None, **more: int) -> None:
        client = cq.client
        id = next(client.ids)
        cqs = {"send_cq": cq.id, "recv_cq": (recv_cq or cq).id}
        super().__init__(client, id, client.call("qp", qp=id, type=QPT_RC, **cqs, **more))
        self.cq = cq

    def connect(self, to: Peer | None = None, **attributes: int) -> Self:
        """Takes it from RESET to RTS. By default it is its own peer."""
        qpn = to.qpn if to else None
        route = self.client.route(to or self.peer, self.peer)
        connection = command("connection", qp=self.id, qpn=qpn, **route, **attributes)
        self.client.run([connection, *self.moving(*UP)])
        return self

    def transfers(self, count: int, threads: int = 1) -> Job:
        """Prepares threads that each register, write, read and invalidate `count` times."""
        return self.client.job("transfers", qp=self.id, count=count, threads=threads)

    def churn(self, rounds: int, threads: int = 2, *, share_cqs: bool = False) -> Job:
        """Prepares threads that each create, use and destroy `rounds` QPs on this one's route."""
        arguments = {"rounds": rounds, "threads": threads, "share_cqs": share_cqs}
        return self.client.job("churn", like=self.id, **arguments)

    def _destination(self, send: Send) -> dict[str, int | None]:
        fields = ("address", "key", "immediate", "mr", "access")
        return {name: getattr(send, name) for name in fields} if isinstance(send, RcSend) else {}


def rc_pair(cq: Cq, psn: int = 0, **capacities: int) -> tuple[RcQp, RcQp]:
    """Returns two QPs that are connected to each other. The second has a CQ of its own."""
    ours, theirs = RcQp(cq, **capacities), RcQp(cq.client.cq(cq.entries), **capacities)
    return ours.connect(theirs.peer, send_psn=psn), theirs.connect(ours.peer, recv_psn=psn)
