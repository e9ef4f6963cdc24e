# SPDX-License-Identifier: GPL-2.0
"""Each addition depends on its feature bit, and kernel RC also on the module's parameter."""

from errno import EOPNOTSUPP

import pytest

from tests.suites.engine.common import assert_carries_traffic, refused
from tests.suites.rc import user
from tests.suites.rc.common import RC_BENCH, assert_transferred
from tests.support.kernel_client import Context, Feature, Mr, RcQp
from tests.support.uverbs import Context as UserContext
from tests.support.uverbs import Process

pytestmark = RC_BENCH

FIRMWARE_SGES = 30


def assert_no_kernel_rc(client):
    limits, cq = client.call("device"), client.cq()
    assert (limits["fast_registration"], limits["max_mr_pages"]) == (0, 0)
    assert limits["max_send_sge"] == FIRMWARE_SGES
    with refused(EOPNOTSUPP):
        RcQp(cq)
    with refused(EOPNOTSUPP):
        Mr(client)
    assert_carries_traffic(client.qp(cq), cq)


def count_gsi_qps(model):
    return sum(qp["type"] == "gsi" for qp in model.request("qps"))


def test_firmware_with_too_few_sges_for_a_kernel_wqe_gets_no_device(guest, model):
    for sges in (0, 1):
        guest.unload_driver()
        model.request(
            "command_fault", command="query_adapter_caps", set={"max_send_sge_count": sges}
        )
        guest.load_driver("rust", "kernel_rc=1", wait=False)
        assert guest.run("exec ls /sys/class/infiniband").stdout.split() == ["manae_0"]
    guest.unload_driver()
    guest.load_driver("rust", "kernel_rc=1")


@pytest.mark.parametrize(
    "features", [Feature.LINUX_7_3 | Feature.EXTENDED_WQES | Feature.NO_TRAILER], ids=["9 and 14"]
)
def test_two_features_are_enough_for_kernel_rc(client, model):
    """The model refuses the flags and the GSI QPs of the others."""
    job = RcQp(client.cq(64, Context.SOFTIRQ)).connect().transfers(4)
    assert_transferred(job.start().join(), 4)
    assert count_gsi_qps(model) == 1


@pytest.mark.parametrize(
    "features",
    [Feature.ALL & ~Feature.EXTENDED_WQES, Feature.ALL & ~Feature.NO_TRAILER],
    ids=["all but 9", "all but 14"],
)
def test_kernel_rc_needs_both(client, guest, model, features):
    assert_no_kernel_rc(client)
    assert count_gsi_qps(model) == 2
    with Process(guest) as process:
        offered = UserContext(process, "mana_0", start=False).start().ids[0]
    assert bool(offered & user.NO_TRAILER) == (Feature.NO_TRAILER in features)


@pytest.mark.parametrize("features", [Feature.LINUX_7_3], ids=["none"])
def test_without_the_features_all_is_as_in_linux_7_3(client, guest, model):
    assert_no_kernel_rc(client)
    assert count_gsi_qps(model) == 1
    with Process(guest) as process:
        context = UserContext(process, "mana_0", start=False)
        assert context.start().ids[0] == user.SHORT_PD_NUMBERS
        with pytest.raises(OSError, match="not supported"):
            user.extended_qp(context, (context.pd(), context.cq()), user.FIXED_SIZE)


@pytest.mark.parametrize("parameters", [""], ids=["by default"])
def test_kernel_rc_is_off(client, model):
    assert_no_kernel_rc(client)
    assert count_gsi_qps(model) == 2
