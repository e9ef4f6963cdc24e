# SPDX-License-Identifier: GPL-2.0
"""Each way to install is taken once. A test that changes the result works on a copy."""

import shutil
from collections.abc import Iterator

import pytest

from tests.suites.install import debian
from tests.suites.install.system import CLONE, SYSTEM_CACHE, USER, USER_CACHE, System, copy_of


@pytest.fixture
def vm() -> Iterator[System]:
    """A system without our driver, and with the source in `CLONE`."""
    with copy_of(debian.vm()) as system:
        system.add_checkout(CLONE)
        yield system


@pytest.fixture(scope="package")
def packager() -> Iterator[System]:
    """A system on which `make deb` has run in `CLONE`."""
    with copy_of(debian.packager(), "packager") as system:
        system.add_checkout(CLONE)
        system.run(f"make -C {CLONE} deb", uid=USER)
        yield system


@pytest.fixture(scope="package")
def with_package(packager: System) -> Iterator[System]:
    """A system on which apt has installed the package."""
    (package,) = packager.path(CLONE).glob("build/*.deb")
    with copy_of(debian.vm(), "with-package") as system:
        shutil.copy(package, system.path("/tmp/package.deb"))
        with system.keeping_metadata(SYSTEM_CACHE):
            output = system.run("apt-get install --yes /tmp/package.deb").stdout
        assert "problem:" not in output, output
        yield system


@pytest.fixture(scope="package")
def with_build() -> Iterator[System]:
    """A system on which a user has run `git clone` and `make`."""
    with copy_of(debian.vm(), "with-build") as system:
        system.add_checkout("/srv/origin")
        system.run(
            """cd /srv/origin && git init --quiet && git add --all
            git -c user.name=test -c user.email=test@example.org commit --quiet --message=Test"""
        )
        with system.keeping_metadata(USER_CACHE):
            system.run(f"git clone file:///srv/origin {CLONE} && cd {CLONE} && make", uid=USER)
        yield system
