# SPDX-License-Identifier: GPL-2.0
"""The guests' kernels: Debian's own for x86-64 and arm64, and a debug build with sanitizers."""

import functools
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from . import apt, cache, host, releases, roots, sandbox, settings
from .host import Argv, BenchError
from .packaged import PackagedKernel
from .releases import Release
from .settings import KernelName

RELEASE_VARIABLE = "MANA_IB_KERNEL_RELEASE"

_DEBUG_CONFIG = Path(__file__).with_name("debug.config")
_UNDER_KASAN = (
    "drivers/base/% drivers/infiniband/% drivers/net/% net/core/% rust/% lib/%"
    " fs/debugfs/% fs/kernfs/% fs/sysfs/% mm/gup.o mm/util.o"
    " kernel/dma/% kernel/irq/% kernel/notifier.o kernel/softirq.o kernel/workqueue.o"
    " kernel/time/timer.o kernel/rcu/rcu_segcblist.o kernel/rcu/srcutree.o"
    " kernel/locking/mutex% kernel/locking/rwsem.o kernel/locking/semaphore.o"
    " kernel/locking/spinlock_debug.o"
    " block/% drivers/block/% drivers/nvme/% drivers/scsi/% drivers/target/%"
    " fs/netfs/% fs/nfs/% fs/nfsd/% fs/smb/% net/rds/% net/smc/% net/sunrpc/%"
)
"""The parts of the debug kernel that can touch a driver's memory, and the RDMA clients. Modules
built later are all under KASAN. Checks in the scheduler and the rest would only slow the guest."""


@dataclass(frozen=True)
class Kernel:
    """A kernel to boot, and the tree to build modules for it."""

    image: Path
    modules: Path
    """What the guest sees as /lib/modules."""
    objects: Path
    make_variables: tuple[str, ...] = ()
    compilers: Path = field(default_factory=roots.tools)
    """The root in which modules for it are built."""

    def make(self, *arguments: str) -> Argv:
        """Returns a make command for this kernel's tree."""
        return _make(self.objects, *self.make_variables, *arguments)


def select(name: str | None) -> None:
    """Sets the release for this process and its children. Call it before anything else here."""
    if name:
        os.environ[RELEASE_VARIABLE] = name


@functools.cache
def selected() -> Release:
    """Returns the release of all the kernels."""
    name = os.environ.get(RELEASE_VARIABLE)
    return releases.named(name) if name else _default_release()


@functools.cache
def get(name: KernelName) -> Kernel:
    """Returns a kernel, preparing it first if it is not in the cache."""
    if refusal := PackagedKernel(selected()).refusal():
        raise BenchError(f"unsupported kernel: {refusal}", "pick another with KERNEL_RELEASE")
    return {"stock": _stock, "debug": _debug, "arm64": _arm64}[name]()


def source() -> Path:
    """Returns the source tree of all the kernels."""
    return _source_step() / "source"


def release() -> str:
    """Returns the stock kernel's `uname -r`."""
    return selected().uname()


def packaged_image() -> Path:
    """Returns the stock kernel as Debian ships and signs it, which UEFI firmware can boot."""
    return PackagedKernel(selected()).image()


def first_accepted(candidates: Iterable[Release]) -> Release:
    """Returns the first release that the installer accepts."""
    refusals = []
    for candidate in candidates:
        if not (refusal := PackagedKernel(candidate).refusal()):
            return candidate
        host.progress(refusal)
        refusals.append(candidate.name)
    raise BenchError(
        f"unsupported kernel: the driver accepts no {settings.KERNEL_FLAVOUR} kernel of "
        f"{settings.BACKPORTS}; it tried {', '.join(refusals) or 'none, since all are too old'}",
        "port the driver, or change the suites in scripts/harness/settings.py",
    )


def _make(objects: Path, *arguments: str) -> Argv:
    jobs = len(os.sched_getaffinity(0))
    return ["make", "-s", f"-j{jobs}", "-C", source(), f"O={objects}", *arguments]


def _in_tools(argv: Argv) -> str:
    return host.run(sandbox.command(roots.tools(), argv))


def _default_source_step() -> Path:
    """Picks the default release, which then stays the same for as long as the cache does."""

    def make(path: Path) -> None:
        available = releases.package_list(settings.BACKPORTS)
        picked = first_accepted(releases.by_preference(settings.BACKPORTS, available))
        _unpack_source(picked, path)
        (path / "usr/lib/modules" / picked.uname()).mkdir(parents=True)

    roots.tools()
    inputs = (settings.BACKPORTS, settings.KERNEL_SERIES, settings.KERNEL_FLAVOUR)
    return cache.step("linux", inputs, make, doing="fetching the kernel's source", gib=2.5)


