"""Connections that are half closed, closed, reset or not accepted yet when they return."""

import errno
import random
import socket
import time
from select import POLLERR, POLLIN, POLLRDHUP
from socket import SHUT_RD, SHUT_WR

from lib.blocking_calls import Blocked
from lib.cases import variants
from lib.returns import (
    ASKED,
    assert_tcp_carries,
    assert_tcp_carries_both_ways,
    back_up,
    begin_drain,
    data_segments,
    from_either_end,
    move_to_tcp,
)
from lib.smc_info import Reason, assert_returned, return_to_tcp
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import at_once
from lib.utils import (
    QUIET,
    State,
    abort,
    await_state,
    await_unread,
    pattern,
    set_linger,
    state,
    take_error,
)

RACES = 40


def ask(sock):
    return_to_tcp(sock)
    assert_returned(sock, ASKED)


def drain(sock):
    """The drain begins at both ends, so this one may hear of it from its peer first."""
    begin_drain()
    assert_returned(sock, Reason.RETURN_DRAINED, Reason.RETURN_BY_PEER)


# The case gets a function that returns a connection of which it has only one end.
from_one_end = variants({"by_the_open_end": (ask,), "by_a_drain": (drain,)})


def move_one_end(net, sock, how):
    if net.over_smc:
        net.check_client(sock)
        how(sock)


def back_up_beyond_tcp(sock):
    """TCP may find room for some more than SMC did, but not for this much."""
    sent = back_up(sock)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    sock.sendall(more := pattern(300_000))
    return sent + more


@from_either_end
def test_half_close(net, sides):
    """Each of the two directions is the closed one in turn."""
    for order in (1, -1):
        ends = net.pair()
        closer, other = ends[::order]
        closer.sendall(b"request")
        closer.shutdown(SHUT_WR)
        other.sendall(b"first")
        assert ready(other, POLLRDHUP)
        move_to_tcp(net, ends, sides)
        await_state(closer, State.FIN_WAIT2)
        assert state(other) == State.CLOSE_WAIT and ready(other, POLLRDHUP, 0)
        assert errno_of(closer.send, b"x") == errno.EPIPE
        assert read_to_end(other) == b"request" and read_exactly(closer, 5) == b"first"
        assert_tcp_carries(other, closer)
        other.close()
        assert closer.recv(1) == b"" and not take_error(closer)


@from_either_end
def test_half_close_whose_end_has_been_read(net, sides):
    client, server = ends = net.pair()
    client.shutdown(SHUT_WR)
    assert server.recv(1) == b""
    sent = back_up(server)
    move_to_tcp(net, ends, sides)
    assert server.recv(1) == b""
    server.close()
    assert read_to_end(client) == sent


@from_either_end
def test_half_close_behind_unsent_bytes(net, sides):
    client, server = ends = net.pair()
    sent = back_up(client)
    client.shutdown(SHUT_WR)
    move_to_tcp(net, ends, sides)
    assert errno_of(client.send, b"x") == errno.EPIPE
    assert read_to_end(server) == sent
    assert_tcp_carries(server, client)


@from_either_end
def test_shutdown_for_reading(net, sides):
    client, server = ends = net.pair()
    client.sendall(b"unread")
    await_unread(server, 6)
    server.shutdown(SHUT_RD)
    move_to_tcp(net, ends, sides)
    assert read_to_end(server) == b"unread"
    assert_tcp_carries(server, client)


@from_one_end
def test_both_directions_ended_with_unread_bytes(net, how):
    client, server = net.pair()
    for sock in (client, server):
        sock.sendall(b"last")
        sock.shutdown(SHUT_WR)
    await_state(client, State.CLOSE)
    move_one_end(net, client, how)
    assert read_to_end(client) == read_to_end(server) == b"last"
    assert not take_error(client) and not take_error(server)


