# SPDX-License-Identifier: GPL-2.0
"""Every verb that creates something, ready to be tried again and again.

A scenario makes the parents of its object, and returns the verb.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from harness.guest import Guest
from tests.support.kernel_client import Client
from tests.support.kernel_client.channel import MODULE
from tests.support.uverbs import PAGE, Context, Object, Process, QpType, State, free_port, rnic

Create = Callable[[], Object]

PAGES_FOR_THREE_COMMANDS = 1100

_KERNEL_CQ = "cq cq=1 entries=64"
_KERNEL_QP = "qp qp=1 send_cq=1 recv_cq=1"


def _context(context: Context) -> Create:
    return Context(context.process, context.device, start=False).start


def _mr(context: Context, pages: int = 1) -> Create:
    pd, memory = context.pd(), context.process.map(pages * PAGE)
    return lambda: context.mr(pd, pages * PAGE, memory)


def _dma_buf_mr(context: Context) -> Create:
    pd, fd = context.pd(), context.process.dma_buf(2 * PAGE)
    return lambda: context.dma_buf_mr(pd, fd, 2 * PAGE)


def _dm_mr(context: Context) -> Create:
    pd, dm = context.pd(), context.dm()
    return lambda: context.dm_mr(pd, dm)


def _mw(context: Context) -> Create:
    pd = context.pd()
    return lambda: context.mw(pd)


def _qp(context: Context, kind: QpType) -> Create:
    pd, cq = context.pd(), context.cq()
    return lambda: context.qp(pd, cq, kind)


def _wq(context: Context) -> Create:
    pd, cq = context.pd(), context.cq()
    return lambda: context.wq(pd, cq)


def _table(context: Context) -> Create:
    wq = _wq(context)()
    return lambda: context.table([wq])


def claimed_pd(context: Context) -> Object:
    """Returns a PD whose raw packet QP has taken the port, as an RSS QP needs."""
    pd = context.pd()
    context.qp(pd, context.cq(), QpType.RAW)
    return pd


def rss_qp(context: Context, queues: int = 2) -> Callable[..., Object]:
    """The scenario of an RSS QP. Its verb takes the options of `Context.rss_qp`."""
    pd = claimed_pd(context)
    table = context.table([context.wq(pd, context.cq()) for _ in range(queues)])
    return lambda **options: context.rss_qp(pd, table, **options)


USER: Mapping[str, Mapping[str, Callable[[Context], Create]]] = {
    "mana_0": {
        "context": _context,
        "PD": lambda context: context.pd,
        "MR": _mr,
        "large MR": lambda context: _mr(context, PAGES_FOR_THREE_COMMANDS),
        "dma-buf MR": _dma_buf_mr,
        "DM": lambda context: context.dm,
        "DM MR": _dm_mr,
        "MW": _mw,
        "CQ": lambda context: context.cq,
        "RC QP": lambda context: _qp(context, QpType.RC),
        "UC QP": lambda context: _qp(context, QpType.UC),
    },
    "manae_0": {
        "Ethernet context": _context,
        "Ethernet PD": lambda context: context.pd,
        "Ethernet CQ": lambda context: context.cq,
        "WQ": _wq,
        "table": _table,
        "RSS QP": rss_qp,
        "raw QP": lambda context: _qp(context, QpType.RAW),
    },
}


@dataclass(frozen=True)
class Scenario:
    """A verb, and the process that calls it."""

    name: str
    process: Process
    create: Create
    context: Context | None = None
    """Where the verb goes, for a verb of user space."""


def of_users(guest: Guest, *only: str) -> Iterator[Scenario]:
    """Runs through the verbs of user space, or `only` some, each in a new process."""
    for device, scenarios in USER.items():
        chosen = [name for name in scenarios if name in only or not only]
        with free_port(guest) if chosen and device == "manae_0" else nullcontext():
            for name in chosen:
                print(f"scenario: {name}")
                with Process(guest) as process:
                    context = Context(process, device)
                    yield Scenario(name, process, scenarios[name](context), context)


class KernelVerbs:
    """The kernel verbs client, whose commands run in the task of a `Process`."""

    PATH = "/sys/kernel/debug/verbs_client"

    def __init__(self, process: Process) -> None:
        self._process = process

    def run(self, command: str) -> None:
        """Runs a kernel client command. The process's next fault applies to it alone."""
        process = self._process
        nth, process.fail_allocation = process.fail_allocation, 0
        fd = process.open(self.PATH)
        try:
            process.write(fd, command.encode())
            process.fail_allocation = nth
            result = json.loads(process.read(fd))["ret"]
        finally:
            process.call("close", fd)
        if result < 0:
            raise OSError(-result, os.strerror(-result))

    def creator(self, create: str, destroy: str) -> Create:
        """Returns a verb for a scenario."""

        def verb() -> Object:
            self.run(create)
            return Object(0, lambda: self.run(destroy))

        return verb


