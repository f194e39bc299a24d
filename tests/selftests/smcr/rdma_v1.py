#!/usr/bin/env python3
"""SMC-R version 1 over soft-RoCE, which needs no EID. It leaves the table of user EIDs empty."""

import select
import socket

from lib.cases import needs
from lib.eid_table import FLUSH, dump, request
from lib.harness import main
from lib.mock_peer import ACCEPT, HEADER, SMCR
from lib.sockets import read_to_end, ready
from lib.streams import exchange
from lib.transport import assert_carried_by

ETH_P_ALL = 3
ACCEPT_START = SMCR + bytes([ACCEPT])


def pair_in_version_1(net, listener):
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.bind(("lo", ETH_P_ALL))
        pair = net.pair(listener)
        packet = b""
        while ACCEPT_START not in packet:
            assert ready(tap, select.POLLIN, 0), "no Accept was sent"
            packet = tap.recv(1 << 16)
    *_, flags = HEADER.unpack_from(packet, packet.index(ACCEPT_START))
    assert flags >> 4 == 1, f"version {flags >> 4}"
    return pair


def carry_streams(net, family, address):
    listener = net.new(family)
    listener.bind((address, 0))
    listener.listen()
    pairs = [pair_in_version_1(net, listener) for _ in range(3)]
    exchange([end for pair in pairs for end in pair], 300_007)
    for client, server in pairs:
        assert_carried_by(client, "r")
        assert_carried_by(server, "r")
        client.sendall(b"last")
        client.close()
        assert read_to_end(server) == b"last"


def test_ipv4(net):
    carry_streams(net, socket.AF_INET, net.host)


def test_ipv6(net):
    carry_streams(net, socket.AF_INET6, "::1")


def test_ipv4_on_an_ipv6_socket(net):
    carry_streams(net, socket.AF_INET6, f"::ffff:{net.host}")


def remove_user_eids():
    request(FLUSH)
    assert dump() == []


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"), setup=remove_user_eids)
