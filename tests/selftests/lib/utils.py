"""Ways to look at a socket and to bring it into a given state."""

import ctypes
import fcntl
import os
import random
import select
import socket
import struct
import tempfile
import termios
import time
from collections import namedtuple
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from socket import IPPROTO_TCP, SOL_SOCKET

from lib.sockets import ready

# How long to wait for what must happen, and how long to watch for what must not.
TIMEOUT, QUIET = 10, 0.1
# More than any stack's buffers hold.
TOO_MUCH = 16 << 20

CLOCK_MONOTONIC_COARSE = 6
SIOCATMARK, SIOCOUTQNSD = 0x8905, 0x894B
SO_ATTACH_FILTER, SO_DETACH_FILTER, SO_TIMESTAMP, SO_SNDBUFFORCE, SO_PEEK_OFF = 26, 27, 29, 32, 42
EVERY_EVENT = select.POLLIN | select.POLLPRI | select.POLLOUT | select.POLLRDHUP

State = IntEnum(
    "State",
    "ESTABLISHED SYN_SENT SYN_RECV FIN_WAIT1 FIN_WAIT2 TIME_WAIT CLOSE CLOSE_WAIT LAST_ACK LISTEN "
    "CLOSING",
)
TcpInfo = namedtuple("TcpInfo", "state unacked sacked bytes_acked bytes_received bytes_sent")
TCP_INFO_LAYOUT = struct.Struct("=B23xII88xQQ64xQ")


def tcp_info(sock):
    raw = sock.getsockopt(IPPROTO_TCP, socket.TCP_INFO, TCP_INFO_LAYOUT.size)
    return TcpInfo(*TCP_INFO_LAYOUT.unpack(raw))


def state(sock):
    return State(tcp_info(sock).state)


def ioctl_int(sock, request):
    return struct.unpack("i", fcntl.ioctl(sock, request, bytes(4)))[0]


def unread(sock):
    return ioctl_int(sock, termios.FIONREAD)


def unacknowledged(sock):
    return ioctl_int(sock, termios.TIOCOUTQ)


def unsent(sock):
    return ioctl_int(sock, SIOCOUTQNSD)


def at_mark(sock):
    return bool(ioctl_int(sock, SIOCATMARK))


def events(sock):
    return ready(sock, EVERY_EVENT, 0)


def take_error(sock):
    return sock.getsockopt(SOL_SOCKET, socket.SO_ERROR)


def listed_sockets():
    """The states in /proc/net/tcp, by local and remote port."""
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return {
        (int(local[-4:], 16), int(remote[-4:], 16)): State(int(code, 16))
        for _, local, remote, code, *_ in rows
    }


def eventually(probe, expected=True, timeout=TIMEOUT):
    """Waits until `probe()` gives `expected`."""
    deadline, pause = time.monotonic() + timeout, 0.001
    while (found := probe()) != expected:
        assert time.monotonic() < deadline, f"{found!r} never became {expected!r}"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


def await_unread(sock, count):
    eventually(lambda: unread(sock), count)


def await_acknowledgements(*socks):
    eventually(lambda: sum(map(unacknowledged, socks)), 0)


def await_state(sock, expected):
    eventually(lambda: state(sock), expected)


def await_events(sock, expected):
    eventually(lambda: events(sock), expected)


def pattern(length, seed=0):
    return random.Random(seed).randbytes(length)


def fill(sock):
    """Writes without blocking until the socket stays full; returns what was written."""
    sock.setblocking(False)
    rng, sent = random.Random(1), bytearray()
    while ready(sock, select.POLLOUT, 0.3):
        try:
            while True:
                chunk = rng.randbytes(30011)
                sent += chunk[: sock.send(chunk)]
        except BlockingIOError:
            pass
    return bytes(sent)


def set_timeout(sock, option, seconds):
    sock.setsockopt(SOL_SOCKET, option, struct.pack("ll", *divmod(int(seconds * 1e6), 10**6)))


def set_linger(sock, seconds):
    sock.setsockopt(SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, seconds))


def abort(sock):
    set_linger(sock, 0)
    sock.close()


def attach_filter(sock, keep):
    """The socket gets the first `keep` bytes of each packet."""
    give = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, keep))
    sock.setsockopt(SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(give)))


def drop_incoming(sock):
    """Drops every packet for this socket, as if its host had gone."""
    attach_filter(sock, 0)


def stop_dropping(sock):
    sock.setsockopt(SOL_SOCKET, SO_DETACH_FILTER, 0)


@contextmanager
def sysctl(name, value):
    path = Path("/proc/sys", *name.split("."))
    before = path.read_text()
    path.write_text(str(value))
    try:
        yield
    finally:
        path.write_text(before)


@contextmanager
def lasting_at_least(seconds):
    # Timeouts count ticks, which fall behind the fine clock while the timekeeping CPU is stalled.
    start = time.clock_gettime(CLOCK_MONOTONIC_COARSE)
    yield
    elapsed = time.clock_gettime(CLOCK_MONOTONIC_COARSE) - start
    assert elapsed >= seconds, f"over after {elapsed:.3f} s"


def file_with(data):
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    file.write(data)
    return file


def send_part(sock, file, offset, size):
    end = offset + size
    while offset < end:
        offset += os.sendfile(sock.fileno(), file.fileno(), offset, end - offset)


def fill_buffers(sock):
    """Writes until nothing more fits, and returns how much that was."""
    total = 0
    sock.setblocking(False)
    while True:
        with suppress(BlockingIOError):
            while True:
                total += sock.send(bytes(64 << 10))
        if not select.select([], [sock], [], 0.1)[1]:
            sock.setblocking(True)
            return total


def module_uses():
    """The number of references to smc_rs, of which each of its sockets holds one."""
    return int(Path("/sys/module/smc_rs/refcnt").read_text())
