#!/usr/bin/env python3
"""Clients that offer SMC and then say nothing keep no other out.

It needs --icount, to make thousands of them before the first has timed out.
"""

import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor

from harness import errno_of, main, ready
from mirror import FAR, mirror
from mock_peer import listener_for_mocks, mock_client
from outcome import Reason, assert_reason, assert_works_over_tcp

HANDSHAKE_LIMIT = 4096


def newcomer_after_silent_clients(net, count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * HANDSHAKE_LIMIT,) * 2)
    listener = listener_for_mocks(net, backlog=4)
    assert not ready(listener, select.POLLIN, 0)
    with ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(listener.accept)
        silent = [mock_client(listener) for _ in range(count)]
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


if __name__ == "__main__":
    with mirror():
        main(globals())
