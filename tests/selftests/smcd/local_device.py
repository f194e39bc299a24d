#!/usr/bin/env python3
"""The local device: how two ends find each other, and what memory they hold."""

import errno
import os
import resource
import select
import socket
import struct
import subprocess
from contextlib import contextmanager, suppress

from lib.cases import needs
from lib.harness import in_child, main
from lib.mirror import mirror
from lib.mock_peer import (
    CONFIRM,
    MockServer,
    accepted_mock_client,
    assert_dropped,
    listener_for_mocks,
    patched,
    receive,
    receive_decline,
)
from lib.smc_info import Mode, extensions, info
from lib.smcctl import listing
from lib.sock_diag import DMBINFO, listed
from lib.sockets import read_exactly, read_to_end, ready, tcp_data_segments
from lib.streams import exchange
from lib.sysctls import read, write
from lib.topology import Service, cable, hosts
from lib.utils import eventually, file_with, pattern, send_part

BAD_TOKEN = 0x09990001
MIB, PAGE = 1 << 20, resource.getpagesize()
TOKENS = struct.Struct("=24xQQ")
# These are offsets in an Accept or a Confirm for SMC-D.
TYPE_AT, TOKEN_AT = 4, 16


def tokens(sock):
    """Returns the socket's token and its peer's."""
    return TOKENS.unpack_from(listed(sock).attributes[DMBINFO])


def local_groups():
    (device,) = (one for one in listing("devices") if one["device"] == "local")
    return device["links"]


def test_ends_in_one_namespace_send_no_message(net):
    # They stay open, since a FIN counts as a data segment.
    pairs = []
    for family, host in [
        (socket.AF_INET, net.host),
        (socket.AF_INET6, "::1"),
        (socket.AF_INET6, f"::ffff:{net.host}"),
    ]:
        listener = net.new(family)
        listener.bind((host, 0))
        listener.listen()
        before = tcp_data_segments()
        client, server = net.pair(listener)
        pairs.append((client, server))
        assert tcp_data_segments() == before, host
        assert tokens(client) == tokens(server)[::-1]
        assert local_groups() == 2


def test_a_nonblocking_connect_is_over_at_once(net):
    listener, client = net.listener(), net.new()
    client.setblocking(False)
    assert client.connect_ex(listener.getsockname()) == errno.EINPROGRESS
    assert ready(client, select.POLLOUT, 0) == select.POLLOUT
    net.prove(client, net.accept(listener))


@contextmanager
def two_namespaces():
    with hosts(2) as (one, other):
        cable(one, "c0", other, "s0")
        one.ip("address add 10.0.0.1/24 dev c0")
        other.ip("address add 10.0.0.2/24 dev s0")
        yield one, other


def assert_meet(net, one, service, messages):
    client, server = service.connect()
    exchange([client, server], MIB)
    with one:
        net.prove(client, server)
        assert tcp_data_segments() == messages
        assert local_groups() == 2
    client.sendall(b"last")
    client.close()
    assert read_to_end(server) == b"last"


def test_ends_in_two_namespaces_send_no_message(net):
    with two_namespaces() as (one, other):
        assert_meet(net, one, Service(net, one, other, "10.0.0.2"), messages=0)


def test_ends_that_a_delay_keeps_apart_meet_by_messages(net):
    with two_namespaces() as (one, other):
        with one:
            subprocess.check_call("tc qdisc add dev c0 root netem delay 50ms".split())
        # These are a Proposal and a Confirm.
        assert_meet(net, one, Service(net, one, other, "10.0.0.2"), messages=2)


def test_ends_in_two_namespaces_use_the_extensions_that_both_allow(net):
    with two_namespaces() as (one, other):
        service = Service(net, one, other, "10.0.0.2")
        assert all(extensions(end)[1] for end in service.connect())
        with other:
            write("ece_mask", 0)
        for end in service.connect():
            assert (info(end).mode, extensions(end)[1]) == (Mode.D, 0)


