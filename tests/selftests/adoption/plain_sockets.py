#!/usr/bin/env python3
"""Under `smcctl enable`, a socket that SMC doesn't carry is plain TCP. TCP passes every case."""

import errno
import re
import select
import socket
import time
from socket import IPPROTO_MPTCP, IPPROTO_TCP, SOL_SOCKET

from lib.harness import main
from lib.smc_info import Reason, assert_reason, assert_works_over_tcp
from lib.sockets import errno_of, read_exactly, ready
from lib.syscalls import disconnect
from lib.tcp_features import (
    SO_MAX_PACING_RATE,
    SO_TIMESTAMPING,
    STAMP_SENDS,
    assert_tls_works,
    attach_tls,
)
from lib.testbed import (
    LOOPBACK,
    Namespace,
    assert_exchanges,
    connected,
    in_thread,
    is_ours,
    is_smc,
    listening,
    sh,
)
from lib.uring import Op, Ring
from lib.utils import (
    SO_TIMESTAMP,
    TIMEOUT,
    attach_filter,
    drop_incoming,
    eventually,
    module_uses,
    set_timeout,
    stop_dropping,
)

TCP_IS_MPTCP = 43


def use_count(net):
    return 0 if net.stack == "tcp" else module_uses()


def pair(listener, client=None):
    client = client or socket.socket()
    client.connect(listener.getsockname()[:2])
    return client, listener.accept()[0]


def assert_kept_on_tcp(net, sock):
    if net.stack != "tcp":
        assert_reason(sock, Reason.OPTION_UNSUPPORTED)


def test_other_ports_hold_no_reference_to_the_module(net):
    with Namespace(net, "6379"):
        before = use_count(net)
        listener = listening()
        socks = [listener, socket.socket(), *pair(listener)]
        assert use_count(net) <= before and not any(map(is_ours, socks))
        enabled = socket.create_server(("127.0.0.1", 6379))
        assert_exchanges(*connected(net, socket.socket(), enabled))


def test_disabled_listener_gives_plain_children_until_it_is_enabled_again(net):
    with Namespace(net) as namespace:
        listener = listening()
        namespace.enable("")
        client, server = pair(listener, net.new())
        assert not is_ours(server) and not is_smc(client)
        assert_works_over_tcp(client, server)
        namespace.enable("5000")
        assert_exchanges(*connected(net, socket.socket(), listener))


def multipath_listener(family=socket.AF_INET):
    listener = socket.socket(family, proto=IPPROTO_MPTCP)
    listener.setsockopt(SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("", LOOPBACK[1]))
    listener.listen()
    return listener


def test_multipath_listener_serves_smc_multipath_and_plain_clients_in_order(net):
    for family in (socket.AF_INET, socket.AF_INET6):
        with Namespace(net):
            before = use_count(net)
            listener = multipath_listener(family)
            clients = [socket.socket(proto=it) for it in (IPPROTO_MPTCP, 0, IPPROTO_MPTCP, 0, 0)]
            clients[-1].setsockopt(SOL_SOCKET, SO_TIMESTAMP, 1)
            for client in clients:
                client.connect(LOOPBACK)
        for number, client in enumerate(clients):
            assert ready(listener, select.POLLIN)
            with listener.accept()[0] as server, client:
                assert server.getpeername()[1] == client.getsockname()[1]
                assert_exchanges(client, server)
                assert bool(server.getsockopt(IPPROTO_TCP, TCP_IS_MPTCP)) == (number in (0, 2))
                assert is_smc(server) == (number in (1, 3) and net.stack != "tcp")
        listener.close()
        eventually(lambda before=before: use_count(net) <= before)


