"""Connections that are ended in every way, at every moment of their handshake."""

import os
import random
import socket
import struct
from contextlib import suppress
from select import POLLIN, POLLOUT

from lib import syscalls
from lib.harness import in_child
from lib.sockets import ready

ROUNDS = 60
CLIENTS = 2
LINGER_ZERO = struct.pack("ii", 1, 0)
ACTS = [
    lambda sock: ready(sock, POLLOUT, 0.05),
    lambda sock: ready(sock, POLLIN, 0.005),
    lambda sock: sock.send(b"x"),
    lambda sock: sock.send(bytes(150_000)),
    lambda sock: sock.send(b"!", socket.MSG_OOB),
    lambda sock: sock.recv(100_000),
    lambda sock: sock.shutdown(socket.SHUT_WR),
    lambda sock: sock.shutdown(socket.SHUT_RDWR),
    lambda sock: sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, LINGER_ZERO),
    syscalls.disconnect,
]


def misuse(sock, rng):
    sock.setblocking(False)
    for act in rng.choices(ACTS, k=rng.randrange(4)):
        with suppress(OSError):
            act(sock)
    sock.close()


def dial(net, address, rng):
    for _ in range(ROUNDS):
        sock = net.new()
        sock.setblocking(rng.random() < 0.5)
        sock.connect_ex(address)
        misuse(sock, rng)


def listen_at(net, address):
    listener = net.new_server()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    listener.bind(address)
    listener.listen(ROUNDS * CLIENTS)
    return listener


def churn(net, seed=0):
    """Opens and ends connections, and leaves no socket open. The kernel's checkers find faults."""
    rng, listener, accepted = random.Random(seed), listen_at(net, (net.host, 0)), 0
    address = listener.getsockname()

    def client(number):
        listener.close()
        dial(net, address, random.Random(seed + number))

    running = {in_child(lambda n=n: client(n)) for n in range(1, CLIENTS + 1)}
    while running:
        if rng.random() < 0.1:
            listener, closed = listen_at(net, address), listener
            closed.close()
        elif ready(listener, POLLIN, 0.05):
            accepted += 1
            misuse(listener.accept()[0], rng)
        pid, status = os.waitpid(-1, os.WNOHANG)
        assert status == 0
        running.discard(pid)
    listener.close()
    assert accepted
