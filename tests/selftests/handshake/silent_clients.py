#!/usr/bin/env python3
"""Clients that stall in their handshake keep no other out, and are dropped within two minutes.

It needs --icount, to make thousands of them before the first has timed out, and for the wait.
"""

import errno
import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor

from lib.cases import needs
from lib.harness import main
from lib.mirror import FAR, mirror
from lib.mock_peer import MockServer, assert_dropped, listener_for_mocks, stalled_client
from lib.smc_info import Reason, assert_reason, assert_works_over_tcp
from lib.sockets import errno_of, ready

HANDSHAKE_LIMIT = 4096


def newcomer_after_silent_clients(net, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * HANDSHAKE_LIMIT,) * 2)
    listener = listener_for_mocks(net, backlog=4)
    assert not ready(listener, select.POLLIN, 0)
    with ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(listener.accept)
        silent = [stalled_client(listener) for _ in range(count)]
        # The last one's ACK has passed the mirror once this has.
        errno_of(socket.create_connection, (FAR, 1))
        client = net.new()
        client.connect((net.host, listener.getsockname()[1]))
        server, _ = accepted.result()
    assert not ready(silent[0], select.POLLIN, 0), "the newcomer had to wait for a time-out"
    return client, server


def test_they_take_no_place_in_the_backlog(net):
    net.prove(*newcomer_after_silent_clients(net, 100))


def test_beyond_the_limit_a_newcomer_gets_tcp(net):
    client, server = newcomer_after_silent_clients(net, HANDSHAKE_LIMIT)
    assert_reason(server, Reason.TOO_MANY_HANDSHAKES)
    assert_reason(client, Reason.PEER_NOT_SMC)
    assert_works_over_tcp(client, server)


def test_half_a_handshake_ends_within_two_minutes(net):
    listener, server = listener_for_mocks(net), MockServer(net)
    mock = stalled_client(listener)
    assert not ready(mock, select.POLLIN, 100) and not ready(server.client, select.POLLOUT, 0)
    assert_dropped(mock, 19)
    assert server.connect_result(1) == errno.ETIMEDOUT


if __name__ == "__main__":
    main(globals(), needs=needs(feature="icount"), setup=mirror)
