# SPDX-License-Identifier: GPL-2.0
"""The bench of the storage tests, and controls for the model."""

from collections.abc import Mapping
from typing import Any

import pytest

from harness.guest import Guest
from harness.model import Model
from tests.support.mana import Feature
from tests.support.waiting import eventually

KERNEL_RC = pytest.mark.bench(
    guests=2,
    driver="rust",
    model_config={"feature_flags": int(Feature.ALL)},
)
"""The first guest serves, and the second is its client."""

VARIANTS: Mapping[str, Mapping[str, Any]] = {
    "default": {},
    "many_cqes": {
        "acks": "packet",
        "nak_cqes": "disarm",
        "unsignalled_mmq_cqes": True,
        "flush_cqes": ["read", "mmq", "send", "recv"],
        "flush_psn": "newest",
        "read_error_cqes": ["read", "send"],
        "send_delay_ms": 1,
    },
    "few_cqes": {
        "acks": "message",
        "ack_before_error": False,
        "flush_cqes": [],
        "read_error_cqes": ["read"],
        "mmq_delay_ms": 1,
    },
}
"""Devices that differ wherever the real one's behaviour is not known."""


def use_variant(model: Model, name: str) -> None:
    """Makes both NICs behave as one of `VARIANTS`."""
    for nic in (0, 1):
        model.request("configure", nic, **VARIANTS[name])


class SendLimiter:
    """Lets a guest's newest QP make only `sends` more sends, so that a fault hits pending I/O."""

    def __init__(self, model: Model, guest: Guest, sends: int) -> None:
        self._model, self._nic = model, guest.index
        qp = model.request("qp", self._nic)
        self._qp, self._halfway = qp["qp"], qp["sends"] + sends // 2
        self._request("hold_sends")
        self._request("release_sends", count=sends)

    def wait_for_traffic(self) -> None:
        """Waits until the QP has made half of those sends."""
        eventually(lambda: self._request("qp")["sends"] >= self._halfway, "the I/O to start")

    def release(self) -> None:
        """Removes the limit."""
        self._request("release_sends")

    def _request(self, op: str, **arguments: Any) -> Any:
        return self._model.request(op, self._nic, qp=self._qp, **arguments)
