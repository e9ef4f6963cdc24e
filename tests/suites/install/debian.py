# SPDX-License-Identifier: GPL-2.0
"""Debian systems that dpkg has really installed, unlike the bench's unpacked roots."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness import apt, cache, host, kernel, sandbox
from harness.settings import BACKPORTS, CHECKOUT

_MINIMAL = ["?essential", "apt", "bubblewrap", "fakeroot", "mawk"]
_ARCHIVE = "archive"

# Only one user exists in the namespace, so fakeroot has to stand in for chown.
_BOOTSTRAP = """set -ef
    export FAKEROOTDONTTRYCHOWN=1
    printf '%s\\n' force-unsafe-io path-exclude=/usr/share/locale/* \\
        path-exclude=/usr/src/rustc-?.??.?/{compiler,src}/* >/etc/dpkg/dpkg.cfg.d/quick
    echo 'APT::Sandbox::User "root";' >/etc/apt/apt.conf.d/one-user
    printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    ln -s mawk /usr/bin/awk
    ldconfig
    fakeroot-sysv sh -ec '
        dpkg --force-depends --install /minimal/base-passwd_*.deb
        dpkg --force-depends --install /minimal/*.deb
        apt-get install --yes --no-install-recommends /wanted/*.deb'
"""


def relations(field: str, file: str = "debian/control") -> list[str]:
    """Returns the names of the packages in a field of a control file."""
    control = (CHECKOUT / file).read_text()
    (value,) = re.findall(rf"^{field}:(.*(?:\n .*)*)", control, re.MULTILINE)
    value = value.replace("${misc:Depends}", "dkms")
    return sorted(set(re.findall(r"(?:^|,)\s*(\w[^\s,]*)", value)))


def vm() -> Path:
    """Returns a system with the bench's kernel, and of build tools only the package's Depends."""
    parts = [f"linux-{part}-{kernel.release()}" for part in ("headers", "modules")]
    wanted = [*parts, *relations("Depends"), *relations("Recommends")]
    wanted += ["git", "iproute2", "rsync", "udev"]
    return _install("install-vm", wanted, gib=3)


def plain_vm() -> Path:
    """Returns a system with the bench's kernel and no compiler.

    What the binary package depends on and recommends is not installed, but apt offers it.
    """
    # Every Debian installation has adduser. Installing it needs the users that the tests lack.
    wanted = [f"linux-modules-{kernel.release()}", "adduser", "iproute2", "udev"]
    fields = ("Depends", "Recommends")
    offered = [name for field in fields for name in relations(field, "debian/binary/control")]
    return _install("install-plain", wanted, gib=0.6, offered=offered)


def packager() -> Path:
    """Returns a system that can build and check the package."""
    wanted = [*relations("Build-Depends"), "build-essential", "lintian"]
    return _install("install-packager", wanted, gib=1.2)


def _install(name: str, packages: Sequence[str], gib: float, offered: Sequence[str] = ()) -> Path:
    def make(path: Path) -> None:
        root, minimal, wanted = path / "root", path / "root/minimal", path / "root/wanted"
        root.mkdir()
        with apt.archive(BACKPORTS, path) as archive:
            archive.download(_MINIMAL, minimal)
            archive.download([*_MINIMAL, *_of_the_bench_kernel(packages)], wanted)
            if offered:
                archive.download(offered, root / _ARCHIVE)
        for deb in minimal.iterdir():
            host.run(["dpkg-deb", "--extract", deb, root])
            (wanted / deb.name).unlink(missing_ok=True)
        host.run(sandbox.as_system(root, ["bash", "-c", _BOOTSTRAP]))
        shutil.rmtree(minimal)
        shutil.rmtree(wanted)
        if offered:
            _publish(root)

    inputs = (BACKPORTS, _MINIMAL, sorted(packages), _BOOTSTRAP, *offered)
    return cache.step(name, inputs, make, doing=f"installing Debian for {name}", gib=gib) / "root"


def _publish(root: Path) -> None:
    """Makes the packages in `_ARCHIVE` apt's only source."""
    index = [
        f"{host.run(['dpkg-deb', '--field', deb])}Filename: ./{deb.name}\n"
        f"Size: {deb.stat().st_size}\nSHA256: {hashlib.sha256(deb.read_bytes()).hexdigest()}\n"
        for deb in (root / _ARCHIVE).glob("*.deb")
    ]
    (root / _ARCHIVE / "Packages").write_text("\n".join(index))
    (root / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:/{_ARCHIVE} ./\n")
    host.run(sandbox.as_system(root, ["apt-get", "update"]))


def _of_the_bench_kernel(packages: Sequence[str]) -> list[str]:
    """Pins the kernel's packages, and adds what they need from backports."""
    of_kernel = [name for name in packages if name.startswith("linux-")]
    others = [name for name in packages if name not in of_kernel]
    if not of_kernel:
        return others
    return [*others, *kernel.selected().pinned(*of_kernel), f"linux-base/{BACKPORTS}"]
