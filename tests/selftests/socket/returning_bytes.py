"""Bytes that are unread, unsent, urgent, corked or in flight during a return."""

import errno
import fcntl
import os
import random
import signal
import socket
import time
from select import POLLIN, POLLOUT, POLLPRI
from socket import IPPROTO_TCP, MSG_OOB, MSG_PEEK, SOL_SOCKET, TCP_CORK

from lib.returns import assert_tcp_carries_both_ways, back_up, from_either_end, move_to_tcp
from lib.sockets import errno_of, read_exactly, ready
from lib.testbed import in_thread
from lib.traffic import Load
from lib.utils import (
    QUIET,
    SO_PEEK_OFF,
    TIMEOUT,
    at_mark,
    await_unread,
    events,
    eventually,
    fill,
    pattern,
    tcp_info,
    unacknowledged,
    unread,
    unsent,
)

MORE_THAN_A_RING = 1_000_003
BULK_ROUNDS = 4


@from_either_end
def test_unread_bytes(net, sides):
    ends = net.pair()
    for side, sock in enumerate(ends):
        sock.sendall(pattern(10_000, side))
        await_unread(ends[1 - side], 10_000)
        read_exactly(ends[1 - side], 1234)
    move_to_tcp(net, ends, sides)
    for side, sock in enumerate(ends):
        reader, rest = ends[1 - side], pattern(10_000, side)[1234:] + b"later"
        assert unread(reader) == len(rest) - 5 and events(reader) == POLLIN | POLLOUT
        sock.sendall(b"later")
        await_unread(reader, len(rest))
        assert reader.recv(20_000, MSG_PEEK) == reader.recv(20_000) == rest
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_more_unread_bytes_than_a_ring_holds(net, sides):
    client, server = ends = net.pair()
    data = pattern(MORE_THAN_A_RING)
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, len(data))
    sending = in_thread(lambda: client.sendall(data))
    assert ready(server, POLLIN, TIMEOUT)
    await_unread(server, len(data))
    sending()
    move_to_tcp(net, ends, sides)
    assert unread(server) == len(data) and events(server) & POLLIN
    assert server.recv(2 * len(data), socket.MSG_DONTWAIT) == data
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 1)
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_peek_offset_holds(net, sides):
    client, server = ends = net.pair()
    server.setsockopt(SOL_SOCKET, SO_PEEK_OFF, 0)
    client.sendall(b"abcdef")
    await_unread(server, 6)
    assert server.recv(2, MSG_PEEK) == b"ab"
    move_to_tcp(net, ends, sides)
    assert server.recv(2, MSG_PEEK) == b"cd" and server.recv(9) == b"abcdef"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_unsent_bytes(net, sides):
    """The buffers have their default sizes, and the program leaves them full."""
    client, server = ends = net.pair()
    sent = fill(client)
    assert unsent(client)
    move_to_tcp(net, ends, sides)
    # The writer's queue is read first, so that bytes which move meanwhile aren't missed.
    assert unsent(client) and unacknowledged(client) + unread(server) >= len(sent)
    assert read_exactly(server, len(sent)) == sent
    eventually(lambda: unacknowledged(client), 0)
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_unsent_bytes_in_both_directions(net, sides):
    ends = net.pair()
    sent = [back_up(sock) for sock in ends]
    move_to_tcp(net, ends, sides)
    for reader, data in zip(reversed(ends), sent, strict=True):
        assert read_exactly(reader, len(data)) == data
    assert_tcp_carries_both_ways(*ends)


def pair_with_a_mark(net, *, inline=False):
    """The server has "ab", the urgent byte "!" and "cd" unread."""
    client, server = net.pair()
    server.setsockopt(SOL_SOCKET, socket.SO_OOBINLINE, inline)
    total = tcp_info(server).bytes_received + 5
    client.send(b"ab!", MSG_OOB)
    client.sendall(b"cd")
    eventually(lambda: tcp_info(server).bytes_received, total)
    return client, server


@from_either_end
def test_urgent_byte_unread(net, sides):
    _client, server = ends = pair_with_a_mark(net)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    fcntl.fcntl(server, fcntl.F_SETOWN, os.getpid())
    move_to_tcp(net, ends, sides)
    assert not signal.sigtimedwait([signal.SIGURG], QUIET), "the old byte was signalled again"
    assert events(server) & POLLPRI and unread(server) == 2 and not at_mark(server)
    assert server.recv(9) == b"ab" and at_mark(server)
    assert server.recv(1, MSG_OOB) == b"!" and server.recv(9) == b"cd"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_urgent_byte_taken(net, sides):
    _client, server = ends = pair_with_a_mark(net)
    assert server.recv(1, MSG_OOB) == b"!"
    move_to_tcp(net, ends, sides)
    assert not events(server) & POLLPRI and errno_of(server.recv, 1, MSG_OOB) == errno.EINVAL
    assert server.recv(9) == b"ab" and at_mark(server) and server.recv(9) == b"cd"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_urgent_byte_inline_at_the_mark(net, sides):
    _client, server = ends = pair_with_a_mark(net, inline=True)
    assert server.recv(9) == b"ab"
    move_to_tcp(net, ends, sides)
    assert events(server) & POLLPRI and at_mark(server) and unread(server) == 3
    assert server.recv(9) == b"!cd" and events(server) == POLLOUT
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_urgent_byte_becomes_ordinary_when_tcp_brings_another(net, sides):
    client, server = ends = pair_with_a_mark(net)
    move_to_tcp(net, ends, sides)
    client.send(b"?", MSG_OOB)
    await_unread(server, 5)
    assert server.recv(9) == b"ab!cd" and server.recv(1, MSG_OOB) == b"?"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_urgent_byte_unsent(net, sides):
    client, server = ends = net.pair()
    sent = back_up(client)
    client.setsockopt(SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    assert client.send(b"!", MSG_OOB | socket.MSG_DONTWAIT) == 1
    assert client.send(b"tail", socket.MSG_DONTWAIT) == 4
    assert unsent(client) > 5
    move_to_tcp(net, ends, sides)
    assert read_exactly(server, len(sent)) == sent
    assert ready(server, POLLPRI) and at_mark(server)
    assert server.recv(1, MSG_OOB) == b"!" and read_exactly(server, 4) == b"tail"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_corked_bytes(net, sides):
    client, server = ends = net.pair()
    client.setsockopt(IPPROTO_TCP, TCP_CORK, 1)
    client.sendall(b"corked")
    server.send(b"more", socket.MSG_MORE)
    move_to_tcp(net, ends, sides)
    assert client.getsockopt(IPPROTO_TCP, TCP_CORK)
    client.sendall(b" twice")
    # Nothing pushes the server's bytes, so only their timer can.
    assert read_exactly(client, 4) == b"more"
    client.setsockopt(IPPROTO_TCP, TCP_CORK, 0)
    assert read_exactly(server, 12) == b"corked twice"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_bulk_in_both_directions(net, sides):
    rng = random.Random(repr(sides))
    for _ in range(BULK_ROUNDS):
        ends = net.pair()
        load = Load(ends)
        load.await_progress(rng.randrange(1, 500_000))
        time.sleep(rng.random() / 50)
        move_to_tcp(net, ends, sides)
        load.await_progress(500_000)
        sent, received = load.stop()
        assert sent == received[::-1]
