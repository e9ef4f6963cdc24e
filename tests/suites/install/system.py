# SPDX-License-Identifier: GPL-2.0
"""A disposable copy of an installed Debian system, and the commands of its administrator."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import cache, host, kernel, sandbox
from harness.job import Result
from harness.settings import CHECKOUT

from . import debian, page

USER = 1000
CLONE = "/home/user/mana_ib"
SYSTEM_CACHE = Path("/var/cache/mana_ib-metadata")
USER_CACHE = Path("/home/user/.cache/mana_ib-metadata")

_UNAME = """#!/bin/sh
[ "$*" = -r ] && exec echo {release}
exec /usr/bin/uname "$@"
"""

# The bench's tree links to headers elsewhere, so the system needs a tree of its own.
_COPY_METADATA = """KDIR=/lib/modules/$(uname -r)/build
    . /srv/installer/kernel.sh
    . /srv/installer/metadata.sh
    tree=/mnt/$(cache_entry)
    link_headers $tree
    cp -R /srv/tree/rust $tree
    cp /srv/tree/scripts/target.json $tree/scripts
"""


class System:
    """A root in which `uname -r` names the bench's kernel."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.mounts: list[sandbox.Mount] = []
        self.write("/usr/local/bin/uname", _UNAME.format(release=kernel.release()), mode=0o755)

    def path(self, inside: str | Path) -> Path:
        """Returns where the host sees a file."""
        return self.root / Path(inside).relative_to("/")

    def write(self, inside: str | Path, text: str, mode: int = 0o644) -> None:
        """Replaces a file, which may be a hard link into the cache."""
        path = self.path(inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
        path.chmod(mode)

    def add_checkout(self, inside: str) -> None:
        """Copies the checkout's files, committed or not."""
        git = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in host.run(git, cwd=CHECKOUT).split("\0"):
            if (CHECKOUT / name).is_file():
                target = self.path(inside) / name
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(CHECKOUT / name, target)

    def run(self, script: str, *, uid: int = 0, check: bool = True) -> Result:
        """Runs a shell script. Its errors are in the result's `stdout` too."""
        command = sandbox.as_system(self.root, ["bash", "-ec", script], self.mounts, uid)
        done = subprocess.run(
            host.tethered(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert not (check and done.returncode), f"`{script}` failed:\n{done.stdout}"
        return Result(done.returncode, done.stdout, "")

    def enter(self, *commands: str) -> str:
        """Runs commands of the docs in `CLONE`, as root only with sudo. Returns their output."""
        self.write("/etc/apt/apt.conf.d/yes", 'APT::Get::Assume-Yes "true";\n')
        self.path(CLONE).mkdir(parents=True, exist_ok=True)
        return "".join(
            self.run(
                f"cd {CLONE}; {page.as_root(command)}",
                uid=0 if command.startswith("sudo ") else USER,
            ).stdout
            for command in commands
        )

    @contextmanager
    def mounting(self, folder: Path, at: Path, *, writable: bool = True) -> Iterator[None]:
        """Shows a folder of the host to the commands that run meanwhile."""
        self.mounts.append(sandbox.Mount(folder, at, writable))
        try:
            yield
        finally:
            self.mounts.pop()

    @contextmanager
    def with_metadata(self, at: Path) -> Iterator[None]:
        """Puts an installer's cache at `at`, with the metadata that it has made for the bench."""
        tree = kernel.get("stock").objects

        def copy(path: Path) -> None:
            with (
                self.mounting(path, Path("/mnt")),
                self.mounting(tree, Path("/srv/tree"), writable=False),
                self.mounting(CHECKOUT / "installer", Path("/srv/installer"), writable=False),
            ):
                self.run(_COPY_METADATA)

        kept = cache.step("install-metadata", str(tree), copy, doing="copying the Rust metadata")
        with self.mounting(kept, at):
            yield


@contextmanager
def copy_of(original: Path, name: str = "scratch") -> Iterator[System]:
    """Makes the system `name` equal to `original`, which is quicker than a copy and its removal."""
    root = cache.output("systems") / name
    rsync = ["rsync", "--archive", "--delete", "--modify-window=-1"]
    # dpkg and depmod replace files in /usr and never write to them, so links will do there.
    usr = [f"--link-dest={original}/usr", f"{original}/usr/", f"{root}/usr"]
    with cache.locked(root):
        for arguments in (["--exclude=/usr", f"{original}/", str(root)], usr):
            host.run(sandbox.command(debian.vm(), [*rsync, *arguments]))
        yield System(root)
