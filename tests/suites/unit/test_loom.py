# SPDX-License-Identifier: GPL-2.0
"""Runs gdma/tests/loom.rs, which needs gdma built with loom's atomics."""

import re

import pytest

from harness import cache, host
from harness.settings import CHECKOUT

SOURCE = CHECKOUT / "gdma/tests/loom.rs"


@pytest.mark.parametrize("model", re.findall(r"#\[test\]\nfn (\w+)", SOURCE.read_text()))
def test_shadow_queue(model):
    cargo = ["cargo", "test", "--package=gdma", "--test=loom", "--target-dir", cache.output("loom")]
    output = host.run([*cargo, model], cwd=CHECKOUT, env={"RUSTFLAGS": "--cfg loom"})
    assert f"test {model} ... ok" in output
