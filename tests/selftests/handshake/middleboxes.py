#!/usr/bin/env python3
"""Where TCP would connect, SMC does, and no program reads a handshake's byte.

TCP passes every case. Some cases wait for timers, which --icount makes short.
"""

import errno
import os
import select
import socket
import time
from socket import IPPROTO_TCP

from lib import testbed
from lib.firewall import drop_packets, stop_dropping
from lib.harness import main
from lib.smc_info import Reason, assert_reason, info
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.testbed import (
    ACK,
    SERVER,
    SYN,
    Middlebox,
    Namespace,
    assert_exchanges,
    connected,
    flags,
    in_thread,
    is_smc,
)
from lib.utils import SO_TIMESTAMP, TIMEOUT, abort, eventually, tcp_info

GREETING = b"220 ready\r\n"


def payload(packet):
    return packet[20 + (packet[32] >> 4 << 2) :]


def is_from_client(packet):
    return packet[15] == 1


def without_option(kind):
    def strip(packet):
        if flags(packet) & (SYN | ACK) == kind:
            return testbed.ipv4(packet[12:20], packet[20:].replace(testbed.SMC_OPTION, b"\1" * 6))
        return packet

    return strip


def greet(box, client):
    """The server speaks first. Returns both ends, once each has read just the other's bytes."""

    def serve():
        server, _ = box.listener.accept()
        server.sendall(GREETING)
        assert server.recv(64) == b"hello"
        return server

    served = in_thread(serve)
    client.connect(SERVER)
    assert client.recv(64) == GREETING
    client.sendall(b"hello")
    return client, served()


def assert_tcp_for(net, sock, reason):
    if net.stack != "tcp":
        assert_reason(sock, reason)


def test_server_speaks_first_though_the_syn_ack_lost_the_option(net):
    box = Middlebox(net, without_option(SYN | ACK))
    assert_tcp_for(net, greet(box, box.client)[1], Reason.PEER_NOT_SMC)
    # That client had to wait, and the next from its address doesn't.
    assert_tcp_for(net, greet(box, box.ends[0].socket())[1], Reason.PEER_FAILED)


def test_server_speaks_first_though_the_syn_lost_the_option(net):
    box = Middlebox(net, without_option(SYN))
    for sock in greet(box, box.client):
        assert_tcp_for(net, sock, Reason.PEER_NOT_SMC)


def test_idle_client_without_the_option_is_accepted_and_kept(net):
    box = Middlebox(net, without_option(SYN | ACK))
    box.client.connect(SERVER)
    server, _ = box.listener.accept()
    assert ready(server, select.POLLIN | select.POLLOUT) == select.POLLOUT
    assert not ready(server, select.POLLIN, 130)
    server.shutdown(socket.SHUT_WR)
    assert read_to_end(box.client) == b""
    # The start of an eye catcher, and then not.
    box.client.sendall(b"\xe2")
    time.sleep(0.1)
    box.client.sendall(b"\x82\xac")
    box.client.close()
    assert read_to_end(server) == "€".encode()


def test_server_speaks_first_though_the_clients_data_is_lost_for_a_while(net):
    start = time.monotonic()

    def lose(packet):
        is_lost = is_from_client(packet) and payload(packet) and time.monotonic() < start + 10
        return None if is_lost else packet

    box = Middlebox(net, lose)
    for sock in greet(box, box.client):
        assert is_smc(sock) == (net.stack != "tcp")


def test_server_speaks_first_after_a_minutes_outage(net):
    times = []

    def outage(packet):
        times.append(time.monotonic())
        return packet if len(times) <= 3 or times[-1] - times[2] > 60 else None

    box = Middlebox(net, outage)
    for sock in greet(box, box.client):
        assert is_smc(sock) == (net.stack != "tcp")


def test_proposal_that_a_proxy_holds_up_reaches_no_program(net):
    """The proxy answers the server's probes itself, so the client seems to have nothing to say."""
    held, has_greeted = [], []

    def proxy(packet):
        if is_from_client(packet):
            if payload(packet) and not has_greeted:
                held.append(packet)
            if held and not has_greeted:
                start = held[0]
                empty = start[20:32] + bytes([0x50, ACK]) + start[34:40]
                return testbed.ipv4(start[12:20], empty)
        elif payload(packet):
            has_greeted.append(True)
        return packet

    box = Middlebox(net, proxy)
    client, server = greet(box, box.client)
    assert_exchanges(client, server)
    for sock in (client, server):
        assert_tcp_for(net, sock, Reason.CLC_TIMEOUT)


def test_mirror_is_named(net):
    offered = [b""]

    def mirror(packet):
        if flags(packet) & (SYN | ACK) == SYN:
            offered[0] = packet[60:]
        elif flags(packet) & SYN:
            segment = bytearray(packet[20:] + offered[0])
            segment[12] += len(offered[0]) << 2
            return testbed.ipv4(packet[12:20], bytes(segment))
        return packet

    box = Middlebox(net, mirror, server_ports="")
    assert_tcp_for(net, greet(box, box.client)[0], Reason.OPTION_MIRRORED)


