# SPDX-License-Identifier: GPL-2.0
"""The libraries above RC, with their default settings and as an ordinary user."""

import pytest

from harness.accounts import as_user
from tests.support.waiting import CM_LISTENS

PACKAGES = ("libfabric-bin", "netpipe-openmpi", "openmpi-bin", "qperf")

pytestmark = pytest.mark.bench(guests=2, cpus=1, packages=PACKAGES)

TCP_LISTENS = "ss -Hltn '( sport != :22 )' | grep -q ."
# Debian 13 turns libfabric off in /etc/openmpi/openmpi-mca-params.conf.
OLD_USERLAND = pytest.param(
    "--mca mtl ofi", id="old", marks=[pytest.mark.long, pytest.mark.bench(userland="old")]
)


def rdma_bytes(guest):
    counter = "/sys/class/infiniband/mana_0/ports/1/hw_counters/rx_bytes"
    return int(guest.run(f"cat {counter}").stdout)


def pair(bench, server_command, client_command, listens=CM_LISTENS):
    server, client = bench.guests
    listener = server.start(as_user(server_command))
    server.wait_until(listens)
    return listener, client.run(as_user(client_command), check=False)


def require_success(bench, command, server_option, listens=CM_LISTENS):
    before = rdma_bytes(bench.guests[0])
    listener, result = pair(bench, command, f"{command} {server_option}", listens)
    for end in (result, listener.wait()):
        output = end.stdout + end.stderr
        assert end.status == 0 and "fail" not in output and "corrupt" not in output, output
    assert rdma_bytes(bench.guests[0]) > before + 100_000


@pytest.mark.parametrize("program", ["rstream", "riostream"])
def test_rsockets(bench, program):
    require_success(bench, f"{program} -S 100000 -C 4 -I 2 -T v", "-s guest0")


def test_rcopy(bench):
    _, result = pair(bench, "rcopy", "rcopy /usr/bin/bash guest0:/tmp/copy")
    assert result.status == 0, result
    bench.guests[0].run("cmp /usr/bin/bash /tmp/copy && rm /tmp/copy")


@pytest.mark.parametrize(("endpoint", "size"), [("msg", 65536), ("rdm", 4096), ("rdm", 1 << 20)])
def test_libfabric(bench, endpoint, size):
    command = f"fi_pingpong -p verbs -e {endpoint} -c -I {2 + (128 << 10) // size} -S {size}"
    require_success(bench, command, "guest0", TCP_LISTENS)


@pytest.mark.parametrize("options", [pytest.param("", id="new"), OLD_USERLAND])
def test_open_mpi(bench, options):
    bench.reusable = False
    bench.start_sshd()
    first, second = bench.guests
    before = rdma_bytes(second)
    netpipe = "NPopenmpi -i -u 100000 -n 3 -o /tmp/np.out"
    result = first.run(as_user(f"mpirun --host guest0,guest1 {options} {netpipe} 2>&1"))
    assert "98305 bytes      3 times -->  Integrity check passed" in result.stdout
    assert "fail" not in result.stdout
    assert rdma_bytes(second) > before + 3 * 98305


@pytest.mark.parametrize(
    (),
    [
        pytest.param(id="rust"),
        pytest.param(id="c", marks=[pytest.mark.long, pytest.mark.bench(driver="c")]),
    ],
)
@pytest.mark.parametrize("options", ["--id mana_0", "-cm1"])
def test_qperf_is_stopped_by_the_provider(bench, options):
    """If this fails because qperf works, rdma-core has gained a verb: update the docs."""
    _, result = pair(bench, "qperf", f"qperf guest0 {options} rc_bw 2>&1", TCP_LISTENS)
    assert "query QP failed" in result.stdout
