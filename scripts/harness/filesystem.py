# SPDX-License-Identifier: GPL-2.0
"""A guest's file systems, served by virtiofsd, so that no image has to be made.

`root` is a folder of the guest's own with a Debian /usr in it, and the guest caches it for good.
`host` holds what may change under the guest: the shared folder, the checkout and the cache.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from . import accounts, build, cache, kernel, roots, sandbox
from .process import Process
from .settings import CHECKOUT
from .setup import Setup

TAGS = ("root", "host")

_SYSTEM = ("dev", "etc", "host", "proc", "run", "sys", "usr")

_FSTAB = """\
proc /proc proc defaults
devtmpfs /dev devtmpfs defaults
sysfs /sys sysfs defaults
debugfs /sys/kernel/debug debugfs defaults
devpts /dev/pts devpts X-mount.mkdir
tmpfs /dev/shm tmpfs X-mount.mkdir
tmpfs /run tmpfs mode=755
tmpfs /tmp tmpfs defaults
host /host virtiofs defaults
"""


def serve(cleanup: ExitStack, folder: Path, setup: Setup, shared: Path) -> list[Process]:
    """Starts a server for each of `TAGS`, at `folder`/TAG.sock."""
    debian = setup.system or roots.guest(setup.userland, setup.packages)
    here = working_directory()
    writable = [shared, here] if here and setup.writable else [shared]
    # A folder of the checkout needs a mount of its own only to be writable.
    own = [here] if here and (setup.writable or not here.is_relative_to(CHECKOUT)) else []
    visible = list(dict.fromkeys([CHECKOUT, cache.directory(), *own, shared]))
    root, exports = folder / "root", folder / "host"
    _populate(root, debian, visible)
    if not setup.system:
        accounts.write(root / "etc", setup.guests)
    shutil.copy(build.agent(arm64=setup.arm64), root)
    exports.mkdir()

    in_root = {root / inside: part for inside, part in sandbox.usr_parts(debian).items()}
    if setup.system:
        states = [state for state in ("var/lib/dkms", "var/lib/dpkg") if (debian / state).exists()]
        in_root |= {root / state: debian / state for state in states}
    else:
        in_root[root / "usr/lib/modules"] = kernel.get(setup.kernel).modules
    in_exports = {exports / str(index): path for index, path in enumerate(visible)}
    return [
        _virtiofsd(cleanup, root, ["--cache=always"], in_root, []),
        _virtiofsd(cleanup, exports, ["--cache=auto", *_owned_by_user()], in_exports, writable),
    ]


def working_directory() -> Path | None:
    """Returns the host's working directory, unless it would hide the guest's own files."""
    here = Path.cwd()
    top = here.parts[1] if here.parent != here else "usr"
    hides = top in _SYSTEM or str(here) in ("/root", "/tmp", "/var", "/var/lib", "/var/tmp")
    return None if hides and not here.is_relative_to(CHECKOUT) else here


def _owned_by_user() -> list[str]:
    """Options with which the guest's ordinary user owns what the host's user does."""
    return [
        f"--translate-{kind}={mapping}"
        for kind, own in (("uid", os.getuid()), ("gid", os.getgid()))
        for mapping in (f"host:{own}:{accounts.UID}:1", f"squash-guest:0:{own}:{2**32 - 1}")
    ]


def _populate(root: Path, debian: Path, visible: list[Path]) -> None:
    for name in ("dev", "dev-links", "host", "mnt", "proc", "root", "run", "sys", "tmp", "var/lib"):
        (root / name).mkdir(parents=True)
    # bubblewrap would make these for their owner alone, and so would a strict umask.
    for name in ("", "usr", "usr/src"):
        (root / name).mkdir(exist_ok=True)
        (root / name).chmod(0o755)
    links = {name: f"usr/{name}" for name in sandbox.MERGED_INTO_USR}
    links |= {"var/run": "/run", "var/tmp": "/tmp", "dev-links/fd": "/proc/self/fd"}
    links |= {f"dev-links/std{name}": f"fd/{fd}" for fd, name in enumerate(("in", "out", "err"))}
    for name, target in links.items():
        (root / name).symlink_to(target)
    shutil.copytree(debian / "etc", root / "etc", symlinks=True)
    (root / "etc/modprobe.d").mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("in_guest") / "init", root)

    # Outer folders first, so that they hide no inner one.
    binds = sorted((str(path).replace(" ", r"\040"), index) for index, path in enumerate(visible))
    fstab = "".join(f"/host/{index} {path} none bind,X-mount.mkdir\n" for path, index in binds)
    (root / "etc/fstab").write_text(_FSTAB + fstab)


def _virtiofsd(
    cleanup: ExitStack,
    tree: Path,
    options: Sequence[str],
    binds: Mapping[Path, Path],
    writable: Sequence[Path],
) -> Process:
    socket = tree.with_suffix(".sock")
    argv = [
        *("/usr/libexec/virtiofsd", f"--shared-dir={tree}", f"--socket-path={socket}"),
        *(*options, "--no-announce-submounts", "--inode-file-handles=never"),
        # It is in a sandbox already, and could not make its own without privilege.
        "--sandbox=none",
    ]
    mounts = [sandbox.Mount(path, inside, path in writable) for inside, path in binds.items()]
    command = sandbox.command(roots.tools(), argv, mounts)
    process = Process("virtiofsd", command, tree.with_suffix(".log"))
    cleanup.callback(process.stop)
    process.wait_for_socket(socket)
    return process
