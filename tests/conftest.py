# SPDX-License-Identifier: GPL-2.0
"""Gives every suite the bench's fixtures. See docs/testing.md."""

import pytest

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["harness.fixtures", "pytester"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="run the long tests too, and the rc suite on the debug kernel",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "long: too slow for CI, so it needs --exhaustive")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("exhaustive"):
        long = [item for item in items if item.get_closest_marker("long")]
        config.hook.pytest_deselected(items=long)
        items[:] = [item for item in items if item not in long]
