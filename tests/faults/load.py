# SPDX-License-Identifier: GPL-2.0
"""Programs that keep one guest's device busy."""

from pathlib import Path

import pytest

from harness import build

TWO_PORTS = {"ports": 2}
TWO_PORT_BENCH = pytest.mark.bench(kernel="debug", model_config=TWO_PORTS)


def app(name: str) -> Path:
    """Builds a program of the folder `apps`."""
    return build.program(Path(__file__).with_name("apps") / f"{name}.c")
