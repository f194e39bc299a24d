"""Urgent data: the byte, the mark and the signal."""

import errno
import fcntl
import os
import signal
import socket
from select import POLLIN, POLLOUT, POLLPRI, POLLRDHUP
from socket import MSG_DONTWAIT, MSG_OOB, MSG_PEEK, MSG_WAITALL, SOL_SOCKET

from lib.blocking_calls import Blocked
from lib.harness import in_child
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.utils import TIMEOUT, at_mark, await_events, events, eventually, fill, tcp_info, unread


def deliver(client, server, *writes):
    """Each write is (bytes, flags), and has arrived before the next one starts."""
    for data, flags in writes:
        total = tcp_info(server).bytes_received + client.send(data, flags)
        eventually(lambda: tcp_info(server).bytes_received, total)


def pair_with_a_mark(net, *, inline=False):
    client, server = net.pair()
    server.setsockopt(SOL_SOCKET, socket.SO_OOBINLINE, inline)
    deliver(client, server, (b"ab!", MSG_OOB), (b"cd", 0))
    return client, server


def test_urgent_byte(net):
    client, server = net.pair()
    client.sendall(b"ab")
    client.send(b"!", socket.MSG_OOB)
    assert ready(server, POLLPRI) == POLLPRI
    assert server.recv(1, socket.MSG_OOB) == b"!"
    assert read_exactly(server, 2) == b"ab"


def test_urgent_byte_is_peeked_and_then_read_once(net):
    _client, server = pair_with_a_mark(net)
    assert server.recv(9, MSG_OOB | MSG_PEEK) == b"!"
    assert events(server) & POLLPRI
    assert server.recvmsg(9, 0, MSG_OOB)[:3] == (b"!", [], MSG_OOB)
    assert not events(server) & POLLPRI
    assert errno_of(server.recv, 1, MSG_OOB) == errno.EINVAL


def test_urgent_recv_without_urgent_data_gives_einval(net):
    client, server = net.pair()
    assert errno_of(server.recv, 1, MSG_OOB) == errno.EINVAL
    assert client.send(b"", MSG_OOB) == 0
    net.prove(client, server)
    assert errno_of(server.recv, 1, MSG_OOB) == errno.EINVAL


def test_urgent_mark_stops_a_read(net):
    _client, server = pair_with_a_mark(net)
    assert not at_mark(server) and unread(server) == 2
    assert server.recv(9, MSG_PEEK) == server.recv(9, MSG_WAITALL) == b"ab"
    assert at_mark(server) and unread(server) == 0
    assert server.recv(9) == b"cd"
    assert not at_mark(server)
    assert errno_of(server.recv, 1, MSG_OOB) == errno.EINVAL


def test_urgent_inline_stays_in_the_stream(net):
    _client, server = pair_with_a_mark(net, inline=True)
    assert events(server) & POLLPRI and unread(server) == 5
    assert errno_of(server.recv, 1, MSG_OOB) == errno.EINVAL
    assert server.recv(9) == b"ab" and at_mark(server)
    assert server.recv(9) == b"!cd"
    assert events(server) == POLLOUT


def test_urgent_byte_alone_is_not_readable(net):
    client, server = net.pair()
    polling = Blocked(ready, server, POLLPRI, 60)
    client.send(b"!", MSG_OOB)
    assert polling.result() == POLLPRI
    assert events(server) == POLLPRI | POLLOUT and at_mark(server)
    client.sendall(b"x")
    await_events(server, POLLIN | POLLPRI | POLLOUT)
    assert server.recv(9, MSG_DONTWAIT) == b"x"


def test_urgent_byte_becomes_ordinary_when_another_follows(net):
    client, server = pair_with_a_mark(net)
    deliver(client, server, (b"?", MSG_OOB), (b"e", 0))
    assert server.recv(1, MSG_OOB) == b"?"
    assert [server.recv(9), server.recv(9)] == [b"ab!cd", b"e"]


def test_urgent_byte_at_the_mark_is_dropped_when_another_follows(net):
    client, server = net.pair()
    deliver(client, server, (b"1", MSG_OOB), (b"2", MSG_OOB), (b"x", 0))
    assert server.recv(1, MSG_OOB) == b"2" and server.recv(9) == b"x"


def test_urgent_data_signals_the_owner(net):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    client, server = net.pair()
    fcntl.fcntl(server, fcntl.F_SETOWN, os.getpid())
    net.prove(client, server)
    assert not signal.sigpending()
    client.send(b"!", MSG_OOB)
    assert signal.sigtimedwait([signal.SIGURG], TIMEOUT)


def test_urgent_byte_waits_behind_a_full_buffer(net):
    client, server = net.pair()
    sent = fill(client)
    client.setblocking(True)
    in_child(lambda: client.send(b"!", MSG_OOB))
    assert read_exactly(server, len(sent)) == sent
    assert ready(server, POLLPRI) and at_mark(server)
    assert server.recv(1, MSG_OOB) == b"!"


def test_urgent_mark_stops_a_splice(net):
    _client, server = pair_with_a_mark(net)
    out, into = os.pipe()
    assert os.splice(server.fileno(), into, 9) == 2 and os.read(out, 9) == b"ab"
    assert at_mark(server) and server.recv(9) == b"cd"


def test_urgent_byte_outlasts_the_senders_close(net):
    client, server = pair_with_a_mark(net)
    client.close()
    assert ready(server, POLLRDHUP)
    assert server.recv(1, MSG_OOB) == b"!" and read_to_end(server) == b"abcd"
