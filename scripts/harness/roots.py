# SPDX-License-Identifier: GPL-2.0
"""The Debian roots: one of build tools, one of linters, and the guests' userlands.

Packages are unpacked, not installed. That is several times quicker and needs neither root nor
subordinate user ids; `_configure` does the little that we need of the maintainer scripts.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

from . import apt, cache, host, sandbox
from .settings import BACKPORTS, EXPERIMENTAL, STABLE, TESTING, UNSTABLE, Userland

_BASE = ["?essential", "bubblewrap", "mawk", "python3"]

_TOOLS = [
    *("bc", "bison", "cpio", "flex", "gcc", "kmod", "libc6-dev", "libssl-dev", "make", "pahole"),
    *("perl", "xz-utils", "zstd", "virtiofsd"),
    *("bindgen", "cargo", "clang", "lld", "llvm", "rust-clippy", "rust-src", "rustc", "rustfmt"),
    *(f"qemu-system-{part}/{BACKPORTS}" for part in ("x86", "common", "data")),
    # That QEMU needs newer firmware and a newer elfutils.
    *(f"{name}/{BACKPORTS}" for name in ("seabios", "libdw-dev", "libdw1t64", "libelf-dev")),
]

_COMPILERS = [
    *("bindgen", "gcc", "kmod", "libc6-dev", "make", "pahole", "rust-src", "rustc", "rustfmt"),
    "xz-utils",
]

_CROSS_TOOLS = [
    *("bindgen", "gcc-aarch64-linux-gnu", "kmod", "libc6-dev-arm64-cross", "make", "rust-src"),
    *("pahole", "rustc", "rustfmt", "xz-utils"),
    *(f"qemu-system-{part}/{BACKPORTS}" for part in ("arm", "common", "data")),
    *(f"{name}/{BACKPORTS}" for name in ("libdw1t64", "libelf1t64")),
]

_LINTERS = ["mypy", "python3-pytest", "ruff", "shellcheck"]

_GUEST = [
    *("ethtool", "iproute2", "iputils-ping", "kmod", "mount", "netbase", "pciutils", "procps"),
    *("ibverbs-providers", "ibverbs-utils", "perftest", "rdma-core", "rdmacm-utils", "strace"),
    *("libc6-dev", "libibumad-dev", "libibverbs-dev", "librdmacm-dev"),
]
_GUEST_WORKLOADS = [
    *("dpdk-dev", "python3-pyverbs"),
    *("e2fsprogs", "fio", "nfs-kernel-server", "nvme-cli"),
    *("ksmbd-tools", "open-iscsi"),
    *("linux-perf", "trace-cmd"),
]

# Links that update-alternatives would make.
_ALTERNATIVES = {"awk": "mawk", "cc": "gcc", "which": "which.debianutils"}

# DPDK loads every driver in its plug-in folder, which takes long under emulation.
_DPDK_PLUGINS = ("bus_pci", "bus_vdev", "mempool_ring", "net_af_packet", "net_mana")


def tools() -> Path:
    """Returns the root with the kernel's compilers and QEMU."""
    return _root("tools", BACKPORTS, _TOOLS, gib=3)


def compilers(suite: str, gcc: str, rustc: str) -> Path:
    """Returns a root that builds modules for a kernel of `suite`, which `gcc` and `rustc` built."""
    # Experimental's kernels are built in unstable.
    suite = UNSTABLE if suite == EXPERIMENTAL else suite
    # A suite has one rustc at a time, so a kernel from a newer one needs a new root.
    return _root(f"rustc-{rustc.split()[1]}", suite, [*_COMPILERS, gcc], gib=2)


def cross_tools() -> Path:
    """Returns the root with compilers and QEMU for arm64."""
    native, foreign = [*_BASE, *_CROSS_TOOLS], ["libstd-rust-dev"]

    def make(root: Path) -> None:
        with apt.archive(BACKPORTS, root) as archive:
            archive.unpack_with_dependencies(native, root)
        with apt.archive(BACKPORTS, root, "arm64") as archive:
            archive.unpack(foreign, root)
        _configure(root)

    doing = "making the root of tools for arm64"
    return cache.step("tools-arm64", (native, foreign), make, doing=doing, gib=2.5)


def uefi() -> Path:
    """Returns the root with UEFI firmware, and a tool that puts keys in its variables."""
    return _root("uefi", STABLE, ["ovmf", "python3-virt-firmware"], gib=0.4)


def linters() -> Path:
    """Returns the root with the linters for Python and shell."""
    return _root("linters", TESTING, _LINTERS, gib=0.6)


def pytest() -> Path:
    """Returns a folder with pytest for the host's Python. These packages are pure Python."""
    names = ("execnet", "iniconfig", "packaging", "pluggy", "pytest", "pytest-xdist")
    packages = [f"python3-{name}" for name in names]

    def make(path: Path) -> None:
        with apt.archive(STABLE, path) as archive:
            archive.unpack(packages, path)

    path = cache.step("pytest", (STABLE, packages), make, doing="fetching pytest")
    return path / "usr/lib/python3/dist-packages"


def guest(userland: Userland) -> Path:
    """Returns the root that a guest runs."""
    if userland == "old":
        return _root("guest-old", STABLE, _GUEST, gib=0.6)
    if userland == "arm64":
        return _root("guest-arm64", TESTING, _GUEST, gib=0.6, arch="arm64")
    return _root("guest-new", TESTING, _GUEST + _GUEST_WORKLOADS, gib=1.5)


def _root(name: str, suite: str, packages: Sequence[str], gib: float, arch: str = "amd64") -> Path:
    def make(root: Path) -> None:
        with apt.archive(suite, root, arch) as archive:
            archive.unpack_with_dependencies([*_BASE, *packages], root)
        _configure(root, runs_here=arch == "amd64")

    inputs = (suite, sorted([*_BASE, *packages]), _ALTERNATIVES, _DPDK_PLUGINS)
    return cache.step(name, inputs, make, doing=f"making the {name} root from {suite}", gib=gib)


def _configure(root: Path, *, runs_here: bool = True) -> None:
    for name, target in _ALTERNATIVES.items():
        link = root / "usr/bin" / name
        if link.with_name(target).exists() and not link.exists():
            link.symlink_to(target)
    for name in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
    (root / "usr/lib/modules").mkdir(exist_ok=True)

    # A setuid program would run as the user who unpacked it, not as root.
    host.run(["find", root, "-type", "f", "-perm", "/6000", "-exec", "chmod", "ug-s", "{}", "+"])

    # The rest only saves time.
    if not runs_here:
        return

    libraries = root / "usr/lib/x86_64-linux-gnu"
    for plugin in list(libraries.glob("dpdk/pmds-*/librte_*")):
        if plugin.name.removeprefix("librte_").split(".")[0] not in _DPDK_PLUGINS:
            plugin.replace(libraries / plugin.name)

    script = "ldconfig -X -i && python3 -m compileall -qq -j0 /usr/lib/python3*"
    mounts = [sandbox.Mount(root / name, Path("/", name), True) for name in ("etc", "usr/lib")]
    host.run(sandbox.command(root, ["sh", "-c", script], mounts))
