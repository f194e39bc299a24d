"""Plain TCP peers, and the features that only TCP can give.

Asked for in time, such a feature makes an SMC socket fall back. A connection that SMC already
carries returns to TCP for it.
"""

import errno
import select
import socket
import struct
from socket import IPPROTO_TCP

from lib.blocking_calls import Blocked
from lib.smc_info import Reason, assert_returned
from lib.sockets import assert_crosses_tcp, errno_of, read_exactly, read_to_end, reports_mode
from lib.tcp_features import (
    RECEIVE_QUEUE,
    SEND_QUEUE,
    TCP_QUEUE_SEQ,
    TCP_REPAIR,
    TCP_REPAIR_QUEUE,
    assert_tls_works,
    attach_tls,
    sign,
)
from lib.transport import SMC_RS_INFO, SOL_SMC, assert_carried_by
from lib.utils import sysctl

REASON_IPSEC, REASON_OPTION = 0x03020000, 0x03060000
TCP_FASTOPEN_CONNECT = 30
FASTOPEN_FOR_CLIENTS_AND_SERVERS = 3
IP_XFRM_POLICY, POLICY_IN, POLICY_OUT = 17, 0, 1


def assert_forced_back(sock, kind, reason):
    if reports_mode(kind):
        assert_carried_by(sock, "tcp")
        _, found = struct.unpack("II", sock.getsockopt(SOL_SMC, SMC_RS_INFO, 8))
        assert found == reason, f"reason {found:#x}"


def assert_on_tcp(net, client, server):
    for sock, kind in [(client, net.client_kind), (server, net.server_kind)]:
        if reports_mode(kind):
            assert_carried_by(sock, "tcp")
    assert_crosses_tcp(client, server)


def connected(listener, client):
    client.connect(listener.getsockname())
    return listener.accept()[0]


def pair_that_asks_late(net, ask):
    """Both ends of a live connection call `ask(sock)`, which must leave them on TCP."""
    client, server = net.pair()
    for sock in (client, server):
        ask(sock)
    if net.over_smc:
        assert_returned(client, Reason.RETURN_OPTION)
        assert_returned(server, Reason.RETURN_BY_PEER)
    assert_crosses_tcp(client, server)
    return client, server


def set_ipsec_policy(sock, direction=POLICY_OUT):
    """Sets a struct xfrm_userpolicy_info that allows everything and demands no transform."""
    policy = struct.pack("40xH118xB7x", socket.AF_INET, direction)
    sock.setsockopt(socket.IPPROTO_IP, IP_XFRM_POLICY, policy)


def test_fallback_plain_client(net):
    listener = net.listener()
    client = socket.create_connection(listener.getsockname())
    server, _ = listener.accept()
    if reports_mode(net.server_kind):
        assert_carried_by(server, "tcp")
    server.sendall(b"greeting")
    assert read_exactly(client, 8) == b"greeting"
    client.sendall(b"bye")
    client.close()
    assert read_to_end(server) == b"bye"


def test_fallback_wakes_an_epoll_registered_earlier(net):
    listener, client = socket.create_server((net.host, 0)), net.new()
    poller = select.epoll()
    poller.register(client, select.EPOLLIN | select.EPOLLET)
    server = connected(listener, client)
    if reports_mode(net.client_kind):
        assert_carried_by(client, "tcp")
    waiting = Blocked(poller.poll, 60)
    server.sendall(b"x")
    assert waiting.result() == [(client.fileno(), select.EPOLLIN)]


def test_fallback_and_smc_share_a_listener(net):
    listener = net.listener()
    silent = socket.create_connection(listener.getsockname())
    assert_crosses_tcp(silent, listener.accept()[0])
    net.pair(listener)


def test_fallback_passes_on_what_looks_like_a_handshake(net):
    listener = net.listener()
    client = socket.create_connection(listener.getsockname())
    proposal = "SMCR".encode("cp500") + b"\x01\x00\x34\x10" + bytes(44)
    client.sendall(proposal)
    assert read_exactly(listener.accept()[0], len(proposal)) == proposal


def test_fallback_for_syn_cookies(net):
    listener, client = net.listener(), net.new()
    with sysctl("net.ipv4.tcp_syncookies", 2):
        server = connected(listener, client)
    assert_on_tcp(net, client, server)


def fastopen_listener(net):
    listener = net.bound()
    listener.setsockopt(IPPROTO_TCP, socket.TCP_FASTOPEN, 5)
    listener.listen()
    return listener


def test_fallback_for_fastopen_connect(net):
    with sysctl("net.ipv4.tcp_fastopen", FASTOPEN_FOR_CLIENTS_AND_SERVERS):
        listener = fastopen_listener(net)
        # At the latest the second has a cookie, and so connects only when it first sends.
        for _ in range(2):
            client = net.new()
            client.setsockopt(IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 1)
            client.connect(listener.getsockname())
            client.sendall(b"early")
            server, _ = listener.accept()
            assert read_exactly(server, 5) == b"early"
            assert_forced_back(client, net.client_kind, REASON_OPTION)
            assert_on_tcp(net, client, server)


