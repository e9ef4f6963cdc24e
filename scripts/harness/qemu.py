# SPDX-License-Identifier: GPL-2.0
"""The virtual machine of a guest."""

import json
import os
import platform
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import cache, filesystem, kernel, roots, sandbox
from .host import Argv, BenchError
from .process import JsonLines, Process
from .setup import Setup

_HEADLESS = ("-nodefaults", "-display", "none", "-no-reboot")

_KERNEL_ARGUMENTS = (
    *("root=root", "rootfstype=virtiofs", "rw", "init=/init"),
    *("loglevel=5", "printk.devkmsg=on", "log_buf_len=4M"),
    # A dead kernel ends QEMU at once. KASAN goes on after its first report.
    *("oops=panic", "panic=-1", "kasan_multi_shot"),
    # A busy host makes the guest's clocks disagree.
    *("no_timer_check", "tsc=reliable"),
    # This only makes the boot quicker.
    "cryptomgr.notests",
)

_NO_TRACING = "initcall_blacklist=trace_eval_init,tracer_init_tracefs,init_kprobe_trace"

_DEBUG_ARGUMENTS = (
    # A cache with red zones has no sheaves, whose stale pointers would hide leaks from kmemleak.
    "slab_debug=Z,kmalloc-*",
    # virtiofsd fills pages unseen by QEMU, which would go on running the code that it translated
    # from them earlier. Clearing a page discards that code. Debian's kernel does so by default.
    "init_on_alloc=1",
    # These only make the boot and kmemleak's scans quicker.
    *("pty.legacy_count=0", "log_buf_len=1M"),
)


class Machine:
    """A running QEMU."""

    def __init__(self, cleanup: ExitStack, folder: Path, setup: Setup, nic: Path) -> None:
        device = {
            "driver": "vfio-user-pci",
            "id": "nic",
            "bus": "nic-port",
            "socket": {"type": "unix", "path": str(nic)},
        }
        argv = [*_machine(setup), *_HEADLESS, *_devices(folder), "-device", json.dumps(device)]
        tools = roots.cross_tools() if setup.arm64 else roots.tools()
        command = sandbox.command(tools, [*argv, *setup.qemu_arguments])
        self.process = Process("QEMU", command, folder / "qemu.log")
        cleanup.callback(self.process.stop)
        self.agent_port = cleanup.enter_context(self.process.connect(folder / "agent.sock"))
        self._monitor = JsonLines(self.process, folder / "qmp.sock")
        cleanup.callback(self._monitor.close)
        self.qmp("qmp_capabilities")

    def qmp(self, command: str, **arguments: Any) -> Any:
        """Runs a QMP command and returns its value."""
        self._monitor.send({"execute": command, "arguments": arguments})
        while "return" not in (reply := self._monitor.receive()):
            if "error" in reply:
                raise BenchError(f"QEMU refused {command}: {reply['error']['desc']}")
        return reply["return"]


def _machine(setup: Setup) -> Argv:
    kvm = not (setup.icount or setup.arm64) and _kvm_works()
    if setup.icount:
        cpus = ["-accel", "tcg", "-icount", "shift=0", "-smp", "1"]
    else:
        # A kernel without ACPI finds only one CPU in each socket.
        cpus = ["-accel", "kvm" if kvm else "tcg,thread=multi", "-smp", f"sockets={setup.cpus}"]
    if setup.arm64:
        board = ["qemu-system-aarch64", "-cpu", "neoverse-n1", "-machine", "virt,gic-version=3"]
        arguments = ["console=ttyAMA0"]
    else:
        board = ["qemu-system-x86_64", "-cpu", "max,la57=off"]
        board += ["-machine", "q35,sata=off,smbus=off,i8042=off,smm=off"]
        arguments = ["console=ttyS0"]
    if setup.iommu:
        # Only in caching mode does QEMU learn of each mapping, and pass it on to the model.
        board += ["-device", "intel-iommu,caching-mode=on,intremap=off"]
        arguments += ["intel_iommu=on", "iommu.strict=1"]
    if not setup.tracing:
        arguments.append(_NO_TRACING)
    if setup.system:
        arguments.append("net.ifnames=0")
    if setup.kernel == "debug":
        arguments += _DEBUG_ARGUMENTS
    if not (kvm or setup.arm64):
        # Linux would measure the TSC against the PIT. If the host preempts QEMU meanwhile, the
        # result can be many times too low, and the guest's clock then runs that much too fast.
        arguments.append(f"tsc_early_khz={10**6 if setup.icount else _host_tsc_khz()}")
    memory = f"{setup.memory_mib}M"
    return [
        *(*board, *cpus, "-m", memory),
        # The model and virtiofsd map the guest's memory.
        *("-object", f"memory-backend-memfd,id=ram,size={memory},share=on"),
        *("-machine", "memory-backend=ram", "-kernel", kernel.get(setup.kernel).image),
        *("-append", " ".join((*_KERNEL_ARGUMENTS, *arguments, *setup.kernel_arguments))),
    ]


def _host_tsc_khz() -> int:
    """An emulated CPU reads the host's cycle counter, and x86 has two BogoMIPS for each MHz."""
    bogomips = re.findall(r"^bogomips\s*: (\S+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return round(float(bogomips[0]) * 500)


def _devices(folder: Path) -> Argv:
    argv = [
        *("-serial", f"file:{folder}/console.log"),
        *("-qmp", f"unix:{folder}/qmp.sock,server=on,wait=off"),
        *("-chardev", f"socket,id=agent,path={folder}/agent.sock,server=on,wait=on"),
        *("-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=agent"),
        # A port of its own keeps the NIC's PCI address fixed.
        *("-device", "pcie-root-port,id=nic-port,chassis=1"),
    ]
    for tag in filesystem.TAGS:
        argv += ["-chardev", f"socket,id={tag},path={folder}/{tag}.sock"]
        argv += ["-device", f"vhost-user-fs-pci,chardev={tag},tag={tag}"]
    return argv


def _kvm_works() -> bool:
    """Some hosts have a /dev/kvm that cannot run a guest, so only a boot tells."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False

    def try_boot(path: Path) -> None:
        argv: Argv = [
            *("timeout", "--signal=KILL", "10", "qemu-system-x86_64", *_HEADLESS),
            *("-accel", "kvm", "-cpu", "max"),
            *("-machine", "q35", "-smp", "2", "-m", "512M", "-serial", "stdio"),
            *("-kernel", kernel.get("stock").image, "-append", "console=ttyS0 quiet panic=-1"),
        ]
        command = sandbox.command(roots.tools(), argv)
        boot = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if boot.returncode == 0 and b"Unable to mount root" in boot.stdout:
            (path / "works").touch()

    this_host = (platform.node(), platform.release())
    return (cache.step("kvm", this_host, try_boot, doing="trying KVM") / "works").exists()
