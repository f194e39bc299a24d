"""Scenarios for like_c.py: the listings and statistics of SMC_GEN_NETLINK."""

import os
import select
import socket
import subprocess

from lib import pnet_table
from lib.cases import needs, other_than
from lib.netlink import GENERAL, GENERIC, NLM_F_ACK, NLM_F_DUMP, attribute, attributes
from lib.smc_info import connected
from lib.smc_netlink import (
    D_DEVICES,
    D_GROUPS,
    DISABLE_LIMIT,
    ENABLE_LIMIT,
    LIMIT,
    OURS,
    OVER_RDMA,
    R_DEVICES,
    R_GROUPS,
    R_LINKS,
    SEID,
    STATS,
    SYSTEM,
    TRANSPORT,
    fallbacks,
    flat,
    growth,
    nests,
    statistics,
)
from lib.sockets import errno_of, read_exactly, ready
from lib.sysctls import ip, new_namespace, read

NOBODY = 65534
# IDs and GIDs, the system EID, and the size of send buffers.
VARYING = {
    SYSTEM: {5},
    R_GROUPS: {1, 12},
    R_LINKS: {8, 9},
    D_GROUPS: {1, 2, 3, 10, 11, 12},
    D_DEVICES: set(),
    R_DEVICES: set(),
}
SEND_BUFFER_SIZES, SEND_BUFFER_EVENTS, RING_EVENTS, RING_USAGE, SEND_BUFFER_USAGE = 1, 5, 6, 20, 21


def listing(command):
    def comparable(kind, nest):
        varying = VARYING[kind]
        return {key: None if key in varying else nest[key] for key in nest if key < OURS}

    return [
        (flags, reply[: GENERIC.size], kind, comparable(kind, nest))
        for flags, reply in GENERAL.request(command, flags=NLM_F_DUMP)
        for kind, nest in attributes(reply[GENERIC.size :]).items()
    ]


@needs(transport=other_than("d"))
def test_groups_and_links(net):
    """This scenario comes first, so that it has the only connections.

    The listing shows a ring's size, and the local device has no rings.
    """
    commands = (R_GROUPS, R_LINKS, D_GROUPS, R_DEVICES)
    yield [listing(command) for command in commands]
    _ends = net.pair()
    # A new group offers a second link, and a further connection waits until that is rejected.
    _later = net.pair() if OVER_RDMA else None
    for command in commands:
        yield from listing(command)
    assert listing(R_LINKS if OVER_RDMA else D_GROUPS)


def test_system(_):
    yield listing(SYSTEM)
    if not OVER_RDMA:
        yield [sorted(reply) for reply in GENERAL.dump(SEID)]


def test_rdma_device_keeps_its_pnet_id_until_it_goes(_):
    def rdma(command):
        subprocess.check_call(["rdma", *command.split()])

    def ports():
        return [nest[8] | {3: None} for nest in nests(R_DEVICES) if nest[10].startswith(b"spare")]

    pnet_table.flush()
    ip("link add spare type dummy")
    pnet_table.add("EARLY", device="spare0")
    rdma("link add spare0 type rxe netdev spare")
    yield ports()
    rdma("dev set spare0 name spare1")
    yield ports(), errno_of(pnet_table.add, "LATE", None, "spare1")
    pnet_table.flush()
    yield ports()
    pnet_table.add("LATE", device="spare1")
    yield ports()
    rdma("link delete spare1")
    ip("link delete spare")
    yield ports()
    pnet_table.flush()


def test_statistics_have_the_same_attributes(_):
    (nest,) = nests(STATS)
    yield {path: len(value) for path, value in flat(nest).items()}


@needs(transport=other_than("d"))
def test_statistics_count_connections_and_calls(net):
    """The statistics show a ring's size, and the local device has no rings."""
    listener, before = net.listener(), statistics()
    client, server = net.connect(listener), net.accept(listener)
    for size in (1, 8192, 8193, 40_000):
        client.sendall(bytes(size))
        assert len(server.recv(size, socket.MSG_WAITALL)) == size
    assert errno_of(server.recv, 1, socket.MSG_DONTWAIT)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for corked in (1, 0):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, corked)
    # The modules keep their buffers differently.
    unlike = {SEND_BUFFER_SIZES, SEND_BUFFER_EVENTS, RING_EVENTS, RING_USAGE, SEND_BUFFER_USAGE}
    grown = growth(before, statistics())
    assert all(path[0] == TRANSPORT for path in grown), grown
    yield {path: count for path, count in grown.items() if path[1] not in unlike}


def test_statistics_count_short_reads_and_urgent_data(net):
    (client, server), before = net.pair(), statistics()
    client.sendall(b"ab")
    assert (
        ready(server, select.POLLIN) and read_exactly(server, 1) + read_exactly(server, 1) == b"ab"
    )
    client.send(b"!", socket.MSG_OOB)
    assert ready(server, select.POLLPRI) and server.recv(1, socket.MSG_OOB) == b"!"
    grown = growth(before, statistics())
    yield {
        path: count
        for path, count in grown.items()
        if path[1] not in (RING_USAGE, SEND_BUFFER_USAGE)
    }


def test_statistics_of_fallbacks_are_a_namespaces_own(net):
    before = fallbacks()
    with new_namespace():
        yield fallbacks(), any(statistics().values())
        ip("link set lo up")
        for _ in range(2):
            connected(net, socket.create_server((net.host, 0)))
        connected(net, client=socket.socket())
        assert errno_of(net.new().connect, net.bound().getsockname())
        yield fallbacks(), any(statistics().values())
    yield growth(before, fallbacks())


def test_handshake_limit_is_the_sysctl(_):
    with new_namespace():
        for command in (ENABLE_LIMIT, ENABLE_LIMIT, DISABLE_LIMIT, ENABLE_LIMIT):
            yield GENERAL.request(command), GENERAL.dump(LIMIT), read("limit_smc_hs")
    yield GENERAL.dump(LIMIT)


def test_general_commands_forms_and_permissions(_):
    os.setuid(NOBODY)
    for command in range(20):
        yield (
            command,
            [errno_of(GENERAL.request, command, b"", flags) for flags in (NLM_F_ACK, NLM_F_DUMP)],
        )
        yield errno_of(GENERAL.dump, command, attribute(1, b""))
