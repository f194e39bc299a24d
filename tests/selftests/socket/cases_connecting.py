"""Connecting: TCP's errno in each state, address families, and reuse of a socket."""

import errno
import os
import resource
import socket
import subprocess
from contextlib import suppress
from select import POLLERR, POLLHUP, POLLIN, POLLOUT
from socket import AF_INET6, IPPROTO_TCP, MSG_DONTWAIT, SOL_SOCKET

from lib import syscalls
from lib.blocking_calls import Blocked
from lib.cases import needs, other_than
from lib.harness import in_child
from lib.sockets import errno_of, new_socket, read_exactly, read_to_end, ready
from lib.utils import (
    TIMEOUT,
    State,
    drop_incoming,
    events,
    set_timeout,
    state,
    stop_dropping,
    take_error,
    unacknowledged,
    unread,
)


def deaf_listener(net):
    listener = net.listener()
    drop_incoming(listener)
    return listener


def start_connect(net, listener):
    client = net.new()
    client.setblocking(False)
    assert client.connect_ex(listener.getsockname()) == errno.EINPROGRESS
    return client


def listener_on(net, address):
    listener = net.new_server(AF_INET6)
    listener.bind(address)
    listener.listen()
    return listener


def test_errnos_before_connecting(net):
    sock = net.new()
    assert errno_of(sock.recv, 1) == errno.ENOTCONN
    assert errno_of(sock.recv, 1, socket.MSG_OOB) == errno.EINVAL
    assert errno_of(sock.send, b"x") == errno.EPIPE
    assert errno_of(os.splice, sock.fileno(), os.pipe()[1], 1) == errno.ENOTCONN
    assert errno_of(sock.getpeername) == errno.ENOTCONN
    assert errno_of(sock.accept) == errno.EINVAL
    assert errno_of(sock.shutdown, 3) == errno.EINVAL
    assert errno_of(sock.shutdown, socket.SHUT_RDWR) == errno.ENOTCONN
    assert sock.getsockname() == ("0.0.0.0", 0) and take_error(sock) == 0


def test_errnos_while_connecting(net):
    listener = deaf_listener(net)
    client = start_connect(net, listener)
    assert state(client) == State.SYN_SENT and events(client) == 0
    assert client.connect_ex(listener.getsockname()) == errno.EALREADY
    assert errno_of(client.recv, 1) == errno_of(client.send, b"x") == errno.EAGAIN
    assert errno_of(client.getpeername) == errno.ENOTCONN
    assert errno_of(client.listen) == errno_of(client.bind, (net.host, 0)) == errno.EINVAL
    assert unread(client) == unacknowledged(client) == take_error(client) == 0


def test_errnos_once_connected(net):
    listener = net.listener()
    client, server = net.pair(listener)
    for sock in (client, server):
        assert sock.connect_ex(listener.getsockname()) == errno.EISCONN
        assert errno_of(sock.listen) == errno_of(sock.accept) == errno.EINVAL
        assert errno_of(sock.bind, (net.host, 0)) == errno_of(sock.shutdown, 3) == errno.EINVAL
    net.prove(client, server)


def test_errnos_after_a_reset(net):
    listener = net.listener()
    client, server = net.pair(listener)
    syscalls.disconnect(server)
    assert ready(client, POLLERR) & POLLERR and take_error(client) == errno.ECONNRESET
    assert client.recv(1) == b"" and errno_of(client.send, b"x") == errno.EPIPE
    assert errno_of(client.getpeername) == errno.ENOTCONN
    assert errno_of(client.shutdown, socket.SHUT_WR) == errno.ENOTCONN
    assert client.connect_ex(listener.getsockname()) == errno.EISCONN


def test_bad_addresses_leave_the_socket_usable(net):
    listener, client = net.listener(), net.new()
    address = syscalls.sockaddr(listener.getsockname())
    assert errno_of(syscalls.syscall, "connect", client.fileno(), address, 8) == errno.EINVAL
    address[0] = socket.AF_UNIX
    assert errno_of(syscalls.syscall, "connect", client.fileno(), address, 16) == errno.EAFNOSUPPORT
    assert errno_of(client.bind, listener.getsockname()) == errno.EADDRINUSE
    client.connect(listener.getsockname())
    net.prove(client, net.accept(listener))


