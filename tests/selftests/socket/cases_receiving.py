"""Receiving: flags, low-water marks, timeouts, signals, splice, and bad buffers."""

import errno
import mmap
import os
import socket
import struct
from select import POLLERR, POLLIN, POLLRDHUP
from socket import IPPROTO_TCP, MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, SOL_SOCKET

from lib import syscalls
from lib.blocking_calls import Blocked
from lib.harness import in_child
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import at_once
from lib.utils import (
    SO_PEEK_OFF,
    abort,
    await_unread,
    lasting_at_least,
    pattern,
    set_timeout,
    unread,
)

TCP_INQ = 36


def pair_with_unread(net, data):
    client, server = net.pair()
    client.sendall(data)
    await_unread(server, len(data))
    return client, server


def test_recv_dontwait_and_nonblocking_give_eagain(net):
    _client, server = net.pair()
    assert errno_of(server.recv, 1, MSG_DONTWAIT) == errno.EAGAIN
    server.setblocking(False)
    assert errno_of(server.recv, 1, MSG_WAITALL) == errno.EAGAIN
    assert errno_of(os.read, server.fileno(), 1) == errno.EAGAIN


def test_recv_joins_separate_writes(net):
    client, server = net.pair()
    for piece in (b"a", b"bc", b"def"):
        client.send(piece, socket.MSG_EOR)
    await_unread(server, 6)
    assert server.recvmsg(100, 100) == (b"abcdef", [], 0, None)


def test_empty_recv_takes_nothing(net):
    _client, server = pair_with_unread(net, b"x")
    assert syscalls.recv(server, 0) == b"" and server.recv(1) == b"x"
    assert errno_of(syscalls.recv, server, 0, MSG_DONTWAIT) == errno.EAGAIN


def test_peek_leaves_the_data(net):
    client, server = net.pair()
    client.sendall(b"abcdef")
    assert server.recv(3, socket.MSG_PEEK) == b"abc"
    assert read_exactly(server, 6) == b"abcdef"


def test_peek_waitall_waits_for_all(net):
    client, server = pair_with_unread(net, b"abc")
    peeking = Blocked(server.recv, 6, MSG_PEEK | MSG_WAITALL)
    client.sendall(b"def")
    assert peeking.result() == server.recv(6) == b"abcdef"


def test_peek_offset_follows_peeks_and_reads(net):
    client, server = pair_with_unread(net, b"abcdefgh")
    assert server.getsockopt(SOL_SOCKET, SO_PEEK_OFF) == -1
    server.setsockopt(SOL_SOCKET, SO_PEEK_OFF, 1)
    assert [server.recv(2, MSG_PEEK) for _ in range(2)] == [b"bc", b"de"]
    assert server.recv(3) == b"abc"
    assert server.getsockopt(SOL_SOCKET, SO_PEEK_OFF) == 2
    assert server.recv(9, MSG_PEEK) == b"fgh"
    assert errno_of(server.recv, 1, MSG_PEEK | MSG_DONTWAIT) == errno.EAGAIN
    peeking = Blocked(server.recv, 9, MSG_PEEK)
    client.sendall(b"i")
    assert peeking.result() == b"i"
    server.setsockopt(SOL_SOCKET, SO_PEEK_OFF, -1)
    assert server.recv(9, MSG_PEEK) == b"defghi"


def test_peek_agrees_with_recv_throughout_a_long_stream(net):
    client, server = net.pair()
    data, got = pattern(600_011), bytearray()
    in_child(lambda: client.sendall(data))
    while len(got) < len(data):
        peeked = server.recv(10_007, MSG_PEEK)
        assert server.recv(len(peeked)) == peeked
        got += peeked
    assert got == data


def test_waitall_gathers_more_than_a_buffer(net):
    client, server = net.pair()
    data = pattern(1_000_003)
    in_child(lambda: client.sendall(data))
    assert server.recv(len(data), MSG_WAITALL) == data


def test_waitall_stops_at_the_end_of_stream(net):
    client, server = pair_with_unread(net, b"short")
    receiving = Blocked(server.recv, 100, MSG_WAITALL)
    client.shutdown(socket.SHUT_WR)
    assert receiving.result() == b"short" and server.recv(1) == b""


