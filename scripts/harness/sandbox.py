# SPDX-License-Identifier: GPL-2.0
"""Runs commands inside a Debian root, with bubblewrap.

The root supplies /usr and /etc. The host's other folders keep their paths, so file names in
messages are valid outside. Mounts and processes are in private namespaces, which end with the
calling thread.
"""

import functools
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from . import cache, host
from .host import Argv, BenchError
from .settings import CHECKOUT

MERGED_INTO_USR = ("bin", "sbin", "lib", "lib64")
_FROM_ROOT = (*MERGED_INTO_USR, "usr", "etc", "dev", "proc")


class Mount(NamedTuple):
    """A host folder, and where a sandbox sees it."""

    source: Path
    target: Path
    writable: bool


def usr_parts(root: Path) -> dict[Path, Path]:
    """Returns the pieces of a root's /usr, which leave room for a checkout in /usr/src."""
    parts = (*root.glob("usr/*"), *root.glob("usr/src/*"))
    return {part.relative_to(root): part for part in parts if part.name not in ("src", "local")}


def command(
    root: Path, argv: Argv, mounts: Iterable[Mount] = (), env: Mapping[str, str] | None = None
) -> Argv:
    """Returns the command line that runs `argv` in `root`, with further `mounts` on top."""
    line: list[str | Path] = [*_bubblewrap(root), "--die-with-parent", "--unshare-pid"]
    for inside, part in {Path("etc"): root / "etc", **usr_parts(root)}.items():
        line += ["--ro-bind", part, "/" / inside]
    for name in MERGED_INTO_USR:
        line += ["--symlink", f"usr/{name}", f"/{name}"]
    line += ["--proc", "/proc", "--dev", "/dev", "--dev-bind-try", "/dev/kvm", "/dev/kvm"]

    shared = [path for path in Path("/").iterdir() if path.name not in _FROM_ROOT]
    for path in (*shared, CHECKOUT, cache.directory()):
        if path.is_dir() and os.access(path, os.X_OK):
            line += ["--bind", path, path]
    for source, target, writable in mounts:
        line += ["--bind" if writable else "--ro-bind", source, target]

    # The host's compilers, flags and make options must not reach a kernel build.
    line.append("--clearenv")
    basics = {"PATH": "/usr/bin:/usr/sbin", "HOME": "/tmp", "LANG": "C.UTF-8"}
    # Process ids repeat between sandboxes, and make names its temporary files after them.
    basics |= {"TMPDIR": "/dev/shm", "TERM": os.environ.get("TERM", "dumb")}
    for name, value in {**basics, **(env or {})}.items():
        line += ["--setenv", name, value]
    return [*line, "--", *argv]


def as_system(root: Path, argv: Argv, mounts: Iterable[Mount] = (), uid: int = 0) -> Argv:
    """Returns the command line that runs `argv` with `root` as a writable /, and no network.

    Of the host it sees only `mounts`. Its user, `uid`, is the only one that exists.
    """
    line: list[str | Path] = [*_bubblewrap(root), "--die-with-parent", "--unshare-all"]
    line += ["--unshare-user", "--uid", str(uid), "--gid", str(uid)]
    line += ["--cap-drop", "ALL"] if uid else ["--cap-add", "CAP_DAC_OVERRIDE"]
    line += ["--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]
    for source, target, writable in mounts:
        line += ["--bind" if writable else "--ro-bind", source, target]
    path = "/usr/local/bin:/usr/bin" if uid else "/usr/local/bin:/usr/sbin:/usr/bin"
    env = {"PATH": path, "HOME": "/home/user" if uid else "/root", "LANG": "C.UTF-8"}
    line.append("--clearenv")
    for name, value in {**env, "DEBIAN_FRONTEND": "noninteractive"}.items():
        line += ["--setenv", name, value]
    return [*line, "--", *argv]


@functools.cache
def _bubblewrap(root: Path) -> Argv:
    """Prefers the host's bubblewrap, which its security policy may know, to that in `root`."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader: Argv = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    installed = shutil.which("bwrap")
    bwrap: Argv = [installed] if installed else [*loader, root / "usr/bin/bwrap"]
    try:
        host.run([*bwrap, "--unshare-pid", "--bind", "/", "/", "--proc", "/proc", "--", "true"])
    except BenchError as error:
        reason = str(error).splitlines()[-1]
        raise BenchError(f"cannot make a private namespace: {reason}", namespace_cure()) from None
    return bwrap


def namespace_cure(sysctl: Path = Path("/proc/sys")) -> str:
    """Names the setting that keeps this user from making namespaces."""
    for name, forbids, allows in (
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("user.max_user_namespaces", "0", "1024"),
    ):
        setting = sysctl / name.replace(".", "/")
        if setting.exists() and setting.read_text().strip() == forbids:
            return f"sudo sysctl {name}={allows}"
    return "run the bench outside any container or chroot, or in a privileged container"
