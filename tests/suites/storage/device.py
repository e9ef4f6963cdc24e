# SPDX-License-Identifier: GPL-2.0
"""What the tests ask of the model."""

import time
from collections.abc import Mapping
from typing import Any

import pytest

from harness.guest import Guest
from harness.job import DEFAULT_TIMEOUT
from harness.model import Model

KERNEL_RC = pytest.mark.bench(
    guests=2, driver="rust", parameters="kernel_rc=1", model_config={"feature_flags": 0xC3F0}
)
"""The first guest serves, and the second is its client."""

ANSWERS: Mapping[str, Mapping[str, Any]] = {
    "usual": {},
    "talkative": {
        "acks": "packet",
        "nak_cqes": "disarm",
        "unsignalled_mmq_cqes": True,
        "flush_cqes": ["read", "mmq", "send", "recv"],
        "flush_psn": "newest",
        "read_error_cqes": ["read", "send"],
        "send_delay_ms": 1,
    },
    "terse": {
        "acks": "message",
        "ack_before_error": False,
        "flush_cqes": [],
        "read_error_cqes": ["read"],
        "mmq_delay_ms": 1,
    },
}
"""Devices that differ wherever the real one's behaviour is not known."""


def answer(model: Model, name: str) -> None:
    """Makes both NICs behave as one of `ANSWERS`."""
    for nic in (0, 1):
        model.request("configure", nic, **ANSWERS[name])


class Brake:
    """Keeps the I/O on a guest's newest QP from ending, so that a fault is sure to hit it."""

    def __init__(self, model: Model, guest: Guest, sends: int) -> None:
        self._model, self._nic = model, guest.index
        qp = model.request("qp", self._nic)
        self._qp, self._halfway = qp["qp"], qp["sends"] + sends // 2
        self._request("hold_sends")
        self._request("release_sends", count=sends)

    def wait_for_traffic(self) -> None:
        """Waits until the QP has made half of the `sends` that it may."""
        deadline = time.monotonic() + DEFAULT_TIMEOUT
        while self._request("qp")["sends"] < self._halfway:
            assert time.monotonic() < deadline, "the I/O has not started"
            time.sleep(0.01)

    def release(self) -> None:
        """Lets the QP go on."""
        self._request("release_sends")

    def _request(self, op: str, **arguments: Any) -> Any:
        return self._model.request(op, self._nic, qp=self._qp, **arguments)