def _default_release() -> Release:
    (modules,) = _default_source_step().glob("usr/lib/modules/*")
    return releases.named(modules.name)


def _source_step() -> Path:
    wanted = selected()
    if wanted == _default_release():
        return _default_source_step()
    make = functools.partial(_unpack_source, wanted)
    doing = f"fetching the source of Linux {wanted.name}"
    return cache.step("linux", wanted.version, make, doing=doing, gib=2.5)


def _unpack_source(wanted: Release, path: Path) -> None:
    with apt.archive(wanted.suite, path) as archive:
        archive.unpack(wanted.pinned(wanted.source_package()), path)
    tarball = path / f"usr/src/{wanted.source_package()}.tar.xz"
    (path / "source").mkdir()
    untar = ["tar", "-x", "--use-compress-program=xz -T0", "--no-same-owner"]
    _in_tools([*untar, "--strip-components=1", "-f", tarball, "-C", path / "source"])
    tarball.unlink()


def _stock() -> Kernel:
    packaged = PackagedKernel(selected())

    def decompress(path: Path) -> None:
        """A guest would take seconds to do this under emulation, at every boot."""
        extract = source() / "scripts/extract-vmlinux"
        _in_tools(["sh", "-c", '"$0" "$1" >"$2"', extract, packaged.image(), path / "vmlinux"])
        modules = path / "lib/modules" / packaged.uname
        shutil.copytree(packaged.modules(), modules, symlinks=True)
        _in_tools(["find", modules, "-name", "*.ko.xz", "-exec", "xz", "-df", "{}", "+"])
        _in_tools(["depmod", "--basedir", path, packaged.uname])

    objects = packaged.metadata(source())
    doing = f"decompressing {packaged.uname}"
    path = cache.step("stock", packaged.root().name, decompress, doing=doing, gib=0.5)
    return Kernel(path / "vmlinux", path / "lib/modules", objects, compilers=packaged.compilers())


def _arm64() -> Kernel:
    packaged = PackagedKernel(selected(), arm64=True)

    def index(path: Path) -> None:
        modules = path / "lib/modules" / packaged.uname
        shutil.copytree(packaged.modules(), modules, symlinks=True, copy_function=os.link)
        _in_tools(["depmod", "--basedir", path, packaged.uname])

    objects = packaged.metadata(source())
    doing = f"indexing the modules of {packaged.uname}"
    path = cache.step("arm64", packaged.root().name, index, doing=doing)
    return Kernel(packaged.image(), path / "lib/modules", objects, compilers=packaged.compilers())


def _debug() -> Kernel:
    wanted = re.findall(r"^(?:# )?CONFIG_.*", _DEBUG_CONFIG.read_text(), re.MULTILINE)
    # Rust with KASAN needs clang.
    variables = ("LLVM=1",)
    partial = f"KASAN_SANITIZE=$(if $(filter {_UNDER_KASAN},$@),,n)"

    def make(path: Path) -> None:
        objects = path / "objects"
        objects.mkdir(exist_ok=True)
        _configure(objects, variables, wanted)
        _in_tools(_make(objects, *variables, partial, "vmlinux", "modules"))
        _in_tools(_make(objects, *variables, f"INSTALL_MOD_PATH={path}", "modules_install"))

    doing = "building the debug kernel (about 45 CPU-minutes)"
    inputs = (_source_step().name, sorted(wanted), partial)
    path = cache.step("debug", inputs, make, doing=doing, gib=1.5, incremental=True)
    return Kernel(path / "objects/vmlinux", path / "lib/modules", path / "objects", variables)


def _configure(objects: Path, variables: tuple[str, ...], wanted: list[str]) -> None:
    config = objects / ".config"
    _in_tools(_make(objects, *variables, "tinyconfig"))
    config.write_text(config.read_text() + "\n".join(wanted) + "\n")
    _in_tools(_make(objects, *variables, "olddefconfig"))

    # Kconfig silently drops an option whose dependencies are not met.
    got = config.read_text().splitlines()
    lost = [
        line
        for line in wanted
        if (f"{line.split()[1]}=y" in got if line.startswith("#") else line not in got)
    ]
    if lost:
        raise BenchError(
            f"unsupported kernel: these options did not take effect: {', '.join(lost)}",
            f"add what they depend on to {_DEBUG_CONFIG}",
        )
