# SPDX-License-Identifier: GPL-2.0
"""The bench of this suite, and its list of clients."""

from collections.abc import Mapping
from typing import Any

import pytest

from harness.guest import Guest
from harness.model import Model
from tests.support import disruptions
from tests.support.firmware import ETHERNET_OBJECTS
from tests.support.mana import Feature

from .connection import Connection
from .disks import Iser, Nvme, Rnbd, Srp
from .files import Nfs, Smb
from .sockets import Rds, Smc

SETUP: Mapping[str, Any] = {
    "guests": 2,
    "cpus": 1,
    "kernel": "debug",
    "model_config": {"feature_flags": int(Feature.ALL)},
}
"""The first guest serves, and the second is its client."""

CLIENTS_BENCH = pytest.mark.bench(driver="rust", **SETUP)

CLIENTS: Mapping[str, type[Connection]] = {
    client.__name__.lower(): client for client in (Nvme, Rnbd, Nfs, Smb, Smc, Srp, Iser, Rds)
}
"""The order matters for DMA debugging. SCSI lowers the NIC's largest segment to 64 KiB, which the
earlier clients exceed. iSER and RDS each cause a report, after which the checker is silent."""


def rc_qps(model: Model, guest: Guest) -> list[dict[str, Any]]:
    """Returns the guest's connected RC QPs, as the model sees them."""
    qps = model.request("qps", guest.index)
    return [qp for qp in qps if (qp["type"], qp["state"]) == ("rc", "rts")]


def rebind(guest: Guest, model: Model) -> None:
    """Unbinds the driver, and binds it again."""
    with disruptions.unbind(guest, model):
        assert model.objects(guest.index).keys() <= ETHERNET_OBJECTS
    guest.wait_for_port()
