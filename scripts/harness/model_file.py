# SPDX-License-Identifier: GPL-2.0
"""The user's file that configures the model of every bench, such as that of `mana-ib selftest`."""

import functools
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import build
from .host import BenchError

VARIABLE = "MANA_IB_MODEL"
_CURE = "use the file of `mana-ib selftest`, or the keys of docs/model.md"


def select(path: Path | None = None) -> None:
    """Sets the file for this process and its children, and checks it before anything slow."""
    if name := path or os.environ.get(VARIABLE):
        os.environ[VARIABLE] = str(Path(name).absolute())
        config()


def config() -> Mapping[str, Any]:
    """Returns the selected file's keys. A bench's own `model_config` overrides them."""
    name = os.environ.get(VARIABLE)
    return read(Path(name)) if name else {}


@functools.cache
def read(path: Path) -> Mapping[str, Any]:
    """Returns the keys of a file that the model accepts."""
    try:
        # As a string, a NaN gets a message that names its key.
        keys = json.loads(path.read_bytes(), parse_constant=str)
    except OSError as error:
        raise BenchError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{path} is not JSON: {error}", _CURE) from None
    if not isinstance(keys, dict):
        raise BenchError(f"{path} is not a JSON object", _CURE)
    # The model ignores this key, and gets the others on its command line.
    keys.pop("observed", None)
    argv = [str(build.model()), "--check-config", json.dumps(keys)]
    checked = subprocess.run(argv, capture_output=True, text=True, check=False)
    if checked.returncode:
        raise BenchError(f"the model refuses {path}: {checked.stderr.strip()}", _CURE)
    return keys
