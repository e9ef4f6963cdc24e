# SPDX-License-Identifier: GPL-2.0
"""Drives the kernel verbs client in module/ from Python. README.md is the manual."""

from .channel import Command, Reply, VerbError, command
from .client import Client, Cq, Job, Qp, eventually
from .device import Device, Feature, resource
from .memory import Mr, Region, Remote
from .reliable import RcQp, rc_pair
from .verbs import GRH, Access, Context, Opcode, Peer, RcSend, Recv, Send, Sge, State, Status, Wc

__all__ = [
    "GRH",
    "Access",
    "Client",
    "Command",
    "Context",
    "Cq",
    "Device",
    "Feature",
    "Job",
    "Mr",
    "Opcode",
    "Peer",
    "Qp",
    "RcQp",
    "RcSend",
    "Recv",
    "Region",
    "Remote",
    "Reply",
    "Send",
    "Sge",
    "State",
    "Status",
    "VerbError",
    "Wc",
    "command",
    "eventually",
    "rc_pair",
    "resource",
]
