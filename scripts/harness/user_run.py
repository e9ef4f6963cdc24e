# SPDX-License-Identifier: GPL-2.0
"""Runs a user's commands on the guests of a bench, with faults meanwhile."""

import math
import os
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from . import accounts, filesystem, host, terminal
from .bench import Bench
from .faults import Fault
from .guest import Guest
from .host import BenchError
from .job import DEFAULT_TIMEOUT, Echo, Job

GRACE_S = 10
"""How long a server may go on after its client, and a command after another's failure."""

# Port 22 is the bench's own.
_IS_LISTENING = (
    "ss -Hltun '( sport != :22 )' | grep -q . ||"
    " rdma resource show cm_id 2>/dev/null | grep -q 'LISTEN.* pid '"
)


@dataclass(frozen=True)
class Plan:
    """What to run."""

    command: str
    guests: Sequence[int]
    """Where `command` runs."""
    server: str | None
    """A command for the first guest, which starts first."""
    ready: str | None
    """What the server prints when `command` can start. By default it has to listen."""
    faults: Sequence[tuple[Fault, str]]
    """Each with the seconds or the output that it waits for, after the fault before it."""
    as_user: bool
    on_terminal: bool
    timeout: float | None


class UserRun:
    """The jobs of a `Plan`."""

    def __init__(self, bench: Bench, plan: Plan) -> None:
        self._bench, self._plan = bench, plan
        self._jobs: dict[Job, Guest] = {}
        self._cleanup = ExitStack()
        self._deadline = time.monotonic() + (plan.timeout or math.inf)

    def run(self) -> int:
        """Returns the status of the first job that failed, or 0."""
        with self._cleanup:
            if self._plan.server:
                server = self._start_server(self._plan.server)
                if server.status:
                    return server.status
            commands = self._start_commands()

            def is_over() -> bool:
                return bool(self._failures()) or all(job.status is not None for job in commands)

            missed = self._cause_faults(is_over)
            self._wait(is_over, f"`{self._plan.command}`")
            status = self._finish()
        if missed and not status:
            raise BenchError(f"the command ended before the fault {missed}")
        return status

    def _start(self, guest: Guest, command: str, *, labelled: bool) -> Job:
        echo: Echo = (sys.stdout.buffer, sys.stderr.buffer)
        if labelled:
            out, err = (terminal.Labelled(guest.name, f.buffer) for f in (sys.stdout, sys.stderr))
            self._cleanup.callback(out.end_line)
            self._cleanup.callback(err.end_line)
            echo = (out, err)
        command = f"cd {shlex.quote(str(filesystem.working_directory() or '/'))} && {command}"
        job = guest.start(accounts.as_user(command) if self._plan.as_user else command, echo=echo)
        self._jobs[job] = guest
        return job

    def _start_server(self, command: str) -> Job:
        guest, ready = self._bench.guests[0], self._plan.ready
        server = self._start(guest, f"exec sh -c {shlex.quote(command)}", labelled=True)
        server.close_input()

        def can_start() -> bool:
            if server.status is not None:
                return True
            if ready:
                return ready in server.stdout or ready in server.stderr
            return guest.run(_IS_LISTENING, check=False).status == 0

        what = f"print {ready!r}" if ready else "listen; if it never does, use --ready"
        self._wait(can_start, f"the server to {what}", DEFAULT_TIMEOUT)
        return server

    def _start_commands(self) -> list[Job]:
        plan = self._plan
        command = terminal.on_terminal(plan.command) if plan.on_terminal else plan.command
        if plan.on_terminal:
            self._cleanup.enter_context(terminal.raw_input())
        labelled = len(self._bench.guests) > 1 and not plan.on_terminal
        jobs = [
            self._start(self._bench.guests[index], f"exec {command}", labelled=labelled)
            for index in plan.guests
        ]
        if plan.on_terminal or not os.isatty(0):
            terminal.forward_input(jobs)
        else:
            for job in jobs:
                job.close_input()
        return jobs

    def _cause_faults(self, is_over: Callable[[], bool]) -> Fault | None:
        """Returns the first fault that was never due."""
        for count, (fault, when) in enumerate(self._plan.faults):
            is_due = self._trigger(when, only_new_output=count > 0)
            if not self._wait_for_fault(fault, is_due, is_over):
                return fault
            host.progress(f"fault: {fault}")
            fault.cause(self._bench.model.control)
        return None

    def _wait_for_fault(
        self, fault: Fault, is_due: Callable[[], bool], is_over: Callable[[], bool]
    ) -> bool:
        self._wait(lambda: is_due() or is_over(), f"the time of the fault {fault}")
        return not is_over()

    def _trigger(self, when: str, *, only_new_output: bool) -> Callable[[], bool]:
        if when.replace(".", "", 1).isdecimal():
            due = time.monotonic() + float(when)
            return lambda: time.monotonic() >= due

        def matches() -> int:
            return sum(job.stdout.count(when) + job.stderr.count(when) for job in self._jobs)

        earlier = matches() if only_new_output else 0
        return lambda: matches() > earlier

    def _finish(self) -> int:
        end = time.monotonic() + GRACE_S
        self._wait(lambda: not self._running() or time.monotonic() > end, "the other commands")
        failures = self._failures()
        for job in self._running():
            host.progress(f"stopping the command that still runs on {self._jobs[job].name}")
            job.kill()
            job.wait(check=False)
        if len(self._jobs) > 1:
            for job in failures:
                host.progress(f"exit status {job.status} on {self._jobs[job].name}")
        return (failures[0].status or 0) if failures else 0

    def _running(self) -> list[Job]:
        return [job for job in self._jobs if job.status is None]

    def _failures(self) -> list[Job]:
        return sorted((job for job in self._jobs if job.status), key=lambda job: job.ended_at)

    def _wait(self, condition: Callable[[], bool], what: str, limit: float = math.inf) -> None:
        start = time.monotonic()
        while not condition():
            for guest in self._bench.guests:
                guest.watch()
            if time.monotonic() > min(self._deadline, start + limit):
                seconds = limit if start + limit < self._deadline else self._plan.timeout
                raise BenchError(f"time-out after {seconds:g} s, waiting for {what}")
            time.sleep(0.05)
