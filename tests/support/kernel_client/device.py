# SPDX-License-Identifier: GPL-2.0
"""The client's queues as the model sees them, and as `rdma resource` shows them."""

import re
from enum import IntFlag
from typing import Any, Literal

from harness.guest import Guest
from harness.model import Model

from .client import Cq, Qp

Side = Literal["send", "recv"]


class Feature(IntFlag):
    """The firmware's feature bits."""

    LINUX_7_3 = 0x70
    """Those that the C driver knows, and that the model offers by default."""
    MSN_IN_WQE = 1 << 7
    PAGE_LIST_AS_OOB = 1 << 8
    EXTENDED_WQES = 1 << 9
    NO_TRAILER = 1 << 14
    GSI_PER_PORT = 1 << 15
    ALL = LINUX_7_3 | MSN_IN_WQE | PAGE_LIST_AS_OOB | EXTENDED_WQES | NO_TRAILER | GSI_PER_PORT


class Device:
    """The model's side of a QP. No call overtakes a doorbell that has been rung."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def offer(self, guest: Guest, features: Feature, parameters: str = "kernel_rc=1") -> None:
        """Has the Rust driver run on these features. It is loaded again if that is a change."""
        offered = self.model.request("configure", guest.index)["feature_flags"]
        if (offered, guest.driver, guest.driver_options[0]) != (features, "rust", parameters):
            guest.unload_driver()
            self.model.request("configure", guest.index, feature_flags=features)
            guest.load_driver("rust", parameters)

    def fault(self, op: str, qp: Qp, **arguments: Any) -> None:
        """Applies a control op of docs/model.md to a QP."""
        self._request(op, qp, qp=qp.qpn, **arguments)

    def qp(self, qp: Qp) -> dict[str, Any]:
        """Returns the QP's entry in the `qps` op."""
        return next(entry for entry in self._request("qps", qp) if entry["qp"] == qp.qpn)

    def cq(self, qp: Qp, side: Side = "send") -> dict[str, Any]:
        """Returns the entry in the `cqs` op of the CQ of one side of a QP."""
        wanted = self.qp(qp)[f"{side}_cq"]
        return next(entry for entry in self._request("cqs", qp) if entry["id"] == wanted)

    def _request(self, op: str, of: Qp, **arguments: Any) -> Any:
        of.client.sync()
        return self.model.request(op, of.peer.nic, **arguments)


def resource(queue: Qp | Cq) -> dict[str, int]:
    """Returns the numbers that `rdma -dd resource show` has for a queue."""
    if isinstance(queue, Qp):
        which = f"qp link mana_0/1 lqpn {queue.qpn}"
    else:
        which = f"cq dev mana_0 cqn {queue.cqn}"
    shown = queue.client.guest.run(f"exec rdma -dd resource show {which}").stdout
    return {key: int(value) for key, value in re.findall(r"(?:drv_)?(\S+) (\d+)(?!\S)", shown)}
