# SPDX-License-Identifier: GPL-2.0
"""Calls a verb repeatedly, failing its first step, then its second, and so on."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from harness.bench import Bench
from tests.support.firmware import traced

_T = TypeVar("_T")


@dataclass(frozen=True)
class Trial(Generic[_T]):
    """One attempt at a verb."""

    step: str | None
    """The command or allocation that was failed. None if the verb returned before that step."""
    value: _T | None
    error: OSError | None


Fault = Callable[[int, Callable[[], Any]], Trial[Any]]
"""Calls a verb, and fails its n-th step."""


def attempt(verb: Callable[[], _T]) -> tuple[_T | None, OSError | None]:
    """Returns the verb's result or its error."""
    try:
        return verb(), None
    except OSError as error:
        return None, error


def command_fault(bench: Bench, **effect: Any) -> Fault:
    """Applies an effect of the model's `command_fault` to the n-th command."""

    def fault(nth: int, verb: Callable[[], _T]) -> Trial[_T]:
        bench.model.request("command_fault", nth=nth, **effect)
        with traced(bench) as commands:
            outcome = attempt(verb)
            bench.model.request("clear_faults")
        return Trial(commands[nth - 1].name if nth <= len(commands) else None, *outcome)

    return fault


def sweep(fault: Fault, verb: Callable[[], _T]) -> Iterator[Trial[_T]]:
    """Fails each step of the verb in turn. The last trial has no fault, and must succeed."""
    for nth in itertools.count(1):
        trial = fault(nth, verb)
        if not trial.step:
            print(f"steps: {nth - 1}")
            assert not trial.error, f"it does not work after {nth - 1} faults: {trial.error}"
            yield trial
            return
        yield trial
