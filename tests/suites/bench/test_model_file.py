# SPDX-License-Identifier: GPL-2.0
"""The file of `MODEL=`, as users save it."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from harness import cache, model_file
from harness.host import BenchError
from harness.model import Model
from harness.settings import CHECKOUT

TEXT = '{\r\n  "ports": 2,\r\n  "acks": "packet",\r\n  "observed": {"driver": "é"}\r\n}\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_it_is_the_base_under_a_tests_own_keys(tmp_path, monkeypatch, encoding):
    (tmp_path / "file").write_bytes(TEXT.encode(encoding))
    monkeypatch.setenv(model_file.VARIABLE, str(tmp_path / "file"))
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(cache.run_folder())
        config = Model(cleanup, folder, 1, {"acks": "message"}, None).request("configure")
    assert (config["ports"], config["acks"]) == (2, "message")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not JSON: Expecting value: line 1"),
        (b'{\n"ports": 2,\n}', "is not JSON: .* line [23]"),
        (b'{"observed": "\xe9"}', "is not JSON: 'utf-8' codec"),
        (b"[]", "is not a JSON object"),
        (b'{"port": 2}', "unknown field `port`"),
        (b'{"ports": "2"}', "ports: invalid type: string"),
        (b'{"ports": 0}', "ports must be 1 to 16"),
    ],
)
def test_a_bad_file_gets_the_cause(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(BenchError, match=message):
        model_file.read(tmp_path / "file")


@pytest.mark.parametrize("target", ["test", "demo"])
def test_make_passes_the_name_as_text(target):
    name = "/no such/$(shell false) 'a\"; `b`.json"
    env = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
    # If the name were lost, --collect-only would keep this test from running itself.
    make = ["make", "-C", CHECKOUT, target, f"MODEL={name}", "SUITE=bench", "ARGS=--collect-only"]
    result = subprocess.run(make, env=env, capture_output=True, text=True, check=False)
    assert f"error: cannot read {name}: No such file or directory" in result.stderr
