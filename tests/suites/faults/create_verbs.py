# SPDX-License-Identifier: GPL-2.0
"""Every verb that creates an object, prepared so that tests can call it repeatedly.

Each setup function creates the object's parents, and returns a function that calls the verb.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from harness.guest import Guest
from tests.support.kernel_client import Client, Peer
from tests.support.kernel_client.channel import MODULE
from tests.support.mana import PAGE
from tests.support.uverbs import Context, Process, UObject, netdev_down, open_rnic
from tests.support.verbs import QpState, QpType

Create = Callable[[], UObject]

PAGES_FOR_THREE_COMMANDS = 1100

_KERNEL_CQ = "create_cq cq=1 cqe=64"
_KERNEL_QP = "create_qp qp=1 send_cq=1 recv_cq=1"


def _context(context: Context) -> Create:
    return Context(context.process, context.device, allocate=False).allocate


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


def _qp(context: Context, qp_type: QpType) -> Create:
    pd, cq = context.pd(), context.cq()
    return lambda: context.qp(pd, cq, qp_type)


def _wq(context: Context) -> Create:
    pd, cq = context.pd(), context.cq()
    return lambda: context.wq(pd, cq)


def _table(context: Context) -> Create:
    wq = _wq(context)()
    return lambda: context.table([wq])


def pd_owning_port(context: Context) -> UObject:
    """Returns a PD that owns the port through a raw packet QP, which an RSS QP requires."""
    pd = context.pd()
    context.qp(pd, context.cq(), QpType.RAW_PACKET)
    return pd


def rss_qp(context: Context, queues: int = 2) -> Callable[..., UObject]:
    """Prepares an RSS QP. The returned function takes the options of `Context.rss_qp`."""
    pd = pd_owning_port(context)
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
        "raw QP": lambda context: _qp(context, QpType.RAW_PACKET),
    },
}


@dataclass(frozen=True)
class CreateVerb:
    """A verb, and the process that calls it."""

    name: str
    process: Process
    create: Create
    context: Context | None = None
    """The uverbs context, for a user-space verb."""


def user_verbs(guest: Guest, *only: str) -> Iterator[CreateVerb]:
    """Yields the user-space verbs, or `only` those named, each in a new process."""
    for device, setups in USER.items():
        chosen = [name for name in setups if name in only or not only]
        with netdev_down(guest) if chosen and device == "manae_0" else nullcontext():
            for name in chosen:
                print(f"verb: {name}")
                with Process(guest) as process:
                    context = Context(process, device)
                    yield CreateVerb(name, process, setups[name](context), context)


class KernelVerbs:
    """The kernel verbs client, whose commands run in the task of a `Process`."""

    PATH = "/sys/kernel/debug/verbs_client"

    def __init__(self, process: Process) -> None:
        self._process = process

    def run(self, command: str) -> None:
        """Runs a kernel client command. `fail_allocation` skips the file's open and write."""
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
        """Returns a function that runs `create`, and whose result runs `destroy`."""

        def verb() -> UObject:
            self.run(create)
            return UObject(0, lambda: self.run(destroy))

        return verb


@contextmanager
def kernel_client(guest: Guest) -> Iterator[Client]:
    """Loads the kernel verbs client for the length of a block, unless it is loaded."""
    was_loaded = MODULE in guest.kmods
    with Client(guest) as client:
        yield client
    if not was_loaded:
        guest.unload_kmod(MODULE)


def kernel_verbs(guest: Guest) -> Iterator[CreateVerb]:
    """Yields the kernel's verbs. `probes` covers the kernel's PD, DMA MR and GSI QP."""
    address, mac = int(IPv4Address(guest.address)), Peer(guest.index, guest.address, 0).mac
    return _of_client(
        guest,
        ("kernel CQ", None, _KERNEL_CQ, "destroy_cq cq=1"),
        ("UD QP", _KERNEL_CQ, _KERNEL_QP, "destroy_qp qp=1"),
        ("AH", None, f"create_ah ah=1 src_ip={address} dst_ip={address} dmac={mac}", "clear"),
    )


def kernel_rc_verbs(guest: Guest) -> Iterator[CreateVerb]:
    """Yields the verbs that the parameter `kernel_rc` adds."""
    return _of_client(
        guest,
        ("kernel RC QP", _KERNEL_CQ, f"{_KERNEL_QP} qp_type={QpType.RC:d}", "destroy_qp qp=1"),
        ("fast MR", None, "alloc_mr mr=1 max_num_sg=4", "dereg_mr mr=1"),
    )


def _of_client(guest: Guest, *verbs: tuple[str, str | None, str, str]) -> Iterator[CreateVerb]:
    """Each verb is a name, and the commands that create its parent, create and destroy."""
    with kernel_client(guest), Process(guest) as process:
        kernel = KernelVerbs(process)
        for name, parent, create, destroy in verbs:
            print(f"verb: {name}")
            if parent:
                kernel.run(parent)
            yield CreateVerb(name, process, kernel.creator(create, destroy))
            kernel.run("clear")


def modify_verbs(guest: Guest) -> Iterator[tuple[Process, Callable[[QpState], None]]]:
    """Yields the modify verb of a new user-space RC QP, and then of a new kernel UD QP."""
    with kernel_client(guest), open_rnic(guest) as context:
        yield context.process, context.qp(context.pd(), context.cq()).modify
        kernel = KernelVerbs(context.process)
        kernel.run(_KERNEL_CQ)
        kernel.run(_KERNEL_QP)
        yield context.process, lambda state: kernel.run(f"modify_qp qp=1 qp_state={state:d}")


def probes(guest: Guest) -> Iterator[CreateVerb]:
    """Yields both auxiliary devices. "Create" binds the driver, and "destroy" unbinds it."""
    for function in ("rdma", "eth"):
        print(f"verb: {function} function")
        with Process(guest) as process:
            binding = DriverBinding(process, function)
            binding.unbind()
            yield CreateVerb(f"{function} function", process, binding.bind)
            binding.bind()
    guest.wait_for_port()


class DriverBinding:
    """Binds and unbinds the driver for the auxiliary device "rdma" or "eth"."""

    def __init__(self, process: Process, function: str) -> None:
        self._process = process
        script = f"cd /sys/bus/auxiliary/devices/mana.{function}.* && pwd && realpath driver"
        device, driver = process.guest.run(script).stdout.split()
        self._device = Path(device).name.encode()
        self._bind, self._unbind = (
            process.open(f"{driver}/{name}", os.O_WRONLY) for name in ("bind", "unbind")
        )

    def bind(self) -> UObject:
        self._process.write(self._bind, self._device)
        return UObject(0, self.unbind)

    def unbind(self) -> None:
        self._process.write(self._unbind, self._device)
