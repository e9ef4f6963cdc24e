# SPDX-License-Identifier: GPL-2.0
"""The Debian roots: one of build tools, one of linters, and the guests' userlands.

Packages are unpacked, not installed. That is several times quicker and needs neither root nor
subordinate user ids; `_configure` does the little that we need of the maintainer scripts.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

from . import apt, cache, host, sandbox
from .host import Argv, BenchError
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
# For a user's own programs: see docs/your-program.md.
_GUEST_TOOLS = ["dropbear-bin", "gcc", "gdb", "openssh-client"]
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
            archive.add_to(native, root)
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


def guest(userland: Userland, packages: Sequence[str] = ()) -> Path:
    """Returns the root that a guest runs, with further Debian `packages`."""
    if userland == "arm64":
        if packages:
            raise BenchError("the arm64 userland cannot have further packages")
        return _root("guest-arm64", TESTING, _GUEST, gib=0.6, arch="arm64")
    if userland == "old":
        suite, base = STABLE, _root("guest-old", STABLE, _GUEST + _GUEST_TOOLS, gib=0.9)
    else:
        everything = _GUEST + _GUEST_TOOLS + _GUEST_WORKLOADS
        suite, base = TESTING, _root("guest-new", TESTING, everything, gib=1.8)
    return _with_packages(base, suite, sorted(set(packages))) if packages else base


def _root(name: str, suite: str, packages: Sequence[str], gib: float, arch: str = "amd64") -> Path:
    def make(root: Path) -> None:
        with apt.archive(suite, root, arch) as archive:
            archive.add_to([*_BASE, *packages], root)
        _configure(root, runs_here=arch == "amd64")

    inputs = (suite, sorted([*_BASE, *packages]), _ALTERNATIVES, _DPDK_PLUGINS)
    return cache.step(name, inputs, make, doing=f"making the {name} root from {suite}", gib=gib)


def _with_packages(base: Path, suite: str, packages: Sequence[str]) -> Path:
    def make(root: Path) -> None:
        with apt.archive(suite, root) as archive:
            # apt would take an unknown name as a pattern, or as a package to remove.
            if unknown := sorted(set(packages) - archive.names()):
                raise BenchError(
                    f"Debian {suite} has no package {', '.join(map(repr, unknown))}",
                    "give the names of binary packages from its main section",
                )
            # Unpacking replaces files and does not write to them, so /usr can be hard links.
            host.run(["cp", "--archive", "--link", base / "usr", root])
            others = [path for path in base.glob("[!.]*") if path.name != "usr"]
            host.run(["cp", "--archive", *others, root])
            scripts = archive.add_to(packages, root)
        for script in scripts:
            if b"update-alternatives" in script.read_bytes():
                _register_alternatives(root, script)
        _configure(root)

    doing = f"adding {', '.join(packages)} to the guests"
    return cache.step("guest-packages", (base.name, packages), make, doing=doing, gib=1)


def _register_alternatives(root: Path, postinst: Path) -> None:
    """Runs a maintainer script, without which there would be no `mpirun`, for one."""
    package = postinst.parent.name
    variables = [f"DPKG_MAINTSCRIPT_PACKAGE={package}", "DPKG_MAINTSCRIPT_NAME=postinst"]
    argv: Argv = ["env", *variables, "/" / postinst.relative_to(root), "configure"]
    try:
        host.run(sandbox.as_system(root, argv))
    except BenchError as error:
        host.progress(f"{package} may lack some of its commands: {error}")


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
