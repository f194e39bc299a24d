#!/usr/bin/env python3
"""SMC-R's rings grow with a stream and shrink when it rests."""

import errno
import random
import resource
import select
import socket
import struct
import time
from pathlib import Path

from lib import sysctls
from lib.cases import needs, other_than
from lib.harness import main
from lib.link_groups import end_groups, new_groups_with
from lib.links import memory_regions
from lib.smc_info import ELASTIC_RINGS, FIXED_RINGS, LARGE_RINGS, Mode, connected, info
from lib.smc_netlink import R_GROUPS, memory, nests
from lib.sock_diag import CONNINFO, listed
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import at_once, exchange
from lib.utils import await_unread, eventually, unread

K = 1024
LEAST, USUAL, MOST, LARGEST = 16 * K, 64 * K, 512 * K, 4096 * K
LINK_GROUP_LIMIT, GROUPS_WITH_A_PEER = 0x7F110000, 128
CACHE_SECONDS = 10
SO_SNDBUFFORCE, SO_RCVBUFFORCE = 32, 33
# For what the module does only after some seconds.
SLOW = 30
SIZES = struct.Struct("=8xII")


def ring(sock):
    return SIZES.unpack_from(listed(sock).attributes[CONNINFO])[0]


def peer_ring(sock):
    return SIZES.unpack_from(listed(sock).attributes[CONNINFO])[1]


def carry(sender, receiver, length):
    """The reader takes a ringful at a time, so the ring is always what holds the stream up."""
    data = random.randbytes(length)

    def read():
        got = bytearray()
        while len(got) < length:
            eventually(lambda: unread(receiver) >= min(ring(receiver) * 3 // 4, length - len(got)))
            got.extend(receiver.recv(LARGEST))
        return got

    assert at_once([lambda: sender.sendall(data), read])[1] == data


def grow(sender, receiver, size=MOST):
    while ring(receiver) < size:
        carry(sender, receiver, 2 * ring(receiver))


def test_ring_grows_with_a_stream_shrinks_at_rest_and_its_memory_returns(net):
    with new_groups_with(ece_mask=0xFFFF & ~LARGE_RINGS):
        client, server = net.pair()
    assert [ring(client), ring(server)] == [LEAST, LEAST]
    grow(client, server)
    assert [ring(client), peer_ring(client)] == [LEAST, MOST]
    eventually(lambda: (ring(server), peer_ring(client)), (LEAST, LEAST), SLOW)
    eventually(memory, (2 * LEAST, 0), SLOW)
    # A ring stops counting as memory just before its region is freed.
    eventually(memory_regions, 2)
    exchange([client, server], 300_007)
    net.prove(client, server)


@needs(kernel=other_than("debug"))
def test_ring_grows_with_its_receive_buffer_to_the_largest_size_if_both_ends_can(net):
    def stream_with_large_buffers():
        client, server = net.pair()
        client.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 2 * LARGEST)
        server.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 2 * LARGEST)
        grow(client, server)
        return client, server

    end_groups()
    client, server = stream_with_large_buffers()
    grow(client, server, LARGEST)
    carry(client, server, LARGEST + 100_003)
    assert [ring(server), peer_ring(client)] == [LARGEST, LARGEST]
    net.prove(client, server)

    with sysctls.changed(ece_mask=0xFFFF & ~LARGE_RINGS):
        client, server = stream_with_large_buffers()
    carry(client, server, 4 * MOST)
    assert ring(server) == MOST


def test_unread_ring_grows_to_the_usual_size_and_keeps_its_bytes(net):
    client, server = net.pair()
    data = random.randbytes(3 * USUAL)
    client.sendall(data)
    client.close()
    assert server.recv(60_000, socket.MSG_PEEK | socket.MSG_WAITALL) == data[:60_000]
    assert ring(server) == USUAL
    assert read_to_end(server) == data


def test_low_water_mark_above_the_first_ring_is_kept(net):
    client, server = net.pair()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 40_000)
    client.sendall(bytes(39_999))
    await_unread(server, 39_999)
    assert not ready(server, select.POLLIN, 0)
    client.sendall(b"x")
    assert ready(server, select.POLLIN)


def test_urgent_byte_at_the_seam_of_two_rings(net):
    listener = net.listener()
    for place in range(LEAST - 2, LEAST + 2):
        client, server = net.connect(listener), net.accept(listener)
        before, after = random.randbytes(place), random.randbytes(LEAST)
        client.sendall(before)
        client.send(b"!", socket.MSG_OOB)
        client.sendall(after)
        eventually(lambda: (ring(server), peer_ring(client)), (USUAL, USUAL))  # noqa: B023
        assert ready(server, select.POLLPRI) and server.recv(1, socket.MSG_OOB) == b"!"
        assert read_exactly(server, place + LEAST) == before + after


