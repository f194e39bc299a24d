#!/usr/bin/env python3
"""A client's handshake with a server that declines, talks nonsense or stalls."""

import errno
import select
import socket
import time

from lib.harness import main
from lib.mirror import FAR, mirror
from lib.mock_peer import (
    ACCEPT,
    CONFIRM,
    DIAGNOSIS,
    PROPOSAL,
    SLACK_SECONDS,
    WAIT_SECONDS,
    MockServer,
    assert_dropped,
    decline,
    dribble,
    malformed_messages,
    mock_listener,
    rdma_accept_confirm,
    receive,
    receive_decline,
    shorten_timeout,
)
from lib.smc_info import Reason, assert_reason, assert_works_over_tcp
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import at_once
from lib.transport import assert_carried_by


def assert_fell_back(server, reason=Reason.PEER_DECLINED, diagnosis=DIAGNOSIS):
    assert server.connect_result() == 0
    assert_reason(server.client, reason, diagnosis)
    assert_works_over_tcp(server.client, server.mock)


def blocking_connect(net, answer):
    """Returns a client, its connect's errno, and the mock that met its Proposal with `answer`."""
    client, listener = shorten_timeout(net.new()), mock_listener()

    def serve():
        mock, _ = listener.accept()
        receive(mock, PROPOSAL)
        mock.sendall(answer)
        return mock

    address = (FAR, listener.getsockname()[1])
    return client, *at_once([lambda: errno_of(client.connect, address), serve])


def test_decline_of_either_version_leaves_tcp(net):
    for version in (1, 2):
        client, error, mock = blocking_connect(net, decline(version))
        assert error == 0
        assert_reason(client, Reason.PEER_DECLINED, DIAGNOSIS)
        assert_works_over_tcp(client, mock)


def test_dribbled_decline_leaves_tcp(net):
    server = MockServer(net)
    dribble(server.mock, decline()[:-1])
    assert not ready(server.client, select.POLLIN | select.POLLOUT, 0.2)
    assert errno_of(server.client.recv, 1) in (errno.EAGAIN, errno.ENOTCONN)
    server.mock.sendall(decline()[-1:])
    assert_fell_back(server)


def test_data_in_the_declines_segment_is_the_programs(net):
    server = MockServer(net)
    # What follows looks like a handshake message too.
    server.mock.sendall(decline() + decline(1))
    assert server.connect_result() == 0
    assert ready(server.client, select.POLLIN)
    assert read_exactly(server.client, len(decline(1))) == decline(1)
    assert_fell_back(server)


def test_decline_data_and_close_at_once_lose_nothing(net):
    server = MockServer(net)
    server.mock.sendall(decline() + b"banner")
    server.mock.close()
    assert server.connect_result() == 0
    assert read_to_end(server.client) == b"banner"
    assert_reason(server.client, Reason.PEER_DECLINED, DIAGNOSIS)


def test_accept_of_a_transport_that_was_not_offered_is_declined(net):
    server = MockServer(net)
    server.mock.sendall(rdma_accept_confirm(ACCEPT))
    assert receive_decline(server.mock) == Reason.TYPE_MISMATCH
    assert_fell_back(server, Reason.TYPE_MISMATCH, 0)


def test_malformed_or_misplaced_answer_fails_connect(net):
    answers = malformed_messages() | {
        "trailer": rdma_accept_confirm(ACCEPT)[:-1] + b"\0",
        "Confirm": rdma_accept_confirm(CONFIRM),
        "Proposal": MockServer(net).proposal,
    }
    for name, answer in answers.items():
        client, error, mock = blocking_connect(net, answer)
        assert error == errno.EPROTO, (name, error)
        assert_reason(client, Reason.CLC_MALFORMED)
        assert_dropped(mock)
    assert_carried_by(net.pair()[0], "d")


def test_malformed_answer_fails_a_nonblocking_connect(net):
    server = MockServer(net)
    server.mock.sendall(b"220 mail.example ESMTP\r\n")
    assert server.connect_result() == errno.EPROTO
    assert_reason(server.client, Reason.CLC_MALFORMED)
    assert errno_of(server.client.send, b"x", socket.MSG_NOSIGNAL) != 0
    assert_dropped(server.mock)


def test_close_in_mid_message_fails_connect_at_once(net):
    server = MockServer(net)
    server.mock.sendall(decline()[:20])
    server.mock.close()
    assert server.connect_result() == errno.EPROTO
    assert_reason(server.client, Reason.CLC_MALFORMED)


def test_close_in_place_of_an_answer_reads_as_on_tcp(net):
    server = MockServer(net)
    server.mock.close()
    assert server.connect_result() == 0
    assert read_to_end(server.client) == b""
    assert_reason(server.client, Reason.TCP_CLOSED)


def test_late_answer_times_out(net):
    def stall(bytes_each_second):
        server, pending = MockServer(net, shorten_timeout(net.new())), decline()
        limit = server.started + WAIT_SECONDS + SLACK_SECONDS
        # Progress must not renew the time limit.
        while not ready(server.client, select.POLLOUT, 1):
            assert time.monotonic() < limit
            errno_of(server.mock.send, pending[:bytes_each_second])
            pending = pending[bytes_each_second:]
        assert time.monotonic() - server.started > WAIT_SECONDS - 0.5
        assert server.connect_result() == errno.ETIMEDOUT
        assert_reason(server.client, Reason.CLC_TIMEOUT)
        assert_dropped(server.mock)

    def block():
        started = time.monotonic()
        client, error, mock = blocking_connect(net, decline()[:20])
        assert -0.5 < time.monotonic() - started - WAIT_SECONDS < SLACK_SECONDS
        assert error == errno.ETIMEDOUT, error
        assert_reason(client, Reason.CLC_TIMEOUT)
        assert_dropped(mock)

    at_once([lambda: stall(0), lambda: stall(2), block])


def test_server_that_has_failed_is_not_offered_smc_again(net):
    listener, (first, second) = mock_listener(), (net.new(), net.new())
    address = (FAR, listener.getsockname()[1])

    def talk_nonsense():
        mock, _ = listener.accept()
        receive(mock, PROPOSAL)
        mock.sendall(b"400 bad request")
        return mock

    assert at_once([lambda: errno_of(first.connect, address), talk_nonsense])[0] == errno.EPROTO
    second.connect(address)
    assert_reason(second, Reason.PEER_FAILED)


def test_silent_servers_do_not_delay_another_handshake(net):
    silent = [MockServer(net) for _ in range(8)]
    assert_carried_by(net.pair()[0], "d")
    assert not any(ready(server.client, select.POLLOUT, 0) for server in silent)


if __name__ == "__main__":
    main(globals(), setup=mirror)
