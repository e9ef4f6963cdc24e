# SPDX-License-Identifier: GPL-2.0
"""NFS over RDMA, with a checksum of every file at both ends."""

import hashlib
import random

import pytest

from tests.support.firmware import times_sent
from tests.support.mana import VendorErr
from tests.support.nfs import EXPORTED, MOUNTED, Share

from .device import KERNEL_RC, use_variant

pytestmark = KERNEL_RC

SERVER, CLIENT = 0, 1
# Sizes that go inline, are near the inline limit, need one chunk, and need many.
SIZES = (0, 1, 3000, 4096, 4097, 70_001, 1 << 20, (6 << 20) + 13)


@pytest.fixture
def share(bench, audits):
    return Share(*bench.guests)


@pytest.fixture
def originals(bench, request):
    folder = bench.shared / request.node.name.replace("[", "-").rstrip("]")
    folder.mkdir()
    for size in SIZES:
        (folder / f"file-{size}").write_bytes(random.Random(size).randbytes(size))
    return folder


def expected(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}


def checksums(guest, folder):
    lines = guest.run(f"cd {folder} && sha256sum file-*").stdout.splitlines()
    return {name: checksum for checksum, name in map(str.split, lines)}


def finish(share, audits):
    share.unmount()
    share.remove()
    return [audit.check_totals() for audit in audits]


def connections(model):
    return times_sent(model, "create_rc_qp", CLIENT)


def test_files_make_the_round_trip(bench, model, share, originals, audits):
    server, client = bench.guests
    before = connections(model)
    share.mount()
    assert "proto=rdma" in client.run(f"grep {MOUNTED} /proc/mounts").stdout
    client.run(f"cp {originals}/* {MOUNTED}")
    share.unmount()
    assert checksums(server, EXPORTED) == expected(originals)

    # A long listing is a reply that the server writes to the client's memory.
    names = [f"name-{index:060}" for index in range(200)]
    server.run(f"cd {EXPORTED} && mkdir many && cd many && touch {' '.join(names)}")
    share.mount()
    assert checksums(client, MOUNTED) == expected(originals)
    assert client.run(f"ls {MOUNTED}/many").stdout.split() == names
    assert connections(model) == before + 2, "one for each mount"

    at_server, at_client = finish(share, audits)
    assert min(at_server["reads"], at_server["writes"]) > 0
    assert min(at_client["remote_invs"], at_client["local_invs"]) > 0


def test_files_survive_failed_qps(bench, model, share, originals, audits):
    server, client = bench.guests
    use_variant(model, "many_cqes")
    share.mount()
    before = connections(model)
    model.request(
        "fail_send", CLIENT, side="mmq", code=VendorErr.TX_RDMA_ATB_CMD_ILLEGAL_CMD, nth=5
    )
    client.run(f"cp {originals}/* {MOUNTED}")
    assert connections(model) > before
    share.unmount()
    assert checksums(server, EXPORTED) == expected(originals)

    share.mount()
    before = connections(model)
    model.request("fail_send", SERVER, code=VendorErr.TX_PCIE_MSG, nth=60, packet=1)
    assert checksums(client, MOUNTED) == expected(originals)
    assert connections(model) > before
    finish(share, audits)