@from_one_end
def test_closed_peer(net, how):
    client, server = net.pair()
    server.sendall(b"last")
    server.close()
    assert ready(client, POLLRDHUP)
    move_one_end(net, client, how)
    assert not ready(client, POLLERR, QUIET) and state(client) == State.CLOSE_WAIT
    assert read_to_end(client) == b"last"


@from_one_end
def test_closed_peer_that_is_still_sending(net, how):
    client, server = net.pair()
    sent = back_up_beyond_tcp(server)
    server.close()
    move_one_end(net, client, how)
    before, _ = data_segments(client)
    assert read_to_end(client) == sent and not take_error(client)
    assert data_segments(client)[0] > before, "the rest bypassed TCP"


@from_one_end
def test_lingering_close(net, how):
    client, server = net.pair()
    sent = back_up_beyond_tcp(server)
    set_linger(server, 60)
    closing = Blocked(server.close)
    move_one_end(net, client, how)
    closing.await_sleep()
    assert read_to_end(client) == sent
    closing.result()


@from_one_end
def test_reset_before_the_return(net, how):
    client, server = net.pair()
    server.sendall(b"unread")
    await_unread(client, 6)
    abort(server)
    assert ready(client, POLLERR) & POLLERR
    move_one_end(net, client, how)
    assert client.recv(9) == b"unread" and errno_of(client.recv, 9) == errno.ECONNRESET
    assert client.recv(9) == b"" and errno_of(client.send, b"x") == errno.EPIPE


@from_either_end
def test_closing_with_bytes_from_before_the_return_resets(net, sides):
    client, server = ends = net.pair()
    client.sendall(b"unread")
    await_unread(server, 6)
    move_to_tcp(net, ends, sides)
    server.close()
    assert errno_of(client.recv, 1) == errno.ECONNRESET


@from_one_end
def test_unaccepted_child(net, how):
    listener = net.listener()
    client = net.connect(listener)
    client.sendall(b"before")
    move_one_end(net, client, how)
    client.sendall(b" and after")
    assert ready(listener, POLLIN)
    server, address = listener.accept()
    assert address == client.getsockname()
    assert read_exactly(server, 16) == b"before and after"
    if net.over_smc:
        assert_returned(server, Reason.RETURN_BY_PEER, Reason.RETURN_DRAINED)
    assert_tcp_carries_both_ways(client, server)
    net.pair(listener)


def race(net, rng, stayer, leaver, begin):
    """`leaver` answers and closes at about the time that `begin` returns the connection."""
    answer = pattern(rng.choice([1, 3000, 200_000]))
    pauses = [rng.choice([0, rng.random() / 200]) for _ in range(2)]

    def leave():
        time.sleep(pauses[0])
        leaver.sendall(answer)
        leaver.close()

    def stay():
        time.sleep(pauses[1])
        move_one_end(net, stayer, begin)
        assert read_to_end(stayer) == answer

    at_once([leave, stay])


@from_one_end
def test_close_that_races_the_return_is_no_reset(net, how):
    rng, listener, stayers = random.Random(1), net.listener(), []
    for _ in range(RACES):
        stayer, leaver = net.pair(listener)[:: rng.choice([1, -1])]
        race(net, rng, stayer, leaver, how)
        stayers.append(stayer)
    # A reset would come a moment after the end of the stream.
    time.sleep(QUIET)
    assert [(state(it), take_error(it)) for it in stayers] == [(State.CLOSE_WAIT, 0)] * RACES


@from_one_end
def test_abort_that_races_the_return_is_a_reset(net, how):
    rng, listener = random.Random(1), net.listener()
    for _ in range(RACES // 2):
        client, server = net.pair(listener)
        pause = rng.choice([0, rng.random() / 200])

        def leave(server=server, pause=pause):
            time.sleep(pause)
            abort(server)

        at_once([leave, lambda client=client: move_one_end(net, client, how)])
        assert errno_of(client.recv, 1) == errno.ECONNRESET