def test_nonblocking_connect(net):
    listener, client = net.listener(), net.new()
    client.setblocking(False)
    assert client.connect_ex(listener.getsockname()) in (0, errno.EINPROGRESS)
    assert ready(client, POLLOUT) == POLLOUT
    assert client.getsockopt(SOL_SOCKET, socket.SO_ERROR) == 0
    net.prove(client, listener.accept()[0])


def test_nonblocking_connect_refused(net):
    unused, client = socket.socket(), net.new()
    unused.bind((net.host, 0))
    client.setblocking(False)
    result = client.connect_ex(unused.getsockname())
    if result == errno.EINPROGRESS:
        assert ready(client, POLLOUT) & POLLHUP
        result = client.getsockopt(SOL_SOCKET, socket.SO_ERROR)
    assert result == errno.ECONNREFUSED


def test_nonblocking_connect_is_confirmed_once(net):
    listener = net.listener()
    client = start_connect(net, listener)
    assert ready(client, POLLOUT) == POLLOUT
    assert [client.connect_ex(listener.getsockname()) for _ in range(2)] == [0, errno.EISCONN]
    net.prove(client, net.accept(listener))


def test_nonblocking_connect_then_blocking_send_and_recv(net):
    listener = net.listener()
    client = start_connect(net, listener)
    client.setblocking(True)
    client.sendall(b"first")
    server = net.accept(listener)
    assert read_exactly(server, 5) == b"first"
    client = start_connect(net, listener)
    client.setblocking(True)
    receiving = Blocked(client.recv, 9)
    server = net.accept(listener)
    server.sendall(b"banner")
    assert receiving.result() == b"banner"
    net.prove(client, server)


def test_blocking_connect_refused_and_then_accepted(net):
    listener, client = net.bound(), net.new()
    assert client.connect_ex(listener.getsockname()) == errno.ECONNREFUSED
    assert take_error(client) == 0
    listener.listen()
    client.connect(listener.getsockname())
    net.prove(client, net.accept(listener))


def test_refused_socket_connects_on_a_retry(net):
    listener, client = net.bound(), net.new()
    client.setblocking(False)
    client.connect_ex(listener.getsockname())
    ready(client, POLLOUT)
    assert client.getsockopt(SOL_SOCKET, socket.SO_ERROR) == errno.ECONNREFUSED
    listener.listen()
    tries = [client.connect_ex(listener.getsockname()) for _ in range(2)]
    assert errno.EINPROGRESS in tries and ready(client, POLLOUT) == POLLOUT
    net.prove(client, listener.accept()[0])


def test_connect_goes_on_after_a_timeout_or_a_signal(net):
    listener, timed, signalled = deaf_listener(net), net.new(), net.new()
    set_timeout(timed, socket.SO_SNDTIMEO, 0.05)
    assert errno_of(syscalls.connect, timed, listener.getsockname()) == errno.EINPROGRESS
    assert errno_of(syscalls.connect, timed, listener.getsockname()) == errno.EALREADY
    connecting = Blocked(syscalls.connect, signalled, listener.getsockname())
    connecting.interrupt(restart=False)
    assert connecting.errno() == errno.EINTR
    restarted = net.new()
    connecting = Blocked(syscalls.connect, restarted, listener.getsockname())
    connecting.interrupt(restart=True)
    stop_dropping(listener)
    connecting.result()
    servers = {server.getpeername(): server for server in (net.accept(listener) for _ in range(3))}
    for client in (timed, signalled, restarted):
        assert ready(client, POLLOUT, TIMEOUT) == POLLOUT
        net.prove(client, servers[client.getsockname()])


def test_unanswered_connect_times_out(net):
    listener, client = deaf_listener(net), net.new()
    client.setsockopt(IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 100)
    assert client.connect_ex(listener.getsockname()) == errno.ETIMEDOUT


def test_shutdown_ends_a_blocked_connect(net):
    listener, client = deaf_listener(net), net.new()
    connecting = Blocked(syscalls.connect, client, listener.getsockname())
    client.shutdown(socket.SHUT_RDWR)
    assert connecting.errno() in (errno.ECONNRESET, errno.EPIPE)
    assert state(client) == State.CLOSE


def test_close_right_after_a_nonblocking_connect(net):
    listener = net.listener(64)
    for _ in range(20):
        start_connect(net, listener).close()
    client = net.connect(listener)
    client.sendall(b"real")
    # An abandoned connection may or may not be offered, but it holds no data.
    server, peer = listener.accept()
    while peer != client.getsockname():
        with suppress(ConnectionResetError):
            assert server.recv(99) == b""
        server, peer = listener.accept()
    assert read_exactly(server, 4) == b"real"
    net.prove(client, server)


