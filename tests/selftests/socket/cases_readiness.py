"""Readiness: poll, select, epoll and SIGIO."""

import errno
import fcntl
import os
import select
import signal
import socket
from contextlib import suppress
from select import (
    EPOLLET,
    EPOLLIN,
    EPOLLOUT,
    EPOLLRDHUP,
    POLLERR,
    POLLHUP,
    POLLIN,
    POLLOUT,
    POLLRDHUP,
)

from lib.blocking_calls import Blocked
from lib.sockets import read_exactly, ready
from lib.utils import (
    QUIET,
    TIMEOUT,
    abort,
    await_events,
    await_unread,
    events,
    fill,
    pattern,
    take_error,
)

ENDED = POLLIN | POLLOUT | POLLRDHUP
# si_code for a descriptor's signal, from sigaction(2).
POLL_IN, POLL_OUT = 1, 2


def watch(sock, mask):
    poller = select.epoll()
    poller.register(sock, mask)
    return poller


def next_events(poller, seconds=TIMEOUT):
    return sum(mask for _, mask in poller.poll(seconds))


def ask_for_signals(sock):
    """Asks for a real-time signal, because those are queued and say what happened."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
    fcntl.fcntl(sock, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sock, fcntl.F_SETSIG, signal.SIGRTMIN)
    fcntl.fcntl(sock, fcntl.F_SETFL, fcntl.fcntl(sock, fcntl.F_GETFL) | os.O_ASYNC)


def discard_signals():
    while signal.sigtimedwait([signal.SIGRTMIN], 0):
        pass


def await_signal(code):
    while (info := signal.sigtimedwait([signal.SIGRTMIN], TIMEOUT)) and info.si_code != code:
        pass
    assert info, f"no signal with code {code}"


def test_poll_before_connecting(net):
    assert events(net.new()) == events(net.bound()) == POLLOUT | POLLHUP


def test_poll_on_a_listener(net):
    listener = net.listener()
    assert events(listener) == 0
    _clients = [net.connect(listener) for _ in range(2)]
    for _ in range(2):
        await_events(listener, POLLIN)
        net.accept(listener)
    assert events(listener) == 0


def test_poll_normal_bits_match_in_and_out(net):
    client, server = net.pair()
    mask = select.POLLRDNORM | select.POLLWRNORM | select.POLLRDBAND | select.POLLWRBAND
    assert ready(server, mask, 0) == select.POLLWRNORM
    client.sendall(b"x")
    assert ready(server, select.POLLRDNORM) == select.POLLRDNORM
    assert ready(server, mask, 0) == select.POLLRDNORM | select.POLLWRNORM


def test_poll_through_an_orderly_close(net):
    client, server = net.pair()
    assert events(client) == events(server) == POLLOUT
    client.shutdown(socket.SHUT_WR)
    await_events(server, ENDED)
    assert events(client) == POLLOUT
    server.shutdown(socket.SHUT_WR)
    assert events(server) == ENDED | POLLHUP
    await_events(client, ENDED | POLLHUP)


def test_poll_after_the_peers_close_is_no_hangup(net):
    client, server = net.pair()
    server.close()
    await_events(client, ENDED)
    assert not ready(client, 0, QUIET)
    client.send(b"x")
    await_events(client, ENDED | POLLHUP | POLLERR)
    assert take_error(client) == errno.EPIPE


def test_poll_after_a_reset(net):
    client, server = net.pair()
    polling = Blocked(ready, client, 0, 60)
    abort(server)
    assert polling.result()
    await_events(client, ENDED | POLLHUP | POLLERR)
    assert [take_error(client), take_error(client)] == [errno.ECONNRESET, 0]
    assert events(client) == ENDED | POLLHUP


def test_poll_wakes_on_the_sockets_own_shutdown(net):
    client, server = net.pair()
    polling = Blocked(ready, client, POLLIN | POLLRDHUP, 60)
    client.shutdown(socket.SHUT_RD)
    assert polling.result() == POLLIN | POLLRDHUP
    assert events(server) == POLLOUT


def test_poll_on_a_full_socket_until_shutdown(net):
    client, _server = net.pair()
    fill(client)
    assert events(client) == 0
    client.shutdown(socket.SHUT_WR)
    assert events(client) == POLLOUT


def test_poll_writable_means_that_a_send_takes_something(net):
    client, server = net.pair()
    client.setblocking(False)
    for _ in range(100):
        while events(client) & POLLOUT:
            assert client.send(bytes(30_011)) > 0
        assert server.recv(20_011)


def test_select_sorts_the_three_sets(net):
    client, server = net.pair()
    both = [client, server]
    assert select.select(both, both, both, 0) == ([], both, [])
    client.send(b"a!", socket.MSG_OOB)
    assert select.select([], [], both, TIMEOUT) == ([], [], [server])
    assert select.select(both, both, both, 0) == ([server], both, [server])


def test_edge_triggered_writable_after_drain(net):
    client, server = net.pair()
    sent = fill(client)
    poller = select.epoll()
    poller.register(client, select.EPOLLOUT | select.EPOLLET)
    assert poller.poll(0) == []
    assert read_exactly(server, len(sent)) == sent
    assert poller.poll(5) == [(client.fileno(), select.EPOLLOUT)]


def test_edge_triggered_readable_at_each_arrival(net):
    client, server = net.pair()
    poller = watch(server, EPOLLIN | EPOLLET)
    for total in (1, 2, 3):
        client.sendall(b"x")
        assert next_events(poller) == EPOLLIN
        await_unread(server, total)


def pair_with_uncollected_event(net):
    """The server has one unread byte, and an epoll instance that has yet to report it."""
    client, server = net.pair()
    poller = watch(server, EPOLLIN | EPOLLET)
    client.sendall(b"x")
    await_unread(server, 1)
    return client, server, poller


def test_edge_triggered_in_two_instances_of_which_one_is_ignored(net):
    client, server, _ignored = pair_with_uncollected_event(net)
    poller = watch(server, EPOLLIN | EPOLLET)
    for _ in range(3):
        assert next_events(poller) == EPOLLIN
        client.sendall(b"x")
    assert next_events(poller) == EPOLLIN


def test_an_uncollected_event_hides_no_arrival_from_sigio(net):
    client, server, _poller = pair_with_uncollected_event(net)
    ask_for_signals(server)
    for _ in range(3):
        discard_signals()
        client.sendall(b"x")
        await_signal(POLL_IN)


def test_an_uncollected_event_hides_no_arrival_from_a_blocked_reader(net):
    client, server, _poller = pair_with_uncollected_event(net)
    peeking = Blocked(server.recv, 2, socket.MSG_PEEK | socket.MSG_WAITALL)
    client.sendall(b"y")
    assert peeking.result() == b"xy"


def test_edge_triggered_is_silent_without_news(net):
    client, server = net.pair()
    client.sendall(b"xy")
    await_unread(server, 2)
    poller = watch(server, EPOLLIN | EPOLLET)
    assert next_events(poller) == EPOLLIN
    # The wake-up for those bytes may come after the bytes themselves.
    next_events(poller, QUIET)
    assert server.recv(1) == b"x"
    server.sendall(b"out")
    assert read_exactly(client, 3) == b"out"
    assert next_events(poller, QUIET) == 0


def test_edge_triggered_end_of_stream_behind_unread_data(net):
    client, server = net.pair()
    poller = watch(server, EPOLLIN | EPOLLRDHUP | EPOLLET)
    client.sendall(b"x")
    assert next_events(poller) == EPOLLIN
    client.close()
    while (mask := next_events(poller)) == EPOLLIN:
        pass
    assert mask == EPOLLIN | EPOLLRDHUP


def test_edge_triggered_stream_never_stalls(net):
    client, server = net.pair()
    poller = watch(server, EPOLLIN | EPOLLET)
    poller.register(client, EPOLLOUT | EPOLLET)
    data, got = pattern(2_000_003), bytearray()
    rest = memoryview(data)
    while len(got) < len(data):
        woken = dict(poller.poll(TIMEOUT))
        assert woken, f"stalled after {len(got)} bytes"
        with suppress(BlockingIOError):
            while client.fileno() in woken and rest:
                rest = rest[client.send(rest[:70_001], socket.MSG_DONTWAIT) :]
        with suppress(BlockingIOError):
            while server.fileno() in woken:
                got += server.recv(50_021, socket.MSG_DONTWAIT)
    assert got == data


def test_edge_triggered_listener_at_each_arrival(net):
    listener = net.listener()
    listener.setblocking(False)
    poller = watch(listener, EPOLLIN | EPOLLET)
    for _ in range(3):
        client = net.connect(listener)
        assert next_events(poller) == EPOLLIN
        net.prove(client, net.accept(listener))


def test_epoll_oneshot_waits_to_be_rearmed(net):
    client, server = net.pair()
    poller = watch(server, EPOLLIN | select.EPOLLONESHOT)
    client.sendall(b"a")
    assert next_events(poller) == EPOLLIN
    client.sendall(b"b")
    await_unread(server, 2)
    assert next_events(poller, 0) == 0
    poller.modify(server, EPOLLIN | select.EPOLLONESHOT)
    assert next_events(poller, 0) == EPOLLIN


def test_epoll_exclusive_waiter_on_a_listener(net):
    listener = net.listener()
    waiting = Blocked(next_events, watch(listener, EPOLLIN | select.EPOLLEXCLUSIVE))
    client = net.connect(listener)
    assert waiting.result() == EPOLLIN
    net.prove(client, net.accept(listener))


def test_epoll_registered_before_the_handshake(net):
    listener, client = net.bound(), net.new()
    arrivals, reads = (watch(sock, EPOLLIN | EPOLLET) for sock in (listener, client))
    writes = watch(client, EPOLLOUT | EPOLLET)
    assert next_events(writes) == EPOLLOUT | select.EPOLLHUP
    listener.listen()
    client.setblocking(False)
    assert client.connect_ex(listener.getsockname()) == errno.EINPROGRESS
    assert next_events(writes) == EPOLLOUT and next_events(arrivals) == EPOLLIN
    server = net.accept(listener)
    # No byte of the handshake may show as data.
    assert next_events(reads, 0) == 0
    waiting = Blocked(next_events, reads)
    server.sendall(b"x")
    assert waiting.result() == EPOLLIN and client.recv(9) == b"x"
    net.prove(client, server)


def test_sigio_on_data(net):
    client, server = net.pair()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
    fcntl.fcntl(server, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(server, fcntl.F_SETFL, os.O_ASYNC)
    client.sendall(b"x")
    assert signal.sigtimedwait([signal.SIGIO], TIMEOUT)
    assert server.recv(1, socket.MSG_DONTWAIT) == b"x"


def test_sigio_on_space(net):
    client, server = net.pair()
    ask_for_signals(client)
    sent = fill(client)
    discard_signals()
    assert read_exactly(server, len(sent)) == sent
    await_signal(POLL_OUT)


def test_sigio_on_end_of_stream(net):
    client, server = net.pair()
    ask_for_signals(server)
    client.close()
    await_signal(POLL_IN)
    assert server.recv(1) == b""


def test_sigio_asked_for_before_the_handshake(net):
    listener, client = net.listener(), net.new()
    client.setblocking(False)
    ask_for_signals(client)
    assert client.connect_ex(listener.getsockname()) == errno.EINPROGRESS
    while not events(client) & POLLOUT:
        assert signal.sigtimedwait([signal.SIGRTMIN], TIMEOUT)
    server = net.accept(listener)
    discard_signals()
    server.sendall(b"x")
    await_signal(POLL_IN)
    net.check_client(client)


def test_sigio_on_a_listener_leads_to_a_connection(net):
    listener = net.listener()
    ask_for_signals(listener)
    client = net.connect(listener)
    await_signal(POLL_IN)
    while not events(listener):
        await_signal(POLL_IN)
    net.prove(client, net.accept(listener))
