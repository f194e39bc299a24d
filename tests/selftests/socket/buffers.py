#!/usr/bin/env python3
"""Buffers and their memory follow TCP's rules.

The `minutes_*` cases wait for long timers, which pass at once under `--icount`.
"""

import errno
import os
import resource
import select
import socket
import time
from socket import MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, SO_RCVBUF, SO_SNDBUF, SOL_SOCKET

from lib import sysctls
from lib.blocking_calls import Blocked
from lib.capture import SO_RCVBUFFORCE
from lib.cases import needs, other_than
from lib.cgroups import Cgroup
from lib.harness import main
from lib.smc_info import connected
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import at_once
from lib.utils import (
    SO_PEEK_OFF,
    SO_SNDBUFFORCE,
    at_mark,
    await_unread,
    eventually,
    fill_buffers,
    module_uses,
    pattern,
    sysctl,
    unacknowledged,
    unread,
    unsent,
)

KIB, MIB = 1 << 10, 1 << 20
ETHERNET_MSS = 1460
IS_LOCAL = os.environ["SMC_TRANSPORT"] == "d"


def pair_with(net, *options):
    """Returns a pair whose ends both have these (level, name, value) options from the start."""
    listener, client = net.bound(), net.new()
    for sock in (listener, client):
        for option in options:
            sock.setsockopt(*option)
    listener.listen()
    ends = connected(net, listener, client)
    net.prove(*ends)
    return ends


def ethernet_pair(net):
    """Returns a pair with Ethernet's MSS, by which TCP sizes its first send buffer."""
    return pair_with(net, (socket.IPPROTO_TCP, socket.TCP_MAXSEG, ETHERNET_MSS))


def pair_between(net, writer, reader):
    """A (client, server) whose sockets belong to those two cgroups."""
    listener = net.listener()
    with writer.joined():
        client = net.connect(listener)
    with reader.joined():
        server = net.accept(listener)
    net.prove(client, server)
    return client, server


def carry(sender, receiver, length):
    data = pattern(length)
    sender.setblocking(True)
    got = at_once([lambda: sender.sendall(data), lambda: receiver.recv(length, MSG_WAITALL)])[1]
    assert got == data


def both_write_before_either_reads(ends, length):
    data = pattern(length)

    def talk(sock):
        sock.sendall(data)
        assert read_exactly(sock, length) == data

    at_once([lambda sock=sock: talk(sock) for sock in ends])


def size(sock, option):
    return sock.getsockopt(SOL_SOCKET, option)


def fill_for_good(sock):
    """On SMC-R a late acknowledgement can make room after `fill_buffers` has returned."""
    total = fill_buffers(sock)
    while unacknowledged(sock) != unsent(sock) or ready(sock, select.POLLOUT, 0):
        total += fill_buffers(sock)
    return total


def test_send_buffers_grow_with_traffic(net):
    ends = ethernet_pair(net)
    assert size(ends[0], SO_SNDBUF) < 512 * KIB
    for sender, receiver in [ends, ends[::-1]]:
        carry(sender, receiver, 4 * MIB)
        # TCP's buffer follows its congestion window, which needs more bytes on a busy host.
        while not net.over_smc and size(sender, SO_SNDBUF) < 2 * MIB:
            carry(sender, receiver, 4 * MIB)
    assert size(ends[0], SO_SNDBUF) > MIB
    both_write_before_either_reads(ends, 1_500_000)


