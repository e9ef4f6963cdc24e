# SPDX-License-Identifier: GPL-2.0
"""Sends uverbs requests from a guest process, bypassing libibverbs and its checks.

    with open_rnic(guest) as context:
        qp = context.qp(context.pd(), context.cq())
        qp.modify(QpState.INIT)

Each verb is one system call, and raises `OSError` if that fails.
"""

from .channel import Verb
from .context import Context, Qp, UObject, netdev_down, open_ethernet, open_rnic
from .process import Process, Udata

__all__ = [
    "Context",
    "Process",
    "Qp",
    "UObject",
    "Udata",
    "Verb",
    "netdev_down",
    "open_ethernet",
    "open_rnic",
]
