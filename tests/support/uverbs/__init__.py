# SPDX-License-Identifier: GPL-2.0
"""Raw uverbs requests from a process in a guest, with no library in the way to refuse them.

    with rnic(guest) as context:
        qp = context.qp(context.pd(), context.cq())
        qp.modify(State.INIT)

A verb is one system call, and raises `OSError` if that fails.
"""

from .channel import Verb
from .context import Access, Context, Object, Qp, QpType, State, ethernet, free_port, rnic
from .process import PAGE, Process, Udata

__all__ = [
    "PAGE",
    "Access",
    "Context",
    "Object",
    "Process",
    "Qp",
    "QpType",
    "State",
    "Udata",
    "Verb",
    "ethernet",
    "free_port",
    "rnic",
]
