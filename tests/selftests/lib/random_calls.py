"""The steps of the differential test, and random sequences of them."""

import errno
import fcntl
import os
import random
import select
import socket
import time
from collections import namedtuple
from contextlib import contextmanager, suppress
from socket import IPPROTO_TCP, MSG_OOB, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, SOL_SOCKET

from lib import syscalls, utils
from lib.sockets import ready

# Ordinary bytes and filler have alphabets of their own, so that a drain can tell them apart.
ORDINARY, FILLER = bytes(range(128)), bytes(range(128, 256))
TEXT = utils.pattern(4096).translate(ORDINARY * 2)
FILLING = utils.pattern(100_003).translate(FILLER * 2)
SIZES = [0, 1, 1, 2, 3, 7, 100, 1000]
READ_SIZES = [*SIZES, 5000]
READ_FLAGS = [0, 0, 0, MSG_PEEK, MSG_PEEK, MSG_WAITALL, MSG_TRUNC, MSG_PEEK | MSG_TRUNC]
SHUTDOWNS = [socket.SHUT_RD, socket.SHUT_WR, socket.SHUT_WR, socket.SHUT_RDWR]

# Each call's weight, and the choices for each of its arguments.
WRITES = {
    "send": (14, SIZES),
    "send_urgent": (4, SIZES),
    "send_vector": (2, SIZES, SIZES),
    "send_corked": (1, SIZES),
    "send_more": (1, SIZES),
    "splice_in": (2, SIZES[1:]),
}
READS = {
    "recv": (18, READ_SIZES, READ_FLAGS),
    "recv_urgent": (3, [0, 1, 1, 5], [0, 0, MSG_PEEK]),
    "recv_vector": (2, SIZES, READ_SIZES),
    "splice_out": (2, READ_SIZES[1:]),
}
ENDINGS = {"close": (1.2,), "abort": (0.4,), "disconnect": (0.2,)}
OTHERS = {
    "fill": (1.5,),
    "drain": (3,),
    "shutdown": (2.5, SHUTDOWNS),
    "take_error": (2,),
    "has_peer": (1,),
    "set_low_water": (2, [1, 1, 2, 8, 200]),
    "set_urgent_inline": (1, [0, 1]),
    "set_peek_offset": (1, [-1, 0, 2]),
    "peek_offset": (0.5,),
}
CALLS = WRITES | READS | ENDINGS | OTHERS
RETURN = "return_to_tcp"
# How soon the other end follows a close, which makes way for a new connection.
CHANCE_TO_FOLLOW = 0.15


class Step(namedtuple("Step", "side call args")):
    def __str__(self):
        return f"{('client', 'server')[self.side]}.{self.call}({', '.join(map(repr, self.args))})"


def sequence(seed, length):
    rng, steps, one_closed = random.Random(seed), [], False
    for _ in range(length):
        (call,) = rng.choices(list(CALLS), [weight for weight, *_ in CALLS.values()])
        if one_closed and rng.random() < CHANCE_TO_FOLLOW:
            call = "close"
        one_closed ^= call in ("close", "abort")
        steps.append(Step(rng.randrange(2), call, tuple(map(rng.choice, CALLS[call][1:]))))
    return steps


def with_return(steps, seed):
    """Adds a return to TCP at a random place. `Lockstep.plan_return` has its arguments."""
    rng = random.Random(f"return {seed}")
    at = rng.randrange(len(steps))
    step = Step(rng.randrange(2), RETURN, (rng.random() < 1 / 3, rng.random() < 1 / 2))
    return [*steps[:at], step, *steps[at:]]


