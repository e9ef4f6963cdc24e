# SPDX-License-Identifier: GPL-2.0
"""The cache, which all checkouts and concurrent runs share.

Each step has a folder named after its inputs. A finished step never changes, so a new recipe
takes nothing away from a running guest.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .host import BenchError, progress
from .settings import CHECKOUT

GIB = 1 << 30
_DIGEST_LENGTH = 10
_FINISHED = ".finished"
# Not the cache or TMPDIR, which may be too long for the name of a socket.
_RUNS = Path("/tmp")


def directory() -> Path:
    """Returns the cache's folder."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("MANA_IB_CACHE") or base / "mana_ib").resolve()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BenchError(
            f"cannot make the cache {path}: {error.strerror}",
            "set MANA_IB_CACHE to a folder that you can write",
        ) from None
    return path


def digest(*inputs: object) -> str:
    """Returns a short name for `inputs`."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:_DIGEST_LENGTH]


def output(name: str) -> Path:
    """Returns a folder for incremental build output of this checkout."""
    path = directory() / "build" / f"{CHECKOUT.name}-{digest(str(CHECKOUT))}" / name
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other runs away from `path`. The lock ends with its process."""
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"waiting for another run to finish {path.name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def running() -> list[Path]:
    """Returns the folders of this user's runs, and removes those of runs that were killed."""
    folders = []
    for marker in _RUNS.glob("mana_ib-*/in-use"):
        with suppress(OSError), marker.open() as lock:
            if marker.parent.lstat().st_uid != os.getuid():
                continue
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                folders.append(marker.parent)
            else:
                shutil.rmtree(marker.parent)
    return folders


@contextmanager
def run_folder() -> Iterator[Path]:
    """Gives a run a folder for its sockets and logs."""
    running()
    with tempfile.TemporaryDirectory(
        prefix="mana_ib-", dir=_RUNS, ignore_cleanup_errors=True
    ) as name:
        folder = Path(name)
        with (folder / "starting").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "starting").rename(folder / "in-use")
            yield folder


def step(
    name: str,
    inputs: object,
    make: Callable[[Path], None],
    *,
    doing: str,
    gib: float = 0.1,
    incremental: bool = False,
) -> Path:
    """Returns the folder that `make` fills from `inputs`, calling it only if none is finished.

    After an interruption `make` gets an empty folder again or, if `incremental`, what it left.
    """
    path = directory() / f"{name}-{digest(inputs)}"
    finished = path / _FINISHED
    if finished.exists():
        return path
    with locked(path):
        if finished.exists():
            return path
        if path.exists() and not incremental:
            shutil.rmtree(path)
        _require_space(gib, doing)
        path.mkdir(exist_ok=True)
        progress(f"{doing} ...")
        start = time.monotonic()
        make(path)
        finished.touch()
        progress(f"{doing}: done in {time.monotonic() - start:.0f} s")
    return path


def clear() -> None:
    """Removes the steps and all build output, but nothing else that the folder may hold."""
    for lock in directory().glob(f"*-{'[0-9a-f]' * _DIGEST_LENGTH}.lock"):
        path = lock.with_suffix("")
        with locked(path):
            (path / _FINISHED).unlink(missing_ok=True)
            for folder in (path, path.with_suffix(".apt")):
                shutil.rmtree(folder, ignore_errors=True)
    for folder in directory().glob(f"build/*-{'[0-9a-f]' * _DIGEST_LENGTH}"):
        shutil.rmtree(folder)


def _require_space(gib: float, doing: str) -> None:
    free = shutil.disk_usage(directory()).free / GIB
    if free < gib:
        raise BenchError(
            f"too little disk: {doing} needs {gib:.1f} GiB, and {directory()} has {free:.1f}",
            "free some space, or set MANA_IB_CACHE to a folder on a larger disk",
        )
