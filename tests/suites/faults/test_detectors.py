# SPDX-License-Identifier: GPL-2.0
"""Each bug detector that the suite relies on reports a deliberate bug.

A detector can turn itself off after a report, so these tests run last in their boot.
"""

from pathlib import Path

import pytest

from harness.host import BenchError
from tests.support.leaks import Resources, require_detectors_on, require_no_leaks
from tests.support.load import RemovalWatcher

DEFECTS = Path(__file__).with_name("defects")


def trigger(guest, *defects):
    guest.load_kmod(DEFECTS)
    guest.run(f"cd /sys/kernel/debug/defects && cat {' '.join(defects)}")


def test_pages_that_stay_pinned_are_noticed(guest, model):
    before = Resources.of(guest, model)
    RemovalWatcher(guest, "mana_0").wait_until_busy()
    with pytest.raises(AssertionError, match=r"'pinned pages': \d"):
        before.require_restored(guest, model, timeout=0)


def test_an_object_left_in_the_device_is_noticed(guest, model, bench):
    # Unloading also makes the model strict about leftovers again, after earlier tests' faults.
    guest.unload_driver()
    before = Resources.of(guest, model)
    trigger(guest, "lost_pd")
    guest.unload_kmod(DEFECTS)
    with pytest.raises(AssertionError, match=r"left behind: \{'pd': 1\}"):
        before.require_restored(guest, model, timeout=0)

    guest.unplug_nic()
    with pytest.raises(BenchError, match=r"model violation: .*pd"):
        bench.check()
    guest.plug_nic()


def test_kmemleak_reports_lost_memory(guest):
    trigger(guest, "lost_memory")
    with pytest.raises(AssertionError, match="kmemleak reports") as caught:
        require_no_leaks(guest)
    assert "lost_memory_show" in str(caught.value)


def test_lockdep_dma_debugging_and_kasan_report_their_defects(guest, bench):
    """One test, since each report ends a boot. KASAN is last, since it switches lockdep off."""
    require_detectors_on(guest)
    bench.expect_report("possible circular locking dependency")
    bench.expect_report("check_unmap|DMA-API")
    bench.expect_report("KASAN: slab-use-after-free in use_after_free_show")
    trigger(guest, "lock_inversion", "wrong_unmap", "use_after_free")
    with pytest.raises(AssertionError, match="a detector is off"):
        require_detectors_on(guest)
