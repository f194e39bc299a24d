#!/usr/bin/env python3
"""A mock client whose link never answers, so that both ends run out of time."""

import contextlib
import select
import socket

from lib.cases import needs
from lib.harness import main
from lib.links import queue_pairs, rdma
from lib.mirror import DEVICE, FAR, mirror
from lib.mock_peer import (
    ACCEPT,
    CONFIRM,
    GID,
    PEER_ID,
    SLACK_SECONDS,
    assert_dropped,
    decline,
    listener_for_mocks,
    mock_client,
    rdma_accept_confirm,
    receive,
    receive_decline,
    roce_v2_proposal,
)
from lib.smc_info import Reason, assert_reason, assert_works_over_tcp
from lib.sockets import read_exactly, ready
from lib.utils import (
    QUIET,
    drop_incoming,
    eventually,
    listed_sockets,
    stop_dropping,
    unacknowledged,
)

MOCK_GID = bytes(10) + b"\xff\xff" + socket.inet_aton(FAR)


def confirmed(listener, name):
    """Takes a handshake to where the server waits for the reply to CONFIRM LINK."""

    def ours(message):
        return message.replace(GID, MOCK_GID).replace(PEER_ID, name)

    mock = mock_client(listener)
    mock.sendall(ours(roce_v2_proposal(FAR[:-1] + "0")))
    receive(mock, ACCEPT)
    mock.sendall(ours(rdma_accept_confirm(CONFIRM)))
    return mock


def test_servers_decline_alone_leaves_exact_tcp(net):
    listener = listener_for_mocks(net)
    mock = confirmed(listener, b"patient ")
    assert receive_decline(mock) == Reason.LINK_TIMEOUT
    mock.sendall(b"first")
    server, _ = listener.accept()
    assert_reason(server, Reason.LINK_TIMEOUT)
    assert read_exactly(server, 5) == b"first"
    assert_works_over_tcp(server, mock)


def test_declines_that_cross_end_the_connection(net):
    eventually(queue_pairs, set())
    listener = listener_for_mocks(net)
    mock = confirmed(listener, b"impatien")
    eventually(lambda: unacknowledged(mock), 0)
    drop_incoming(mock)
    # The server gives its link up once it has declined.
    eventually(queue_pairs, set())
    server = listener.getsockname()[1], mock.getsockname()[1]
    assert server in listed_sockets()
    mock.sendall(decline(1) + b"data")
    # The mock lacks the server's Decline, so TCP doubts the reset and asks again. A socket that
    # is still closing would drop that question.
    eventually(lambda: server in listed_sockets(), False, SLACK_SECONDS)
    stop_dropping(mock)
    assert_dropped(mock)
    assert not ready(listener, select.POLLIN, QUIET)


@contextlib.contextmanager
def set_up():
    with mirror():
        rdma("link", "add", "rxe_mirror", "type", "rxe", "netdev", DEVICE)
        yield


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"), setup=set_up)
