"""Checksummed streams, in both directions of several connections at once."""

import hashlib
import random
import struct
from concurrent.futures import ThreadPoolExecutor

from lib.sockets import read_exactly

WRITE_SIZES = [1, 63, 4097, 70001, 1 << 18]
HEADER = struct.Struct("!Q32s")


def at_once(jobs):
    """Runs each job in its own thread and returns the results; raises what any of them raised."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def send_stream(sock, seed, length):
    rng = random.Random(seed)
    data = rng.randbytes(length)
    view = memoryview(HEADER.pack(length, hashlib.sha256(data).digest()) + data)
    while view:
        view = view[sock.send(view[: rng.choice(WRITE_SIZES)]) :]


def receive_stream(sock, length):
    announced, checksum = HEADER.unpack(read_exactly(sock, HEADER.size))
    assert announced == length
    assert hashlib.sha256(read_exactly(sock, length)).digest() == checksum


def exchange(socks, length):
    """Sends a different stream of `length` bytes on each socket, and checks the one it receives."""
    jobs = []
    for sock in socks:
        seed = repr((sock.getsockname(), sock.getpeername()))
        jobs.append(lambda sock=sock, seed=seed: send_stream(sock, seed, length))
        jobs.append(lambda sock=sock: receive_stream(sock, length))
    at_once(jobs)
