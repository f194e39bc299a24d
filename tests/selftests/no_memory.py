#!/usr/bin/env python3
"""A side that can't allocate its DMB declines, and TCP carries on. Needs the debug kernel."""

import contextlib
from pathlib import Path

from carrier import assert_carried_by
from harness import main
from kernel_symbols import code_of
from mirror import mirror
from mock_peer import ACCEPT, MockServer, listener_for_mocks, mock_client, receive, receive_decline
from outcome import Reason, assert_declined, assert_reason, assert_works_over_tcp, connected

FAULTS = Path("/sys/kernel/debug/fail_page_alloc")
# Found once: reading the symbols would use up a handshake's time limit.
DMB_ALLOCATOR = code_of("dibs_lo_register_dmb")


@contextlib.contextmanager
def no_pages_for_dmbs():
    start, end = DMB_ALLOCATOR
    settings = {
        "require-start": hex(start),
        "require-end": hex(end),
        "ignore-gfp-wait": "N",
        "verbose": "0",
        "times": "-1",
        "probability": "100",
    }
    for name, value in settings.items():
        (FAULTS / name).write_text(value)
    try:
        yield
    finally:
        (FAULTS / "probability").write_text("0")


def test_server_declines_and_recovers(net):
    listener = net.listener()
    with no_pages_for_dmbs():
        client, server = connected(net, listener)
    assert_declined(server, client, Reason.MEMORY)
    assert_carried_by(net.pair(listener)[1], "d")


def test_client_declines_and_recovers(net):
    # The server allocates first, so mocks relay the handshake and memory runs out in between.
    listener, relay = listener_for_mocks(net), MockServer(net)
    to_server = mock_client(listener)
    to_server.sendall(relay.proposal)
    accept = receive(to_server, ACCEPT)
    with no_pages_for_dmbs():
        relay.mock.sendall(accept)
        assert receive_decline(relay.mock) == Reason.MEMORY
    assert relay.connect_result() == 0
    assert_reason(relay.client, Reason.MEMORY)
    assert_works_over_tcp(relay.client, relay.mock)
    to_server.close()
    assert_carried_by(net.pair()[0], "d")


if __name__ == "__main__":
    with mirror():
        main(globals())
