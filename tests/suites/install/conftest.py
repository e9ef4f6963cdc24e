# SPDX-License-Identifier: GPL-2.0
"""Each way to install is taken once. A test that changes the result works on a copy."""

import shutil
from collections.abc import Iterator

import pytest

from . import debian, page
from .system import CLONE, SYSTEM_CACHE, USER, USER_CACHE, System, copy_of


@pytest.fixture
def vm() -> Iterator[System]:
    """A system without our driver, and with the source in `CLONE`."""
    with copy_of(debian.vm()) as system:
        system.add_checkout(CLONE)
        yield system


@pytest.fixture(scope="package")
def packager() -> Iterator[System]:
    """A system on which `make deb` has run in `CLONE`."""
    *build, _install = page.commands("As a DKMS package")
    with copy_of(debian.packager(), "packager") as system:
        system.add_checkout(CLONE)
        system.enter(*build)
        yield system


@pytest.fixture(scope="package")
def with_package(packager: System) -> Iterator[System]:
    """A system on which apt has installed the DKMS package."""
    *_build, install = page.commands("As a DKMS package")
    (package,) = packager.path(CLONE).glob("build/*.deb")
    with copy_of(debian.vm(), "with-package") as system:
        system.path(f"{CLONE}/build").mkdir(parents=True)
        shutil.copy(package, system.path(f"{CLONE}/build"))
        with system.with_metadata(SYSTEM_CACHE):
            output = system.enter(install)
        assert "problem:" not in output, output
        yield system


@pytest.fixture(scope="package")
def with_build() -> Iterator[System]:
    """A system on which a user has run `git clone` and `make`."""
    *build, _install = page.commands("From source")
    with copy_of(debian.vm(), "with-build") as system:
        system.add_checkout("/srv/origin")
        system.run(
            """cd /srv/origin && git init --quiet && git add --all
            git -c user.name=test -c user.email=test@example.org commit --quiet --message=Test"""
        )
        system.run(f"git clone file:///srv/origin {CLONE}", uid=USER)
        with system.with_metadata(USER_CACHE):
            system.enter(*build)
        yield system
