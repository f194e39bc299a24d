"""Closing: shutdown, linger, resets, silent peers, and descriptors that change hands."""

import errno
import os
import signal
import socket
import subprocess
import time
from select import POLLERR, POLLIN, POLLRDHUP
from socket import IPPROTO_TCP, SHUT_RD, SHUT_RDWR, SHUT_WR, SOL_SOCKET

from lib.blocking_calls import Blocked
from lib.firewall import unreachable
from lib.harness import in_child
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import at_once
from lib.utils import (
    QUIET,
    TIMEOUT,
    TOO_MUCH,
    State,
    abort,
    await_state,
    await_unread,
    eventually,
    fill,
    fill_buffers,
    lasting_at_least,
    listed_sockets,
    set_linger,
    take_error,
    unacknowledged,
    unsent,
)


def assert_time_wait_only_on(first, second):
    ports = first.getsockname()[1], second.getsockname()[1]
    first.close()
    assert second.recv(1) == b""
    second.close()
    eventually(lambda: listed_sockets().get(ports), State.TIME_WAIT)
    eventually(lambda: ports[::-1] in listed_sockets(), False)


def probe_every_second(sock):
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
        sock.setsockopt(IPPROTO_TCP, option, 1)
    sock.setsockopt(SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def test_half_close_keeps_the_other_direction(net):
    client, server = net.pair()
    client.sendall(b"request")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(server) == b"request"
    assert ready(server, POLLRDHUP) == POLLRDHUP
    server.sendall(b"reply")
    server.close()
    assert read_to_end(client) == b"reply"


def test_half_close_follows_a_full_buffer(net):
    client, server = net.pair()
    sent = fill(client)
    client.shutdown(SHUT_WR)
    client.shutdown(SHUT_WR)
    assert read_to_end(server) == sent
    reply = bytes(1_000_003)
    in_child(lambda: server.sendall(reply))
    client.setblocking(True)
    assert read_exactly(client, len(reply)) == reply


def test_shutdown_for_reading_still_receives_and_sends(net):
    client, server = net.pair()
    receiving = Blocked(server.recv, 1)
    server.shutdown(SHUT_RD)
    assert receiving.result() == b""
    client.sendall(b"late")
    await_unread(server, 4)
    assert [server.recv(9), server.recv(9)] == [b"late", b""]
    server.sendall(b"reply")
    assert read_exactly(client, 5) == b"reply"


def test_shutdown_of_both_keeps_unread_data(net):
    client, server = net.pair()
    client.sendall(b"kept")
    await_unread(server, 4)
    server.shutdown(SHUT_RDWR)
    assert client.recv(1) == b"" and read_to_end(server) == b"kept"
    assert take_error(client) == 0


def test_data_after_shutdown_of_both_resets(net):
    client, server = net.pair()
    server.shutdown(SHUT_RDWR)
    assert client.recv(1) == b""
    client.sendall(b"unwanted")
    for sock, error in [(client, errno.EPIPE), (server, errno.ECONNRESET)]:
        await_state(sock, State.CLOSE)
        assert take_error(sock) == error


def test_shutdown_after_both_ends_finished_gives_enotconn(net):
    client, server = net.pair()
    for sock in (client, server):
        sock.shutdown(SHUT_WR)
    for sock in (client, server):
        assert sock.recv(1) == b""
        await_state(sock, State.CLOSE)
        assert errno_of(sock.shutdown, SHUT_WR) == errno_of(sock.getpeername) == errno.ENOTCONN


def test_close_returns_at_once_and_delivers_everything(net):
    client, server = net.pair()
    sent = fill(client)
    client.setblocking(True)
    start = time.monotonic()
    client.close()
    assert time.monotonic() - start < 2
    assert read_to_end(server) == sent


def test_exiting_writer_loses_nothing_to_a_late_reader(net):
    listener, (report, reporter) = net.listener(), os.pipe()

    def write_and_exit():
        client = net.connect(listener)
        os.write(reporter, str(len(fill(client))).encode())

    writer = in_child(write_and_exit)
    server = net.accept(listener)
    assert os.waitpid(writer, 0)[1] == 0
    time.sleep(3)
    assert len(read_to_end(server)) == int(os.read(report, 32))


def test_exiting_writer_keeps_its_last_small_writes(net):
    listener = net.listener()

    def writer():
        client = net.connect(listener)
        client.recv(1)
        for _ in range(200):
            client.send(b"line\n")
        os._exit(0)

    for _ in range(10):
        pid = in_child(writer)
        server = net.accept(listener)
        server.sendall(b"!")
        assert read_to_end(server) == b"line\n" * 200
        assert os.waitpid(pid, 0)[1] == 0


def test_killed_peer_gives_end_of_stream(net):
    client, server = net.pair()
    holder = in_child(lambda: time.sleep(60))
    server.close()
    os.kill(holder, signal.SIGKILL)
    assert client.recv(1) == b""


def test_close_with_unread_data_resets(net):
    client, server = net.pair()
    client.sendall(b"unread")
    assert ready(server, POLLIN)
    server.close()
    assert errno_of(client.recv, 1) == errno.ECONNRESET


def test_close_with_unread_data_after_the_peers_half_close(net):
    client, server = net.pair()
    client.sendall(b"unread")
    client.shutdown(SHUT_WR)
    assert ready(server, POLLRDHUP)
    server.close()
    assert errno_of(client.recv, 1) == errno.ECONNRESET


def test_write_to_closed_peer_ends_in_epipe(net):
    client, server = net.pair()
    server.close()
    assert client.recv(1) == b""
    errno_of(client.send, b"x")
    assert ready(client, POLLERR) & POLLERR
    assert errno_of(client.send, b"x") == errno.EPIPE


def test_first_send_after_the_peer_closed_is_taken(net):
    client, server = net.pair()
    server.close()
    assert read_to_end(client) == b""
    time.sleep(0.2)
    assert client.send(b"late") == 4


def test_linger_zero_resets(net):
    client, server = net.pair()
    abort(client)
    assert errno_of(server.recv, 1) == errno.ECONNRESET


def test_linger_zero_after_half_close_gives_epipe(net):
    client, server = net.pair()
    client.shutdown(SHUT_WR)
    assert server.recv(1) == b""
    abort(client)
    assert ready(server, POLLERR) & POLLERR
    assert server.recv(1) == b"" and take_error(server) == errno.EPIPE


def test_linger_zero_with_a_full_buffer_ends_in_a_reset(net):
    client, server = net.pair()
    sent, got = fill(client), bytearray()
    abort(client)

    def read():
        while chunk := server.recv(1 << 16):
            got.extend(chunk)

    assert errno_of(read) == errno.ECONNRESET and got and sent.startswith(got)


def test_linger_does_not_wait_for_the_peer_to_read_or_close(net):
    client, server = net.pair()
    set_linger(client, 600)
    client.sendall(b"delivered")
    client.close()
    assert read_to_end(server) == b"delivered"


def test_linger_waits_for_unsent_data_until_its_time_is_up(net):
    client, server = net.pair()
    sent = fill(client)
    set_linger(client, 1)
    # A transport that writes straight into the peer's buffer has nothing to wait for.
    with lasting_at_least(0.9 if unsent(client) else 0):
        client.close()
    assert read_to_end(server) == sent


def test_linger_ends_once_the_data_has_gone(net):
    client, server = net.pair()
    sent = fill(client)
    set_linger(client, 600)
    assert at_once([client.close, lambda: read_to_end(server)]) == [None, sent]


def test_time_wait_on_a_client_that_closed_first(net):
    assert_time_wait_only_on(*net.pair())


def test_time_wait_on_a_server_that_closed_first(net):
    assert_time_wait_only_on(*reversed(net.pair()))


def test_keepalive_ends_only_the_connection_to_a_silent_peer(net):
    living, (client, server) = net.pair(), net.pair()
    probe_every_second(living[0])
    with unreachable(server):
        probe_every_second(client)
        assert errno_of(client.recv, 1) == errno.ETIMEDOUT
    assert errno_of(client.send, b"x") == errno.EPIPE
    net.prove(*living)


def test_user_timeout_ends_a_send_that_the_peer_never_reads(net):
    client, _server = net.pair()
    client.setsockopt(IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 500)
    with lasting_at_least(0.45):
        assert errno_of(client.sendall, bytes(TOO_MUCH)) == errno.ETIMEDOUT


def test_user_timeout_is_the_only_error(net):
    """On SMC the peer answers the abort with a TCP reset, which races with the time-out's error."""
    pairs = [net.pair() for _ in range(12)]
    for client, server in pairs:
        server.setsockopt(SOL_SOCKET, socket.SO_RCVBUF, 4096)
        fill_buffers(client)
    for client, _ in pairs:
        client.setsockopt(IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 100)
    for client, _ in pairs:
        assert ready(client, POLLERR, TIMEOUT)
    time.sleep(QUIET)
    assert [take_error(client) for client, _ in pairs] == [errno.ETIMEDOUT] * len(pairs)


def test_user_timeout_spares_an_idle_connection(net):
    client, server = net.pair()
    client.sendall(b"unread")
    eventually(lambda: unacknowledged(client), 0)
    client.setsockopt(IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 100)
    assert not ready(client, POLLIN, 0.3)
    assert read_exactly(server, 6) == b"unread"


def test_dup_keeps_the_connection_open(net):
    client, server = net.pair()
    copy = client.dup()
    client.close()
    net.prove(copy, server)
    copy.dup().shutdown(SHUT_WR)
    assert server.recv(1) == b"" and errno_of(copy.send, b"x") == errno.EPIPE


def test_close_leaves_a_blocked_recv_its_connection(net):
    client, server = net.pair()
    receiving = Blocked(os.read, server.fileno(), 9)
    server.close()
    assert not ready(client, POLLIN, QUIET)
    client.sendall(b"x")
    assert receiving.result() == b"x" and client.recv(1) == b""


def test_listener_survives_its_creator(net):
    ours, theirs = socket.socketpair()

    def create():
        listener = net.listener()
        socket.send_fds(theirs, [b"."], [listener.fileno()])

    assert os.waitpid(in_child(create), 0)[1] == 0
    net.pair(socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0]))


def test_connection_survives_fork_and_exec(net):
    client, server = net.pair()
    client.sendall(b"before ")
    echo = subprocess.Popen(["cat"], stdin=server, stdout=server)
    server.close()
    client.sendall(b"after")
    client.shutdown(SHUT_WR)
    assert read_to_end(client) == b"before after" and echo.wait(TIMEOUT) == 0


def test_connection_survives_scm_rights(net):
    client, server = net.pair()
    ours, theirs = socket.socketpair()
    socket.send_fds(ours, [b"."], [server.fileno()])
    server.close()
    client.sendall(b"in flight")
    server = socket.socket(fileno=socket.recv_fds(theirs, 1, 1)[1][0])
    assert read_exactly(server, 9) == b"in flight"
    net.prove(client, server)
    socket.send_fds(ours, [b"."], [server.fileno()])
    for sock in (server, theirs):
        sock.close()
    assert client.recv(1) == b""
