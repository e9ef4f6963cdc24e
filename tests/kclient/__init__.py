# SPDX-License-Identifier: GPL-2.0
"""Drives the kernel verbs client of tests/kernel-client, whose README is the manual."""

from .channel import Command, Reply, VerbError, command
from .client import Client, Cq, Job, Qp, eventually
from .device import Device, resource
from .verbs import GRH, Context, Opcode, Peer, Recv, Send, State, Status, Wc

__all__ = [
    "GRH",
    "Client",
    "Command",
    "Context",
    "Cq",
    "Device",
    "Job",
    "Opcode",
    "Peer",
    "Qp",
    "Recv",
    "Reply",
    "Send",
    "State",
    "Status",
    "VerbError",
    "Wc",
    "command",
    "eventually",
    "resource",
]
