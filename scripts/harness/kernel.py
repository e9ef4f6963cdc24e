# SPDX-License-Identifier: GPL-2.0
"""The guests' kernels: Debian's own for x86-64 and arm64, and one with the detectors on."""

import functools
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from . import apt, cache, host, roots, sandbox, settings
from .host import Argv, BenchError
from .settings import KernelName

_DEBUG_CONFIG = Path(__file__).with_name("debug.config")
_UNDER_KASAN = (
    "drivers/base/% drivers/infiniband/% drivers/net/% net/core/% rust/% lib/%"
    " fs/debugfs/% fs/kernfs/% fs/sysfs/% mm/gup.o mm/util.o"
    " kernel/dma/% kernel/irq/% kernel/notifier.o kernel/softirq.o kernel/workqueue.o"
    " kernel/time/timer.o kernel/rcu/rcu_segcblist.o kernel/rcu/srcutree.o"
    " kernel/locking/mutex% kernel/locking/rwsem.o kernel/locking/semaphore.o"
    " kernel/locking/spinlock_debug.o"
)
"""The parts of the debug kernel that can touch a driver's memory. Modules built later are all
under KASAN. Checks in the scheduler, the file systems and the rest would only slow the guest."""
_OTHER_SERIES = "set KERNEL_SERIES and the suites in scripts/harness/settings.py to ones that match"


@dataclass(frozen=True)
class Kernel:
    """A kernel to boot, and the tree to build modules for it."""

    image: Path
    """An uncompressed ELF image, since unpacking one under emulation is slow."""
    modules: Path
    """What the guest sees as /lib/modules."""
    objects: Path
    make_variables: tuple[str, ...]
    tools: Path = field(default_factory=roots.tools)
    """The root with its compilers and its QEMU."""

    def make(self, *arguments: str) -> Argv:
        """Returns a make command for this kernel's tree."""
        return _make(self.objects, *self.make_variables, *arguments)


@functools.cache
def get(name: KernelName) -> Kernel:
    """Returns a kernel, preparing it first if it is not in the cache."""
    return {"stock": _stock, "debug": _debug, "arm64": _arm64}[name]()


def source() -> Path:
    """Returns the source tree of all the kernels."""
    return _packages() / "source"


def release() -> str:
    """Returns the stock kernel's `uname -r`."""
    (shipped,) = _packages().glob("usr/lib/modules/*")
    return shipped.name


def packaged_image() -> Path:
    """Returns the stock kernel as Debian ships it, which UEFI firmware can boot."""
    return _packages() / "usr/lib/modules" / release() / "vmlinuz.unsigned"


def newest_complete(available: list[tuple[str, str]]) -> list[str]:
    """Picks the packages of the newest kernel whose source, headers, image and modules exist."""
    series, flavour = settings.KERNEL_SERIES, settings.KERNEL_FLAVOUR
    headers = re.compile(rf"linux-headers-({re.escape(series)}[.+][^-]+-{flavour})")
    releases = [(match[1], v) for name, v in available if (match := headers.fullmatch(name))]
    releases.sort(key=lambda release: [int(n) for n in re.findall(r"\d+", release[1])])
    for uname, version in reversed(releases):
        names = [f"linux-{part}-{uname}" for part in ("headers", "binary-unsigned", "modules")]
        names.append(f"linux-source-{series}")
        if all((name, version) in available for name in names):
            return [f"{name}={version}" for name in names]
    offered = sorted({name for name, _ in available if name.startswith("linux-source-")})
    raise BenchError(
        f"unsupported kernel: {settings.BACKPORTS} has no complete {flavour} kernel of series "
        f"{series}; it has {', '.join(offered) or 'no kernel source'}",
        _OTHER_SERIES,
    )


def require_rust(config: str, rustc: str) -> None:
    """Fails unless the compiler that calls itself `rustc` can build for a kernel with `config`."""
    wanted = re.search(r'^CONFIG_RUSTC_VERSION_TEXT="?(.*?)"?$', config, re.MULTILINE)
    if "CONFIG_RUST=y" not in config.splitlines() or not wanted:
        raise BenchError("unsupported kernel: it was built without CONFIG_RUST", _OTHER_SERIES)
    if wanted[1] != rustc:
        raise BenchError(
            f"unsupported kernel: it was built with {wanted[1]}, and {settings.STABLE} has {rustc}",
            f"run `make distclean` to get current packages; failing that, {_OTHER_SERIES}",
        )


