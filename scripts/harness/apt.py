# SPDX-License-Identifier: GPL-2.0
"""Fetches Debian packages with the host's apt, under a private state and without privilege."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from . import cache, host
from .host import BenchError
from .settings import BACKPORTS, STABLE

_KEYRINGS = Path("usr/share/keyrings")
_NETWORK_CURE = "check the network, or set MANA_IB_MIRROR to the URL of a Debian mirror"


class Archive:
    """Some Debian suites, as apt sees them from a system with nothing installed."""

    def __init__(
        self, state: Path, mirror: str, keyring: Path, suites: Sequence[str], arch: str = "amd64"
    ) -> None:
        self._debs = state / "archives"
        for folder in ("lists/partial", "archives/partial", "empty"):
            (state / folder).mkdir(parents=True, exist_ok=True)
        self._status = state / "status"
        self._status.write_text("")
        (state / "sources.list").write_text(
            "".join(f"deb [signed-by={keyring}] {mirror} {suite} main\n" for suite in suites)
        )
        # Of the host's settings only those for fetching apply, such as proxies. Its hooks must not.
        fetching = host.run(["apt-config", "dump", "--no-empty", "Acquire"])
        fetching = re.sub(r"Acquire::IndexTargets.*\n", "", fetching)
        (state / "apt.conf").write_text(f"""{fetching}
            Dir::Cache "{state}";
            Dir::State "{state}";
            Dir::State::status "{state}/status";
            Dir::Etc::main "/dev/null";
            Dir::Etc::parts "{state}/empty";
            Dir::Etc::preferences "/dev/null";
            Dir::Etc::preferencesparts "{state}/empty";
            Dir::Etc::sourcelist "{state}/sources.list";
            Dir::Etc::sourceparts "{state}/empty";
            Acquire::Languages "none";
            Acquire::Retries "3";
            APT::Architecture "{arch}";
            APT::Architectures {{ "{arch}"; }};
            APT::Install-Recommends "false";
            APT::Sandbox::User "root";
        """)
        self._env = {"APT_CONFIG": str(state / "apt.conf")}
        self._apt_get("update", "--error-on=any")

    def versions(self, pattern: str) -> list[tuple[str, str]]:
        """Returns the name and version of each package whose name matches `pattern`."""
        matching = [name for name in sorted(self.names()) if re.fullmatch(pattern, name)]
        table = host.run(["apt-cache", "madison", *matching], env=self._env) if matching else ""
        return re.findall(r"^ *(\S+) \| +(\S+) \|", table, re.MULTILINE)

    def names(self) -> set[str]:
        """Returns the names of all packages."""
        return set(host.run(["apt-cache", "pkgnames"], env=self._env).split())

    def unpack(self, packages: Iterable[str], into: Path) -> None:
        """Unpacks exactly `packages`."""
        self._apt_get("download", *packages, cwd=self._debs)
        _extract(self._debs, into)

    def add_to(self, packages: Iterable[str], root: Path) -> list[Path]:
        """Unpacks `packages`, and those of their dependencies that earlier calls did not.

        No maintainer script runs. Returns the `postinst` scripts of the new packages.
        """
        records = root / "var/lib/unpacked"
        self._status.write_text(
            "".join(
                f"{control.read_text().strip()}\nStatus: install ok installed\n\n"
                for control in records.glob("*/control")
            )
        )
        self._apt_get("install", "--download-only", "--no-upgrade", "--yes", "--", *packages)
        records.mkdir(parents=True, exist_ok=True)
        added = {records / deb.name.partition("_")[0]: deb for deb in self._debs.glob("*.deb")}
        for record, deb in added.items():
            shutil.rmtree(record, ignore_errors=True)
            host.run(["dpkg-deb", "--control", deb, record])
        _extract(self._debs, root)
        return sorted(script for record in added for script in record.glob("postinst"))

    def download(self, packages: Iterable[str], into: Path) -> None:
        """Fetches the files of `packages` and of all that they depend on."""
        self._apt_get("install", "--download-only", "--yes", *packages)
        into.mkdir(exist_ok=True)
        for deb in self._debs.glob("*.deb"):
            deb.rename(into / deb.name)

    def _apt_get(self, *arguments: str, cwd: Path | None = None) -> None:
        host.run(["apt-get", "-q", *arguments], cwd=cwd, env=self._env, cure=_NETWORK_CURE)


@contextmanager
def archive(suite: str, user: Path, arch: str = "amd64") -> Iterator[Archive]:
    """Opens `suite` for the cache step `user`. Downloads outlive only an interruption."""
    host.require("apt-get", "dpkg-deb")
    origin = cache.step("archive", STABLE, _find_archive, doing="finding Debian's archive")
    mirror = os.environ.get("MANA_IB_MIRROR") or (origin / "mirror").read_text()
    state = user.with_name(f"{user.name}.apt") / arch
    suites = [STABLE, BACKPORTS] if suite == BACKPORTS else [suite]
    yield Archive(state, mirror, _keyring(origin), suites, arch)
    shutil.rmtree(state.parent)


def _extract(debs: Path, into: Path) -> None:
    def extract(deb: Path) -> None:
        host.run(["dpkg-deb", "--extract", deb, into])

    into.mkdir(exist_ok=True)
    files = sorted(debs.glob("*.deb"), key=lambda deb: -deb.stat().st_size)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(extract, files))
    for deb in files:
        deb.unlink()


def _keyring(root: Path) -> Path:
    """Returns where Debian's keyring is under `root`. apt wants the older of its two names."""
    return root / _KEYRINGS / "debian-archive-keyring.gpg"


def _find_archive(path: Path) -> None:
    """Records a mirror and Debian's current keys, trusting only what the host's apt trusts."""
    scratch = path / "scratch"
    scratch.mkdir()
    mirror = os.environ.get("MANA_IB_MIRROR") or _host_mirror() or _default_mirror(scratch)
    (path / "mirror").write_text(mirror)

    keyring = _keyring(Path("/"))
    if not keyring.exists():
        keyring = _keyring(_host_package("debian-archive-keyring", scratch))
    # The host's keys may predate the testing suite's, but they vouch for the stable keyring.
    Archive(scratch / "apt", mirror, keyring, [STABLE]).unpack(["debian-archive-keyring"], path)
    shutil.rmtree(scratch)


def _host_mirror() -> str | None:
    query = ["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    return next(iter(host.run(["apt-get", *query]).split()), None)


def _default_mirror(scratch: Path) -> str:
    debootstrap = _host_package("debootstrap", scratch) / "usr/sbin/debootstrap"
    default = re.search(r'^DEF_MIRROR="(.+)"', debootstrap.read_text(), re.MULTILINE)
    if not default:
        raise BenchError("this host knows no Debian mirror", "set MANA_IB_MIRROR to the URL of one")
    return default[1]


def _host_package(name: str, scratch: Path) -> Path:
    """Unpacks a package of the host's own distribution, without installing it."""
    try:
        host.run(["apt-get", "download", name], cwd=scratch)
    except BenchError:
        # The host's package lists are missing or stale, and only root could renew them.
        (scratch / "lists/partial").mkdir(parents=True, exist_ok=True)
        apt_get = ["apt-get", f"-oDir::State::lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        cure = f"make `apt-get download {name}` work; Ubuntu needs its universe component"
        host.run([*apt_get, "update"], cure=cure)
        host.run([*apt_get, "download", name], cwd=scratch, cure=cure)
    _extract(scratch, scratch / name)
    return scratch / name
