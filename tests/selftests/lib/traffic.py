"""Streams that run in both directions until they are stopped, with every byte compared."""

import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from lib.utils import eventually

# The period is a prime, so that bytes from a ring's last lap never look right.
PERIOD = 300_007
WRITE_SIZES = [1, 63, 4097, 70_001]
LARGEST = max(WRITE_SIZES)
PATTERN = random.Random(0).randbytes(PERIOD)
PATTERN += PATTERN[:LARGEST]


def start_of(sender, receiver):
    return (sender[1] * 7919 + receiver[1]) % PERIOD


class Stream:
    def __init__(self, sock, stopping, pause):
        self.sock, self.stopping, self.pause = sock, stopping, pause
        self.ours, self.theirs = sock.getsockname(), sock.getpeername()
        self.sent = self.received = 0

    def send(self):
        start, rng, view = start_of(self.ours, self.theirs), random.Random(1), memoryview(PATTERN)
        while not self.stopping.wait(self.pause):
            at = (start + self.sent) % PERIOD
            self.sent += self.sock.send(view[at : at + rng.choice(WRITE_SIZES)])
        self.sock.shutdown(socket.SHUT_WR)

    def trickle(self):
        start = start_of(self.ours, self.theirs)
        while not self.stopping.wait(0.1):
            at = (start + self.sent) % PERIOD
            self.sent += self.sock.send(PATTERN[at : at + 1])
        self.sock.shutdown(socket.SHUT_WR)

    def receive(self):
        start = start_of(self.theirs, self.ours)
        # Written beforehand, since fault injection would fail a page fault within `recv` too.
        buffer = memoryview(bytearray(PATTERN[:LARGEST]))
        while data := buffer[: self.sock.recv_into(buffer)]:
            at = (start + self.received) % PERIOD
            assert PATTERN.startswith(data, at), f"wrong bytes after {self.received}"
            self.received += len(data)


class Load:
    def __init__(self, socks, *, sends=True, receives=True, pause=0):
        """An end that `sends` no bulk trickles, and the other end then `receives` none.

        A `pause` of so many seconds before each write leaves the CPUs to others.
        """
        self.receives = receives
        self.stopping = threading.Event()
        for sock in socks:
            # Little has to drain at the end.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        self.streams = [Stream(sock, self.stopping, pause) for sock in socks]
        self.pool = ThreadPoolExecutor(2 * len(socks))
        self.senders = [
            self.pool.submit(stream.send if sends else stream.trickle) for stream in self.streams
        ]
        self.receivers = [self.pool.submit(stream.receive) for stream in self.streams]

    def await_progress(self, length=150_000, timeout=40):
        """Waits until each connection has moved `length` more, which is over two rings' worth."""
        # Bytes that were sent may still be in the buffers.
        moved = (lambda it: it.received) if self.receives else (lambda it: it.sent // 3)
        goals = [moved(stream) + length for stream in self.streams]

        def has_progressed():
            for job in self.senders + self.receivers:
                assert not job.done(), f"a stream ended: {job.result()}"
            return all(moved(it) >= goal for it, goal in zip(self.streams, goals, strict=True))

        eventually(has_progressed, timeout=timeout)

    def stop(self):
        """Returns the bytes that each connection has sent, and those that it has received."""
        self.stopping.set()
        for job in self.senders + self.receivers:
            job.result()
        return [it.sent for it in self.streams], [it.received for it in self.streams]

    def errors(self, timeout):
        """The errnos that end each connection's two calls. A clean end of stream gives 0."""

        def errno_of(job):
            error = job.exception(timeout)
            assert error is None or isinstance(error, OSError), error
            return error.errno if error else 0

        jobs = zip(self.senders, self.receivers, strict=True)
        return [(errno_of(sender), errno_of(receiver)) for sender, receiver in jobs]
