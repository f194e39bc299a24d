"""Asking: the queue ioctls, TCP_INFO, and options."""

import errno
import fcntl
import socket
import termios
from select import POLLIN, POLLRDHUP
from socket import IPPROTO_TCP, SHUT_WR, SOL_SOCKET

from lib.harness import in_child
from lib.sockets import errno_of, read_exactly, ready
from lib.streams import exchange
from lib.utils import (
    State,
    abort,
    await_state,
    await_unread,
    eventually,
    fill,
    pattern,
    state,
    tcp_info,
    unacknowledged,
    unread,
    unsent,
)


def test_fionread(net):
    client, server = net.pair()
    client.sendall(b"x" * 100)
    assert ready(server, POLLIN)
    assert unread(server) == 100


def test_fionread_follows_reads_and_ignores_the_end_of_stream(net):
    client, server = net.pair()
    assert unread(server) == 0
    client.sendall(b"abcde")
    client.close()
    assert ready(server, POLLRDHUP) and unread(server) == 5
    assert server.recv(2, socket.MSG_PEEK) and unread(server) == 5
    assert server.recv(2) and unread(server) == 3
    assert server.recv(9) and unread(server) == 0


def test_output_queue_empties_without_a_read(net):
    client, server = net.pair()
    client.sendall(bytes(1000))
    await_unread(server, 1000)
    eventually(lambda: (unacknowledged(client), unsent(client)), (0, 0))


def test_queues_add_up_to_what_was_written(net):
    client, server = net.pair()
    sent = fill(client)
    eventually(lambda: unacknowledged(client) + unread(server), len(sent))
    eventually(lambda: unsent(client) + unread(server), len(sent))
    assert read_exactly(server, len(sent)) == sent
    eventually(lambda: (unacknowledged(client), unsent(client), unread(server)), (0, 0, 0))


def test_unknown_requests_are_refused(net):
    client, _server = net.pair()
    assert errno_of(fcntl.ioctl, client, termios.TIOCGWINSZ, bytes(8)) == errno.ENOTTY
    assert errno_of(client.getsockopt, IPPROTO_TCP, 999) == errno.ENOPROTOOPT
    assert errno_of(client.setsockopt, IPPROTO_TCP, 999, 1) == errno.ENOPROTOOPT
    assert errno_of(client.setsockopt, IPPROTO_TCP, socket.TCP_CORK, b"x") == errno.EINVAL


def test_tcp_info_state_through_an_orderly_close(net):
    listener = net.bound()
    assert state(listener) == State.CLOSE
    listener.listen()
    client, server = net.pair(listener)
    assert state(listener) == State.LISTEN
    assert state(client) == state(server) == State.ESTABLISHED
    client.shutdown(SHUT_WR)
    await_state(server, State.CLOSE_WAIT)
    await_state(client, State.FIN_WAIT2)
    server.shutdown(SHUT_WR)
    await_state(client, State.CLOSE)
    await_state(server, State.CLOSE)


def test_tcp_info_state_after_the_peers_close_or_reset(net):
    for end, expected in [(socket.socket.close, State.CLOSE_WAIT), (abort, State.CLOSE)]:
        client, server = net.pair()
        end(server)
        await_state(client, expected)


def test_tcp_info_counts_the_streams_bytes(net):
    listener = net.listener()
    client, server = net.connect(listener), net.accept(listener)
    data = pattern(300_007)
    in_child(lambda: client.sendall(data))
    assert read_exactly(server, len(data)) == data
    server.sendall(b"unread")
    await_unread(client, 6)
    assert [tcp_info(sock).bytes_received for sock in (client, server)] == [6, len(data)]
    # A client's SYN counts as an acknowledged byte.
    eventually(lambda: [tcp_info(end).bytes_acked for end in (client, server)], [len(data) + 1, 6])
    # Retransmissions count as sent.
    assert tcp_info(client).bytes_sent >= len(data) and tcp_info(server).bytes_sent >= 6


def test_tcp_info_gives_a_listeners_queue(net):
    listener = net.listener(7)
    _clients = [net.connect(listener) for _ in range(3)]
    # For a listener these two fields are the queue's length and its limit.
    eventually(lambda: (tcp_info(listener).unacked, tcp_info(listener).sacked), (3, 7))
    net.accept(listener)
    assert tcp_info(listener).unacked == 2


def test_tcp_info_fits_a_short_buffer(net):
    client, _server = net.pair()
    assert client.getsockopt(IPPROTO_TCP, socket.TCP_INFO, 1) == bytes([State.ESTABLISHED])


def test_socket_describes_itself_as_tcp(net):
    for sock in net.pair():
        names = (socket.SO_DOMAIN, socket.SO_TYPE, socket.SO_PROTOCOL, socket.SO_ACCEPTCONN)
        values = [sock.getsockopt(SOL_SOCKET, name) for name in names]
        assert values == [socket.AF_INET, socket.SOCK_STREAM, IPPROTO_TCP, 0]
        assert sock.getsockopt(IPPROTO_TCP, socket.TCP_MAXSEG) > 0


def test_ordinary_options_keep_the_transport(net):
    client, server = net.pair()
    for level, name, value in [
        (IPPROTO_TCP, socket.TCP_NODELAY, 1),
        (IPPROTO_TCP, socket.TCP_QUICKACK, 1),
        (IPPROTO_TCP, socket.TCP_LINGER2, 5),
        (IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 4096),
        (socket.IPPROTO_IP, socket.IP_TOS, 0x10),
        (SOL_SOCKET, socket.SO_PRIORITY, 3),
    ]:
        client.setsockopt(level, name, value)
        assert client.getsockopt(level, name) == value
    exchange([client, server], 200_003)
    net.prove(client, server)


def test_smallest_and_large_buffers_carry_a_stream(net):
    for size, length in [(1, 20_011), (1 << 20, 600_011)]:
        listener, client = net.bound(), net.new()
        for sock in (listener, client):
            sock.setsockopt(SOL_SOCKET, socket.SO_SNDBUF, size)
            sock.setsockopt(SOL_SOCKET, socket.SO_RCVBUF, size)
        listener.listen()
        client.connect(listener.getsockname())
        server = net.accept(listener)
        exchange([client, server], length)
        net.prove(client, server)