def test_chosen_size_stays(net):
    listener, client = net.listener(), net.new()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * K)
    _, server = connected(net, listener, client)
    with sysctls.changed(rmem=128 * K):
        first, second = net.pair()
    for sender, receiver in [(server, client), (first, second)]:
        carry(sender, receiver, MOST)
    # The other direction's ring goes through a whole cycle meanwhile.
    grow(client, server)
    eventually(lambda: ring(server), LEAST, SLOW)
    assert [ring(client), ring(first), ring(second)] == [32 * K, 128 * K, 128 * K]


def test_ring_is_fixed_without_the_extension_and_needs_no_other(net):
    with sysctls.changed(ece_mask=FIXED_RINGS):
        client, server = net.pair()
    carry(client, server, MOST)
    assert [ring(client), ring(server)] == [USUAL, USUAL]
    with sysctls.changed(ece_mask=ELASTIC_RINGS):
        grow(*net.pair())


def test_closing_while_rings_change_leaves_none_in_use(net):
    end_groups()
    listener = net.listener()
    for turn in range(40):
        ends = [net.connect(listener), net.accept(listener)]
        for end in ends:
            end.sendall(bytes(LEAST + turn))
        time.sleep(turn % 8 / 1000)
        for end in ends[:: 1 if turn % 2 else -1]:
            end.close()
    eventually(lambda: memory()[0], 0)
    exchange(net.pair(), 100_003)


def test_shrinker_takes_cached_rings_but_no_others(net):
    end_groups()
    listener = net.listener()
    kept, *others = [(net.connect(listener), net.accept(listener)) for _ in range(41)]
    # The clock starts before any ring is cached, so none has expired while it runs.
    deadline = time.monotonic() + CACHE_SECONDS
    del others
    eventually(memory, (2 * LEAST, 80 * LEAST))
    while memory()[1]:
        Path("/proc/sys/vm/drop_caches").write_text("2")
    assert time.monotonic() < deadline and memory()[0] == 2 * LEAST
    exchange(kept, 100_003)


@needs(kernel="debug")
def test_ring_that_cannot_grow_still_wakes_its_reader_and_grows_later(net):
    faults = Path("/sys/kernel/debug/fail_page_alloc")
    settings = {"min-order": 3, "ignore-gfp-wait": 0, "verbose": 0, "times": -1, "probability": 100}
    end_groups()
    client, server = net.pair()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 40_000)
    data = random.randbytes(50_000)
    usual = {name: (faults / name).read_text() for name in settings if name != "times"}
    try:
        for name, value in settings.items():
            (faults / name).write_text(str(value))
        client.sendall(data)
        assert ready(server, select.POLLIN) and ring(server) == LEAST
    finally:
        for name, value in usual.items():
            (faults / name).write_text(value)
    eventually(lambda: ring(server), USUAL)
    assert read_exactly(server, len(data)) == data
    assert errno_of(server.recv, 1, socket.MSG_DONTWAIT) == errno.EAGAIN


@needs(kernel=other_than("debug"))
def test_crowd_of_a_full_group_all_grows(net):
    end_groups()
    listener = net.listener()
    pairs = [(net.connect(listener), net.accept(listener)) for _ in range(255)]
    data = random.randbytes(LEAST + 1)
    for client, _ in pairs:
        client.sendall(data)
    for _, server in pairs:
        await_unread(server, len(data))
        assert server.recv(USUAL) == data
    assert len(nests(R_GROUPS)) == 2


@needs(kernel=other_than("debug"))
def test_crowd_beyond_the_groups_for_one_peer_falls_back(net):
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
    with new_groups_with(smcr_max_conns_per_lgr=16):
        listener = net.listener()
        count = 16 * GROUPS_WITH_A_PEER
        pairs = [(net.connect(listener), net.accept(listener)) for _ in range(count)]
        client, server = connected(net, listener)
        assert info(server)[:2] == (Mode.TCP, LINK_GROUP_LIMIT), info(server)
        assert info(client)[2] == LINK_GROUP_LIMIT
        exchange([client, server], 1000)
        del pairs[0]
        eventually(lambda: info(connected(net, listener)[0]).mode, Mode.R)
    end_groups()


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"))