class End:
    """One non-blocking socket. No result of a call depends on the size of a buffer."""

    def __init__(self, sock):
        self.sock = sock
        self.written = self.text_written = 0
        self.filler = bytearray()
        self.is_disconnected = False
        sock.setblocking(False)
        sock.setsockopt(IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def is_open(self):
        return self.sock.fileno() >= 0

    @property
    def has_connection(self):
        """The connection may have ended, but the socket has not let go of it."""
        return self.is_open and not self.is_disconnected

    def attempt(self, call, *args):
        try:
            return getattr(self, call)(*args)
        except OSError as error:
            return errno.errorcode[error.errno]

    def text(self, size):
        return TEXT[self.text_written % 3001 :][:size]

    def wrote(self, count):
        self.written += count
        self.text_written += count
        return count

    def send(self, size, flags=0):
        return self.wrote(self.sock.send(self.text(size), flags))

    def send_urgent(self, size):
        return self.send(size, MSG_OOB)

    def send_vector(self, first, second):
        return self.wrote(self.sock.sendmsg([self.text(first), b"", self.text(second)]))

    def send_corked(self, size):
        self.sock.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
        result = self.attempt("send", size)
        self.sock.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 0)
        return result

    def send_more(self, size):
        result = self.attempt("send", size, socket.MSG_MORE)
        # This pushes what is pending, which spares the wait for a timer.
        self.sock.setsockopt(IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return result

    def splice_in(self, size):
        with pipe() as (out, into):
            os.write(into, self.text(size))
            return self.wrote(os.splice(out, self.sock.fileno(), size))

    def recv(self, size, flags):
        return syscalls.recv(self.sock, size, flags)

    def recv_urgent(self, size, flags):
        data, _, flags, _ = self.sock.recvmsg(size, 0, MSG_OOB | flags)
        return data, flags

    def recv_vector(self, first, second):
        pieces = [bytearray(first), bytearray(second)]
        count, _, flags, _ = self.sock.recvmsg_into(pieces)
        return b"".join(pieces)[:count], flags

    def splice_out(self, size):
        with pipe() as (out, into):
            # Room for each small write in a slot of its own.
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, 1 << 20)
            count = os.splice(self.sock.fileno(), into, size)
            return os.read(out, count)

    def shutdown(self, how):
        self.sock.shutdown(how)

    def close(self):
        self.sock.close()

    def abort(self):
        utils.abort(self.sock)

    def disconnect(self):
        syscalls.disconnect(self.sock)
        self.is_disconnected = True

    def take_error(self):
        return errno.errorcode.get(utils.take_error(self.sock))

    def has_peer(self):
        return bool(self.sock.getpeername())

    def set_low_water(self, count):
        self.sock.setsockopt(SOL_SOCKET, socket.SO_RCVLOWAT, count)

    def set_urgent_inline(self, inline):
        self.sock.setsockopt(SOL_SOCKET, socket.SO_OOBINLINE, inline)

    def set_peek_offset(self, offset):
        self.sock.setsockopt(SOL_SOCKET, utils.SO_PEEK_OFF, offset)

    def peek_offset(self):
        return self.sock.getsockopt(SOL_SOCKET, utils.SO_PEEK_OFF)

    def fill(self, timeout):
        deadline = time.monotonic() + timeout
        while utils.events(self.sock) & select.POLLOUT:
            if time.monotonic() > deadline:
                return "still writable"
            with suppress(BlockingIOError):
                while True:
                    self.filler += FILLING[: self.sock.send(FILLING)]
        self.written += len(self.filler)
        return "full"

    def drain(self):
        """Reads all that has arrived. Returns it, and what ended the reading."""
        data = bytearray()
        while isinstance(chunk := self.attempt("read"), bytes) and chunk:
            data += chunk
        return bytes(data), chunk

    def drain_filler(self, filler, timeout, *, after_reset):
        """Returns the ordinary bytes, and whether the filler behind them was as expected."""
        data, count, deadline = bytearray(), 0, time.monotonic() + timeout
        while after_reset or count < len(filler):
            chunk = self.attempt("read")
            if chunk == "EAGAIN" and not after_reset and time.monotonic() < deadline:
                # The low-water mark may keep the last bytes from waking us.
                ready(self.sock, select.POLLIN, 0.005)
            elif isinstance(chunk, bytes) and chunk:
                data += chunk
                count += len(chunk) if count else len(chunk.lstrip(ORDINARY))
            else:
                break
        ordinary, got = bytes(data[: len(data) - count]), data[len(data) - count :]
        if after_reset:
            return ordinary, "intact" if filler.startswith(got) else "damaged", chunk
        return ordinary, "whole" if got == filler else f"{count} of {len(filler)} bytes, or damaged"

    def read(self):
        return self.sock.recv(1 << 18)


@contextmanager
def pipe():
    ends = os.pipe()
    try:
        yield ends
    finally:
        for fd in ends:
            os.close(fd)
