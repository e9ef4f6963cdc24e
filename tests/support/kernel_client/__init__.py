# SPDX-License-Identifier: GPL-2.0
"""Drives the kernel verbs client in module/ from Python. README.md is the manual."""

from .channel import Command, Reply, VerbError, command
from .client import TIMEOUT_MS, Client, Cq, Job, Qp
from .device import Device, resource
from .memory import Mr, RemoteBuffer, SgBuffer
from .rc import RcQp, rc_pair
from .work_requests import NO_TAG, Peer, RcSend, Recv, Send, Sge, Wc

__all__ = [
    "NO_TAG",
    "TIMEOUT_MS",
    "Client",
    "Command",
    "Cq",
    "Device",
    "Job",
    "Mr",
    "Peer",
    "Qp",
    "RcQp",
    "RcSend",
    "Recv",
    "RemoteBuffer",
    "Reply",
    "Send",
    "SgBuffer",
    "Sge",
    "VerbError",
    "Wc",
    "command",
    "rc_pair",
    "resource",
]