def test_receive_buffer_grows_with_traffic(net):
    client, server = ethernet_pair(net)
    first = size(server, SO_RCVBUF)
    carry(client, server, 4 * MIB)
    grown = size(server, SO_RCVBUF)
    assert grown > 2 * first
    client.setsockopt(SOL_SOCKET, SO_SNDBUF, 64 * KIB)
    client.sendall(bytes(grown // 3))


def test_buffers_of_a_stream_that_nobody_reads_stay_small(net):
    client, _server = ethernet_pair(net)
    assert fill_buffers(client) < 2 * MIB


def test_first_receive_buffer_takes_more_than_a_ring(net):
    client, server = ethernet_pair(net)
    client.sendall(bytes(80_000))
    await_unread(server, 80_000)


def test_large_receive_buffer_is_honoured(net):
    options = (SOL_SOCKET, SO_RCVBUFFORCE, 2 * MIB), (SOL_SOCKET, SO_SNDBUF, 128 * KIB)
    client, server = pair_with(net, *options)
    data = pattern(2 * MIB)
    client.sendall(data)
    await_unread(server, len(data))
    assert read_exactly(server, len(data)) == data


def test_receive_buffer_can_be_raised_later(net):
    client, server = pair_with(net, (SOL_SOCKET, SO_SNDBUF, 128 * KIB))
    server.setsockopt(SOL_SOCKET, SO_RCVBUFFORCE, 2 * MIB)
    data = pattern(2 * MIB)
    client.sendall(data)
    client.close()
    assert read_to_end(server) == data


def test_receive_buffer_can_be_lowered_later(net):
    client, server = ethernet_pair(net)
    server.setsockopt(SOL_SOCKET, SO_RCVBUF, 32 * KIB)
    carry(client, server, MIB)
    fill_buffers(client)
    assert unread(server) <= size(server, SO_RCVBUF)


def test_raising_the_send_buffer_wakes_a_writer(net):
    client, server = pair_with(net, (SOL_SOCKET, SO_SNDBUF, 16 * KIB))
    data = pattern(MIB)
    sending = Blocked(client.sendall, data)
    eventually(lambda: unread(server) > 32 * KIB and not ready(client, select.POLLOUT, 0.3))
    client.setsockopt(SOL_SOCKET, SO_SNDBUFFORCE, 2 * MIB)
    sending.result()
    assert read_exactly(server, len(data)) == data


def test_small_tcp_sysctls_hold_after_traffic(net):
    small = "4096 32768 32768"
    with sysctl("net.ipv4.tcp_rmem", small), sysctl("net.ipv4.tcp_wmem", small):
        client, server = ethernet_pair(net)
        carry(client, server, MIB // 2)
        assert fill_buffers(client) <= 128 * KIB and unread(server) <= 32 * KIB


def test_large_tcp_rmem_holds_from_the_start(net):
    with sysctl("net.ipv4.tcp_rmem", f"4096 {4 * MIB} {4 * MIB}"):
        client, server = pair_with(net, (SOL_SOCKET, SO_SNDBUF, 128 * KIB))
        client.sendall(bytes(3 * MIB // 2))
        await_unread(server, 3 * MIB // 2)


def test_large_tcp_wmem_holds_from_the_start(net):
    with sysctl("net.ipv4.tcp_wmem", f"4096 {8 * MIB} {8 * MIB}"):
        client, _server = net.pair()
        assert fill_buffers(client) > 6 * MIB


@needs(stack=other_than("tcp"))
def test_own_sysctls_count_as_set_at_65536_until_zero_is_written(net):
    def room():
        client, _server = net.pair()
        return fill_for_good(client)

    assert [sysctls.read("rmem"), sysctls.read("wmem")] == [65536, 65536]
    with sysctls.changed(rmem=65536, wmem=65536):
        assert 127 * KIB < room() <= 128 * KIB
        for bad in (1, -1, 1 << 30):
            assert errno_of(sysctls.write, "wmem", bad) == errno.EINVAL
        sysctls.write("wmem", 0)
        assert sysctls.read("wmem") == 65536 and room() > MIB


def test_low_water_mark_beyond_the_ring(net):
    client, server = net.pair()
    data = pattern(1_200_000)
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, len(data))
    client.sendall(data[:-1])
    await_unread(server, len(data) - 1)
    assert not ready(server, select.POLLIN, 0)
    client.sendall(data[-1:])
    assert ready(server, select.POLLIN)
    assert server.recv(2 * len(data), MSG_DONTWAIT) == data


def test_low_water_mark_set_when_the_ring_is_full(net):
    client, server = net.pair()
    data = pattern(900_000)
    client.sendall(data)
    eventually(lambda: unread(server) > 32 * KIB)
    assert server.recv(100) == data[:100]
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 800_000)
    # TCP opens its window only at a read.
    assert server.recv(30_000) == data[100:30_100]
    assert ready(server, select.POLLIN, 10)
    assert read_exactly(server, len(data) - 30_100) == data[30_100:]


def test_low_water_mark_beyond_a_lowered_buffer_does_not_stall(net):
    client, server = ethernet_pair(net)
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, MIB)
    server.setsockopt(SOL_SOCKET, SO_RCVBUF, 32 * KIB)
    fill_buffers(client)
    assert ready(server, select.POLLIN)


def test_peeks_see_beyond_the_ring(net):
    client, server = ethernet_pair(net)
    data = pattern(80_000)
    client.sendall(data)
    eventually(lambda: server.recv(len(data), MSG_PEEK) == data)
    server.setsockopt(SOL_SOCKET, SO_PEEK_OFF, 60_000)
    assert server.recv(len(data), MSG_PEEK) == data[60_000:]
    assert read_exactly(server, len(data)) == data


@needs(stack=other_than("tcp"))
def test_own_waiting_peek_goes_as_far_as_tcp_rmem(net):
    client, server = net.pair()
    data = pattern(MIB + 7)
    for _ in range(2):
        client.sendall(data)
        assert server.recv(len(data), MSG_PEEK | MSG_WAITALL) == data
        assert read_exactly(server, len(data)) == data


def test_urgent_byte_beyond_the_ring(net):
    client, server = net.pair()
    server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 700_000)
    before, after = pattern(100_003), pattern(600_000, 1)
    client.sendall(before)
    client.send(b"!", socket.MSG_OOB)
    client.sendall(after)
    assert ready(server, select.POLLIN)
    assert server.recv(MIB) == before and at_mark(server)
    assert server.recv(1, socket.MSG_OOB) == b"!"
    assert server.recv(MIB, MSG_DONTWAIT) == after


def test_delivered_bytes_are_charged_to_the_reader(net):
    writer, reader = Cgroup("writer"), Cgroup("reader")
    pairs = [pair_between(net, writer, reader) for _ in range(8)]
    for client, server in pairs:
        server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, 400_000)
        client.sendall(bytes(400_000))
        await_unread(server, 400_000)
    eventually(lambda: (reader.used() > 2 * MIB, writer.used() < 3 * MIB // 2), (True, True))


def test_charge_follows_bytes_from_the_send_queue_to_the_reader(net):
    writer, reader = Cgroup("writer"), Cgroup("reader")
    pairs = [pair_between(net, writer, reader) for _ in range(8)]
    for client, server in pairs:
        server.setsockopt(SOL_SOCKET, SO_RCVBUFFORCE, 400_000)
        client.sendall(pattern(1_200_000))
        read_exactly(server, 800_000)
        client.close()
    eventually(lambda: (reader.used() > 2 * MIB, writer.used() < 3 * MIB // 2), (True, True))
    assert all(read_to_end(server) == pattern(1_200_000)[800_000:] for _, server in pairs)


@needs(transport="d")
def test_local_bytes_that_came_before_accept_are_charged_after_it(net):
    listener, writer, reader = net.listener(64), Cgroup("writer"), Cgroup("reader")
    with writer.joined():
        clients = [net.connect(listener) for _ in range(64)]
    data, before = pattern(50_000), writer.used()
    for client in clients:
        client.sendall(data)
    with reader.joined():
        servers = [net.accept(listener) for _ in clients]
    eventually(lambda: reader.used() > len(clients) * len(data))
    eventually(lambda: writer.used() - before < len(clients) * len(data) // 2)
    assert all(read_exactly(server, len(data)) == data for server in servers)


def test_full_buffer_that_came_before_accept_is_charged_after_it(net):
    listener, reader = net.bound(), Cgroup("reader")
    listener.setsockopt(SOL_SOCKET, SO_RCVBUFFORCE, 2 * MIB)
    listener.listen()
    client, data = net.connect(listener), pattern(3 * MIB)
    client.sendall(data)
    eventually(lambda: unacknowledged(client), 0)
    with reader.joined():
        server = net.accept(listener)
    eventually(lambda: reader.used() > 3 * MIB // 2)
    assert read_exactly(server, len(data)) == data


@needs(stack=other_than("tcp"))
def test_own_writer_cannot_fill_its_readers_cgroup(net):
    writer, reader = Cgroup("writer"), Cgroup("reader")
    pairs = [pair_between(net, writer, reader) for _ in range(6)]
    reader.limit(4 * MIB)
    data = pattern(MIB + MIB // 2)
    for client, server in pairs:
        server.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, len(data))
        client.sendall(data)
    # As under TCP's memory pressure, a mark that can't be reached stops holding.
    assert all(ready(server, select.POLLIN, 10) for _, server in pairs)
    assert 2 * MIB < reader.used() < 4 * MIB - 256 * KIB, reader.used()
    assert reader.events()["oom"] == 0
    assert all(read_exactly(server, len(data)) == data for _, server in pairs)


def test_reader_with_a_limit_takes_no_more_than_its_buffer(net):
    writer, reader = Cgroup("writer"), Cgroup("reader")
    reader.limit(64 * MIB)
    client, server = pair_between(net, writer, reader)
    fill_buffers(client)
    assert unread(server) <= size(server, SO_RCVBUF) == 128 * KIB


@needs(stack=other_than("tcp"))
def test_own_idle_connections_give_up_their_pages(net):
    listener = net.listener()
    pairs = [(net.connect(listener), net.accept(listener)) for _ in range(40)]
    before = sysctls.read("used_memory")
    for pair in pairs:
        net.prove(*pair)
    # One page is still in use when its time is over.
    pairs[0][0].sendall(b"late")
    eventually(lambda: sysctls.read("used_memory") <= before + resource.getpagesize())
    assert pairs[0][1].recv(9) == b"late"
    eventually(lambda: sysctls.read("used_memory") <= before)
    net.prove(*pairs[0])


@needs(module="rs")
def test_stalled_readers_of_one_tenant_leave_room_for_another(net):
    hog, other = Cgroup("hog"), Cgroup("other")
    stalled = [pair_between(net, hog, hog) for _ in range(24)]
    with sysctls.changed(max_memory=sysctls.read("used_memory") + 16 * MIB):
        for client, _ in stalled:
            client.send(bytes(2 * MIB), MSG_DONTWAIT)
        client, server = pair_between(net, other, other)
        client.sendall(bytes(MIB))
        read_exactly(server, MIB)
        both_write_before_either_reads([client, server], 200_000)
        # The hog's own streams move too, as soon as it reads.
        client, server = stalled[-1]
        client.shutdown(socket.SHUT_WR)
        assert read_to_end(server)


@needs(stack=other_than("tcp"))
def test_own_writers_are_woken_when_others_free_memory(net):
    ballast, (client, server), (polled, _polled_peer) = (net.pair() for _ in range(3))
    ballast[0].setsockopt(SOL_SOCKET, SO_SNDBUFFORCE, 8 * MIB)
    ballast[0].sendall(bytes(15 * MIB))
    data = pattern(MIB)
    # The margin is for cached rings that expire meanwhile.
    cap = sysctls.read("used_memory") - 8 * MIB
    with sysctls.changed(max_memory=cap), select.epoll() as poller:
        assert fill_for_good(polled) < 256 * KIB
        poller.register(polled, select.EPOLLOUT | select.EPOLLET)
        sending = Blocked(client.sendall, data)
        assert not poller.poll(0.5)
        ballast[1].close()
        sending.result()
        assert poller.poll(5)
    assert read_exactly(server, len(data)) == data


@needs(stack=other_than("tcp"))
def test_own_writer_is_woken_when_the_cap_is_raised(net):
    client, server = net.pair()
    with sysctls.changed(max_memory=0):
        waiting = fill_buffers(client)
        sending = Blocked(client.sendall, bytes(MIB))
    sending.result()
    read_exactly(server, waiting + MIB)


@needs(stack=other_than("tcp"))
def test_own_closed_writer_keeps_the_module_until_its_bytes_have_gone(net):
    # An earlier case's orphan may still hold the module.
    eventually(module_uses, 0)
    with net.listener() as listener:
        client, server = net.pair(listener)
    data = pattern(MIB)
    client.sendall(data)
    client.close()
    # A local reader has the bytes already, and another may be on another host.
    eventually(module_uses, 1 if IS_LOCAL else 2)
    assert read_to_end(server) == data
    eventually(module_uses, 1)


@needs(feature="icount")
def test_minutes_of_waiting_lose_no_byte_that_tcps_reader_would_hold(net):
    small, large = ethernet_pair(net), pair_with(net, (SOL_SOCKET, SO_RCVBUFFORCE, 2 * MIB))
    for (client, _), length in [(small, 80_000), (large, 2 * MIB)]:
        client.sendall(pattern(length))
        client.close()
    time.sleep(1000)
    assert read_to_end(small[1]) == pattern(80_000)
    assert read_to_end(large[1]) == pattern(2 * MIB)


@needs(feature="icount")
def test_minutes_of_waiting_lose_no_byte_of_an_orphan(net):
    client, server = net.pair()
    sent = fill_buffers(client)
    client.close()
    time.sleep(300)
    assert len(read_to_end(server)) == sent


@needs(stack=other_than("tcp"), feature="icount")
def test_own_minutes_of_waiting_end_an_orphan_but_not_a_local_readers_bytes(net):
    client, server = net.pair()
    sent = fill_buffers(client)
    client.close()
    time.sleep(1000)
    if IS_LOCAL:
        assert unread(server) == sent == len(read_to_end(server))
    else:
        assert errno_of(read_to_end, server) == errno.ECONNRESET


if __name__ == "__main__":
    main(globals())
