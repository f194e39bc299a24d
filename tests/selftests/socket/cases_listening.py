"""Listening and accepting: the queue, shared ports, and what a new socket inherits."""

import errno
import os
import select
import socket
import struct
import time
from select import POLLIN, POLLOUT
from socket import IPPROTO_IP, IPPROTO_TCP, SOL_SOCKET

from lib import syscalls
from lib.blocking_calls import Blocked
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.utils import (
    QUIET,
    TIMEOUT,
    State,
    abort,
    lasting_at_least,
    set_timeout,
    state,
    unacknowledged,
    unread,
)

INHERITED = [
    (SOL_SOCKET, socket.SO_KEEPALIVE, struct.pack("i", 1)),
    (SOL_SOCKET, socket.SO_OOBINLINE, struct.pack("i", 1)),
    (SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 7)),
    (SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 31, 0)),
    (SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 32, 0)),
    (SOL_SOCKET, socket.SO_RCVBUF, struct.pack("i", 100_000)),
    (SOL_SOCKET, socket.SO_SNDBUF, struct.pack("i", 110_000)),
    (SOL_SOCKET, socket.SO_MARK, struct.pack("i", 5)),
    (IPPROTO_IP, socket.IP_TTL, struct.pack("i", 33)),
    (IPPROTO_TCP, socket.TCP_NODELAY, struct.pack("i", 1)),
    (IPPROTO_TCP, socket.TCP_KEEPIDLE, struct.pack("i", 123)),
    (IPPROTO_TCP, socket.TCP_KEEPINTVL, struct.pack("i", 45)),
    (IPPROTO_TCP, socket.TCP_KEEPCNT, struct.pack("i", 6)),
    (IPPROTO_TCP, socket.TCP_USER_TIMEOUT, struct.pack("i", 78_000)),
    (IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, struct.pack("i", 90_000)),
    (IPPROTO_TCP, socket.TCP_CONGESTION, b"reno"),
]


def options_of(sock):
    return [sock.getsockopt(level, name, len(value)) for level, name, value in INHERITED]


def sharing_listener(net, option, port=0):
    listener = net.new_server()
    listener.setsockopt(SOL_SOCKET, option, 1)
    listener.bind((net.host, port))
    listener.listen(32)
    return listener


def test_errnos_on_a_listener(net):
    listener = net.listener()
    assert errno_of(listener.recv, 1) == errno_of(listener.getpeername) == errno.ENOTCONN
    assert errno_of(listener.send, b"x") == errno.EPIPE
    assert listener.connect_ex(listener.getsockname()) == errno.EISCONN
    assert errno_of(unread, listener) == errno_of(unacknowledged, listener) == errno.EINVAL
    assert errno_of(listener.bind, (net.host, 0)) == errno.EINVAL
    listener.shutdown(socket.SHUT_WR)
    listener.listen(5)
    net.pair(listener)


def test_listener_reports_acceptconn(net):
    assert net.listener().getsockopt(SOL_SOCKET, socket.SO_ACCEPTCONN) == 1


def test_listen_without_bind_picks_a_port(net):
    listener, client = net.new_server(), net.new()
    listener.listen()
    client.connect((net.host, listener.getsockname()[1]))
    net.prove(client, net.accept(listener))


def test_accept_with_nobody_waiting(net):
    listener = net.listener()
    set_timeout(listener, socket.SO_RCVTIMEO, 0.1)
    with lasting_at_least(0.09):
        assert errno_of(listener.accept) == errno.EAGAIN
    listener.setblocking(False)
    assert errno_of(listener.accept) == errno.EAGAIN


def test_accept_takes_its_flags_from_the_call(net):
    listener = net.listener()
    listener.setblocking(False)
    for flags in (0, socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC):
        client = net.connect(listener)
        assert ready(listener, POLLIN)
        server = syscalls.accept(listener, flags)
        assert os.get_blocking(server.fileno()) == server.get_inheritable() == (flags == 0)
        net.prove(client, server)


def test_signal_interrupts_or_restarts_accept(net):
    listener = net.listener()
    accepting = Blocked(syscalls.accept, listener)
    accepting.interrupt(restart=False)
    assert accepting.errno() == errno.EINTR
    accepting = Blocked(syscalls.accept, listener)
    accepting.interrupt(restart=True)
    accepting.await_sleep()
    net.prove(net.connect(listener), accepting.result())


def test_each_blocked_accept_gets_a_connection(net):
    listener = net.listener()
    waiters = [Blocked(net.accept, listener) for _ in range(3)]
    clients = [net.connect(listener) for _ in waiters]
    peers = {waiter.result().getpeername() for waiter in waiters}
    assert peers == {client.getsockname() for client in clients}


def test_shutdown_wakes_a_blocked_accept(net):
    listener = net.listener()
    accepting = Blocked(listener.accept)
    listener.shutdown(socket.SHUT_RDWR)
    assert accepting.errno() == errno.EINVAL


def test_listener_listens_again_after_shutdown(net):
    listener = net.listener()
    waiting = net.connect(listener)
    assert ready(listener, POLLIN)
    listener.shutdown(socket.SHUT_RD)
    assert state(listener) == State.CLOSE
    assert errno_of(waiting.recv, 1) == errno.ECONNRESET
    listener.listen()
    net.pair(listener)


