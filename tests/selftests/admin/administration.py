#!/usr/bin/env python3
"""What like_c.py can't compare: the effects of settings, and what only smc_rs reports."""

import errno
import os
import select
import socket
import struct
import subprocess

from lib import eid_table, pnet_table, sysctls
from lib.cases import BUILT, needs, other_than
from lib.harness import main
from lib.mirror import mirror
from lib.mock_peer import (
    SMCR,
    MockServer,
    assert_dropped,
    decline,
    listener_for_mocks,
    mock_client,
    stalled_client,
)
from lib.netlink import GENERAL, attribute, number
from lib.smc_info import FIXED_RINGS, Mode, Reason, assert_reason, connected, extensions, info
from lib.smc_netlink import (
    CLIENT_ERRORS,
    D_DEVICES,
    DISABLE_SEID,
    ENABLE_SEID,
    FALLBACKS,
    OURS,
    OVER_RDMA,
    SEID,
    SERVER_ERRORS,
    TRANSPORT,
    fallbacks,
    growth,
    memory,
    nests,
    statistics,
)
from lib.sock_diag import (
    ACTIVE,
    CONNINFO,
    FALLBACK,
    PROCESS_ABORT,
    STREAM,
    WITH_STREAM,
    listed,
    sockets,
)
from lib.sockets import errno_of, new_socket, read_exactly, ready
from lib.tracing import traced
from lib.transport import SOL_SMC
from lib.utils import eventually

IS_LOCAL = os.environ["SMC_TRANSPORT"] == "d"
LOOPBACKS = {"d": {b"local\0", b"lo\0"}, "dibs": {b"lo\0"}, "r": set()}
SMC_LIMIT_HS, SO_COOKIE = 1, 57
HANDSHAKE_LIMIT = 64
ALL_DEVICES = 2
COUNTS = struct.Struct("=QQIIIII4x")
SIZES = struct.Struct("=4xIII")


def counts(sock):
    """Returns the bytes sent, received, unread and unsent, the vendor, extensions and family."""
    return COUNTS.unpack(listed(sock, WITH_STREAM).attributes[STREAM])


def fresh_pair(net):
    """Returns an unused pair whose rings keep their size, and are all that a reader holds."""
    with sysctls.changed(ece_mask=sysctls.read("ece_mask") & FIXED_RINGS, rmem=65536):
        listener = net.listener()
        return net.connect(listener), net.accept(listener)


def fill(sock, peer):
    """Writes until the peer's ring and the send queue are full, and returns how much that was."""
    ring = SIZES.unpack_from(listed(peer).attributes[CONNINFO])[1]
    sock.sendall(bytes(ring))
    eventually(lambda: counts(peer)[2] == ring and listed_queue_is_empty(sock))
    return ring + sock.send(bytes(16 << 20), socket.MSG_DONTWAIT), ring


def listed_queue_is_empty(sock):
    written, _, delivered = struct.unpack_from("=8s8s8s", listed(sock).attributes[CONNINFO], 52)
    return written == delivered


def test_ss_names_the_process(net):
    listener = net.listener()
    ends = [*net.pair(listener), new_socket("ipproto", socket.AF_INET)]
    ends[-1].connect(listener.getsockname())
    lines = subprocess.check_output(["ss", "-tnpaH"], text=True).splitlines()
    for sock in (*ends, listener):
        (line,) = (line for line in lines if f"pid={os.getpid()},fd={sock.fileno()})" in line)
        assert line.split()[3] == "{}:{}".format(*sock.getsockname()), line


def test_child_is_listed_without_an_inode_until_it_is_accepted(net):
    listener = net.listener()
    client = net.connect(listener)
    assert ready(listener, select.POLLIN)
    port = client.getsockname()[1].to_bytes(2)
    (child,) = (entry for entry in sockets() if entry.peer_port == port)
    assert (child.state, child.inode) == (ACTIVE, 0), child
    listener.close()
    assert not [entry for entry in sockets() if entry.peer_port == port]
    assert ready(client, select.POLLERR) and listed(client).state == PROCESS_ABORT


def test_stream_counts_are_exact(net):
    client, server = fresh_pair(net)
    written, ring = fill(client, server)
    assert counts(client) == (ring, 0, 0, written - ring, *extensions(client), socket.AF_INET)
    assert counts(server)[:4] == (0, ring, ring, 0)
    read_exactly(server, written - 10)
    eventually(lambda: counts(server)[:4] == (0, written, 10, 0))
    assert counts(client)[:4] == (written, 0, 0, 0)


@needs(transport=other_than("r"))
def test_counts_of_a_fallback_leave_out_the_handshake(net):
    peer = MockServer(net)
    peer.mock.sendall(decline() + b"12345")
    assert peer.connect_result() == 0
    peer.client.sendall(b"abc")
    assert read_exactly(peer.mock, 3) == b"abc" and read_exactly(peer.client, 1) == b"1"
    peer.mock.shutdown(socket.SHUT_WR)
    assert ready(peer.client, select.POLLRDHUP)
    assert counts(peer.client) == (3, 5, 4, 0, 0, 0, socket.AF_INET)
    assert struct.unpack("=II", listed(peer.client).attributes[FALLBACK]) == info(peer.client)[1:]
    assert [number(nest[OURS]) == number(nest[5]) for nest in nests(FALLBACKS)].count(True)
    assert fallbacks()[0, Reason.PEER_DECLINED]


@needs(transport=other_than("r"))
def test_failed_handshakes_are_counted(net):
    before, peer = statistics(), MockServer(net)
    peer.mock.sendall(b"no CLC message at all")
    assert peer.connect_result() == errno.EPROTO
    listener = listener_for_mocks(net)
    mock = mock_client(listener)
    mock.sendall(SMCR + b"nor is this one")
    assert_dropped(mock)
    assert growth(before, statistics()) == {CLIENT_ERRORS: 1, SERVER_ERRORS: 1}


