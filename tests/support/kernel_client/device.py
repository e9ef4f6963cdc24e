# SPDX-License-Identifier: GPL-2.0
"""The client's queues as the model sees them, and as `rdma resource` shows them."""

import re
from typing import Any, Literal

from harness.model import Model

from .client import Cq, Qp


class Device:
    """Sends the model control requests about a QP, after all doorbells rung so far have arrived."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def request(self, op: str, qp: Qp, **arguments: Any) -> Any:
        """Applies a control op of docs/model.md to a QP."""
        qp.client.sync()
        return self.model.request(op, qp.peer.nic, qp=qp.qpn, **arguments)

    def qp(self, qp: Qp) -> dict[str, Any]:
        """Returns the model's state of a QP."""
        return dict(self.request("qp", qp))

    def cq(self, qp: Qp, side: Literal["send", "recv"] = "send") -> dict[str, Any]:
        """Returns the model's state of a QP's send or receive CQ."""
        return dict(self.request("cq", qp, side=side))


def resource(queue: Qp | Cq) -> dict[str, int]:
    """Returns the numeric fields that `rdma -dd resource show` prints for a QP or a CQ."""
    if isinstance(queue, Qp):
        which = f"qp link mana_0/1 lqpn {queue.qpn}"
    else:
        which = f"cq dev mana_0 cqn {queue.cqn}"
    shown = queue.client.guest.run(f"exec rdma -dd resource show {which}").stdout
    return {key: int(value) for key, value in re.findall(r"(?:drv_)?(\S+) (\d+)(?!\S)", shown)}
