#!/usr/bin/env python3
"""An SMC-R peer that lies in a return to TCP loses that connection, and gains no other bytes."""

import contextlib
import errno
import socket
from select import POLLERR, POLLIN

from bad_rdma_peer import SECRET, beside_an_honest_peer, end_group, set_up
from lib import torture
from lib.cases import needs
from lib.mock_peer import dribble, patched
from lib.rdma_peer import CLOSED, SMALLEST_RING
from lib.smc_info import (
    RETURN,
    Reason,
    assert_returned,
    assert_works_over_tcp,
    extensions,
    info,
    return_to_tcp,
)
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.torture import TIMEOUT
from lib.utils import QUIET, abort, eventually, pattern
from markers import ABANDON, MARKER, RETURNING, marker, receive_marker

BAD_MARKER = 0x7F0A0000
WHOLE = b"whole"


def able_peer(new_peer):
    """Returns a peer that has agreed to the extension, and a connection that must stay whole."""
    peer = new_peer(version=2, extensions=RETURN)
    sibling = peer.open()
    assert extensions(sibling.sock)[1] == RETURN
    return peer, sibling


def begun(peer):
    """Returns a connection with unread bytes. Its ring has more, which no cursor has reported."""
    stream = peer.open()
    stream.tcp.settimeout(TIMEOUT)
    stream.send(WHOLE)
    peer.link.write(stream.theirs.start + stream.produced, stream.theirs.key, SECRET[:1000])
    assert ready(stream.sock, POLLIN, TIMEOUT)
    peer.settle()
    return stream


def say_last_word(stream, **fields):
    stream.announce(flags=CLOSED | RETURNING, **fields)


def assert_fails(stream, error, reason):
    """Asserts that the program gets the bytes that had arrived, and then the error."""
    assert ready(stream.sock, POLLERR, TIMEOUT) & POLLERR
    assert read_exactly(stream.sock, len(WHOLE)) == WHOLE
    assert errno_of(stream.sock.recv, 1) == error
    assert info(stream.sock).reason == reason, info(stream.sock)
    # A stream that has broken before any return goes on giving an error.
    with contextlib.suppress(ConnectionAbortedError):
        assert stream.sock.recv(100) == b""
    stream.sock.close()


def all_that_comes(mock):
    """Returns what the mock is sent until its connection ends, by a reset or otherwise."""
    found = b""
    with contextlib.suppress(ConnectionResetError, BrokenPipeError):
        while data := mock.recv(1 << 16):
            found += data
    return found


@beside_an_honest_peer
def test_honest_return_drops_the_bytes_that_come_twice(new_peer, _):
    """The other cases differ from this one by their lies."""
    peer, sibling = able_peer(new_peer)
    for offset, says_last_word in [(5, True), (5, False), (2, True), (0, False)]:
        stream = begun(peer)
        if says_last_word:
            say_last_word(stream)
        dribble(stream.tcp, marker(offset) + b"?" * (len(WHOLE) - offset) + b"!")
        assert receive_marker(stream.tcp) == 0
        assert_returned(stream.sock, Reason.RETURN_BY_PEER, timeout=TIMEOUT)
        assert read_exactly(stream.sock, 6) == WHOLE + b"!"
        eventually(lambda it=stream: it.their_flags, CLOSED | RETURNING, TIMEOUT)
        if not says_last_word:
            say_last_word(stream)
        assert_works_over_tcp(stream.sock, stream.tcp)
        sibling.prove()


@beside_an_honest_peer
def test_lie_that_more_has_arrived_shows_none_of_the_ring(new_peer, _):
    peer, sibling = able_peer(new_peer)
    for offset in (6, 1005, sibling.theirs.size, 2**32 + 5, 2**63, 2**64 - 1):
        stream = begun(peer)
        say_last_word(stream)
        stream.tcp.sendall(marker(offset) + b"never")
        assert_fails(stream, errno.ECONNRESET, BAD_MARKER)
        sibling.prove()


@beside_an_honest_peer
def test_lie_that_more_has_arrived_is_no_better_after_the_link_has_gone(new_peer, _):
    peer, sibling = able_peer(new_peer)
    stream = begun(peer)
    stream.tcp.sendall(marker(1005) + b"never")
    end_group(peer)
    assert_fails(stream, errno.ECONNRESET, BAD_MARKER)
    assert receive_marker(sibling.tcp) == 0
    sibling.tcp.sendall(marker(0))
    assert_returned(sibling.sock, Reason.RETURN_LINK_LOST, timeout=TIMEOUT)
    assert_works_over_tcp(sibling.sock, sibling.tcp)


@beside_an_honest_peer
def test_lie_that_ends_tcp_early_is_no_clean_end(new_peer, _):
    peer, sibling = able_peer(new_peer)
    for sent in (marker(5)[:1], marker(5)[:-1], marker(0) + b"whol", marker(0, ABANDON)):
        stream = begun(peer)
        say_last_word(stream)
        assert receive_marker(stream.tcp) == 0
        stream.tcp.sendall(sent)
        # The marker that abandons the stream is answered by a reset, which may come first.
        allowed = (0, errno.ENOTCONN) if sent == marker(0, ABANDON) else (0,)
        assert errno_of(stream.tcp.shutdown, socket.SHUT_WR) in allowed
        assert_fails(stream, errno.ECONNRESET, Reason.TCP_CLOSED)
        sibling.prove()


