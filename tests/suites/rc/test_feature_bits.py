# SPDX-License-Identifier: GPL-2.0
"""Each extension needs its firmware feature bit. `kernel_rc=0` turns kernel RC off."""

from errno import EOPNOTSUPP

import pytest

from tests.support.kernel_client import Client, Mr, RcQp
from tests.support.kernel_client.checks import assert_carries_traffic, assert_transferred, refused
from tests.support.mana import Feature
from tests.support.uverbs import Context, Process
from tests.support.verbs import PollContext

from . import extended_request
from .common import RC_BENCH

pytestmark = RC_BENCH

FIRMWARE_SGES = 30
PARAMETER = "/sys/module/mana_ib/parameters/kernel_rc"


def assert_no_kernel_rc(client):
    limits, cq = client.call("query_device"), client.cq()
    assert (limits["mem_mgt_extensions"], limits["max_fast_reg_page_list_len"]) == (0, 0)
    assert limits["max_send_sge"] == FIRMWARE_SGES
    with refused(EOPNOTSUPP):
        RcQp(cq)
    with refused(EOPNOTSUPP):
        Mr(client)
    assert_carries_traffic(client.qp(cq), cq)


def count_gsi_qps(model):
    return sum(qp["type"] == "gsi" for qp in model.request("qps"))


def test_firmware_with_too_few_sges_for_a_kernel_wqe_gets_no_kernel_rc(guest, model):
    guest.unload_driver()
    model.request("command_fault", command="query_adapter_caps", set={"max_send_sge_count": 1})
    guest.load_driver("rust")
    assert "kernel RC: off, because the firmware has fewer than 2 send SGEs" in guest.dmesg()
    guest.unload_driver()
    guest.load_driver("rust")


@pytest.mark.parametrize(("send", "recv"), [(30, 15), (4, 15), (30, 2)])
def test_a_qp_can_have_the_sges_that_nvmet_asks_for(guest, model, configure_model, send, recv):
    guest.unload_driver()
    configure_model(max_send_sge_count=send, max_recv_sge_count=recv)
    guest.load_driver("rust")
    with Client(guest) as client:
        limits = client.call("query_device")
        sges = max(limits["max_send_sge"], limits["max_sge_rd"])
        RcQp(client.cq(), max_send_wr=limits["max_qp_wr"], max_send_sge=sges)
        assert limits["max_sge_rd"] == min(send - 1, recv)
    guest.unload_driver()
    configure_model()
    guest.load_driver("rust")


@pytest.mark.parametrize(
    "features",
    [Feature.LINUX_7_3 | Feature.EXTENDED_WQE | Feature.SQ_POW2],
    ids=["EXTENDED_WQE and SQ_POW2"],
)
def test_two_features_are_enough_for_kernel_rc(client, model):
    """The model refuses any request that uses one of the other features."""
    job = RcQp(client.cq(64, PollContext.SOFTIRQ)).connect().transfers(4)
    assert_transferred(job.start().join(), 4)
    assert count_gsi_qps(model) == 1


@pytest.mark.parametrize(
    "features",
    [Feature.ALL & ~Feature.EXTENDED_WQE, Feature.ALL & ~Feature.SQ_POW2],
    ids=["no EXTENDED_WQE", "no SQ_POW2"],
)
def test_kernel_rc_needs_extended_wqe_and_sq_pow2(client, guest, model, features):
    assert_no_kernel_rc(client)
    assert count_gsi_qps(model) == 2
    with Process(guest) as process:
        offered = Context(process, "mana_0", allocate=False).allocate().response_words[0]
    assert bool(offered & extended_request.SUPPORTS_SQ_POW2) == (Feature.SQ_POW2 in features)


@pytest.mark.parametrize("features", [Feature.LINUX_7_3], ids=["none"])
def test_without_the_features_all_is_as_in_linux_7_3(client, guest, model):
    assert_no_kernel_rc(client)
    assert count_gsi_qps(model) == 1
    with Process(guest) as process:
        context = Context(process, "mana_0", allocate=False)
        assert context.allocate().response_words[0] == extended_request.SUPPORTS_SHORT_PDN
        with pytest.raises(OSError, match="not supported"):
            extended_request.extended_qp(
                context, (context.pd(), context.cq()), extended_request.FIXED_SIZE
            )


@pytest.mark.parametrize("parameters", ["kernel_rc=0"])
def test_the_parameter_turns_kernel_rc_off(client, guest, model):
    assert guest.run(f"cat {PARAMETER}").stdout == "N\n"
    assert_no_kernel_rc(client)
    assert count_gsi_qps(model) == 2


def test_kernel_rc_is_on_by_default(client, guest):
    assert guest.driver_options[0] == ""
    assert guest.run(f"cat {PARAMETER}").stdout == "Y\n"
    assert client.call("query_device")["mem_mgt_extensions"]
