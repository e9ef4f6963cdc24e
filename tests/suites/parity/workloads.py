# SPDX-License-Identifier: GPL-2.0
"""The workloads that both drivers run, in order. The peer keeps the C driver throughout."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from harness import workloads
from harness.guest import NETDEV, Guest
from tests.support import scenarios, testpmd, verbs
from tests.support.kernel_client import Client, Recv, Send, VerbError
from tests.support.mana import FAILED, Feature
from tests.support.scenarios import SECOND_NETDEV
from tests.support.verbs import QpState, WcOpcode

from . import views
from .recording import Run, Workload

IPV4 = scenarios.ipv4_gid("192.0.2.1")
IPV6 = "2001:db8::1"
SECOND_ADDRESS = "198.51.100.1"

_DRIVER = "/sys/bus/auxiliary/drivers/mana_ib*"

Seen = dict[str, Any]


def load(run: Run) -> Seen:
    # mana.ko asks for a link's speed only the first time that anyone wants it.
    with run.recording(False):
        run.guest.run(f"ethtool {NETDEV} && ethtool {SECOND_NETDEV}")
    run.guest.load_driver(run.driver)
    return {"driver's name": run.guest.run(f"basename {_DRIVER}").stdout.strip()}


def unload(run: Run) -> Seen:
    run.guest.unload_driver()
    return {}


@contextmanager
def _unbound(run: Run) -> Iterator[None]:
    devices = run.guest.run(f"cd {_DRIVER} && ls -d mana.*").stdout.split()
    each = f"set -e; cd {_DRIVER}; for name in {' '.join(devices)}; do echo $name"
    run.guest.run(f"{each} >unbind; done")
    yield
    run.guest.run(f"{each} >bind; done")
    run.guest.wait_for_port()


def plain_firmware(run: Run) -> Seen:
    """Without error CQEs, device counters and a second RNIC port."""
    with _unbound(run):
        run.model.request("configure", feature_flags=0)
    run.model.request("configure", feature_flags=Feature.LINUX_7_3)
    return {"files": run.guest.run("cd /sys/class/infiniband/mana_0 && ls . ports").stdout}


def disassociation(run: Run) -> Seen:
    job, _ = scenarios.await_event(run.guest, "rc")
    with _unbound(run):
        seen = scenarios.finish(job) | {"objects meanwhile": run.model.objects()}
    return seen


def attributes(run: Run) -> Seen:
    seen = views.devinfo(run.guest)
    for what in ("dev", "link", "resource show"):
        seen |= views.rdma(run.guest, what)
    return seen


def sysfs_and_counters(run: Run) -> Seen:
    """Gives each counter a different value, so that a mix-up shows."""
    for command in run.model.request("commands"):
        if command["name"] in ("query_port_counters", "query_device_counters"):
            values = {name: 1000 + place for place, name in enumerate(command["reply"])}
            run.model.request("command_fault", command=command["name"], count=0, set=values)
    seen = views.rdma(run.guest, "statistic show link mana_0/1")
    run.guest.run("cat /sys/class/infiniband/mana_0/hw_counters/sent_cnps")
    # sysfs asks the firmware again whenever its values are some milliseconds old.
    with run.recording(False):
        seen |= views.sysfs(run.guest)
    run.model.request("clear_faults")
    return seen


def resources(run: Run) -> Seen:
    shown = run.guest.run("rdma resource show qp", check=False)
    return {"GSI QP": "listed" if "type GSI" in shown.stdout else "not listed"}


def link_mtus(run: Run) -> Seen:
    seen = {}
    with run.recording(False), scenarios.second_port_up(run.guest):
        for mtu in (1024, 4096, 9000, 1500):
            run.guest.run(f"ip link set {SECOND_NETDEV} mtu {mtu}")
            shown = views.devinfo(run.guest)["ibv_devinfo mana_0/2 active_mtu"]
            seen[f"active_mtu at {mtu}"] = shown.split()[0]
    return seen


def datagrams(run: Run) -> Seen:
    flags = [verbs.SEND_SIGNALED | more for more in (0, verbs.SEND_FENCE, verbs.SEND_SOLICITED)]
    with Client(run.guest) as client:
        cq = client.cq(100, comp_vector=1)
        qp = client.qp(cq, max_send_wr=16, max_recv_wr=16, max_send_sge=2, max_recv_sge=2)
        cq.arm()
        qp.post(Recv(1, count=2), Recv(3, count=2, num_sge=2, length=200))
        qp.post(*(Send(10 + i, to=qp.peer, send_flags=flag) for i, flag in enumerate(flags)))
        qp.post(Send(20, to=qp.peer, num_sge=2, length=150))
        qp.post(Send(21, remote_qkey=0x1234567))
        # The length and the source of a send's completion are undefined.
        seen: Seen = {
            f"completion {wc.wr_id}": wc if wc.opcode == WcOpcode.RECV else (wc.status, wc.opcode)
            for wc in cq.poll()
        } | {"events": cq.events(1)}
        qp.modify(QpState.ERR, QpState.RESET)
        qp.destroy()
        cq.destroy()
    return seen


def mads(run: Run) -> Seen:
    with Client(run.guest) as client:
        client.send_mads(1, count=3)
        return {"completions": sorted((wc.wr_id, wc.status) for wc in client.completions(6))}


def kernel_posts(run: Run) -> Seen:
    cases: dict[str, Send | Recv] = {
        "a write": Send(1, opcode=verbs.WR_RDMA_WRITE),
        "a send with an immediate": Send(2, opcode=verbs.WR_SEND_WITH_IMM),
        "a receive of 3 SGEs": Recv(3, num_sge=3),
        "a receive too many": Recv(5, count=5),
    }
    seen = {}
    with Client(run.guest) as client, run.recording(False):
        for name, request in cases.items():
            qp = client.qp(client.cq(), max_recv_wr=4, max_recv_sge=3)
            try:
                qp.post(request)
                seen[name] = "ok"
            except VerbError as error:
                seen[name] = errno.errorcode[error.errno]
        client.clear()
    return seen


def refused_destroy(run: Run) -> Seen:
    with run.recording(False):
        run.model.request("command_fault", command="destroy_mr", status=FAILED)
        seen = scenarios.run(run.guest, "windows")
        run.model.request("clear_faults")
    return seen


def qp_fatal(run: Run) -> Seen:
    job, number = scenarios.await_event(run.guest, "uc")
    run.model.request("qp_fatal", qp=number)
    return scenarios.finish(job)


def second_port(run: Run) -> Seen:
    guest = run.guest
    with run.recording(False), scenarios.second_port_up(guest), run.recording(True):
        guest.run(f"ip address add {SECOND_ADDRESS}/24 dev {SECOND_NETDEV}")
        scenarios.wait_for_gid(guest, 2, SECOND_ADDRESS, SECOND_NETDEV)
        seen = scenarios.run(guest, f"connect rc 2 {scenarios.ipv4_gid(SECOND_ADDRESS)}")
        guest.run(f"ip address flush dev {SECOND_NETDEV}")
        scenarios.wait_for_gid(guest, 2, SECOND_ADDRESS, None)
    return seen


def _is_assigned(gid: str) -> bool:
    """Excludes link-local GIDs: on a bond they depend on a race in the RDMA core."""
    return not gid.startswith("fe80")


def _assigned_gids(guest: Guest) -> dict[str, str]:
    return {gid: netdev for gid, netdev in scenarios.gids(guest, 2).items() if _is_assigned(gid)}


def bond(run: Run) -> Seen:
    guest = run.guest
    with run.recording(False):
        guest.run(f"""set -e
            modprobe bonding max_bonds=0
            ip link add bond0 type bond mode active-backup
            ip link set bond0 addrgenmode none
            ip link set {SECOND_NETDEV} master bond0
            ip link set bond0 up
            ip address add {SECOND_ADDRESS}/24 dev bond0""")
        scenarios.wait_for_gid(guest, 2, SECOND_ADDRESS, "bond0")
        in_firmware = sorted(filter(_is_assigned, run.model.request("addresses")))
        seen: Seen = {"GIDs": _assigned_gids(guest), "firmware": in_firmware}
        seen |= views.rdma(guest, "link")
        guest.run(f"ip link set {SECOND_NETDEV} nomaster && ip link delete bond0")
        scenarios.wait_for_gid(guest, 2, SECOND_ADDRESS, None)
        # The core handles events in order, so this address marks the end of them.
        with scenarios.second_port_up(guest):
            guest.run(f"ip address add {SECOND_ADDRESS}/24 dev {SECOND_NETDEV}")
            scenarios.wait_for_gid(guest, 2, SECOND_ADDRESS, SECOND_NETDEV)
            seen["GIDs afterwards"] = _assigned_gids(guest)
        scenarios.wait_for_gid(guest, 2, SECOND_ADDRESS, None)
    return seen


def dpdk(run: Run) -> Seen:
    # With physical addresses, DPDK's MRs depend on which huge pages happen to be adjacent.
    program = testpmd.Testpmd(run.guest, 2, testpmd.mac(run.peer, 2), "--iova-mode=va")
    for line in ("port stop all", "port start all", "start tx_first", "stop"):
        program.command(line)
    seen = {"received": program.packets()[0]}
    program.quit()
    return seen


def widest_rss(run: Run) -> Seen:
    """Fills the whole indirection table, which needs more queues than the real device has."""
    usual = run.model.request("configure")["vport_queues"]
    run.model.request("configure", vport_queues=64)
    seen = scenarios.run(run.guest, "steering 2 6")
    run.model.request("configure", vport_queues=usual)
    return seen


def _program(name: str, start: Any, *random: str) -> Workload:
    def run(run: Run) -> Seen:
        # These raise unless the payloads are right.
        start(run.guest, run.peer)
        start(run.peer, run.guest)
        return {}

    # The connection manager picks ports at random, and repeats messages if the host is slow.
    return Workload(name, run, ("rq_psn", "sq_psn", *random), wqes=False)


def _scenario(words: str, name: str = "", *, fixed_pages: bool = False) -> Workload:
    return Workload(
        name or words, lambda run: scenarios.run(run.guest, words), fixed_pages=fixed_pages
    )


def _request(kind: str, device: str, words: str, name: str = "") -> Workload:
    command = f"request-{kind} {scenarios.uverbs_file(device)} {words}"
    return _scenario(command, name or f"{words} request of {device}", fixed_pages=True)


LOAD = Workload("load", load)
UNLOAD = Workload("unload", unload)

WHILE_LOADED = [
    Workload("plain firmware", plain_firmware),
    Workload("disassociation", disassociation),
    Workload("attributes", attributes),
    Workload("sysfs and counters", sysfs_and_counters),
    Workload("resources", resources),
    Workload("datagrams", datagrams),
    Workload("MADs", mads),
    Workload("kernel posts", kernel_posts),
    _scenario(f"regions {IPV4}", "regions"),
    _scenario(f"device-memory {IPV4}", "device memory"),
    _scenario("windows"),
    _scenario("short-pd"),
    _scenario(f"connect rc 1 {IPV4}", "RC over IPv4"),
    _scenario(f"connect rc 1 {IPV6}", "RC over IPv6"),
    _scenario(f"connect uc 1 {IPV4}", "UC"),
    Workload("QP-fatal", qp_fatal),
    *(_scenario(f"steering 2 {n}", f"RSS over {1 << n}", fixed_pages=True) for n in (0, 2, 7)),
    Workload("RSS over 64", widest_rss, fixed_pages=True),
    _scenario("vport-owners", fixed_pages=True),
    _scenario("reuse-wqs", fixed_pages=True),
    _scenario("reuse-cq", fixed_pages=True),
    _scenario("refusals mana_0"),
    _scenario("refusals manae_0"),
    _scenario("create-cq mana_0 100", "CQ of mana_0"),
    _scenario("create-cq manae_0 100", "CQ of manae_0"),
    _scenario("create-cq manae_0 4096", "too large a CQ of manae_0"),
    *(_request("lengths", "mana_0", name) for name in ("context", "pd", "cq", "mr")),
    *(_request("lengths", "mana_0", name) for name in ("rc-qp", "uc-qp", "ud-qp", "driver-qp")),
    *(_request("lengths", "manae_0", name) for name in ("cq", "raw-qp", "wq", "modify-wq")),
    *(_request("lengths", "manae_0", name) for name in ("table", "rss-qp")),
    _request("word", "mana_0", "pd 0 2", "unknown PD option"),
    _request("word", "mana_0", "cq 8 2", "unknown CQ option"),
    _request("word", "mana_0", "uc-qp 36 1", "unknown UC option"),
    _request("word", "mana_0", "rc-qp 28 0", "unmapped queue"),
    _request("word", "manae_0", "cq 8 1", "legacy CQ option"),
    _request("word", "manae_0", "rss-qp 8 2", "unknown hash function"),
    # The kernel picks its key at boot.
    replace(_request("word", "manae_0", "rss-qp 16 0", "default hash key"), random=("key",)),
    _request("word", "manae_0", "rss-qp 16 16", "short hash key"),
    _request("word", "manae_0", "rss-qp 16 41", "too long a hash key"),
    _request("word", "manae_0", "wq 8 0x10000000", "too large a queue"),
    _scenario("create-cq mana_0 32768", "CQ beyond max_cqe"),
    _scenario("create-qp mana_0 rc 131072 1", "too many requests"),
    _scenario("create-qp mana_0 uc 1 31", "too many SGEs"),
    _scenario("modify-qp 3 0", "RESET to RTS"),
    _scenario("modify-qp 1 1", "second P_Key"),
    _scenario("share-cq", "WQs on one CQ"),
    _scenario("create-qp manae_0 rc 1 1", "RC on manae_0"),
    _request("word", "mana_0", "raw-qp 12 2", "raw QP on mana_0"),
    _program("rping", workloads.rping, "source_port", "flow_label"),
    _program("ibv_rc_pingpong", workloads.pingpong),
    Workload("testpmd", dpdk),
    Workload("second port", second_port),
    Workload("bond", bond),
    Workload("link MTUs", link_mtus),
    # Last, because the model relaxes its checks after an injected fault.
    Workload("refused destroy", refused_destroy),
]

ALL = [LOAD, *WHILE_LOADED, UNLOAD]