def test_multipath_listener_ends_and_listens_again(net):
    with Namespace(net):
        listener = multipath_listener()
        for end in (lambda: listener.shutdown(socket.SHUT_RDWR), lambda: disconnect(listener)):
            waiting = socket.create_connection(LOOPBACK)
            end()
            assert errno_of(waiting.recv, 1) == errno.ECONNRESET
            assert errno_of(listener.accept) == errno.EINVAL
            listener.listen()
            blocked = in_thread(listener.accept)
            client = socket.create_connection(LOOPBACK)
            assert_exchanges(client, blocked(TIMEOUT)[0])


def test_sockets_of_io_uring_get_smc(net):
    with Namespace(net):
        listener = listening()
        client = socket.socket(
            fileno=Ring().run(Op.SOCKET, socket.AF_INET, offset=socket.SOCK_STREAM)
        )
        assert_exchanges(*connected(net, client, listener))


def test_early_request_for_kernel_tls_keeps_tcp(net):
    for is_server in (False, True):
        with Namespace(net):
            listener, client = socket.socket(), socket.socket()
        assert errno_of(attach_tls, listener if is_server else client) == errno.ENOTCONN
        listener.bind(LOOPBACK)
        listener.listen()
        ends = pair(listener, client)
        assert_kept_on_tcp(net, ends[is_server])
        for sock in ends:
            attach_tls(sock)
        assert_tls_works(*ends)


def test_send_timestamps_come(net):
    with Namespace(net):
        listener, client = listening(), socket.socket()
    client.setsockopt(SOL_SOCKET, SO_TIMESTAMPING, STAMP_SENDS)
    pair(listener, client)[0].sendall(b"?")
    assert ready(client, select.POLLERR) & select.POLLERR
    _, notes, *_ = client.recvmsg(1, 256, socket.MSG_ERRQUEUE)
    assert (SOL_SOCKET, SO_TIMESTAMPING) in [note[:2] for note in notes]
    assert_kept_on_tcp(net, client)


def test_receive_timestamps_set_on_a_running_listener_come(net):
    with Namespace(net):
        listener = listening()
        listener.setsockopt(SOL_SOCKET, SO_TIMESTAMP, 1)
        client, server = pair(listener)

    def stamps():
        client.sendall(b"?")
        return [note[:2] for note in server.recvmsg(1, 256)[1]]

    # A worker switches the kernel's stamping on.
    eventually(stamps, [(SOL_SOCKET, SO_TIMESTAMP)])
    assert_kept_on_tcp(net, server)


def test_a_listeners_filter_and_pacing_rate_pass_to_tcp_children(net):
    options = [
        lambda sock: attach_filter(sock, 0xFFFF_FFFF),
        lambda sock: sock.setsockopt(SOL_SOCKET, SO_MAX_PACING_RATE, 10_000_000),
    ]
    for set_option in options:
        with Namespace(net):
            listener = listening()
            set_option(listener)
            client, server = pair(listener)
        assert_kept_on_tcp(net, server)
        drop_incoming(server)
        client.sendall(b"?")
        assert not ready(server, select.POLLIN, 0.1)
        stop_dropping(server)
        set_timeout(server, socket.SO_RCVTIMEO, TIMEOUT)
        assert server.recv(1) == b"?"


def figures(text):
    return {name: int(value) for name, value in re.findall(r"(\w+):(\d+)\b", text)}


def test_ss_shows_a_streams_bytes_and_times(net):
    with Namespace(net):
        client, server = connected(net, socket.socket(), listening())
        time.sleep(1)
        client.sendall(bytes(50_000))
        read_exactly(server, 50_000)
        ends = [
            figures(sh(f"ss -Htin state established {it} = :5000")) for it in ("dport", "sport")
        ]
    assert 50_000 <= ends[0]["bytes_sent"] < 51_000 and 50_000 <= ends[1]["bytes_received"] < 51_000
    # Nothing has gone the other way since the connection was made.
    assert ends[0]["lastrcv"] - ends[0].get("lastsnd", 0) > 900, ends
    assert ends[1]["lastsnd"] - ends[1].get("lastrcv", 0) > 900, ends


if __name__ == "__main__":
    main(globals())
