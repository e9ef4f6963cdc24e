# SPDX-License-Identifier: GPL-2.0
"""The selftest's file shows each variant of the model, and configures the model to be that one."""

import subprocess

import pytest

from harness import build
from harness.settings import CHECKOUT
from tests.support.mana import Feature

from .commands import selftest_without_rping

pytestmark = pytest.mark.bench(cpus=1, driver="rust")

TIMEOUT = 900

LIMITS = {
    "ports": 2,
    "vport_queues": 16,
    "max_qp_wr": 512,
    "max_cq_entries": 8192,
    "max_qp_count": 100,
    "max_cq_count": 5000,
    "max_mr_count": 300,
    "max_pd_count": 400,
    "mw_count": 50,
    "max_inbound_read_limit": 4,
    "max_outbound_read_limit": 8,
    "max_send_sge_count": 21,
    "max_recv_sge_count": 6,
}
# The values of each key in three variants. Together they have every value that names a behaviour.
# The last is closest to the defaults, which test_selftest.py covers.
ANSWERS = {
    "acks": ("message", "packet", "coalesced"),
    "nak_cqes": ("keep_armed", "disarm", "none"),
    "ack_before_error": (False, True, True),
    "flush_cqes": (["recv", "read", "mmq", "send"], ["mmq"], ["send", "mmq", "recv"]),
    "flush_psn": ("newest", "zero", "oldest"),
    "read_error_cqes": (["read", "send"], ["read"], ["send"]),
    "refuse_err_to_err": (True, False, False),
    "unsignalled_mmq_cqes": (True, False, False),
    "strict_cq_doorbells": (False, True, True),
    "reset_positions": ("keep", "rewind", "either"),
}
NEED_MMQ = {"unsignalled_mmq_cqes", "reset_positions"}
NEED_ERROR_CQES = {"flush_cqes", "flush_psn", "read_error_cqes"}


def variant(index, **changes):
    answers = {key: values[index] for key, values in ANSWERS.items()}
    return {**LIMITS, **answers, "feature_flags": int(Feature.ALL), **changes}


def described(guest, config, unknown=frozenset()):
    """Runs the selftest, which must give `config` but for the `unknown` keys, and say why."""
    run = selftest_without_rping(guest)
    assert run.status == 0, run.output
    assert run.keys == {key: value for key, value in config.items() if key not in unknown}
    assert set(run.observed["skipped"]) & set(config) == unknown
    return run


@pytest.mark.parametrize(
    ("index", "boot_from_file"),
    [(0, True), (1, False), *(pytest.param(i, True, marks=pytest.mark.long) for i in (1, 2))],
)
def test_the_file_shows_the_variant_and_a_model_from_it_gives_the_same_file(
    guest, reconfigure, tmp_path, index, boot_from_file
):
    reconfigure(variant(index))
    run = described(guest, variant(index))
    assert run.observed["skipped"] == {}
    assert run.observed["wqe_format"] == "kernel"
    if boot_from_file:
        file = tmp_path / "mana device.json"
        file.write_text(run.text)
        vm = [CHECKOUT / "scripts/vm", "--model", file, "--", build.selftest(), "-"]
        again = subprocess.run(
            vm, input="", capture_output=True, text=True, timeout=TIMEOUT, check=False
        )
        assert (again.returncode, again.stdout) == (0, run.text), again.stderr


@pytest.mark.bench(driver="c")
def test_under_the_c_driver_it_finds_all_that_needs_no_mmq(guest, reconfigure):
    config = variant(0, feature_flags=int(Feature.LINUX_7_3), flush_cqes=["recv", "read", "send"])
    reconfigure(config)
    described(guest, config, unknown={"mw_count", *NEED_MMQ})


@pytest.mark.long
@pytest.mark.parametrize(
    "unknown",
    [
        pytest.param(set(), id="rust"),
        pytest.param({"mw_count"}, id="c", marks=pytest.mark.bench(driver="c")),
    ],
)
def test_firmware_without_features(guest, reconfigure, unknown):
    config = variant(1, feature_flags=0, strict_cq_doorbells=False)
    reconfigure(config)
    described(guest, config, unknown={*unknown, *NEED_MMQ, *NEED_ERROR_CQES})
