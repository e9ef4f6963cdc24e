# SPDX-License-Identifier: GPL-2.0
"""The demo's programs on arm64 with 16 KiB pages. Only `make test ARCH=arm64` collects these."""

import pytest

from .test_demo import (  # noqa: F401
    test_pingpong_wakes_on_completion_events,
    test_rping_moves_each_size,
    test_the_demo_passes,
)

pytestmark = pytest.mark.bench(guests=2, kernel="arm64", userland="arm64")


def test_the_guests_are_arm64_with_16_kib_pages(bench):
    for guest in bench.guests:
        assert guest.run("uname -m; getconf PAGESIZE").stdout.split() == ["aarch64", "16384"]