def test_closed_listener_resets_its_queue_and_spares_the_accepted(net):
    listener = net.listener()
    address, (client, server) = listener.getsockname(), net.pair(listener)
    waiting = [net.connect(listener) for _ in range(3)]
    waiting[0].sendall(b"early")
    listener.close()
    assert [errno_of(sock.recv, 1) for sock in waiting] == [errno.ECONNRESET] * 3
    assert net.new().connect_ex(address) == errno.ECONNREFUSED
    net.prove(client, server)


def test_data_and_close_before_accept(net):
    listener = net.listener()
    client = net.connect(listener)
    client.sendall(b"early")
    client.close()
    time.sleep(0.3)
    assert ready(listener, POLLIN)
    assert read_to_end(net.accept(listener)) == b"early"


def test_reset_before_accept_shows_on_the_new_socket(net):
    listener = net.listener()
    client = net.connect(listener)
    assert ready(listener, POLLIN)
    name = client.getsockname()
    abort(client)
    server, peer = listener.accept()
    assert peer == name and errno_of(server.recv, 1) == errno.ECONNRESET


def test_backlog_bounds_the_queue_until_accept(net):
    backlog = 2
    listener = net.listener(backlog)
    clients = [net.connect(listener) for _ in range(backlog + 1)]
    # An SMC listener has a queue before the handshake, and another after it.
    room = 0 if net.server_kind == "tcp" or net.over_smc else backlog + 1
    for _ in range(room + 1):
        clients.append(late := net.new())
        late.setblocking(False)
        assert late.connect_ex(listener.getsockname()) == errno.EINPROGRESS
        held = not ready(late, POLLOUT, 0.3)
        if held:
            break
    assert held
    servers = {server.getpeername(): server for server in (net.accept(listener) for _ in clients)}
    assert ready(late, POLLOUT, TIMEOUT) == POLLOUT
    net.prove(late, servers[late.getsockname()])


def test_backlog_of_zero_takes_a_connection(net):
    listener = net.listener(0)
    for _ in range(2):
        net.pair(listener)


def test_defer_accept_waits_for_data(net):
    listener = net.listener()
    listener.setsockopt(IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 30)
    client = net.connect(listener)
    assert not ready(listener, POLLIN, QUIET)
    client.sendall(b"request")
    assert ready(listener, POLLIN)
    server = net.accept(listener)
    assert read_exactly(server, 7) == b"request"
    net.prove(client, server)


def test_defer_accept_gives_up_waiting(net):
    listener = net.listener()
    listener.setsockopt(IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 1)
    # The client sends nothing. The wait is a second, less a timer's tick.
    with lasting_at_least(0.9):
        client = net.connect(listener)
        assert ready(listener, POLLIN, TIMEOUT)
    server = net.accept(listener)
    assert not ready(server, POLLIN, 0)
    net.prove(client, server)


def test_reuseport_is_accepted(net):
    sock = net.new()
    sock.setsockopt(SOL_SOCKET, socket.SO_REUSEPORT, 1)
    assert sock.getsockopt(SOL_SOCKET, socket.SO_REUSEPORT) == 1


def test_reuseport_spreads_connections(net):
    first = sharing_listener(net, socket.SO_REUSEPORT)
    listeners = [first, sharing_listener(net, socket.SO_REUSEPORT, first.getsockname()[1])]
    assert errno_of(net.new_server().bind, first.getsockname()) == errno.EADDRINUSE
    used = set()
    while len(used) < 2:
        client = net.connect(first)
        (listener,), _, _ = select.select(listeners, [], [], TIMEOUT)
        net.prove(client, net.accept(listener))
        used.add(listener)
    first.close()
    net.pair(listeners[1])


def test_reuseaddr_lets_a_server_restart(net):
    listener = sharing_listener(net, socket.SO_REUSEADDR)
    address, (client, server) = listener.getsockname(), net.pair(listener)
    listener.close()
    assert errno_of(net.new_server().bind, address) == errno.EADDRINUSE
    net.pair(sharing_listener(net, socket.SO_REUSEADDR, address[1]))
    net.prove(client, server)


def test_names_and_inherited_options(net):
    listener = net.listener()
    listener.setsockopt(SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    listener.setsockopt(IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client, server = net.pair(listener)
    assert client.getpeername() == server.getsockname() == listener.getsockname()
    assert client.getsockname() == server.getpeername()
    assert server.getsockopt(SOL_SOCKET, socket.SO_KEEPALIVE)
    assert server.getsockopt(IPPROTO_TCP, socket.TCP_NODELAY)


def test_options_set_before_the_handshake_survive_it(net):
    listener, client = net.bound(), net.new()
    for sock in (listener, client):
        for option in INHERITED:
            sock.setsockopt(*option)
    expected = options_of(client)
    listener.listen()
    client.connect(listener.getsockname())
    server = net.accept(listener)
    assert options_of(client) == options_of(server) == options_of(listener) == expected
    net.prove(client, server)


def test_cork_set_before_the_handshake_survives_it(net):
    listener, client = net.listener(), net.new()
    for sock in (listener, client):
        sock.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
    client.connect(listener.getsockname())
    server = net.accept(listener)
    for sock in (client, server):
        assert sock.getsockopt(IPPROTO_TCP, socket.TCP_CORK) == 1
        sock.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 0)
    net.prove(client, server)
