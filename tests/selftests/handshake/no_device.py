#!/usr/bin/env python3
"""With no ISM or RDMA device, connections use TCP and say why.

It removes the DIBS loopback device, so it must be the last test of its boot.
"""

from lib.cases import needs
from lib.dibs import remove_every_device
from lib.harness import main
from lib.mirror import mirror
from lib.mock_peer import listener_for_mocks, mock_client, rdma_proposal, receive_decline
from lib.smc_info import Reason, assert_declined, assert_reason, assert_works_over_tcp, connected


def test_client_declines(net):
    client, server = connected(net)
    assert_declined(client, server, Reason.NO_DEVICE)


def test_server_declines(net):
    listener = listener_for_mocks(net)
    mock = mock_client(listener)
    mock.sendall(rdma_proposal("198.51.100.0"))
    diagnosis = receive_decline(mock)
    assert diagnosis in (Reason.NO_DEVICE, Reason.NO_RDMA_DEVICE), hex(diagnosis)
    server, _ = listener.accept()
    assert_reason(server, diagnosis)
    assert_works_over_tcp(server, mock)


def set_up():
    remove_every_device()
    return mirror()


if __name__ == "__main__":
    main(globals(), needs=needs(transport="dibs"), setup=set_up)
