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

from . import cache, host
from .host import Argv, BenchError
from .settings import CHECKOUT

_MERGED = ("bin", "sbin", "lib", "lib64")
_FROM_ROOT = (*_MERGED, "usr", "etc", "dev", "proc")


def command(
    root: Path,
    argv: Argv,
    *,
    read_only: Iterable[Path] = (),
    binds: Mapping[str, Path] | None = None,
    env: Mapping[str, str] | None = None,
) -> Argv:
    """Returns the command line that runs `argv` in `root`.

    `read_only` protects host folders, and `binds` shows host folders, writable, at other paths.
    """
    line: list[str | Path] = [*_bubblewrap(root), "--die-with-parent", "--unshare-pid"]
    # Piece by piece, which leaves room for a checkout under /usr/src or /usr/local.
    for part in (root / "etc", *root.glob("usr/*"), *root.glob("usr/src/*")):
        if part.name not in ("src", "local"):
            line += ["--ro-bind", part, "/" / part.relative_to(root)]
    for name in _MERGED:
        line += ["--symlink", f"usr/{name}", f"/{name}"]
    line += ["--proc", "/proc", "--dev", "/dev", "--dev-bind-try", "/dev/kvm", "/dev/kvm"]

    shared = [path for path in Path("/").iterdir() if path.name not in _FROM_ROOT]
    for path in (*shared, CHECKOUT):
        if path.is_dir() and os.access(path, os.X_OK):
            line += ["--bind", path, path]
    for path in read_only:
        line += ["--ro-bind", path, path]
    # Last, in case it lies in a folder that was just protected.
    line += ["--bind", cache.directory(), cache.directory()]
    for inside, path in (binds or {}).items():
        line += ["--bind", path, inside]

    # The host's compilers, flags and make options must not reach a kernel build.
    line.append("--clearenv")
    basics = {"PATH": "/usr/bin:/usr/sbin", "HOME": "/tmp", "LANG": "C.UTF-8"}
    for name, value in {**basics, "TERM": os.environ.get("TERM", "dumb"), **(env or {})}.items():
        line += ["--setenv", name, value]
    return [*line, "--", *argv]


@functools.cache
def _bubblewrap(root: Path) -> Argv:
    """Prefers the host's bubblewrap, which its security policy may know, to that in `root`."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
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
