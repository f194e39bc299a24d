#!/usr/bin/env python3
"""A cursor out of range ends that one connection, with a reason."""

import errno
import os
import socket
import struct
import subprocess
from select import POLLERR

from lib.cases import needs
from lib.harness import main
from lib.smc_info import Info, Mode, Reason, info
from lib.sockets import errno_of, read_exactly, ready

PRODUCER, CONSUMER = 8, 16
SMC_D_ACCEPT = bytes.fromhex("e2d4c3c402")
TOKEN_IN_ACCEPT = struct.Struct(">16xQ")
ETH_P_IP = 0x0800


def pair_and_server_token(net):
    """Returns a pair, and the token of the server's DMB as read from its Accept."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as capture:
        capture.bind(("lo", ETH_P_IP))
        client, server = net.pair()
        capture.setblocking(False)
        while (start := (packet := capture.recv(2048)).find(SMC_D_ACCEPT)) < 0:
            pass
    return client, server, TOKEN_IN_ACCEPT.unpack_from(packet, start)[0]


def scribble(token, offset, wrap, count):
    (word,) = struct.unpack("=Q", struct.pack("=HIxx", wrap, count))
    module = f"{os.environ['SMC_TEST_MODULES']}/scribble.ko"
    subprocess.check_call(["insmod", module, f"token={token}", f"offset={offset}", f"word={word}"])
    subprocess.check_call(["rmmod", "scribble"])


def assert_ends_one_connection(net, offset, wrap, count):
    bystanders = net.pair()
    client, server, token = pair_and_server_token(net)
    client.sendall(b"whole")
    scribble(token, offset, wrap, count)

    assert ready(server, POLLERR) & POLLERR
    assert info(server) == Info(Mode.D, Reason.BAD_CURSOR)
    assert read_exactly(server, 5) == b"whole"
    assert errno_of(server.recv, 1) == errno.EPROTO
    assert errno_of(server.recv, 1) == errno.ECONNABORTED
    assert errno_of(client.recv, 1) == errno.ECONNRESET
    net.prove(*bystanders)


def test_producer_beyond_the_ring(net):
    assert_ends_one_connection(net, PRODUCER, 0, 0xFFFFFFF0)


def test_producer_over_unread_bytes(net):
    assert_ends_one_connection(net, PRODUCER, 1, 5000)


def test_producer_going_back(net):
    assert_ends_one_connection(net, PRODUCER, 0, 0)


def test_consumer_ahead_of_what_was_sent(net):
    assert_ends_one_connection(net, CONSUMER, 0, 5000)


if __name__ == "__main__":
    main(globals(), needs=needs(transport="dibs"))
