# SPDX-License-Identifier: GPL-2.0
"""The process that models every NIC of a bench and the switch between them."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import build, model_file
from .host import BenchError
from .process import JsonLines, Process


class Model:
    """A running device model. docs/model.md lists its requests."""

    def __init__(
        self,
        cleanup: ExitStack,
        folder: Path,
        nics: int,
        config: Mapping[str, Any] | None,
        trace: Path | None,
    ) -> None:
        self.sockets = [folder / f"nic{index}.sock" for index in range(nics)]
        self.trace = trace
        self.control = control = folder / "control.sock"
        argv: list[str | Path] = [build.model(), "--control", control]
        for path in self.sockets:
            argv += ["--nic", path]
        if config := {**model_file.config(), **(config or {})}:
            argv += ["--config", json.dumps(config)]
        if trace:
            argv += ["--trace", trace]

        self.process = Process("the model", argv, folder / "model.log")
        cleanup.callback(self.process.stop)
        for path in self.sockets:
            self.process.wait_for_socket(path)
        self._control = JsonLines(self.process, control)
        cleanup.callback(self._control.close)

    def request(self, op: str, nic: int = 0, **arguments: Any) -> Any:
        """Sends a control request and returns its value."""
        self._control.send({"op": op, "nic": nic, **arguments})
        reply = self._control.receive()
        if "error" in reply:
            raise BenchError(f"the model refused {op}: {reply['error']}")
        return reply["ok"]

    def objects(self, nic: int = 0) -> dict[str, int]:
        """Counts the firmware objects of each kind that has any."""
        return {kind: count for kind, count in self.request("objects", nic).items() if count}

    def take_violations(self) -> list[str]:
        """Returns the violations since the last call, of every NIC."""
        return list(self.request("violations"))
