# SPDX-License-Identifier: GPL-2.0
"""A guest's file systems, served by virtiofsd, so that no image has to be made.

`root` is a folder of the guest's own with a Debian /usr in it, and the guest caches it for good.
`host` holds what may change under the guest: the shared folder, the checkout and the cache.
"""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from . import build, cache, kernel, roots, sandbox
from .process import Process
from .settings import CHECKOUT
from .setup import Setup

TAGS = ("root", "host")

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
    debian = setup.system or roots.guest(setup.userland)
    visible = [CHECKOUT, cache.directory(), *_working_directory(), shared]
    root, exports = folder / "root", folder / "host"
    _populate(root, debian, visible)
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
        _virtiofsd(cleanup, root, "always", in_root, None),
        _virtiofsd(cleanup, exports, "auto", in_exports, shared),
    ]


def working_directory() -> Path:
    """Returns where a guest's commands start: the host's working directory, if it sees that."""
    return Path.cwd() if _working_directory() or Path.cwd().is_relative_to(CHECKOUT) else Path("/")


def _working_directory() -> list[Path]:
    """Returns the working directory, unless it is in the checkout or would hide guest files."""
    here = Path.cwd()
    system = ("dev", "etc", "proc", "run", "sys", "usr")
    if here.is_relative_to(CHECKOUT) or len(here.parts) <= 2 or here.parts[1] in system:
        return []
    return [here]


def _populate(root: Path, debian: Path, visible: list[Path]) -> None:
    for name in ("dev", "dev-links", "host", "mnt", "proc", "root", "run", "sys", "tmp", "var/lib"):
        (root / name).mkdir(parents=True)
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
    cleanup: ExitStack, tree: Path, caching: str, binds: Mapping[Path, Path], writable: Path | None
) -> Process:
    socket = tree.with_suffix(".sock")
    argv = [
        *("/usr/libexec/virtiofsd", f"--shared-dir={tree}", f"--socket-path={socket}"),
        *(f"--cache={caching}", "--no-announce-submounts", "--inode-file-handles=never"),
        # It is in a sandbox already, and could not make its own without privilege.
        "--sandbox=none",
    ]
    mounts = [sandbox.Mount(path, inside, path == writable) for inside, path in binds.items()]
    command = sandbox.command(roots.tools(), argv, mounts)
    process = Process("virtiofsd", command, tree.with_suffix(".log"))
    cleanup.callback(process.stop)
    process.wait_for_socket(socket)
    return process
