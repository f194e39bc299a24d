#!/usr/bin/env python3
"""A side that can't allocate its DMB declines, and TCP carries on."""

from lib.cases import needs
from lib.dibs import find_dmb_allocator, no_pages_for_dmbs
from lib.harness import main
from lib.mirror import mirror
from lib.mock_peer import (
    ACCEPT,
    MockServer,
    listener_for_mocks,
    mock_client,
    receive,
    receive_decline,
)
from lib.smc_info import Reason, assert_declined, assert_reason, assert_works_over_tcp, connected
from lib.transport import assert_carried_by


def test_server_declines_and_recovers(net):
    listener = net.listener()
    with no_pages_for_dmbs():
        client, server = connected(net, listener)
    assert_declined(server, client, Reason.MEMORY)
    assert_carried_by(net.pair(listener)[1], "d")


def test_client_declines_and_recovers(net):
    find_dmb_allocator()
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
    main(globals(), needs=needs(transport="dibs", kernel="debug"), setup=mirror)
