"""Scenarios for like_c.py: sock_diag, SMC_LIMIT_HS and the tracepoints."""

import os
import select
import socket
import struct

from lib import sock_diag
from lib.cases import needs, other_than
from lib.netlink import NLM_F_ACK
from lib.smc_info import Mode, connected
from lib.smc_netlink import OVER_RDMA
from lib.sock_diag import (
    ACTIVE,
    CONNINFO,
    DMBINFO,
    FALLBACK,
    LGRINFO,
    SHUTDOWN,
    inode,
    listed,
    sockets,
)
from lib.sockets import errno_of, read_exactly, ready
from lib.sysctls import changed, new_namespace
from lib.tracing import EVENTS, traced
from lib.transport import SOL_SMC
from lib.utils import eventually

SMC_LIMIT_HS, SO_COOKIE, SO_NETNS_COOKIE = 1, 57, 71
NOBODY = 65534
# Its sizes, the producer and consumer cursors of both ends, and those of the send buffer.
CURSORS = struct.Struct("=4xIII" + "2xHI" * 4 + "4B" + "2xHI" * 3)
DMBS = struct.Struct("=I4x6Q")


def cookie(sock, option=SO_COOKIE):
    return int.from_bytes(sock.getsockopt(socket.SOL_SOCKET, option, 8), "little")


def summary(sock):
    entry, found = listed(sock), listed(sock).attributes
    # After a fallback, the C module gives the program another socket than the one that it lists.
    assert entry.cookie == cookie(sock) or entry.mode == Mode.TCP
    assert entry.port == sock.getsockname()[1].to_bytes(2)
    if entry.peer_port != bytes(2):
        assert entry.peer_port == sock.getpeername()[1].to_bytes(2)
    sizes = {kind: len(value) for kind, value in found.items()}
    shown = entry._replace(port=None, peer_port=None, cookie=None, inode=None, attributes=sizes)
    return shown, found[SHUTDOWN], found[FALLBACK]


def test_diag_from_new_to_connected(net):
    listener = net.new()
    yield summary(listener)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind((net.host, 0))
    yield summary(listener)[0].address
    listener.listen()
    yield summary(listener)[0]._replace(interface=None)
    for end in net.pair():
        yield summary(end)


def test_diag_gives_only_the_extensions_asked_for(net):
    client, _ = net.pair()
    for extensions in range(16):
        yield sorted(listed(client, extensions).attributes)
    yield sock_diag.request(flags=NLM_F_ACK)


def test_diag_of_fallbacks(net):
    for family, host in [(socket.AF_INET, net.host), (socket.AF_INET6, "::1")]:
        client, _peer = connected(
            net, socket.create_server((host, 0), family=family), net.new(family)
        )
        yield summary(client)
    _peer, server = connected(net, client=socket.socket())
    yield summary(server)


@needs(transport=other_than("d"))
def test_diag_cursors(net):
    """The listing shows a ring's size, and the local device has no rings."""
    listener = net.listener()
    client, server = net.connect(listener), net.accept(listener)
    for written, read in [(1000, 300), (60_000, 60_700), (10_000, 0)]:
        client.sendall(bytes(written))
        read_exactly(server, read)
        assert read > written or ready(server, select.POLLIN)
        if not read:
            server.recv(written, socket.MSG_PEEK | socket.MSG_WAITALL)
        ours, theirs = (
            CURSORS.unpack(listed(end).attributes[CONNINFO]) for end in (client, server)
        )
        # Ring sizes, the client's producer cursor at both ends, and the server's consumer cursor.
        yield ours[1:3], theirs[1:3], ours[7:9], theirs[3:5], theirs[9:11]


def test_diag_of_a_half_closed_stream(net):
    client, server = net.pair()
    client.shutdown(socket.SHUT_WR)
    assert server.recv(1) == b""
    # The C module ends the read in a tasklet, and changes the state later in a work item.
    eventually(lambda: listed(server).state != ACTIVE)
    for end in (client, server):
        entry = listed(end)
        yield (
            entry.state,
            entry.attributes[SHUTDOWN],
            CURSORS.unpack(entry.attributes[CONNINFO])[11:15],
        )


def test_diag_names_the_way(net):
    ends = net.pair()
    if OVER_RDMA:
        yield [listed(end).attributes[LGRINFO] for end in ends]
        return
    ours, theirs = (DMBS.unpack(listed(end).attributes[DMBINFO]) for end in ends)
    _, peer_gid, gid, token, peer_token, peer_extension, extension = ours
    yield theirs[1:] == (gid, peer_gid, peer_token, token, extension, peer_extension)
    yield 0 not in ours, token != peer_token


def test_diag_lists_each_socket_of_the_namespace_once(net):
    outside = net.new()
    with new_namespace():
        many = [net.new() for _ in range(700)]
        for sock in many[::3]:
            sock.close()
        expected = sorted(inode(sock) for sock in many if sock.fileno() != -1)
        yield sorted(entry.inode for entry in sockets()) == expected
    yield inode(outside) in (entry.inode for entry in sockets())


def test_diag_is_for_anyone_and_names_the_owner(net):
    roots = net.new()
    os.setuid(NOBODY)
    own = net.new()
    yield listed(roots).user, listed(own).user
    os.unshare(os.CLONE_NEWUSER)
    yield listed(roots).user


def test_limit_option(net):
    sock = net.new()
    for value in (b"\2\0\0\0", b"\0\0\0", bytes(8), b"\0\0\0\1"):
        yield errno_of(sock.setsockopt, SOL_SMC, SMC_LIMIT_HS, value)
        yield [sock.getsockopt(SOL_SMC, SMC_LIMIT_HS, length) for length in (1, 4, 8)]
    earlier = net.new()
    with changed(limit_smc_hs=1):
        yield [sock.getsockopt(SOL_SMC, SMC_LIMIT_HS) for sock in (earlier, net.new())]


def test_tracepoints(net):
    client, server = net.pair()
    with traced() as events:
        for size in (5, 5000):
            client.sendall(bytes(size))
            server.recv(size, socket.MSG_WAITALL)
        connected(net, client=socket.socket())
    yield sorted(event.name for event in EVENTS.iterdir())
    for name, fields in events:
        assert int(fields.pop("net")) == cookie(client, SO_NETNS_COOKIE)
        yield name, {key: None if key in ("smc", "sk", "clcsk") else fields[key] for key in fields}