def test_buffers_are_counted_while_they_are_held(net):
    eventually(lambda: memory()[0] == 0)
    before = statistics()
    client, server = fresh_pair(net)
    written, ring = fill(client, server)
    assert errno_of(client.send, b"x", socket.MSG_DONTWAIT) == errno.EAGAIN
    # The local device has no rings, only the bytes that wait.
    assert memory()[0] == (written if IS_LOCAL else 2 * 65536 + written - ring), memory()
    server.recv(1)
    grown = {
        path[1:]: count
        for path, count in growth(before, statistics()).items()
        if path[0] == TRANSPORT
    }
    assert (grown[20,], grown[21,]) == (ring - 1 if IS_LOCAL else 2 * ring, written - ring), grown
    assert grown.get((6, 5), 0) + grown.get((6, 6), 0) == 2, grown
    # Too much for the peer's ring and for the queue, both full twice, and a full ring read in part.
    assert [grown[5, event] for event in (1, 2, 3, 4)] == [1, 1, 2, 2], grown
    assert (grown[6, 2], grown[6, 4]) == (1, 1), grown
    client.close()
    server.close()
    eventually(lambda: memory()[0] == 0)
    assert OVER_RDMA or memory()[1] == 0


def test_wmem_limits_the_send_queue_unless_the_program_does(net):
    for wmem in (20_000, 3_000_000):
        with sysctls.changed(wmem=wmem):
            client, server = fresh_pair(net)
        written, ring = fill(client, server)
        assert written - ring == wmem, (written, ring)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 50_000)
        written, ring = fill(server, client)
        assert written - ring == 100_000, (written, ring)


def test_rmem_sizes_the_ring_unless_the_program_does(net):
    listener, client = net.listener(), net.new()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
    with sysctls.changed(rmem=200_000):
        connected(net, listener, client)
    rings = SIZES.unpack_from(listed(client).attributes[CONNINFO])[1:]
    assert [(size + 1023) >> 10 for size in rings] == [32, 256], rings


@needs(transport=other_than("r"))
def test_limit_turns_clients_to_tcp_while_handshakes_pile_up(net):
    listener = listener_for_mocks(net, 2 * HANDSHAKE_LIMIT)
    address = net.host, listener.getsockname()[1]

    def newcomer():
        client = net.new()
        client.connect(address)
        listener.accept()
        return client

    def unaccepted():
        return sum(entry.port == address[1].to_bytes(2) and not entry.inode for entry in sockets())

    # A client that sent nothing at all would stop counting after 1.2 s.
    stalled = [stalled_client(listener) for _ in range(HANDSHAKE_LIMIT)]
    eventually(unaccepted, HANDSHAKE_LIMIT)
    assert info(newcomer()).mode != Mode.TCP
    listener.setsockopt(SOL_SMC, SMC_LIMIT_HS, 1)
    assert_reason(newcomer(), Reason.PEER_NOT_SMC)
    stalled.pop().close()
    eventually(unaccepted, HANDSHAKE_LIMIT - 1)
    assert info(newcomer()).mode != Mode.TCP


def test_tracepoints_name_a_socket_by_its_cookie(net):
    client, _server = net.pair()
    with traced() as events:
        client.sendall(b"x")
    cookie = number(client.getsockopt(socket.SOL_SOCKET, SO_COOKIE, 8))
    assert [(name, int(fields["smc"], 16)) for name, fields in events] == [
        ("smc_tx_sendmsg", cookie)
    ]


@needs(kernel=BUILT)
def test_ism_devices_are_listed_with_their_pnet_ids(_):
    def devices(body=b""):
        return [(nest[OURS], nest[8][2], nest[8][1]) for nest in nests(D_DEVICES, body)]

    pnet_table.add("EARLY", device="ism1")
    subprocess.check_call(["insmod", f"{os.environ['SMC_TEST_MODULES']}/fake_ism.ko", "devices=2"])
    try:
        assert sorted(devices()) == [(b"ism0\0", b"\0", b"\0"), (b"ism1\0", b"EARLY\0", b"\1")]
        loopback = set(devices(attribute(ALL_DEVICES, b""))) - set(devices())
        assert {name for name, *_ in loopback} == LOOPBACKS[os.environ["SMC_TRANSPORT"]]
    finally:
        subprocess.check_call(["rmmod", "fake_ism"])
        pnet_table.flush()
    assert not devices()


def test_system_eid_can_be_disabled_only_beside_a_user_eid(net):
    def is_enabled():
        return number(GENERAL.dump(SEID)[0][2])

    def is_proposed():
        return GENERAL.dump(SEID)[0][1][:32] in MockServer(net).proposal

    eid = eid_table.entry(b"SMC-RS-LAB")
    eid_table.request(eid_table.FLUSH)
    assert errno_of(GENERAL.request, DISABLE_SEID) == errno.ENOENT and is_enabled()
    eid_table.request(eid_table.ADD, eid)
    for command in (DISABLE_SEID, ENABLE_SEID, DISABLE_SEID):
        GENERAL.request(command)
        assert is_enabled() == (command == ENABLE_SEID)
        assert OVER_RDMA or is_proposed() == is_enabled()
    assert errno_of(eid_table.request, eid_table.REMOVE, eid) == errno.EAGAIN
    assert is_enabled() and not eid_table.dump()
    eid_table.request(eid_table.ADD, eid)


if __name__ == "__main__":
    main(globals(), setup=mirror)