def _make(objects: Path, *arguments: str) -> Argv:
    jobs = len(os.sched_getaffinity(0))
    return ["make", "-s", f"-j{jobs}", "-C", source(), f"O={objects}", *arguments]


def _in_tools(argv: Argv) -> str:
    return host.run(sandbox.command(roots.tools(), argv))


def _packages() -> Path:
    def make(path: Path) -> None:
        with apt.archive(settings.BACKPORTS, path) as archive:
            archive.unpack(newest_complete(archive.versions("linux-.*")), path)
        tarball = path / f"usr/src/linux-source-{settings.KERNEL_SERIES}.tar.xz"
        (path / "source").mkdir()
        untar = ["tar", "-x", "--use-compress-program=xz -T0", "--no-same-owner"]
        _in_tools([*untar, "--strip-components=1", "-f", tarball, "-C", path / "source"])
        tarball.unlink()

    roots.tools()
    inputs = (settings.BACKPORTS, settings.KERNEL_SERIES, settings.KERNEL_FLAVOUR)
    doing = f"fetching Linux {settings.KERNEL_SERIES}"
    return cache.step("linux", inputs, make, doing=doing, gib=2.5)


def _stock() -> Kernel:
    """Debian ships no Rust metadata, but the same source, config and compiler make it again."""
    name = release()
    shipped = _packages() / "usr/lib/modules" / name
    headers = _packages() / f"usr/src/linux-headers-{name}"
    config = (headers / ".config").read_text()
    variables = (f"KERNELRELEASE={name}", "CC=x86_64-linux-gnu-gcc")

    def make(path: Path) -> None:
        require_rust(config, _in_tools(["rustc", "--version"]).strip())
        objects = path / "objects"
        objects.mkdir(exist_ok=True)
        (objects / ".config").write_text(config)
        _in_tools(_make(objects, *variables, "olddefconfig"))
        _in_tools(_make(objects, *variables, "modules_prepare"))
        shutil.copy(headers / "Module.symvers", objects)

        extract = source() / "scripts/extract-vmlinux"
        image = packaged_image()
        _in_tools(["sh", "-c", '"$0" "$1" >"$2"', extract, image, path / "vmlinux"])
        modules = path / "lib/modules" / name
        shutil.copytree(shipped, modules, symlinks=True, dirs_exist_ok=True)
        _in_tools(["find", modules, "-name", "*.ko.xz", "-exec", "xz", "-df", "{}", "+"])
        _in_tools(["depmod", "--basedir", path, name])

    doing = f"preparing {name} for Rust modules (about 2 minutes)"
    path = cache.step("stock", config, make, doing=doing, gib=0.8, incremental=True)
    return Kernel(path / "vmlinux", path / "lib/modules", path / "objects", variables)


def _arm64() -> Kernel:
    """Its metadata is the installer's, so that a run on arm64 checks that too."""
    version = release().removesuffix(f"-{settings.KERNEL_FLAVOUR}")
    name = f"{version}-{settings.ARM64_FLAVOUR}"
    tools = roots.cross_tools(version)

    def make(path: Path) -> None:
        with apt.archive(settings.BACKPORTS, path, "arm64") as archive:
            archive.unpack(
                [f"linux-{part}-{name}" for part in ("binary-unsigned", "modules")], path
            )
        _in_tools(["depmod", "--basedir", path / "usr", name])

    def prepare(path: Path) -> None:
        env = {"KDIR": f"/usr/src/linux-headers-{name}", "LINUX_SOURCE": str(source())}
        env["MANA_IB_METADATA"] = str(path)
        tree = host.run(sandbox.command(tools, [installer / "mana-ib", "prepare"], env=env))
        (path / "objects").symlink_to(tree.strip())

    installer = settings.CHECKOUT / "installer"
    recipe = (tools.name, (installer / "metadata.sh").read_bytes())
    doing = f"preparing {name} for Rust modules (about 2 minutes)"
    metadata = cache.step("metadata-arm64", recipe, prepare, doing=doing, gib=0.5)
    path = cache.step("linux-arm64", name, make, doing=f"fetching Linux {name}", gib=1)
    modules = path / "usr/lib/modules"
    return Kernel(modules / name / "vmlinuz.unsigned", modules, metadata / "objects", (), tools)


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

    doing = "building the debug kernel (about 35 CPU-minutes)"
    inputs = (_packages().name, sorted(wanted), partial)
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
