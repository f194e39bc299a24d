#!/usr/bin/env python3
"""Between two hosts, every close shows on the wire, and unanswered probes end no stream.

TCP passes the cases about closing.
"""

import select
import socket
import time

from left_on import two_hosts
from lib import testbed
from lib.cases import needs
from lib.firewall import drop_packets
from lib.harness import main
from lib.sockets import errno_of, ready
from lib.testbed import FIN, RST, assert_exchanges, connected, flags
from lib.utils import abort, eventually


def segments(packets, client_port):
    """The flags of one connection's TCP segments."""
    tcp = (it for it in packets() if it[0] >> 4 == 4 and it[9] == socket.IPPROTO_TCP)
    return [flags(it) for it in tcp if client_port.to_bytes(2) in (it[20:22], it[22:24])]


def test_every_kind_of_abort_shows(net):
    def one_aborts(client, server):
        abort(client)
        assert errno_of(server.recv, 1)

    def both_abort(client, server):
        abort(client)
        abort(server)

    def unread_bytes(client, server):
        client.sendall(b"unread")
        assert ready(server, select.POLLIN)
        server.close()

    ends, listener = two_hosts(net)
    packets = testbed.sniffer(ends[0], "red")
    for end, wanted in [(one_aborts, RST), (unread_bytes, RST), *[(both_abort, RST | FIN)] * 5]:
        client, server = connected(net, ends[0].socket(), listener)
        port = client.getsockname()[1]
        end(client, server)
        eventually(lambda: any(it & wanted for it in segments(packets, port)))  # noqa: B023


def test_busy_stream_is_probed_and_outlives_its_tcp_path(net):
    ends, listener = two_hosts(net)
    client, server = connected(net, ends[0].socket(), listener)
    for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
        client.setsockopt(socket.IPPROTO_TCP, option, 3)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    with ends[1]:
        drop_packets()
    packets, until = testbed.sniffer(ends[0], "red"), time.monotonic() + 22
    while time.monotonic() < until:
        assert_exchanges(client, server)
        time.sleep(0.2)
    assert len(segments(packets, client.getsockname()[1])) >= 2


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"))
