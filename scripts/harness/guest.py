# SPDX-License-Identifier: GPL-2.0
"""One guest: its commands, its NIC, its modules and its kernel log."""

import itertools
import shlex
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import accounts, build, console, filesystem, model_file
from .console import Console
from .host import BenchError
from .job import DEFAULT_TIMEOUT, Agent, Echo, Job, Result
from .model import Model
from .qemu import Machine
from .settings import Driver
from .setup import Setup

PCI_ADDRESS = "0000:01:00.0"
NETDEV = "eth0"
DEVICE = "mana_0"
_PORT = f"/sys/class/infiniband/{DEVICE}/ports/1"
_KMEMLEAK = "/sys/kernel/debug/kmemleak"
# As in a real boot, udev loads what the devices ask for.
_COLDPLUG = """mount -t securityfs none /sys/kernel/security
    /usr/lib/systemd/systemd-udevd --daemon 2>/dev/null
    udevadm trigger --action=add --subsystem-match=pci
    udevadm settle"""


class Guest:
    """A guest with one modelled NIC. `Bench` makes these."""

    def __init__(
        self, cleanup: ExitStack, index: int, setup: Setup, model: Model, shared: Path
    ) -> None:
        self.index = index
        """Also the number of its NIC in the model."""
        self.name = accounts.host_name(index)
        self.address = accounts.address(index)
        self.address6 = f"2001:db8::{index + 1}"
        self.driver: Driver | None = None
        self.driver_options: tuple[str, bool] = ("", False)
        """The loaded driver's module parameters, and whether it has the KUnit suites."""
        self.kmods: dict[Path, list[str]] = {}
        self._setup = setup
        self._model = model
        self._shared = shared
        self._checkpoints = itertools.count()

        folder = shared.with_name(self.name)
        folder.mkdir()
        self.console = Console(folder / "console.log")
        servers = filesystem.serve(cleanup, folder, setup, shared)
        own_arguments = (setup.guest_kernel_arguments or {}).get(index, ())
        setup = replace(setup, kernel_arguments=[*setup.kernel_arguments, *own_arguments])
        self.machine = Machine(cleanup, folder, setup, model.sockets[index])
        self._processes = [model.process, self.machine.process, *servers]
        self.agent = Agent(self.machine.agent_port, self.watch)

    def start(self, command: str, *, keep: bool = False, echo: Echo | None = None) -> Job:
        """Starts a shell command in the background.

        It is killed after the test or, with `keep`, after the suite. Its standard output and
        error are copied to `echo` as they come.
        """
        return self.agent.start(command, echo, keep)

    def run(
        self,
        command: str,
        *,
        stdin: str | bytes = b"",
        check: bool = True,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Result:
        """Runs a shell command. With `check`, a status other than 0 is an error."""
        job = self.start(command)
        if stdin:
            job.write(stdin)
        job.close_input()
        return job.wait(timeout, check=check)

    def wait_until(self, condition: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        """Waits until a shell command succeeds."""
        self.run(f"until {condition}; do sleep 0.1; done", timeout=timeout)

    def start_network(self) -> Job:
        """Starts to load mana.ko, raise the link and set the addresses."""
        load = _COLDPLUG if self._setup.system else "modprobe --all mana rdma_ucm ib_umad"
        return self.start(f"""set -e
            echo {self.name} >/proc/sys/kernel/hostname
            {load}
            until [ -e /sys/class/net/{NETDEV} ]; do sleep 0.1; done
            echo 0 >/proc/sys/net/ipv6/conf/{NETDEV}/accept_dad
            echo "link set lo up
                link set {NETDEV} up
                address replace {self.address}/24 dev {NETDEV}
                address replace {self.address6}/64 dev {NETDEV} nodad" | ip -batch -
        """)

    def load_driver(
        self, driver: Driver, parameters: str = "", *, kunit: bool = False, wait: bool = True
    ) -> None:
        """Loads a mana_ib and, with `wait`, waits until its port is active and has a GID.

        From then on `modprobe mana_ib` in the guest loads the same one.
        """
        if "strict_cq_doorbells" not in (self._setup.model_config or {}):
            # The C driver and the old provider do not keep these rules.
            strict = driver == "rust" and self._setup.userland != "old"
            strict = strict and model_file.config().get("strict_cq_doorbells", True)
            self._model.request("configure", self.index, strict_cq_doorbells=strict)
        if driver == "rust":
            module = shlex.quote(str(build.driver_once(self._setup.kernel, kunit, self._shared)))
            rule = (
                f"install mana_ib module={module};"
                ' modprobe -a $(modinfo -F depends "$module" | tr , " ") &&'
                ' insmod "$module" $CMDLINE_OPTS'
            )
        else:
            rule = ""
        self.run(
            f"cat >/etc/modprobe.d/mana_ib.conf && ! [ -e /sys/module/mana_ib ] &&"
            f" modprobe mana_ib -- {shlex.join(parameters.split())}",
            stdin=f"{rule}\n",
        )
        self.driver, self.driver_options = driver, (parameters, kunit)
        if wait:
            self.wait_for_port()

    def unload_driver(self) -> None:
        """Unloads mana_ib, if it is loaded."""
        self.run("! [ -e /sys/module/mana_ib ] || rmmod mana_ib")
        self.driver = None

    def wait_for_port(self) -> None:
        """Waits until mana_0 is active and has the GID of the guest's IPv4 address."""
        self.wait_until(f"grep -qs ACTIVE {_PORT}/state && grep -qs {self._gid()} {_PORT}/gids/*")

    def gid_index(self) -> int:
        """Returns the index of the GID of the guest's IPv4 address."""
        found = self.run(f"grep -ls {self._gid()} {_PORT}/gids/*", check=False).stdout.split()
        if not found:
            raise BenchError(f"{DEVICE} of {self.name} has no GID for {self.address}")
        return int(Path(found[-1]).name)

    def load_kmod(self, folder: Path, parameters: str = "") -> None:
        """Builds and loads the modules of a folder with a Kbuild file, unless they are loaded."""
        folder = folder.resolve()
        if folder in self.kmods:
            return
        copies = Path(tempfile.mkdtemp(prefix="kmod-", dir=self._shared))
        for module in build.modules(folder, self._setup.kernel, copy_to=copies):
            path = shlex.quote(str(module))
            self.run(f"""set -e
                for needed in $(modinfo -F depends {path} | tr , ' '); do
                    [ -e /sys/module/$needed ] || modprobe $needed
                done
                insmod {path} {parameters}
            """)
            self.kmods.setdefault(folder, []).append(module.stem)

    def unload_kmod(self, folder: Path) -> None:
        """Unloads what `load_kmod` loaded."""
        self.run(f"rmmod {' '.join(reversed(self.kmods.pop(folder.resolve())))}")

    def qmp(self, command: str, **arguments: Any) -> Any:
        """Runs a QMP command and returns its value."""
        return self.machine.qmp(command, **arguments)

    def unplug_nic(self) -> None:
        """Removes the NIC from the guest's PCI bus, as the guest does when asked to eject it."""
        # Not by `device_del`: QEMU 11.1 aborts when it frees a vfio-user device that has MSI-X.
        self.run(f"echo 1 >/sys/bus/pci/devices/{PCI_ADDRESS}/remove")

    def plug_nic(self) -> None:
        """Lets the guest find the NIC again, and sets up its network."""
        self.run("echo 1 >/sys/bus/pci/rescan")
        self.start_network().wait()

    def dmesg(self) -> str:
        """Returns the whole kernel log, of every level."""
        return self.run("dmesg").stdout

    def warnings(self) -> list[str]:
        """Returns the kernel's messages of warning level and worse since the last check."""
        self.sync_console()
        return self.console.lines()

    def sync_console(self) -> None:
        """Waits until all that the kernel has logged is on the console."""
        marker = f"{console.MARKER} {next(self._checkpoints)}."
        self.run(f"echo '<4>{marker}' >/dev/kmsg")
        self.agent.wait(
            lambda: marker in self.console or None, lambda: "the console", DEFAULT_TIMEOUT
        )

    def leaks(self) -> str:
        """Returns kmemleak's reports since the last call. It needs the debug kernel, and 5 s."""
        # kmemleak ignores objects younger than 5 s, and those that changed since the last scan.
        scan = f"echo scan >{_KMEMLEAK}"
        script = f"set -e; {scan}; sleep 5; {scan}; cat {_KMEMLEAK}; echo clear >{_KMEMLEAK}"
        return self.run(script).stdout

    def _gid(self) -> str:
        return f"ffff:c000:02{self.index + 1:02x}"

    def watch(self) -> None:
        """Fails if the guest or the model has died."""
        for process in self._processes:
            process.watch()