def test_waitall_keeps_its_bytes_after_a_reset_a_timeout_or_a_signal(net):
    client, server = pair_with_unread(net, b"signal")
    receiving = Blocked(syscalls.recv, server, 100, MSG_WAITALL)
    receiving.interrupt(restart=True)
    assert receiving.result() == b"signal"

    client.sendall(b"timeout")
    await_unread(server, 7)
    set_timeout(server, socket.SO_RCVTIMEO, 0.05)
    assert server.recv(100, MSG_WAITALL) == b"timeout"
    set_timeout(server, socket.SO_RCVTIMEO, 0)

    client.sendall(b"reset")
    await_unread(server, 5)
    receiving = Blocked(server.recv, 100, MSG_WAITALL)
    abort(client)
    assert receiving.result() == b"reset"
    assert errno_of(server.recv, 1) == errno.ECONNRESET


def test_trunc_discards_without_copying(net):
    _client, server = pair_with_unread(net, b"abcdef")
    assert syscalls.recv_into(server, 0, 100, MSG_TRUNC | MSG_PEEK) == 6
    assert syscalls.recv(server, 4, MSG_TRUNC) == bytes(4)
    assert server.recv(9) == b"ef"


def test_trunc_waitall_discards_more_than_a_buffer(net):
    client, server = net.pair()
    in_child(lambda: client.sendall(bytes(1_000_003) + b"kept"))
    assert syscalls.recv_into(server, 0, 1_000_003, MSG_TRUNC | MSG_WAITALL) == 1_000_003
    assert read_exactly(server, 4) == b"kept"


def test_rcvlowat_holds_back_poll(net):
    client, server = net.pair()
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 10)
    client.sendall(b"12345")
    assert not ready(server, POLLIN, 0.3)
    client.sendall(b"67890")
    assert ready(server, POLLIN)


def test_rcvlowat_holds_back_only_a_blocking_larger_recv(net):
    client, server = pair_with_unread(net, b"12345")
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 6)
    assert server.recv(2) == b"12"
    assert server.recv(100, MSG_DONTWAIT) == b"345"
    receiving = Blocked(server.recv, 100)
    client.sendall(b"abcdef")
    assert receiving.result() == b"abcdef"
    client.sendall(b"end")
    await_unread(server, 3)
    receiving = Blocked(server.recv, 100)
    client.close()
    assert receiving.result() == b"end"


def test_lowering_rcvlowat_wakes_poll(net):
    _client, server = pair_with_unread(net, b"12345")
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 10)
    polling = Blocked(ready, server, POLLIN, 60)
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 5)
    assert polling.result() == POLLIN


def test_rcvlowat_above_the_buffer_does_not_stall(net):
    client, server = net.pair()
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 1 << 20)
    data = pattern(2 << 20)

    def send_and_end():
        client.sendall(data)
        # TCP doesn't wake a reader for a tail that is shorter than the mark, but does for the end.
        client.shutdown(socket.SHUT_WR)

    in_child(send_and_end)
    assert ready(server, POLLIN) == POLLIN
    assert server.recv(len(data), MSG_WAITALL) == data


def test_rcvlowat_and_peek_offset_set_before_connecting(net):
    listener, client = net.listener(), net.new()
    for sock in (listener, client):
        sock.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 1000)
        sock.setsockopt(SOL_SOCKET, SO_PEEK_OFF, 3)
    client.connect(listener.getsockname())
    server = net.accept(listener)
    for sock in (client, server):
        assert sock.getsockopt(SOL_SOCKET, socket.SO_RCVLOWAT) == 1000
        assert sock.getsockopt(SOL_SOCKET, SO_PEEK_OFF) == 3
        sock.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 1)
    net.prove(client, server)


def test_receive_timeout(net):
    client, server = net.pair()
    set_timeout(server, socket.SO_RCVTIMEO, 0.1)
    with lasting_at_least(0.09):
        assert errno_of(server.recv, 1) == errno.EAGAIN
    net.prove(client, server)


