# SPDX-License-Identifier: GPL-2.0
"""trace-cmd and perf see firmware commands, QP transitions, posts and completions."""

import re

import pytest

from tests.support.kernel_client import Mr, RcQp, Recv, Send, SgBuffer, VerbError
from tests.support.mana import FAILED
from tests.support.verbs import QpState

from .common import BENCH

pytestmark = BENCH


@pytest.fixture
def trace(guest):
    """Turns the tracepoints on. The result turns them off, and returns the events."""
    guest.run("mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing")
    guest.run("trace-cmd start -e mana_ib")

    def events():
        script = "cd /tmp && trace-cmd stop && trace-cmd extract -o t.dat && trace-cmd report t.dat"
        shown = guest.run(script).stdout
        return [" ".join(it.split()) for it in re.findall(r" mana_ib_(\w+: .*)", shown)]

    yield events
    guest.run("trace-cmd reset")


def find(events, pattern):
    """Returns the match of each event that starts with `pattern`."""
    return [found for event in events if (found := re.match(pattern, event))]


def test_trace_cmd_follows_a_qp(client, model, cq, trace):
    qp = client.qp(cq)
    qp.post(Recv(100))
    qp.post(Send(1, 2, to=qp.peer, length=32))
    assert len(cq.poll()) == 3
    qp.post(Recv(101))
    qp.modify(QpState.ERR)
    assert len(cq.poll()) == 1
    rc, mr = RcQp(cq).connect(), Mr.mapped_to(SgBuffer(client))
    rc.post(mr.register(5))
    cq.collect(1)
    model.request("command_fault", command="create_cq", status=FAILED)
    with pytest.raises(VerbError):
        client.cq()
    events = trace()

    assert find(events, r"command: mana_0 CreateUdQp opcode=0x30006 body=[0-9a-f]{16}")
    assert find(events, r"reply: mana_0 CreateUdQp status=(0x)?0 error=0 body=[0-9a-f]{16}")
    assert find(events, r"reply: mana_0 CreateCq status=0x1 error=-71 body=$")
    of_qp = f"mana_0 qp_num={qp.qpn}"
    moves = [found[1] for found in find(events, rf"qp_state: {of_qp} (\w+ -> \w+)")]
    assert moves == ["RESET -> INIT", "INIT -> RTR", "RTR -> RTS", "RTS -> ERR"]

    sends = find(events, rf"post_send: {of_qp} wr_id=(\w+) SEND \S+ num_sge=1 length=32")
    receives = find(events, rf"post_recv: {of_qp} wr_id=(\w+) num_sge=1 length=128")
    completed = find(events, rf"completion: {of_qp} wr_id=(\w+) \w+ status=(\w+)")
    statuses = ["SUCCESS"] * 3 + ["WR_FLUSH_ERR"]
    posted = zip([found[1] for found in sends + receives], statuses, strict=True)
    assert sorted(found.groups() for found in completed) == sorted(posted)
    assert find(events, rf"post_send: mana_0 qp_num={rc.qpn} \S+ REG_MR")
    assert find(events, rf"completion: mana_0 qp_num={rc.qpn} \S+ REG_MR status=SUCCESS")


def test_perf_counts_posts_and_completions(guest, client, cq):
    qp = client.qp(cq)
    events = "mana_ib:mana_ib_post_send,mana_ib:mana_ib_completion"
    perf = guest.start(f"perf stat -a -x, -e {events} -- sh -c 'echo ready; cat' 2>&1")
    perf.wait_for("ready")
    qp.post(Send(1, 7))
    assert len(cq.poll()) == 7
    perf.close_input()
    assert re.findall(r"^(\d+),", perf.wait().stdout, re.MULTILINE) == ["7", "7"]