def test_disconnect_resets_the_peer_and_frees_the_socket(net):
    listener = net.listener()
    client, server = net.pair(listener)
    server.sendall(b"stale")
    assert ready(client, POLLIN)
    syscalls.disconnect(client)
    assert errno_of(server.recv, 1) == errno.ECONNRESET
    assert state(client) == State.CLOSE and unread(client) == 0
    client.connect(listener.getsockname())
    assert errno_of(client.recv, 9, MSG_DONTWAIT) == errno.EAGAIN
    net.prove(client, net.accept(listener))


def test_disconnect_wakes_a_blocked_recv(net):
    client, _server = net.pair()
    receiving = Blocked(client.recv, 1)
    syscalls.disconnect(client)
    assert receiving.errno() == errno.EPIPE, receiving.errno()


@needs(kernel=other_than("stock-7.2"))
def test_disconnected_server_socket_can_connect_but_not_listen(net):
    """TCP itself fails this on Linux 7.2."""
    _client, sock = net.pair()
    syscalls.disconnect(sock)
    assert errno_of(sock.listen) == errno.EINVAL
    listener = new_socket(net.client_kind, socket.AF_INET)
    listener.bind((net.host, 0))
    listener.listen()
    sock.connect(listener.getsockname())
    net.prove(listener.accept()[0], sock)


def test_many_connects_at_once(net):
    listener = net.listener(64)
    clients = [start_connect(net, listener) for _ in range(32)]
    servers = {server.getpeername(): server for server in (net.accept(listener) for _ in clients)}
    for client in clients:
        assert ready(client, POLLOUT) == POLLOUT
        net.check_client(client)
        client.send(str(client.getsockname()).encode())
        client.close()
    assert all(read_to_end(server) == str(name).encode() for name, server in servers.items())


def test_exit_with_a_thousand_connects_pending(net):
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
    listener = net.listener(32)

    def connect_and_exit():
        _clients = [start_connect(net, listener) for _ in range(1000)]
        os._exit(0)

    assert os.waitpid(in_child(connect_and_exit), 0)[1] == 0
    listener.close()
    net.pair()


def test_bound_client_keeps_its_address(net):
    listener, client = net.listener(), net.new()
    client.setsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    client.bind((net.host, 0))
    name = client.getsockname()
    client.connect(listener.getsockname())
    server, peer = listener.accept()
    assert name == peer == client.getsockname()
    net.prove(client, server)


def test_ipv6(net):
    listener = listener_on(net, ("::1", 0))
    client, server = net.pair(listener)
    assert server.getpeername() == client.getsockname()


def test_socket_connected_to_itself_reads_only_its_own_bytes(net):
    sock = net.new()
    sock.bind((net.host, 0))
    sock.connect(sock.getsockname())
    sock.sendall(b"echo")
    sock.shutdown(socket.SHUT_WR)
    assert read_to_end(sock) == b"echo"


def test_ipv6_link_local(net):
    subprocess.check_call(["ip", "address", "replace", "fe80::1/64", "dev", "lo", "nodad"])
    scope = socket.if_nametoindex("lo")
    listener = listener_on(net, ("fe80::1", 0, 0, scope))
    assert net.new(AF_INET6).connect_ex(listener.getsockname()[:2]) == errno.EINVAL
    client, server = net.pair(listener)
    assert server.getpeername() == client.getsockname() and server.getpeername()[3] == scope


def test_dual_stack_listener_takes_both_families(net):
    listener = listener_on(net, ("::", 0))
    port, mapped = listener.getsockname()[1], f"::ffff:{net.host}"
    for family, host, seen_as in [
        (socket.AF_INET, net.host, mapped),
        (AF_INET6, mapped, mapped),
        (AF_INET6, "::1", "::1"),
    ]:
        client = net.new(family)
        client.connect((host, port))
        server, peer = listener.accept()
        assert peer[:2] == (seen_as, client.getsockname()[1])
        net.prove(client, server)


def test_v6only_listener_refuses_ipv4(net):
    listener = net.new_server(AF_INET6)
    listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    listener.bind(("::", 0))
    listener.listen()
    port, client = listener.getsockname()[1], net.new(AF_INET6)
    assert net.new().connect_ex((net.host, port)) == errno.ECONNREFUSED
    client.connect(("::1", port))
    net.prove(client, net.accept(listener))