@beside_an_honest_peer
def test_lie_in_place_of_a_marker_never_reaches_the_program(new_peer, _):
    peer, sibling = able_peer(new_peer)
    garbled = [patched(marker(5), at, b"\xff") for at in (0, 4, 6, 7, MARKER.size - 1)]
    for sent in [*garbled, b"GET / HTTP/1.0\r\n\r\n"]:
        stream = begun(peer)
        say_last_word(stream)
        assert receive_marker(stream.tcp) == 0
        stream.tcp.sendall(sent)
        assert_fails(stream, errno.EPROTO, BAD_MARKER)
        assert all_that_comes(stream.tcp) == b""
        sibling.prove()


@beside_an_honest_peer
def test_lie_after_the_marker_moves_no_cursor(new_peer, _):
    """A second marker is just data, and a later message brings none."""
    peer, sibling = able_peer(new_peer)
    stream = begun(peer)
    stream.tcp.sendall(marker(5) + marker(0) + marker(1005))
    assert receive_marker(stream.tcp) == 0
    assert_returned(stream.sock, Reason.RETURN_BY_PEER, timeout=TIMEOUT)
    stream.announce(producer=(0, 1005))
    say_last_word(stream, producer=(0, 1005))
    sibling.prove()
    stream.tcp.shutdown(socket.SHUT_WR)
    assert read_to_end(stream.sock) == WHOLE + marker(0) + marker(1005)


@beside_an_honest_peer
def test_lie_that_the_extension_was_agreed(new_peer, _):
    for role in [{"serves": True}, {"version": 2}]:
        peer = new_peer(**role)
        sibling, by_tcp, by_cdc = peer.open(), begun(peer), begun(peer)
        assert errno_of(return_to_tcp, sibling.sock) == errno.EOPNOTSUPP
        by_tcp.tcp.sendall(marker(5) + b"never")
        assert_fails(by_tcp, errno.EPROTO, Reason.PEER_DECLINED)
        say_last_word(by_cdc)
        assert_fails(by_cdc, errno.EPROTO, Reason.BAD_CURSOR)
        by_cdc.tcp.sendall(marker(5))
        assert all_that_comes(by_tcp.tcp) == all_that_comes(by_cdc.tcp) == b""
        sibling.prove()


def with_backlog(peer, data):
    """Returns a connection whose program has written `data`, of which only a part fits the ring."""
    stream = begun(peer)
    stream.sock.sendall(data)
    eventually(lambda: stream.announced, SMALLEST_RING, TIMEOUT)
    return stream


@beside_an_honest_peer
def test_lie_that_it_has_received_more_than_was_sent_gets_it_nothing(new_peer, _):
    peer, sibling = able_peer(new_peer)
    for consumer in [(1, 1), (2, 0), (0x8000, 0), (0xFFFF, 0xFFFF_FFFF)]:
        stream = with_backlog(peer, pattern(SMALLEST_RING + 9000))
        say_last_word(stream, consumer=consumer)
        assert_fails(stream, errno.EPROTO, Reason.BAD_CURSOR)
        assert all_that_comes(stream.tcp) in (b"", marker(0, ABANDON))
        sibling.prove()


@beside_an_honest_peer
def test_lie_that_it_has_received_less_gets_it_only_its_own_bytes(new_peer, _):
    """Another connection's bytes wait in the same group, and more have just been freed."""
    peer, sibling = able_peer(new_peer)
    secrets = SECRET * 7
    waiting = with_backlog(peer, secrets)
    for seed, consumer in enumerate([(0, 0), (0, 1), (1, 0)]):
        abort(with_backlog(peer, secrets).sock)
        data = pattern(SMALLEST_RING + 9000, seed)
        stream = with_backlog(peer, data)
        say_last_word(stream, consumer=consumer)
        offset = receive_marker(stream.tcp)
        stream.sock.shutdown(socket.SHUT_WR)
        assert offset <= SMALLEST_RING and stream.ring == data[:SMALLEST_RING]
        assert read_to_end(stream.tcp) == data[offset:]
        sibling.prove()
    assert not ready(waiting.tcp, POLLIN, 0)


@beside_an_honest_peer
def test_silence_after_the_last_message_is_waited_out_as_on_tcp(new_peer, _):
    peer, sibling = able_peer(new_peer)
    stream = begun(peer)
    say_last_word(stream)
    assert receive_marker(stream.tcp) == 0
    assert errno_of(return_to_tcp, stream.sock) == errno.ETIMEDOUT
    sibling.prove()
    assert read_exactly(stream.sock, len(WHOLE)) == WHOLE
    assert not ready(stream.sock, POLLIN, QUIET)
    stream.sock.sendall(b"by TCP")
    assert read_exactly(stream.tcp, 6) == b"by TCP"
    abort(stream.tcp)
    assert errno_of(stream.sock.recv, 1) == errno.ECONNRESET
    sibling.prove()


@beside_an_honest_peer
def test_silence_in_place_of_the_bytes_before_a_marker_ends_in_an_error(new_peer, _):
    peer, sibling = able_peer(new_peer)
    stream = begun(peer)
    stream.tcp.sendall(marker(1005) + b"never")
    assert_fails(stream, errno.ECONNRESET, BAD_MARKER)
    sibling.prove()


if __name__ == "__main__":
    torture.main(globals(), needs=needs(transport="r"), setup=set_up)