def open_simultaneously(net, server_ports):
    syns = []

    def cross(packet):
        if flags(packet) & (SYN | ACK) != SYN or len(syns) == 2:
            return packet
        if not any(is_from_client(syn) == is_from_client(packet) for syn in syns):
            syns.append(packet)
        if len(syns) == 2:
            for syn in syns:
                os.write(box.fds[is_from_client(syn)], syn)
        return None

    box = Middlebox(net, cross, server_ports)
    ends = [end.socket() for end in box.ends]
    addresses = [(f"192.0.2.{number}", 6000) for number in (1, 2)]
    for sock, address in zip(ends, addresses, strict=True):
        sock.bind(address)
    first = in_thread(lambda: ends[0].connect(addresses[1]))
    ends[1].connect(addresses[0])
    first()
    return ends


def test_simultaneous_open(net):
    for server_ports in (testbed.ALL_PORTS, ""):
        for first in (0, 1):
            ends = open_simultaneously(net, server_ports)
            assert_exchanges(ends[first], ends[1 - first])
            assert_tcp_for(net, ends[0], Reason.SIMULTANEOUS_OPEN)


def holding_back_its_ack():
    client = socket.socket()
    client.setsockopt(IPPROTO_TCP, socket.TCP_QUICKACK, 0)
    return client


def test_client_that_holds_back_its_ack_still_gets_smc(net):
    with Namespace(net):
        listener = testbed.listening()
        for client_speaks_first in (True, False):
            client = holding_back_its_ack()
            client.connect(testbed.LOOPBACK)
            if client_speaks_first:
                client.sendall(b"first")
            server, _ = listener.accept()
            if client_speaks_first:
                assert read_exactly(server, 5) == b"first"
            assert_exchanges(server, client)
            assert is_smc(client) == is_smc(server) == (net.stack != "tcp")


def test_health_check_through_a_middlebox_reaches_no_program(net):
    box = Middlebox(net, lambda packet: packet)
    for _ in range(5):
        with box.ends[0]:
            check = holding_back_its_ack()
        check.connect(SERVER)
        assert errno_of(check.recv, 1, socket.MSG_DONTWAIT) == errno.EAGAIN
        abort(check)
    assert not ready(box.listener, select.POLLIN, 2)
    connected(net, box.client, box.listener)


def test_first_write_after_a_decline_waits_for_no_acknowledgement(net):
    """The client declines for an option that it sets once its SYN has gone."""
    is_open, seen = [], []

    def deaf(packet):
        if flags(packet) & SYN:
            return packet if is_open else None
        seen.append(payload(packet))
        return packet if is_from_client(packet) else None

    box = Middlebox(net, deaf)
    box.client.setblocking(False)
    box.client.connect_ex(SERVER)
    box.client.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
    is_open.append(True)
    assert ready(box.client, select.POLLOUT, TIMEOUT)
    box.client.send(b"request")
    eventually(lambda: any(it.endswith(b"request") for it in seen))
    if net.stack != "tcp":
        assert info(box.client).reason == Reason.OPTION_UNSUPPORTED
        assert tcp_info(box.client).bytes_acked == 1


def test_new_rule_stops_a_local_stream_until_it_is_lifted(net):
    with Namespace(net) as namespace:
        # By default TCP gives a closed socket up before the rule is lifted.
        testbed.sysctl("net.ipv4.tcp_orphan_retries", 15)
        client, server = connected(net, socket.socket(), testbed.listening())
    assert_exchanges(client, server)
    with namespace:
        drop_packets()
    start, sent, received = time.monotonic(), b"", b""
    while time.monotonic() < start + 60:
        sent += bytes([len(sent)])
        client.sendall(sent[-1:])
        if ready(server, select.POLLIN, 1):
            assert time.monotonic() < start + 45, "the stream still moves"
            received += server.recv(100)
            time.sleep(1)
    client.close()
    assert not ready(server, select.POLLIN, 20)
    with namespace:
        stop_dropping()
    assert received + read_to_end(server) == sent


def test_blocked_local_stream_times_out(net):
    with Namespace(net) as namespace:
        client, _server = connected(net, socket.socket(), testbed.listening())
    with namespace:
        drop_packets()
    for _ in range(45):
        client.sendall(b"?")
        time.sleep(1)
    assert not ready(client, select.POLLIN, 800)
    assert ready(client, select.POLLIN, 300)
    assert errno_of(client.recv, 1) == errno.ETIMEDOUT


def test_idle_stream_sends_no_probes(net):
    seen = []
    box = Middlebox(net, lambda packet: seen.append(packet) or packet)
    client, server = connected(net, box.client, box.listener)
    assert_exchanges(client, server)
    time.sleep(25)
    seen.clear()
    time.sleep(100)
    assert not seen
    client.sendall(b"?")
    eventually(lambda: bool(seen), timeout=2)


if __name__ == "__main__":
    main(globals())
