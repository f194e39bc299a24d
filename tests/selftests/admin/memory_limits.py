#!/usr/bin/env python3
"""The cap on the host's buffers, and the cgroups that pay for them."""

import contextlib
import errno
import os
import random
import re
import select
import socket
from pathlib import Path

from lib import tracing
from lib.cases import needs
from lib.cgroups import Cgroup
from lib.harness import main
from lib.link_groups import end_groups
from lib.links import links, queue_pairs
from lib.smc_info import Mode, Reason, assert_declined, assert_reason, connected, info
from lib.smc_netlink import OVER_RDMA, memory
from lib.smcctl import assert_doctor_names, assert_ss_names, listing
from lib.sockets import errno_of, read_exactly
from lib.streams import exchange
from lib.sysctls import DIRECTORY, changed, new_namespace, read, write
from lib.utils import TIMEOUT, eventually, fill_buffers

KIB, MIB = 1 << 10, 1 << 20
LEAST_RING, LEAST_QUEUE = 16 * KIB, 4 * KIB
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
WORDS = "the host's buffers have reached their limit"


def test_the_cap_is_the_hosts_alone(_):
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert abs(read("max_memory") - installed // 4) < 16 * MIB
    assert errno_of(write, "used_memory", 0) == errno.EACCES
    for bad in ("-1", "much", 1 << 64):
        assert errno_of(write, "max_memory", bad) == errno.EINVAL
    with changed(max_memory=1 << 40):
        assert read("max_memory") == 1 << 40
    with new_namespace():
        assert not list(DIRECTORY.glob("*_memory"))


def test_the_count_follows_a_burst_and_returns(net):
    listener = net.listener()
    # A new group offers a second link, whose buffers count until it is closed. The second
    # connection waits until the offer is rejected.
    _founders = [net.pair(listener) for _ in range(2)]
    if OVER_RDMA:
        eventually(lambda: len(queue_pairs()) == len(links()))
    before = read("used_memory")
    pairs = [net.pair(listener) for _ in range(8)]
    waiting = sum(fill_buffers(client) for client, _ in pairs)
    assert waiting <= read("used_memory") - before <= 3 * waiting
    for client, server in pairs:
        server.close()
        client.close()
    eventually(lambda: max(read("used_memory") - before, 0), 0, timeout=15)


def test_at_the_cap_a_new_connection_falls_back(net):
    # An earlier case's ring that reached the cache late would serve the doctor's connection.
    eventually(lambda: memory()[0], 0)
    listener = net.listener()
    with changed(max_memory=0):
        # A ring that is cached costs nothing more, and so is still handed out.
        pairs = [connected(net, listener)]
        while info(pairs[-1][0]).mode != Mode.TCP and len(pairs) < 300:
            pairs.append(connected(net, listener))
        ends = sorted(pairs[-1], key=lambda end: info(end).diagnosis)
        assert_declined(*ends, Reason.MEMORY_LIMIT)
        assert_ss_names(ends[0], WORDS)
        assert_doctor_names(*listener.getsockname(), WORDS, "net.smc.max_memory")
    net.pair()


def test_busy_connections_stay_near_the_cap(net):
    listener, clients = net.listener(), []
    pairs = [net.pair(listener)]
    cap = read("used_memory") + 4 * MIB
    with changed(max_memory=cap):
        while info(pairs[-1][0]).mode != Mode.TCP:
            assert len(pairs) < 500
            clients.append(pairs[-1][0])
            fill_buffers(clients[-1])
            pairs.append(connected(net, listener))
        for client in clients:
            fill_buffers(client)
        # Each CPU may be a batch behind with its count.
        slack = os.cpu_count() * 256 * KIB + len(clients) * 2 * LEAST_QUEUE
        assert cap * 3 // 4 < read("used_memory") < cap + slack, (read("used_memory"), cap)


def test_past_half_of_the_cap_rings_are_small(net):
    listener = net.listener()
    ballast = net.pair(listener)
    ballast[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 8 * MIB)
    with changed(rmem=256 * KIB, wmem=LEAST_RING):
        roomy = net.pair(listener)
        # Nobody reads, so this times out unless the ring is large.
        roomy[0].settimeout(TIMEOUT)
        roomy[0].sendall(bytes(4 * LEAST_RING + 1))
        fill_buffers(ballast[0])
        # The margin is for the emptied chunks, which are freed in a moment.
        with changed(max_memory=read("used_memory") * 3 // 2):
            small = net.pair(listener)
            assert fill_buffers(small[0]) <= 2 * LEAST_RING


def test_streams_go_on_at_the_cap(net):
    ends = [end for _ in range(3) for end in net.pair()]
    with changed(max_memory=0):
        exchange(ends, MIB // 2)


def test_an_edge_triggered_writer_is_woken_at_the_cap(net):
    client, server = net.pair()
    data, received = random.randbytes(MIB), b""
    client.setblocking(False)
    with changed(max_memory=0), select.epoll() as poller:
        poller.register(client, select.EPOLLOUT | select.EPOLLET)
        sent = 0
        while sent < len(data):
            assert poller.poll(10), f"no wake-up after {sent} bytes"
            with contextlib.suppress(BlockingIOError):
                while sent < len(data):
                    sent += client.send(data[sent:])
            received += read_exactly(server, sent - len(received))
    assert received == data


def test_waiting_bytes_are_charged_to_the_sockets_cgroup(net):
    listener, owner, writer = net.listener(), Cgroup("owner"), Cgroup("writer")
    with owner.joined():
        clients = [net.new() for _ in range(16)]
    pairs = [connected(net, listener, client) for client in clients]
    for pair in pairs:
        net.prove(*pair)
    with writer.joined():
        waiting = sum(map(fill_buffers, clients))
    assert owner.used() > waiting // 2, (owner.used(), waiting)
    assert writer.used() < waiting // 4, (writer.used(), waiting)


def test_children_are_charged_to_the_listeners_cgroup(net):
    owner, count = Cgroup("listener"), 200
    with owner.joined():
        listener = net.listener(count)
    before = owner.used()
    clients = [net.connect(listener) for _ in range(count)]
    assert owner.used() - before > len(clients) * KIB, (owner.used(), before)


@needs(transport="r")
def test_rdma_rings_stop_short_of_a_cgroups_limit(net):
    # Cached rings would serve further connections, whose sockets then fill the cgroup.
    end_groups()
    net.pair()
    owner = Cgroup("small")
    with owner.joined():
        listener = net.listener(1000)
    owner.limit(4 * MIB)
    clients = []
    with changed(rmem=256 * KIB):
        while not clients or info(clients[-1]).mode == Mode.R:
            assert len(clients) < 900
            clients.append(net.new())
            clients[-1].connect(listener.getsockname())
    assert_reason(clients[-1], Reason.PEER_DECLINED, Reason.MEMORY)
    assert 2 * MIB < owner.used() < 4 * MIB - 256 * KIB, owner.used()
    assert owner.events()["oom"] == 0


@needs(transport="r")
def test_rdma_link_buffers_are_charged_to_no_cgroup(net):
    owner = Cgroup("founder")
    with owner.joined():
        listener, client = net.listener(), net.new()
    before, charged = read("used_memory"), owner.used()
    # Other extensions need another link group.
    with changed(ece_mask=0xFFFD):
        net.prove(*connected(net, listener, client))
    assert read("used_memory") - before > 512 * KIB
    assert owner.used() - charged < 512 * KIB, (owner.used(), charged)


def test_a_cgroup_full_of_cached_files_still_gets_smc(net):
    owner = Cgroup("cached")
    owner.limit(8 * MIB)
    with owner.joined():
        listener = net.listener()
        with open(max(LIBRARIES.glob("*.so*"), key=os.path.getsize), "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for _ in range(256):
                file.read(64 * KIB)
    assert owner.events()["max"] > 0
    # No ring of this size is cached.
    with changed(rmem=512 * KIB):
        pairs = [net.pair(listener) for _ in range(4)]
    exchange(pairs[-1], MIB)


def test_a_namespace_sees_only_its_own_memory(net):
    client, _ = net.pair()
    fill_buffers(client)
    assert listing("stats")["memory"]["in_use_bytes"] > 0
    with new_namespace():
        own = listing("stats")["memory"]
        assert (own["in_use_bytes"], own["cached_bytes"]) == (0, 0), own


def test_no_allocation_for_a_connection_may_compact(net):
    """Compaction needs `__GFP_IO` and direct reclaim, and more than one page."""
    listener = net.listener()
    net.pair(listener)
    tracing.mount()
    event = tracing.ROOT / "events/kmem/mm_page_alloc"
    (tracing.ROOT / "trace").write_text("")
    (event / "filter").write_text("order > 0")
    (event / "enable").write_text("1")
    pairs = [connected(net, listener) for _ in range(40)]
    for pair in pairs:
        net.prove(*pair)
    fill_buffers(pairs[0][0])
    (event / "enable").write_text("0")
    found = re.findall(r"order=\d+ .*gfp_flags=(\S+)", (tracing.ROOT / "trace").read_text())
    assert found
    # A DIBS driver asks with GFP_KERNEL, and the event doesn't show the scope that narrows that.
    ours = {flags for flags in found if "NOMEMALLOC" not in flags}
    assert not {flags for flags in ours if "GFP_KERNEL" in flags}, ours


if __name__ == "__main__":
    main(globals())
