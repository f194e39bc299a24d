#!/usr/bin/env python3
"""A listener's waiting clients, as `ss` and `tcp_migrate_req` see them. TCP passes every case."""

import contextlib
import errno
import socket
import time
from pathlib import Path
from socket import SOL_SOCKET

from lib.firewall import drop_packets, stop_dropping
from lib.harness import main
from lib.sockets import errno_of, read_exactly
from lib.tcp_features import sign
from lib.testbed import (
    LOOPBACK,
    Namespace,
    assert_exchanges,
    in_thread,
    is_ours,
    is_smc,
    listening,
    sh,
    sysctl,
)
from lib.utils import SO_TIMESTAMP, TIMEOUT, eventually


def waiting_clients(net, count):
    """Connects clients that each send their port. Every third one stays on TCP."""
    clients = [socket.socket() for _ in range(count)]
    for number, client in enumerate(clients):
        client.setsockopt(SOL_SOCKET, SO_TIMESTAMP, number % 3 == 2)
        client.connect(LOOPBACK)
        assert is_smc(client) == (number % 3 != 2 and net.stack != "tcp")
        client.sendall(client.getsockname()[1].to_bytes(2))
    return clients


def accept_all(listener, clients):
    """Accepts the waiting clients, and returns their ports in the order of acceptance."""
    by_port, ports = {client.getsockname()[1]: client for client in clients}, []
    listener.settimeout(TIMEOUT)
    for _ in clients:
        server, (_, port) = listener.accept()
        assert read_exactly(server, 2) == port.to_bytes(2)
        assert is_smc(server) == is_smc(by_port[port])
        assert_exchanges(by_port[port], server)
        ports.append(port)
    return ports


def queue_lengths():
    """Returns the accept queue's length as `ss` and /proc/net/tcp give it."""
    rows = map(str.split, Path("/proc/thread-self/net/tcp").read_text().splitlines())
    (queues,) = (row[4] for row in rows if row[3] == "0A")
    return int(sh("ss -Hltn").split()[1]), int(queues.split(":")[1], 16)


def test_waiting_clients_are_counted_and_come_in_order(net):
    with Namespace(net):
        listener = listening()
        clients = waiting_clients(net, 9)
        eventually(queue_lengths, (9, 9))
        assert accept_all(listener, clients) == [it.getsockname()[1] for it in clients]
        assert queue_lengths() == (0, 0)


def test_ss_kills_a_listener_with_waiting_clients(net):
    with Namespace(net):
        listener = listening()
        clients = waiting_clients(net, 6)
        eventually(queue_lengths, (6, 6))
        sh("ss -Kltn")
    for client in clients:
        assert errno_of(client.recv, 1) == errno.ECONNRESET
    assert errno_of(listener.accept) == errno.EINVAL


def test_waiting_clients_migrate(net):
    for ports in ("5000", ""):
        with Namespace(net) as namespace:
            sysctl("net.ipv4.tcp_migrate_req", 1)
            old = listening(reuse_port=True)
            clients = waiting_clients(net, 9)
            namespace.enable(ports)
            middle = listening(reuse_port=True)
            old.close()
            eventually(queue_lengths, (9, 9))
            new = listening(reuse_port=True)
            middle.shutdown(socket.SHUT_RDWR)
            accept_all(new, clients)


def test_without_migration_they_are_reset_and_a_new_listener_is_plain(net):
    with Namespace(net) as namespace:
        old = listening(reuse_port=True)
        clients = waiting_clients(net, 3)
        namespace.enable("")
        new = listening(reuse_port=True)
        old.close()
    assert not is_ours(new)
    for client in clients:
        assert errno_of(client.recv, 1) == errno.ECONNRESET


def test_clients_migrate_to_an_older_plain_listener(net):
    with Namespace(net, "") as namespace:
        sysctl("net.ipv4.tcp_migrate_req", 1)
        plain = listening(backlog=32, reuse_port=True)
        namespace.enable("5000")
        ours = listening(backlog=32, reuse_port=True)
        clients = [socket.create_connection(LOOPBACK) for _ in range(20)]
    for client in clients:
        client.sendall(client.getsockname()[1].to_bytes(2))
    ours.close()
    accept_all(plain, clients)


@contextlib.contextmanager
def half_open_client():
    """Gives a client whose SYN is answered, and whose later packets are lost in the block."""
    drop_packets("tcp flags & syn == 0")
    client = socket.socket()
    client.setblocking(False)
    client.connect_ex(LOOPBACK)
    eventually(lambda: bool(sh("ss -Htn state syn-recv")))
    client.setblocking(True)
    yield client
    stop_dropping()


def test_request_of_a_plain_listener_migrates_to_ours(net):
    with Namespace(net, "") as namespace:
        sysctl("net.ipv4.tcp_migrate_req", 1)
        old = listening(reuse_port=True)
        namespace.enable("5000")
        with half_open_client() as client:
            new = listening(reuse_port=True)
            old.close()
    server, _ = new.accept()
    assert_exchanges(server, client)
    assert not is_smc(server)


def test_key_for_another_peer_is_added_during_a_handshake(net):
    with Namespace(net):
        listener = listening()
        with half_open_client() as client:
            sign(listener, "127.0.0.2")
    in_thread(lambda: client.sendall(b"request"))
    assert listener.accept()[0].recv(64) == b"request"


def test_server_that_stalls_with_a_full_backlog_loses_nobody(net):
    def talk():
        with namespace:
            client = socket.create_connection(LOOPBACK)
        client.sendall(b"?")
        return client, client.recv(1)

    with Namespace(net) as namespace:
        listener = listening(backlog=2)
        sh("tc qdisc add dev lo root netem delay 20ms")
    talks = [in_thread(talk) for _ in range(8)]
    time.sleep(8)
    for _ in talks:
        with listener.accept()[0] as server:
            server.sendall(server.recv(64))
    ends = [done() for done in talks]
    assert [answer for _, answer in ends] == [b"?"] * 8
    assert any(is_smc(client) for client, _ in ends) == (net.stack != "tcp")


if __name__ == "__main__":
    main(globals())
