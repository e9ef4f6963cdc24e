# SPDX-License-Identifier: GPL-2.0
"""Gives every suite the bench's fixtures. See docs/testing.md."""

pytest_plugins = ["harness.fixtures", "pytester", "tests.outcomes.plugin"]
