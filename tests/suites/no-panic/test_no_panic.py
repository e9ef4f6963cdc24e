# SPDX-License-Identifier: GPL-2.0
"""Posting, polling and arming cannot reach a panic in the module that ships.

A Rust panic is a call out of the module, to `core`. So all that these verbs call outside has to be
on a short list of C functions, and they may neither trap nor call through a pointer.
"""

import re
from pathlib import Path

import pytest

from harness import build
from harness.callgraph import CallGraph, Kind
from harness.host import BenchError

ALLOWED = {
    # What the compiler makes of a return, of the start of a C function, and of its stack canary.
    "__x86_return_thunk",
    "__fentry__",
    "__stack_chk_fail",
    # The locks of work queues and CQs.
    "_raw_spin_lock_irqsave",
    "_raw_spin_unlock_irqrestore",
    # Wake-ups for flush work, and the move to the error state.
    "mod_delayed_work_on",
    "rust_helper_atomic_i8_set",
    # Log lines and their counts. Dynamic debug can add a stack to a line.
    *("___ratelimit", "_dev_printk", "__dynamic_pr_debug", "dump_stack"),
    *("rust_helper_atomic64_add", "rust_helper_atomic_i8_xchg_relaxed"),
    "rust_helper_atomic_read_acquire",
}

# Log lines may format only these types.
FORMATTER = re.compile(
    r"<(u\d+|usize|str|core::fmt::Arguments) as \w+::fmt::(Display|LowerHex)>::fmt"
)

# The kernel's own C macros generate these, which call a tracepoint's probes through pointers.
TRACEPOINT = re.compile(r"(__SCT__tp_func|__traceiter)_mana_ib_\w+")


def is_allowed(way_out):
    if way_out.kind is Kind.EXTERNAL:
        return way_out.target in ALLOWED or FORMATTER.fullmatch(way_out.target)
    return TRACEPOINT.fullmatch(way_out.path[-1])


def findings(graph, pattern):
    return sorted(str(it) for it in graph.exits(pattern) if not is_allowed(it))


@pytest.fixture(scope="module")
def driver():
    return CallGraph(build.driver())


@pytest.mark.parametrize("verb", ["post_send", "post_recv", "poll_cq", "req_notify_cq"])
def test_no_panic_in(driver, verb):
    assert findings(driver, rf"mana_ib::rdma::\w+::{verb}::<.*>") == []


def test_the_trampoline_for_arming_only_passes_the_call_on(driver):
    # The pointer is in `struct rs_ib_device`, and leads to the function checked above.
    assert findings(driver, "req_notify_cq") == ["req_notify_cq calls through a pointer"]


@pytest.fixture(scope="module")
def specimen():
    (module,) = build.modules(Path(__file__).with_name("specimen"))
    return CallGraph(module)


@pytest.mark.parametrize(
    ("function", "finding"),
    [
        ("indexes_two_calls_down", r"rare_element -> .*element calls .*panic_bounds_check"),
        ("overflows", r"calls .*panic_const_add_overflow"),
        ("unwraps", r"calls .*unwrap_failed"),
        ("calls_the_kernel", r"calls schedule"),
        ("calls_a_pointer", r"calls through a pointer"),
        ("jumps_to_a_pointer", r"calls through a pointer"),
        ("traps", r"executes ud2"),
    ],
)
def test_the_check_finds_a_function_that(specimen, function, finding):
    assert any(re.search(finding, it) for it in findings(specimen, function))


def test_the_check_passes_a_harmless_function(specimen):
    assert findings(specimen, "harmless") == []


def test_the_check_fails_on_a_function_that_is_not_there(specimen):
    with pytest.raises(BenchError, match="no function like"):
        findings(specimen, "renamed")
