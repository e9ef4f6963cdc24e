# SPDX-License-Identifier: GPL-2.0
"""Mixes traffic with faults on the debug kernel, in rounds that a seed determines."""

import argparse
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from harness import host
from harness.bench import Bench, boot
from harness.host import BenchError
from tests.support import disruptions
from tests.support.disruptions import Disruption
from tests.support.kernel_client import Client
from tests.support.leaks import require_detectors_on, require_no_leaks
from tests.support.load import TWO_PORTS, WORKLOADS, Load

DISRUPTIONS = (
    disruptions.kill,
    disruptions.unbind,
    disruptions.unload,
    disruptions.pci_removal,
    disruptions.rdma_suspend,
    disruptions.service_reset,
    disruptions.silence,
    disruptions.unload_in_silence,
)

Request = dict[str, Any]

HARMLESS: dict[str, Request] = {
    "nothing else": {"op": "clear_faults"},
    "spurious events": {"op": "cq_event", "count": 300},
    "slow firmware": {"op": "command_fault", "count": 40, "delay_ms": 50},
}
"""Faults that start just before a disruption, and under which traffic continues."""

HARMFUL: dict[str, Request] = {
    "failed QPs": {"op": "qp_fatal", "all": True, "count": 50, "interval_us": 20_000},
    "lost GSI completions": {"op": "swallow_cqes", "qp": 1, "side": "send"},
    "a stuck GSI QP": {"op": "hold_sends", "qp": 1},
}
"""Faults that break traffic. They are used only with disruptions that recreate the RNIC."""


@dataclass(frozen=True)
class Round:
    """Load, then a fault, then a disruption and the recovery from it."""

    workloads: list[str]
    fault: str
    pause: float
    """Seconds between the fault and the disruption."""
    disruption: Disruption

    def __str__(self) -> str:
        return f"{self.disruption.__name__} under {', '.join(self.workloads)}, with {self.fault}"

    def run(self, bench: Bench, client: Client) -> float:
        """Returns the seconds that teardown took."""
        load = Load(client, bench.model, self.workloads)
        bench.model.request(**(HARMLESS | HARMFUL)[self.fault])
        time.sleep(self.pause)
        teardown = disruptions.survive(self.disruption, load)
        bench.model.request("clear_faults")
        bench.check()
        return teardown


def rounds(seed: int) -> Iterator[Round]:
    """Goes through all disruptions in a new order each time, so that short runs miss none."""
    rng = random.Random(seed)
    while True:
        for disruption in rng.sample(DISRUPTIONS, len(DISRUPTIONS)):
            chosen = rng.sample(WORKLOADS, rng.choice((1, 1, 2, 2, len(WORKLOADS))))
            faults = HARMLESS if disruption is disruptions.kill else HARMLESS | HARMFUL
            workloads = [name for name in WORKLOADS if name in chosen]
            yield Round(workloads, rng.choice(list(faults)), rng.uniform(0, 2), disruption)


def soak(bench: Bench, seed: int, minutes: float) -> Counter[str]:
    """Starts rounds until the time is up. Returns how often each disruption was survived."""
    guest = bench.guests[0]
    client = Client(guest)
    survived: Counter[str] = Counter()
    start = time.monotonic()
    for round in rounds(seed):
        elapsed = (time.monotonic() - start) / 60
        if elapsed >= minutes:
            break
        print(f"{elapsed:5.1f} min: {round}", flush=True)
        print(f"           teardown took {round.run(bench, client):.1f} s", flush=True)
        survived[round.disruption.__name__] += 1

    if bench.setup.kernel == "debug":
        require_no_leaks(guest)
        require_detectors_on(guest)
    bench.check()
    return survived


def main() -> int:
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--kernel", choices=("debug", "stock"), default="debug")
    options = parser.parse_args()
    if not 0 < options.minutes <= 24 * 60:
        parser.error("the minutes must be more than 0, and at most a day")

    settings = f"SEED={options.seed} MINUTES={options.minutes:g} KERNEL={options.kernel}"
    print(f"soak: {settings}", flush=True)
    with boot(kernel=options.kernel, model_config=TWO_PORTS) as bench, bench.explaining():
        try:
            survived = soak(bench, options.seed, options.minutes)
        except AssertionError as error:
            raise BenchError(str(error)) from error
    counts = ", ".join(f"{name} {count}" for name, count in sorted(survived.items()))
    print(f"soak: passed {survived.total()} rounds with seed {options.seed}: {counts}")
    return 0


host.script(main)