def test_a_token_joins_one_client_alone(net):
    listener = listener_for_mocks(net)
    _mock, accept = accepted_mock_client(net, listener)
    first, second = MockServer(net), MockServer(net)
    first.mock.sendall(accept)
    receive(first.mock, CONFIRM)
    assert first.connect_result() == 0 and info(first.client).mode == Mode.D
    second.mock.sendall(accept)
    assert receive_decline(second.mock) == BAD_TOKEN


def test_a_listed_token_joins_nobody(net):
    client, server = net.pair()
    listener = listener_for_mocks(net)
    _mock, accept = accepted_mock_client(net, listener)
    for token in tokens(client):
        victim = MockServer(net)
        victim.mock.sendall(patched(accept, TOKEN_AT, struct.pack("!Q", token)))
        assert receive_decline(victim.mock) == BAD_TOKEN
    net.prove(client, server)


def test_a_confirm_from_a_stranger_joins_nobody(net):
    listener = listener_for_mocks(net)
    mock, accept = accepted_mock_client(net, listener)
    mock.sendall(patched(accept, TYPE_AT, bytes([CONFIRM])))
    assert_dropped(mock)
    assert not ready(listener, select.POLLIN, 0)


def test_memory_comes_and_goes_with_the_bytes(net):
    listener, before = net.listener(), read("used_memory")
    client, server = net.connect(listener), net.accept(listener)
    assert read("used_memory") <= before
    client.sendall(bytes(MIB))
    assert read("used_memory") >= MIB
    read_exactly(server, MIB)
    eventually(lambda: read("used_memory") <= before)
    net.prove(client, server)
    assert read("used_memory") <= before + 2 * PAGE


def test_a_trickle_of_small_writes_arrives_whole(net):
    client, server = net.pair()
    numbers = [struct.pack("=I", n) for n in range(20000)]
    writer = in_child(lambda: [client.sendall(number) for number in numbers])
    client.close()
    assert read_to_end(server) == b"".join(numbers)
    assert os.waitpid(writer, 0)[1] == 0


def test_the_last_write_of_each_burst_wakes_an_edge_triggered_reader(net):
    """The reader never answers on the connection, so its wake-ups are batched."""
    (client, server), (out, into) = net.pair(), os.pipe()
    bursts = [1, 2, 40, 300, 3, 1, 100] * 6

    def write():
        for count in bursts:
            for _ in range(count):
                client.sendall(b"x")
            os.read(out, 1)

    writer = in_child(write)
    server.setblocking(False)
    with select.epoll() as poller:
        poller.register(server, select.EPOLLIN | select.EPOLLET)
        for left in bursts:
            while left:
                assert poller.poll(10), f"no edge for {left} bytes"
                with suppress(BlockingIOError):
                    left -= len(server.recv(1 << 16))
            os.write(into, b".")
    assert os.waitpid(writer, 0)[1] == 0


def test_a_file_passes_by_reference(net):
    """As on TCP, the reader then sees a change that is made after the call has returned."""
    client, server = net.pair()
    before, old, new = read("used_memory"), pattern(16 * PAGE, 1), pattern(16 * PAGE, 2)
    with file_with(old) as file:
        send_part(client, file, 0, len(old))
        os.pwrite(file.fileno(), new, 0)
    assert read("used_memory") >= len(old)
    assert read_exactly(server, len(new)) == new
    eventually(lambda: read("used_memory") <= before)


def test_a_connection_that_is_seldom_used_holds_no_page(net):
    listener = net.listener()
    pairs = [(net.connect(listener), net.accept(listener)) for _ in range(20)]
    before = read("used_memory")
    for client, server in pairs:
        for sender, receiver in (client, server), (server, client):
            sender.sendall(b"once")
            assert receiver.recv(9) == b"once"
    assert read("used_memory") <= before
    net.prove(*pairs[0])


if __name__ == "__main__":
    main(globals(), needs=needs(transport="d"), setup=mirror)