def test_signal_interrupts_or_restarts_recv(net):
    client, server = net.pair()
    receiving = Blocked(syscalls.recv, server, 1)
    receiving.interrupt(restart=False)
    assert receiving.errno() == errno.EINTR
    receiving = Blocked(syscalls.recv, server, 1)
    receiving.interrupt(restart=True)
    receiving.await_sleep()
    client.sendall(b"x")
    assert receiving.result() == b"x"


def test_signal_never_restarts_a_recv_with_a_timeout(net):
    _client, server = net.pair()
    set_timeout(server, socket.SO_RCVTIMEO, 60)
    receiving = Blocked(syscalls.recv, server, 1)
    receiving.interrupt(restart=True)
    assert receiving.errno() == errno.EINTR


def test_data_before_a_reset_is_still_read(net):
    client, server = pair_with_unread(net, b"last words")
    abort(client)
    assert ready(server, POLLERR) & POLLERR
    assert server.recv(100) == b"last words"
    assert errno_of(server.recv, 1) == errno.ECONNRESET
    assert server.recv(1) == b""


def test_readv_and_recvmmsg_scatter(net):
    _client, server = pair_with_unread(net, b"abcdefghij")
    pieces = [bytearray(2), bytearray(0), bytearray(3)]
    assert os.readv(server.fileno(), pieces) == 5 and pieces == [b"ab", b"", b"cde"]
    messages = [syscalls.buffer(3), syscalls.buffer(9)]
    assert syscalls.transfer_messages("recvmmsg", server, messages) == [3, 2]
    assert [message.value for message in messages] == [b"fgh", b"ij"]


def test_several_readers_share_the_stream(net):
    client, server = net.pair()
    data = pattern(500_009)
    in_child(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
    shares = at_once([lambda: read_to_end(server)] * 3)
    got = b"".join(shares)
    assert len(got) == len(data) and all(got.count(n) == data.count(n) for n in range(0, 256, 16))


def test_each_blocked_reader_gets_its_byte(net):
    client, server = net.pair()
    readers = [Blocked(server.recv, 1) for _ in range(3)]
    client.sendall(b"abc")
    assert sorted(reader.result() for reader in readers) == [b"a", b"b", b"c"]


def test_recv_into_a_bad_buffer_gives_efault_and_loses_nothing(net):
    _client, server = pair_with_unread(net, b"precious")
    assert errno_of(syscalls.recv_into, server, 1, 100) == errno.EFAULT
    assert server.recv(100) == b"precious"


def test_recv_into_a_partly_bad_buffer_loses_nothing(net):
    data, counts = pattern(2 * mmap.PAGESIZE), []
    _client, server = pair_with_unread(net, data)
    memory = syscalls.before_a_hole(bytes(mmap.PAGESIZE))
    error = errno_of(lambda: counts.append(syscalls.recv_into(server, memory, len(data))))
    assert error == errno.EFAULT or (error == 0 and 0 < sum(counts) <= mmap.PAGESIZE)
    assert memory.raw[: sum(counts)] + server.recv(len(data)) == data


def test_error_queue_is_not_the_stream(net):
    _client, server = pair_with_unread(net, b"data")
    assert errno_of(server.recv, 9, socket.MSG_ERRQUEUE) == errno.EAGAIN
    assert unread(server) == 4


def test_tcp_inq_tells_what_is_left(net):
    client, server = pair_with_unread(net, b"abcdef")
    server.setsockopt(IPPROTO_TCP, TCP_INQ, 1)

    def receive(length):
        data, ((level, kind, left),), _, _ = server.recvmsg(length, 64)
        assert (level, kind) == (IPPROTO_TCP, TCP_INQ)
        return data, *struct.unpack("i", left)

    assert [receive(2), receive(4)] == [(b"ab", 4), (b"cdef", 0)]
    client.close()
    assert ready(server, POLLRDHUP)
    # The end of the stream counts as one, so that the program reads again.
    assert receive(1) == (b"", 1)


def test_bytes_arrive_after_the_buffer_shrinks_below_what_was_read(net):
    client, server = net.pair()
    client.sendall(data := pattern(60_000))
    assert read_exactly(server, len(data)) == data
    server.setsockopt(SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
    client.sendall(data := pattern(10_000, 1))
    assert read_exactly(server, len(data)) == data
