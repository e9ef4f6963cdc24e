# SPDX-License-Identifier: GPL-2.0
"""Guests on one model, and the check that judges whatever ran on them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from . import accounts, build, cache, console, host, kernel, roots
from .guest import Guest
from .host import BenchError
from .model import Model
from .settings import Driver
from .setup import Setup

Drivers = Driver | None | Sequence[Driver | None]
"""One driver for all guests, or one for each. None leaves mana_ib unloaded."""


class Bench:
    """Booted guests whose links are up. `boot` makes one."""

    def __init__(self, cleanup: ExitStack, setup: Setup) -> None:
        self.setup = setup
        self.reusable = True
        """Cleared by a test that leaves the guests or the model unfit for the next."""
        self._expected_reports: list[str] = []
        self._expected_violations: list[str] = []
        self._checked_model_lines = 0

        folder = cleanup.enter_context(cache.run_folder())
        self.shared = folder / "shared"
        """A folder that the host and all guests can write, at the same path."""
        self.shared.mkdir()
        trace = folder / "trace" if setup.trace is True else setup.trace or None
        self.model = Model(cleanup, folder, setup.guests, setup.model_config, trace)
        self.guests = [
            Guest(cleanup, index, setup, self.model, self.shared) for index in range(setup.guests)
        ]
        with _before_any_driver():
            with self.explaining():
                for guest in self.guests:
                    guest.agent.wait_until_ready()
            self.check()
        # On an installed system udev loads mana_ib as soon as mana.ko has probed.
        with nullcontext() if setup.system else _before_any_driver():
            with self.explaining():
                for job in [guest.start_network() for guest in self.guests]:
                    job.wait()
            self.check()

    def use(self, driver: Drivers, parameters: str = "", *, kunit: bool = False) -> None:
        """Loads these drivers, where other ones or none are loaded. Options are the Rust one's."""
        for guest, wanted in zip(self.guests, _each(driver, len(self.guests)), strict=True):
            options = (parameters, kunit) if wanted == "rust" else ("", False)
            if guest.driver == wanted and (not wanted or guest.driver_options == options):
                continue
            _tidy(guest, everything=True)
            guest.unload_driver()
            if wanted:
                guest.load_driver(wanted, options[0], kunit=options[1])

    def start_sshd(self) -> None:
        """Lets `ssh`, and so `mpirun`, log in to each guest without a password."""
        for job in [guest.start(accounts.START_SSHD) for guest in self.guests]:
            job.wait()

    def expect_report(self, pattern: str) -> None:
        """Makes the next check require, not refuse, kernel reports whose headline matches."""
        self._expected_reports.append(pattern)
        # Lockdep and WARN_ONCE fall silent after a report.
        self.reusable = False

    def expect_violation(self, pattern: str) -> None:
        """Makes the next check require, not refuse, model violations that match."""
        self._expected_violations.append(pattern)

    def check(self) -> None:
        """Fails on a kernel report, a violation or a dead process since the last check."""
        with self.explaining():
            for guest in self.guests:
                guest.sync_console()
        reports = [
            (report.headline, f"kernel report in {guest.name}:\n{report.text}")
            for guest in self.guests
            for report in console.reports(guest.console.take())
        ]
        self._checked_model_lines = len(self._model_output())
        violations = [(text, f"model violation: {text}") for text in self.model.take_violations()]
        problems = _unexpected(reports, self._expected_reports, "kernel report")[:3]
        problems += _unexpected(violations, self._expected_violations, "model violation")[:20]
        if problems:
            raise BenchError("\n".join(problems))

    def tidy(self, *, everything: bool = False) -> None:
        """Kills the jobs that still run. With `everything`, kept jobs and kmods go too."""
        for guest in self.guests:
            _tidy(guest, everything=everything)

    def evidence(self) -> str:
        """Returns the kernels' and the model's complaints since the last check, without asking."""
        logs = {f"the console of {guest.name}": guest.console.lines() for guest in self.guests}
        output = self._model_output()[self._checked_model_lines :]
        logs["the model"] = [line for line in output if line != "ready"]
        return "\n".join(
            "\n".join((f"{name} shows:", *_excerpt(lines))) for name, lines in logs.items() if lines
        )

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds the evidence to a `BenchError`, since a failed command is often only a symptom."""
        try:
            yield
        except BenchError as error:
            raise BenchError(f"{error}\n{self.evidence()}".strip()) from None

    def _model_output(self) -> list[str]:
        return self.model.process.log.read_text(errors="replace").splitlines()


@contextmanager
def boot(
    driver: Drivers = "rust", parameters: str = "", *, kunit: bool = False, **setup: Any
) -> Iterator[Bench]:
    """Boots a bench with the arguments of `Bench.use` and the fields of `Setup`, and ends it."""
    wanted = Setup(**setup)
    # Whatever can fail or take minutes comes before the first process starts.
    host.require("cargo", "cc")
    kernel.get(wanted.kernel)
    roots.guest(wanted.userland, wanted.packages)
    if "rust" in _each(driver, wanted.guests):
        build.driver(wanted.kernel, kunit=kunit)
    with ExitStack() as cleanup:
        bench = Bench(cleanup, wanted)
        with bench.explaining():
            bench.use(driver, parameters, kunit=kunit)
        yield bench


@contextmanager
def _before_any_driver() -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        raise BenchError(
            f"{error}\nNo mana_ib was loaded yet: this failure is the guest's, not the driver's."
        ) from None


def _each(driver: Drivers, guests: int) -> Sequence[Driver | None]:
    return [driver] * guests if driver is None or isinstance(driver, str) else driver


def _excerpt(lines: list[str]) -> list[str]:
    """The first report says more than the panic that follows it."""
    reports = console.reports(lines)
    return [reports[0].text] if reports else lines[-30:]


def _tidy(guest: Guest, *, everything: bool) -> None:
    for job in list(guest.agent.running.values()):
        if everything or not job.keep:
            job.kill()
            job.wait(check=False)
    if everything:
        for folder in reversed(list(guest.kmods)):
            guest.unload_kmod(folder)


def _unexpected(found: list[tuple[str, str]], expected: list[str], kind: str) -> list[str]:
    """Compares (headline, message) pairs with the `expected` patterns, and uses those up."""
    problems = [
        message
        for headline, message in found
        if not any(re.search(pattern, headline) for pattern in expected)
    ]
    problems += [
        f"no {kind} matched {pattern!r}"
        for pattern in expected
        if not any(re.search(pattern, headline) for headline, _ in found)
    ]
    expected.clear()
    return problems
