#!/usr/bin/env python3
"""A listener's handshakes with clients that decline, talk nonsense or stall."""

import select
import socket
import time

from lib.harness import main
from lib.kernel_log import KernelLog
from lib.mirror import mirror
from lib.mock_peer import (
    ACCEPT,
    CONFIRM,
    DIAGNOSIS,
    SLACK_SECONDS,
    SMCR,
    WAIT_SECONDS,
    accepted_mock_client,
    assert_dropped,
    decline,
    dribble,
    listener_for_mocks,
    malformed_messages,
    mock_client,
    patched,
    rdma_accept_confirm,
    rdma_proposal,
    receive_decline,
    shorten_timeout,
    stalled_client,
)
from lib.smc_info import Reason, assert_reason, assert_works_over_tcp, connected
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import at_once
from lib.transport import assert_carried_by

OWN_SUBNET, OTHER_SUBNET = "198.51.100.0", "203.0.113.0"


def assert_next_client_is_served(net, listener):
    """Asserts that `accept` gives a new client next, and so none whose handshake has failed."""
    client, server = connected(net, listener)
    assert server.getpeername() == client.getsockname()
    net.prove(client, server)
    assert_carried_by(server, "d")


def assert_fell_back(listener, mock, reason=Reason.PEER_DECLINED, diagnosis=DIAGNOSIS):
    server, _ = listener.accept()
    assert_reason(server, reason, diagnosis)
    assert_works_over_tcp(server, mock)


def test_malformed_message_is_logged(net):
    listener, log = listener_for_mocks(net), KernelLog()
    mock = mock_client(listener)
    mock.sendall(SMCR + b"GET / HTTP/1.0")
    assert_dropped(mock)
    log.expect("malformed or unexpected handshake message")


def test_late_client_is_dropped_and_logged(net):
    listener, log = shorten_timeout(listener_for_mocks(net)), KernelLog()

    def stall(mock, pending):
        mock.send(pending[:1])
        pending = pending[1:]
        started = time.monotonic()
        # Progress must not renew the time limit.
        while not ready(mock, select.POLLIN, 1):
            assert time.monotonic() - started < WAIT_SECONDS + SLACK_SECONDS
            errno_of(mock.send, pending[:2])
            pending = pending[2:]
        assert time.monotonic() - started > WAIT_SECONDS - 1
        assert_dropped(mock)

    at_once(
        [
            lambda: stall(mock_client(listener), SMCR[:2]),
            lambda: stall(mock_client(listener), rdma_proposal(OWN_SUBNET)),
            lambda: stall(accepted_mock_client(net, listener)[0], b""),
        ]
    )
    log.expect("the handshake timed out")
    assert_next_client_is_served(net, listener)


def test_decline_for_a_proposal_leaves_tcp(net):
    listener = listener_for_mocks(net)
    for version in (1, 2):
        mock = mock_client(listener)
        mock.sendall(decline(version))
        assert_fell_back(listener, mock)


def test_decline_for_a_confirm_leaves_tcp(net):
    listener = listener_for_mocks(net)
    mock, _ = accepted_mock_client(net, listener)
    mock.sendall(decline())
    assert_fell_back(listener, mock)
    assert_next_client_is_served(net, listener)


def test_dribbled_decline_leaves_tcp(net):
    listener = listener_for_mocks(net)
    mock = mock_client(listener)
    dribble(mock, decline()[:-1])
    assert not ready(listener, select.POLLIN, 0.2)
    mock.sendall(decline()[-1:])
    assert_fell_back(listener, mock)


def test_data_in_the_declines_segment_is_the_programs(net):
    listener = listener_for_mocks(net)
    mock, _ = accepted_mock_client(net, listener)
    # What follows looks like a handshake message too.
    mock.sendall(decline() + decline(1))
    server, _ = listener.accept()
    assert ready(server, select.POLLIN)
    assert read_exactly(server, len(decline(1))) == decline(1)
    assert_works_over_tcp(server, mock)


def test_decline_data_and_close_at_once_lose_nothing(net):
    listener = listener_for_mocks(net)
    mock = mock_client(listener)
    mock.sendall(decline() + b"request")
    mock.shutdown(socket.SHUT_WR)
    server, _ = listener.accept()
    assert read_to_end(server) == b"request"
    assert_reason(server, Reason.PEER_DECLINED, DIAGNOSIS)


def test_unusable_proposal_is_declined_with_its_reason(net):
    listener = listener_for_mocks(net)
    reasons = {OTHER_SUBNET: Reason.DIFFERENT_SUBNET, OWN_SUBNET: Reason.NO_RDMA_DEVICE}
    for subnet, reason in reasons.items():
        mock = mock_client(listener)
        dribble(mock, rdma_proposal(subnet))
        diagnosis = receive_decline(mock)
        assert diagnosis == reason, hex(diagnosis)
        assert_fell_back(listener, mock, reason, 0)


def test_malformed_or_misplaced_first_message_ends_one_connection(net):
    listener, proposal = listener_for_mocks(net), rdma_proposal(OWN_SUBNET)
    messages = malformed_messages() | {
        "trailer": proposal[:-1] + b"\0",
        "missing IPv6 prefixes": patched(proposal, 47, b"\x08"),
        "offset past the end": patched(proposal, 38, b"\xff\xff"),
        "Accept": rdma_accept_confirm(ACCEPT),
        "Confirm": rdma_accept_confirm(CONFIRM),
    }
    for name, message in messages.items():
        mock = mock_client(listener)
        mock.sendall(message)
        if not message.startswith(SMCR):
            server, _ = listener.accept()
            assert read_exactly(server, len(message)) == message
            assert_reason(server, Reason.PEER_NOT_SMC)
            continue
        assert ready(mock, select.POLLIN, SLACK_SECONDS), name
        assert_dropped(mock)
    assert_next_client_is_served(net, listener)


def test_malformed_or_misplaced_confirm_ends_one_connection(net):
    listener = listener_for_mocks(net)
    for message in [b"not a Confirm", rdma_accept_confirm(ACCEPT), rdma_proposal(OWN_SUBNET)]:
        mock, _ = accepted_mock_client(net, listener)
        mock.sendall(message)
        assert_dropped(mock)
    assert_next_client_is_served(net, listener)


def test_close_in_mid_message_ends_one_connection(net):
    listener = listener_for_mocks(net)
    for mock in [mock_client(listener), accepted_mock_client(net, listener)[0]]:
        mock.sendall(decline()[:20])
        mock.shutdown(socket.SHUT_WR)
        assert_dropped(mock)
    assert_next_client_is_served(net, listener)


def test_silent_clients_do_not_delay_another_handshake(net):
    listener = listener_for_mocks(net, backlog=64)
    silent = [
        accepted_mock_client(net, listener)[0],
        *(stalled_client(listener) for _ in range(24)),
    ]
    assert_next_client_is_served(net, listener)
    assert not any(ready(mock, select.POLLIN, 0) for mock in silent)


def test_closing_the_listener_ends_its_handshakes(net):
    listener = listener_for_mocks(net)
    waiting = [mock_client(listener), accepted_mock_client(net, listener)[0]]
    listener.close()
    for mock in waiting:
        assert_dropped(mock)


if __name__ == "__main__":
    main(globals(), setup=mirror)
