# SPDX-License-Identifier: GPL-2.0
"""RC QPs, connected without a connection manager."""

from typing import Self

from tests.support.verbs import STATES_TO_RTS, QpType

from .channel import command
from .client import Cq, Job, Qp
from .work_requests import Peer, RcSend, Send


class RcQp(Qp):
    """An RC queue pair. It starts in RESET. `restart` connects it to the same peer again."""

    def __init__(self, cq: Cq, recv_cq: Cq | None = None, **init_attr: int) -> None:
        client = cq.client
        id = next(client.ids)
        init_attr |= {"qp_type": QpType.RC, "send_cq": cq.id, "recv_cq": (recv_cq or cq).id}
        super().__init__(client, id, client.call("create_qp", qp=id, **init_attr))
        self.cq = cq

    def connect(self, to: Peer | None = None, **attr: int) -> Self:
        """Moves the QP from RESET to RTS. By default it is connected to itself."""
        attr |= self.client.ah_attr(to or self.peer, self.peer)
        set_attr = command("set_rc_attr", qp=self.id, dest_qp_num=to.qpn if to else None, **attr)
        self.client.run([set_attr, *self.modify_commands(*STATES_TO_RTS)])
        return self

    def transfers(self, count: int, threads: int = 1) -> Job:
        """Creates a job whose threads each register, write, read and invalidate `count` times."""
        return self.client.job("transfers", qp=self.id, count=count, threads=threads)

    def churn(self, rounds: int, threads: int = 2, *, share_cqs: bool = False) -> Job:
        """As `Client.churn`, but with RC QPs that copy this QP's attributes."""
        arguments = {"rounds": rounds, "threads": threads, "share_cqs": share_cqs}
        return self.client.job("churn", template_qp=self.id, **arguments)

    def _transport_fields(self, send: Send) -> dict[str, int | None]:
        fields = ("remote_addr", "rkey", "imm_data", "mr", "access")
        return {name: getattr(send, name) for name in fields} if isinstance(send, RcSend) else {}


def rc_pair(cq: Cq, psn: int = 0, **cap: int) -> tuple[RcQp, RcQp]:
    """Returns two QPs that are connected to each other. The second has a CQ of its own."""
    first, second = RcQp(cq, None, **cap), RcQp(cq.client.cq(cq.cqe), None, **cap)
    return first.connect(second.peer, sq_psn=psn), second.connect(first.peer, rq_psn=psn)
