# SPDX-License-Identifier: GPL-2.0
"""Debian systems that dpkg has really installed, unlike the bench's unpacked roots."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness import apt, cache, host, kernel, sandbox
from harness.host import BenchError
from harness.settings import BACKPORTS, CHECKOUT, KERNEL_SERIES

_MINIMAL = ["?essential", "apt", "bubblewrap", "fakeroot", "mawk"]
_SOURCE = f"linux-source-{KERNEL_SERIES}"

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


def relations(field: str) -> list[str]:
    """Returns the names of the packages in a field of debian/control."""
    control = (CHECKOUT / "debian/control").read_text()
    (value,) = re.findall(rf"^{field}:(.*(?:\n .*)*)", control, re.MULTILINE)
    value = value.replace("${misc:Depends}", "dkms")
    return sorted({relation.split()[0] for relation in value.split(",") if relation.strip()})


def vm() -> Path:
    """Returns a system with the bench's kernel, and of build tools only the package's Depends."""
    parts = [f"linux-{part}-{kernel.release()}" for part in ("headers", "modules")]
    wanted = [*parts, *relations("Depends"), *relations("Recommends")]
    wanted += ["git", "iproute2", "rsync", "udev"]
    return _install("install-vm", wanted, gib=3)


def packager() -> Path:
    """Returns a system that can build and check the package."""
    wanted = [*relations("Build-Depends"), "build-essential", "lintian"]
    return _install("install-packager", wanted, gib=1.2)


def _install(name: str, packages: Sequence[str], gib: float) -> Path:
    def make(path: Path) -> None:
        root, minimal, wanted = path / "root", path / "root/minimal", path / "root/wanted"
        root.mkdir()
        with apt.archive(BACKPORTS, path) as archive:
            archive.download(_MINIMAL, minimal)
            archive.download([*_MINIMAL, *_of_the_bench_kernel(archive, packages)], wanted)
        for deb in minimal.iterdir():
            host.run(["dpkg-deb", "--extract", deb, root])
            (wanted / deb.name).unlink(missing_ok=True)
        host.run(sandbox.as_system(root, ["bash", "-c", _BOOTSTRAP]))
        shutil.rmtree(minimal)
        shutil.rmtree(wanted)

    inputs = (BACKPORTS, _MINIMAL, sorted(packages), _BOOTSTRAP)
    return cache.step(name, inputs, make, doing=f"installing Debian for {name}", gib=gib) / "root"


def _of_the_bench_kernel(archive: apt.Archive, packages: Sequence[str]) -> list[str]:
    """Pins the kernel's packages, and what they need from backports."""
    if _SOURCE not in packages:
        return list(packages)
    found = archive.versions(re.escape(f"linux-headers-{kernel.release()}"))
    if not found:
        raise BenchError(f"{BACKPORTS} no longer has {kernel.release()}", "make distclean")
    version = found[0][1]
    pinned = [f"{name}={version}" if name.startswith("linux-") else name for name in packages]
    return [*pinned, f"linux-base/{BACKPORTS}"]
