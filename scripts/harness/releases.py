# SPDX-License-Identifier: GPL-2.0
"""The kernel releases that Debian offers, and their packages."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from . import apt, cache
from .host import BenchError
from .settings import KERNEL_FLAVOUR, KERNEL_SERIES, KERNEL_SUITES

PackageList = list[tuple[str, str]]
"""The name and version of each package of an archive."""

_UPSTREAM = re.compile(r"(\d+)\.(\d+)(?:\.(\d+))?(?:~rc(\d+))?")
_FINAL = 1000
"""Sorts a release after its release candidates."""


@dataclass(frozen=True)
class Release:
    """One build of Linux by Debian."""

    suite: str
    abi: str
    """`uname -r` without the flavour, such as 7.3.4+deb13."""
    version: str
    """The version of its packages, such as 7.3.4-1~bpo13+1."""

    @property
    def name(self) -> str:
        """The upstream version, such as 7.3.4 or 7.3-rc7."""
        return self.version.partition("-")[0].replace("~", "-")

    def uname(self, flavour: str = KERNEL_FLAVOUR) -> str:
        """Returns `uname -r`."""
        return f"{self.abi}-{flavour}"

    def source_package(self) -> str:
        """Returns the package with the source tarball."""
        major, minor, *_ = _sort_key(self.version)
        return f"linux-source-{major}.{minor}"

    def flavour_packages(self, flavour: str = KERNEL_FLAVOUR) -> list[str]:
        """Returns the packages with a flavour's signed image, its modules and its headers."""
        parts = ("base", "binary", "modules", "headers")
        return [f"linux-{part}-{self.uname(flavour)}" for part in parts]

    def build_packages(self) -> list[str]:
        """Returns the packages that the headers of every flavour need."""
        return [f"linux-headers-{self.abi}-common", f"linux-kbuild-{self.abi}"]

    def pinned(self, *packages: str) -> list[str]:
        """Returns what apt takes for this release's version of `packages`."""
        return [f"{package}={self.version}" for package in packages]


def complete(suite: str, available: PackageList) -> list[Release]:
    """Returns the releases from `KERNEL_SERIES` on that have all their packages, oldest first."""
    headers = re.compile(rf"linux-headers-(\d[^-]*)-{KERNEL_FLAVOUR}")
    found = {Release(suite, m[1], v) for name, v in available if (m := headers.fullmatch(name))}

    def is_complete(release: Release) -> bool:
        needed = [*release.flavour_packages(), *release.build_packages(), release.source_package()]
        return all((name, release.version) in available for name in needed)

    recent = [r for r in found if _sort_key(r.version)[:2] >= _sort_key(KERNEL_SERIES)[:2]]
    return sorted(filter(is_complete, recent), key=lambda release: _sort_key(release.version))


def by_preference(suite: str, available: PackageList) -> list[Release]:
    """Returns the release of the meta-package, which users get, and then the rest, newest first."""
    meta_package = f"linux-image-{KERNEL_FLAVOUR}"
    newest_first = reversed(complete(suite, available))
    return sorted(newest_first, key=lambda r: (meta_package, r.version) not in available)


def package_list(suite: str) -> PackageList:
    """Asks the archive for the kernel packages of `suite`."""
    state = cache.output("archives") / suite
    with cache.locked(state), apt.archive(suite, state) as archive:
        return archive.versions(rf"linux-(.*-({KERNEL_FLAVOUR}|common)|(kbuild|source)-.*)")


def offered() -> Iterator[Release]:
    """Yields the releases of each of `KERNEL_SUITES`."""
    for suite in KERNEL_SUITES:
        yield from complete(suite, package_list(suite))


def named(name: str) -> Release:
    """Finds a release by its upstream version, its `uname -r` or the version of its packages."""

    def find(path: Path) -> None:
        others = []
        for release in offered():
            if name in (release.name, release.uname(), release.version):
                (path / "release.json").write_text(json.dumps(asdict(release)))
                return
            others.append(release.name)
        raise BenchError(
            f"Debian offers no {KERNEL_FLAVOUR} kernel {name} that the bench can use",
            f"pick one of {', '.join(others)}; `make distclean` picks the default kernel anew",
        )

    path = cache.step("release", name, find, doing=f"looking for Linux {name}")
    return Release(**json.loads((path / "release.json").read_text()))


def _sort_key(version: str) -> tuple[int, ...]:
    upstream = _UPSTREAM.match(version)
    if not upstream:
        raise BenchError(f"{version} is not the version of a kernel")
    major, minor, patch, candidate = upstream.groups()
    revision = map(int, re.findall(r"\d+", version[upstream.end() :]))
    return (int(major), int(minor), int(patch or 0), int(candidate or _FINAL), *revision)
