#!/usr/bin/env python3
"""Short writes on SMC-R travel with their CDC message, and share sends on a busy link."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from lib import sysctls
from lib.capture import Capture
from lib.cases import needs
from lib.harness import main
from lib.links import drop_everything, remove_device, shape
from lib.sockets import read_exactly
from lib.topology import Service, two_cables
from lib.transport import assert_carried_by
from lib.utils import eventually, pattern, unacknowledged

BUNDLES, BUNDLE_SIZE, HEAD = 4, 1024, 44
MOST_CARRIED = BUNDLE_SIZE - HEAD
CLIENT_ADDRESSES = [socket.inet_aton(address) for address in ("10.0.0.1", "10.0.0.3")]
ROCE_PORT, SEND_ONLY, WRITE_ONLY, CDC = (4791).to_bytes(2), 4, 10, 0xFE
SO_BUSY_POLL = 46
CARRIED = struct.Struct("!26xH16x")


class Traffic(NamedTuple):
    """What the client has sent: for each send the bytes behind each message, and RDMA writes."""

    sends: list
    writes: int


def carried_in(payload):
    found = []
    while payload:
        end = HEAD + CARRIED.unpack_from(payload)[0]
        found.append(payload[HEAD:end])
        payload = payload[end:]
    return found


def traffic(capture):
    """Returns what the client has sent. A retransmitted packet counts once."""
    packets = {
        (frame[26:30], frame[51:54]): frame
        for frame in capture.collect()
        if frame[26:30] in CLIENT_ADDRESSES and frame[36:38] == ROCE_PORT and frame[42] <= 11
    }.values()
    sends = [
        carried_in(frame[54 : -4 - (frame[43] >> 4 & 3)])
        for frame in packets
        if frame[42] == SEND_ONLY and frame[54] == CDC
    ]
    return Traffic(sends, sum(frame[42] == WRITE_ONLY for frame in packets))


def connect(net, client, server, count):
    service = Service(net, client, server, "10.0.0.2")
    pairs = [service.connect()]
    for host, side in ((client, "c"), (server, "s")):
        host.await_links(f"{side}0", f"{side}1")
    pairs += [service.connect() for _ in range(count - 1)]
    for sender, _ in pairs:
        assert_carried_by(sender, "r")
    return pairs


def traffic_of_one_write(client, sender, receiver, data):
    with client:
        capture = Capture()
    sender.sendall(data)
    assert read_exactly(receiver, len(data)) == data
    eventually(lambda: unacknowledged(sender), 0)
    return traffic(capture)


def write_to_all(pairs, length, seed):
    """Writes to every socket, and returns what was written to each."""
    written = [pattern(length + n, seed + n) for n in range(len(pairs))]
    for (sender, _), data in zip(pairs, written, strict=True):
        sender.sendall(data)
    return written


def read_from_all(pairs, written):
    for (_, receiver), data in zip(pairs, written, strict=True):
        assert read_exactly(receiver, len(data)) == data


def test_short_write_is_one_send_and_a_longer_one_is_written(net):
    with two_cables() as (client, server):
        (pair,) = connect(net, client, server, 1)
        for data in (b"a", pattern(MOST_CARRIED)):
            assert traffic_of_one_write(client, *pair, data) == ([[data]], 0)
        assert traffic_of_one_write(client, *pair, pattern(MOST_CARRIED + 1)) == ([[b""]], 1)


def test_end_that_masks_the_option_gets_plain_messages(net):
    for masking in (0, 1):
        with two_cables() as ends:
            with ends[masking]:
                sysctls.write("ece_mask", 0xFFFF & ~BUNDLES)
            (pair,) = connect(net, *ends, 1)
            assert traffic_of_one_write(ends[0], *pair, b"a") == ([[b""]], 1)


def test_carried_bytes_go_round_the_ring(net):
    sender, receiver = net.pair()
    assert_carried_by(sender, "r")
    for seed in range(150):
        data = pattern(MOST_CARRIED - 3, seed)
        sender.sendall(data)
        assert read_exactly(receiver, len(data)) == data


def test_reply_that_gets_no_answer_counts_as_acknowledged(net):
    sender, receiver = net.pair()
    assert_carried_by(sender, "r")
    sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 500)
    for _ in range(10):
        receiver.sendall(b"?")
        assert sender.recv(1) == b"?"
        sender.sendall(b"a")
        assert receiver.recv(1) == b"a"
        eventually(lambda: unacknowledged(sender), 0)
    assert sender.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0


def test_readers_that_poll_the_link_get_every_byte_in_order(net):
    def echo(sock):
        while data := sock.recv(4096):
            sock.sendall(data)

    asker, answerer = net.pair()
    for sock in (asker, answerer):
        assert_carried_by(sock, "r")
        sock.setsockopt(socket.SOL_SOCKET, SO_BUSY_POLL, 5000)
    with ThreadPoolExecutor() as pool:
        echoing = pool.submit(echo, answerer)
        try:
            for length in range(1, 2000, 13):
                data = pattern(length, length)
                asker.sendall(data)
                assert read_exactly(asker, length) == data
        finally:
            asker.shutdown(socket.SHUT_WR)
        echoing.result()


def test_connections_share_sends_on_a_busy_link(net):
    """The longer writes can use up a link's bundles, and the rest are then RDMA writes."""
    with two_cables() as (client, server):
        pairs = connect(net, client, server, 80)
        with client:
            for port in client.ports:
                shape(port, "delay", "1s", "limit", "100000")
            capture = Capture()
        written = []
        for length in (10, 800):
            written += write_to_all(pairs, length, length)
            read_from_all(pairs, written[-len(pairs) :])
            eventually(lambda: sum(unacknowledged(sender) for sender, _ in pairs), 0)
            sends, writes = traffic(capture)
            carried = [data for send in sends for data in send if data]
            assert set(carried) <= set(written)
            assert len(carried) + writes == len(written), (len(carried), writes)
            if length == 10:
                assert writes == 0 and max(map(len, sends)) > 1, sends


def test_bundles_that_a_link_loses_are_written_again(net):
    with two_cables() as (client, server):
        with client:
            shape(client.ports[0])
        pairs = connect(net, client, server, 20)
        read_from_all(pairs, write_to_all(pairs, 50, 0))
        with client:
            drop_everything(client.ports[0])
        rounds = [write_to_all(pairs, 50, seed) for seed in (100, 200, 300)]
        with client:
            remove_device(client.ports[0])
        server.await_links("s1")
        for written in [*rounds, write_to_all(pairs, 50, 400)]:
            read_from_all(pairs, written)


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"))
