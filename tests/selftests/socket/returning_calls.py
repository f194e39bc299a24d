"""Calls that are asleep during a return. The client writes, and the server reads."""

import errno
import os
import select
import socket
import tempfile
from socket import MSG_PEEK, MSG_WAITALL, SOL_SOCKET

from lib import syscalls
from lib.blocking_calls import Blocked
from lib.returns import (
    assert_tcp_carries_both_ways,
    back_up,
    from_either_end,
    limit_send_buffer,
    move_to_tcp,
)
from lib.sockets import read_exactly, ready
from lib.uring import Op, Ring
from lib.utils import (
    EVERY_EVENT,
    QUIET,
    await_unread,
    eventually,
    lasting_at_least,
    pattern,
    set_timeout,
    tcp_info,
)

# This is more than a limited send buffer and an idle reader's receive buffer hold.
LARGE = 2_000_003
INPUT_EVENTS = EVERY_EVENT & ~select.POLLOUT


def sleep_through_return(net, ends, sides, *calls):
    move_to_tcp(net, ends, sides)
    for call in calls:
        call.await_sleep()


def deliver(client, server, data):
    total = tcp_info(server).bytes_received + len(data)
    client.sendall(data)
    eventually(lambda: tcp_info(server).bytes_received, total)


@from_either_end
def test_asleep_in_recv(net, sides):
    client, server = ends = net.pair()
    # Python's own recv would hide an EINTR.
    readers = [Blocked(syscalls.recv, sock, 100) for sock in ends]
    sleep_through_return(net, ends, sides, *readers)
    client.sendall(b"up")
    server.sendall(b"down")
    assert [reader.result() for reader in readers] == [b"down", b"up"]
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_asleep_in_a_half_filled_waitall(net, sides):
    client, server = ends = net.pair()
    data = pattern(20_000)
    deliver(client, server, data[:9000])
    reader = Blocked(syscalls.recv, server, len(data), MSG_WAITALL)
    sleep_through_return(net, ends, sides, reader)
    deliver(client, server, data[9000:15_000])
    reader.await_sleep()
    client.sendall(data[15_000:])
    assert reader.result() == data
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_half_filled_waitall_ends_with_the_stream(net, sides):
    client, server = ends = net.pair()
    deliver(client, server, b"half")
    reader = Blocked(syscalls.recv, server, 8, MSG_WAITALL)
    sleep_through_return(net, ends, sides, reader)
    client.close()
    assert reader.result() == b"half" and server.recv(1) == b""


@from_either_end
def test_asleep_in_a_peek(net, sides):
    client, server = ends = net.pair()
    deliver(client, server, b"half")
    half_filled = Blocked(syscalls.recv, server, 8, MSG_PEEK | MSG_WAITALL)
    empty = Blocked(syscalls.recv, client, 8, MSG_PEEK)
    sleep_through_return(net, ends, sides, half_filled, empty)
    client.sendall(b"rest")
    server.sendall(b"down")
    assert half_filled.result() == server.recv(100) == b"halfrest"
    assert empty.result() == client.recv(100) == b"down"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_asleep_below_the_low_water_mark(net, sides):
    client, server = ends = net.pair()
    data = pattern(1600)
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 1000)
    deliver(client, server, data[:400])
    reader = Blocked(syscalls.recv, server, 5000)
    sleep_through_return(net, ends, sides, reader)
    # TCP wakes a reader only once the mark is reached by bytes that it hasn't taken yet.
    client.sendall(data[400:])
    assert reader.result() == data
    deliver(client, server, data[:999])
    assert not ready(server, select.POLLIN, 0)
    client.sendall(data[999:1000])
    assert ready(server, select.POLLIN) and server.recv(5000) == data[:1000]


@from_either_end
def test_asleep_in_splice(net, sides):
    client, server = ends = net.pair()
    out, into = os.pipe()
    reader = Blocked(os.splice, server.fileno(), into, 100)
    sleep_through_return(net, ends, sides, reader)
    client.sendall(b"spliced")
    assert reader.result() == 7 and os.read(out, 100) == b"spliced"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_receive_timeout_runs_on(net, sides):
    _client, server = ends = net.pair()
    set_timeout(server, socket.SO_RCVTIMEO, 1.5)
    with lasting_at_least(1.4):
        reader = Blocked(syscalls.recv, server, 1)
        move_to_tcp(net, ends, sides)
        assert reader.errno() == errno.EAGAIN
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_asleep_in_a_large_send(net, sides):
    ends = net.pair()
    streams = [pattern(LARGE, side) for side in range(2)]
    for sock in ends:
        limit_send_buffer(sock)
    writers = [Blocked(syscalls.send, *each) for each in zip(ends, streams, strict=True)]
    sleep_through_return(net, ends, sides, *writers)
    for reader, writer, data in zip(reversed(ends), writers, streams, strict=True):
        assert read_exactly(reader, LARGE) == data
        assert writer.result() == LARGE
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_asleep_in_sendfile(net, sides):
    client, server = ends = net.pair()
    data = pattern(LARGE)
    limit_send_buffer(client)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        writer = Blocked(os.sendfile, client.fileno(), file.fileno(), 0, LARGE)
        sleep_through_return(net, ends, sides, writer)
        assert read_exactly(server, LARGE) == data
        assert writer.result() == LARGE
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_asleep_in_epoll_wait_for_input(net, sides):
    client, server = ends = net.pair()
    level, edge = select.epoll(), select.epoll()
    level.register(server, INPUT_EVENTS)
    edge.register(server, INPUT_EVENTS | select.EPOLLET)
    waits = [Blocked(level.poll), Blocked(edge.poll), Blocked(ready, server, INPUT_EVENTS, 60)]
    sleep_through_return(net, ends, sides, *waits)
    client.sendall(b"a")
    readable = [(server.fileno(), select.EPOLLIN)]
    assert [wait.result() for wait in waits] == [readable, readable, select.POLLIN]
    assert server.recv(9) == b"a" and level.poll(0) == edge.poll(0) == []
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_unreported_edge_is_kept(net, sides):
    client, server = ends = net.pair()
    edge = select.epoll()
    edge.register(server, INPUT_EVENTS | select.EPOLLET)
    client.sendall(b"before")
    await_unread(server, 6)
    move_to_tcp(net, ends, sides)
    assert edge.poll(0) == [(server.fileno(), select.EPOLLIN)]
    assert server.recv(9) == b"before"
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_asleep_in_epoll_wait_for_room(net, sides):
    client, server = ends = net.pair()
    sent = back_up(client)
    level, edge = select.epoll(), select.epoll()
    level.register(client, select.EPOLLOUT)
    edge.register(client, select.EPOLLOUT | select.EPOLLET)
    waits = [Blocked(level.poll), Blocked(edge.poll)]
    # TCP may have room where SMC had none, so the waits may end already.
    move_to_tcp(net, ends, sides)
    assert read_exactly(server, len(sent)) == sent
    assert [wait.result() for wait in waits] == [[(client.fileno(), select.EPOLLOUT)]] * 2
    assert_tcp_carries_both_ways(*ends)


@from_either_end
def test_pending_in_io_uring(net, sides):
    client, server = ends = net.pair()
    ring, memory = Ring(), syscalls.buffer(100)
    ring.submit(Op.RECV, server.fileno(), memory)
    move_to_tcp(net, ends, sides)
    assert not ring.has_completion(QUIET)
    client.sendall(b"later")
    assert ring.complete().result == 5 and memory.value == b"later"
    assert_tcp_carries_both_ways(*ends)