@contextmanager
def kernel_client(guest: Guest) -> Iterator[Client]:
    """Loads the kernel verbs client for the length of a block, unless it is loaded."""
    was_loaded = MODULE in guest.kmods
    with Client(guest) as client:
        yield client
    if not was_loaded:
        guest.unload_kmod(MODULE)


def of_kernel(guest: Guest) -> Iterator[Scenario]:
    """Runs through the kernel's verbs. Its PD, DMA key and GSI QP are part of probing."""
    address = 0xC0000201
    return _of_client(
        guest,
        ("kernel CQ", None, _KERNEL_CQ, "destroy_cq cq=1"),
        ("UD QP", _KERNEL_CQ, _KERNEL_QP, "destroy_qp qp=1"),
        ("AH", None, f"ah ah=1 from={address} to={address} mac={0x020000000101}", "clear"),
    )


def of_kernel_rc(guest: Guest) -> Iterator[Scenario]:
    """Runs through the verbs that the parameter `kernel_rc` adds."""
    return _of_client(
        guest,
        ("kernel RC QP", _KERNEL_CQ, f"{_KERNEL_QP} type={QpType.RC:d}", "destroy_qp qp=1"),
        ("fast MR", None, "mr mr=1 pages=4", "destroy_mr mr=1"),
    )


def _of_client(guest: Guest, *verbs: tuple[str, str | None, str, str]) -> Iterator[Scenario]:
    """Takes a name, and the commands that make the parent, create and destroy."""
    with kernel_client(guest), Process(guest) as process:
        kernel = KernelVerbs(process)
        for name, parent, create, destroy in verbs:
            print(f"scenario: {name}")
            if parent:
                kernel.run(parent)
            yield Scenario(name, process, kernel.creator(create, destroy))
            kernel.run("clear")


def modifiers(guest: Guest) -> Iterator[tuple[Process, Callable[[State], None]]]:
    """Runs through the modify verb of a process's new RC QP, and that of a new UD QP."""
    with kernel_client(guest), rnic(guest) as context:
        yield context.process, context.qp(context.pd(), context.cq()).modify
        kernel = KernelVerbs(context.process)
        kernel.run(_KERNEL_CQ)
        kernel.run(_KERNEL_QP)
        yield context.process, lambda state: kernel.run(f"modify qp=1 state={state:d}")


def of_probing(guest: Guest) -> Iterator[Scenario]:
    """Runs through both functions. Creating is binding, and destroying is unbinding."""
    for function in ("rdma", "eth"):
        print(f"scenario: {function} function")
        with Process(guest) as process:
            binding = Binding(process, function)
            binding.unbind()
            yield Scenario(f"{function} function", process, binding.bind)
            binding.bind()
    guest.wait_for_port()


class Binding:
    """The tie between the driver and the function "rdma" or "eth"."""

    def __init__(self, process: Process, function: str) -> None:
        self._process = process
        script = f"cd /sys/bus/auxiliary/devices/mana.{function}.* && pwd && realpath driver"
        device, driver = process.guest.run(script).stdout.split()
        self._device = Path(device).name.encode()
        self._bind, self._unbind = (
            process.open(f"{driver}/{name}", os.O_WRONLY) for name in ("bind", "unbind")
        )

    def bind(self) -> Object:
        """Probes the function."""
        self._process.write(self._bind, self._device)
        return Object(0, self.unbind)

    def unbind(self) -> None:
        """Removes its RDMA device."""
        self._process.write(self._unbind, self._device)