def test_fallback_for_msg_fastopen(net):
    with sysctl("net.ipv4.tcp_fastopen", FASTOPEN_FOR_CLIENTS_AND_SERVERS):
        listener = fastopen_listener(net)
        for _ in range(2):
            client = net.new()
            assert client.sendto(b"early", socket.MSG_FASTOPEN, listener.getsockname()) == 5
            server, _ = listener.accept()
            assert read_exactly(server, 5) == b"early"
            assert_forced_back(client, net.client_kind, REASON_OPTION)
            assert_on_tcp(net, client, server)


def test_fastopen_on_a_listener_keeps_the_transport(net):
    with sysctl("net.ipv4.tcp_fastopen", FASTOPEN_FOR_CLIENTS_AND_SERVERS):
        listener = fastopen_listener(net)
        assert listener.getsockopt(IPPROTO_TCP, socket.TCP_FASTOPEN) == 5
        net.pair(listener)


def test_fastopen_too_late(net):
    client, server = net.pair()
    assert errno_of(client.setsockopt, IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 1) == errno.EINVAL
    assert errno_of(client.setsockopt, IPPROTO_TCP, socket.TCP_FASTOPEN, 5) == errno.EINVAL
    late = errno_of(client.sendto, b"x", socket.MSG_FASTOPEN, client.getpeername())
    assert late == errno.EISCONN
    net.prove(client, server)


def test_fallback_for_signatures(net):
    listener, client = net.bound(), net.new()
    for sock in (listener, client):
        sign(sock, net.host)
    listener.listen()
    server = connected(listener, client)
    assert_forced_back(client, net.client_kind, REASON_OPTION)
    if net.over_smc:
        assert_forced_back(server, net.server_kind, REASON_OPTION)
    assert_on_tcp(net, client, server)


def test_signatures_on_a_live_connection(net):
    # A key for another peer, so that on TCP no segment in flight lacks its signature.
    pair_that_asks_late(net, lambda sock: sign(sock, "127.0.0.2"))


def test_fallback_for_a_clients_ipsec_policy(net):
    for direction in (POLICY_IN, POLICY_OUT):
        listener, client = net.listener(), net.new()
        set_ipsec_policy(client, direction)
        server = connected(listener, client)
        # A plain server is reason enough by itself.
        if net.over_smc:
            assert_forced_back(client, net.client_kind, REASON_IPSEC)
        assert_on_tcp(net, client, server)


def test_fallback_for_a_listeners_ipsec_policy(net):
    listener, client = net.bound(), net.new()
    set_ipsec_policy(listener)
    listener.listen()
    server = connected(listener, client)
    # A plain client is reason enough by itself.
    if net.over_smc:
        assert_forced_back(server, net.server_kind, REASON_IPSEC)
    assert_on_tcp(net, client, server)


def test_ipsec_policy_on_a_live_connection(net):
    pair_that_asks_late(net, set_ipsec_policy)


def test_fallback_for_repair(net):
    ends = [net.new(), net.new()]
    for sock in ends:
        sock.bind((net.host, 0))
        sock.setsockopt(IPPROTO_TCP, TCP_REPAIR, 1)
        for queue in (RECEIVE_QUEUE, SEND_QUEUE):
            sock.setsockopt(IPPROTO_TCP, TCP_REPAIR_QUEUE, queue)
            sock.setsockopt(IPPROTO_TCP, TCP_QUEUE_SEQ, 1000)
    for sock, peer in zip(ends, reversed(ends), strict=True):
        sock.connect(peer.getsockname())
    for sock in ends:
        sock.setsockopt(IPPROTO_TCP, TCP_REPAIR, 0)
        assert_forced_back(sock, net.client_kind, REASON_OPTION)
    assert_crosses_tcp(*ends)


def test_repair_on_a_live_connection(net):
    def enter_and_leave(sock):
        sock.setsockopt(IPPROTO_TCP, TCP_REPAIR, 1)
        sock.setsockopt(IPPROTO_TCP, TCP_REPAIR, 0)

    pair_that_asks_late(net, enter_and_leave)


def test_fallback_for_kernel_tls(net):
    listener, client = net.listener(), net.new()
    # TCP takes the layer only once connected, but by asking early a program avoids SMC.
    assert errno_of(attach_tls, client) == errno.ENOTCONN
    server = connected(listener, client)
    assert_forced_back(client, net.client_kind, REASON_OPTION)
    assert_on_tcp(net, client, server)
    for sock in (client, server):
        attach_tls(sock)
    assert_tls_works(client, server)


def test_kernel_tls_on_a_live_connection(net):
    assert_tls_works(*pair_that_asks_late(net, attach_tls))
