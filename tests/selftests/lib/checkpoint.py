"""Dumps an established TCP socket and makes it again, with TCP_REPAIR, as CRIU does.

Debian's CRIU 4.1.1 dumps no TCP socket on the lab's kernels, even without the module. It reads
SO_PASSCRED and SO_PASSSEC, which these kernels refuse on such a socket.
"""

import socket
import struct
from socket import IPPROTO_TCP, SOL_SOCKET
from typing import NamedTuple

from lib.capture import SO_RCVBUFFORCE
from lib.tcp_features import RECEIVE_QUEUE, SEND_QUEUE, TCP_QUEUE_SEQ, TCP_REPAIR, TCP_REPAIR_QUEUE
from lib.utils import SO_SNDBUFFORCE, unacknowledged, unread, unsent

TCP_REPAIR_OPTIONS, TCP_TIMESTAMP, TCP_REPAIR_WINDOW = 22, 24, 29
OPTION_MSS, OPTION_WINDOW_SCALE, OPTION_SACK, OPTION_TIMESTAMPS = 2, 3, 4, 8
TCPI_SCALES = struct.Struct("=6xB")
WINDOW_SIZE, ROOM = 20, 4 << 20


class Queue(NamedTuple):
    first_sequence_number: int
    data: bytes


class Checkpoint(NamedTuple):
    address: tuple
    peer: tuple
    receive_queue: Queue
    send_queue: Queue
    unsent: int
    options: dict
    timestamp: bytes
    window: bytes


def set_repair(sock, is_on):
    sock.setsockopt(IPPROTO_TCP, TCP_REPAIR, is_on)


def select_queue(sock, queue):
    sock.setsockopt(IPPROTO_TCP, TCP_REPAIR_QUEUE, queue)


def dump_queue(sock, queue, length):
    select_queue(sock, queue)
    data = sock.recv(length + 1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    assert len(data) == length, f"queue {queue} has {len(data)} bytes, and reports {length}"
    return Queue((sock.getsockopt(IPPROTO_TCP, TCP_QUEUE_SEQ) - length) % (1 << 32), data)


def dump(sock):
    """The socket must be in repair mode, get no packets, and have bytes in both queues."""
    (scales,) = TCPI_SCALES.unpack(sock.getsockopt(IPPROTO_TCP, socket.TCP_INFO, TCPI_SCALES.size))
    return Checkpoint(
        address=sock.getsockname(),
        peer=sock.getpeername(),
        receive_queue=dump_queue(sock, RECEIVE_QUEUE, unread(sock)),
        send_queue=dump_queue(sock, SEND_QUEUE, unacknowledged(sock)),
        unsent=unsent(sock),
        # Two Linux ends agree on all of these options by default.
        options={
            OPTION_MSS: sock.getsockopt(IPPROTO_TCP, socket.TCP_MAXSEG),
            OPTION_WINDOW_SCALE: scales & 0xF | scales >> 4 << 16,
            OPTION_SACK: 0,
            OPTION_TIMESTAMPS: 0,
        },
        timestamp=sock.getsockopt(IPPROTO_TCP, TCP_TIMESTAMP, 4),
        window=sock.getsockopt(IPPROTO_TCP, TCP_REPAIR_WINDOW, WINDOW_SIZE),
    )


def restore(sock, saved):
    """Makes a new socket go on where the dumped one has stopped."""
    set_repair(sock, True)
    for option in (SO_RCVBUFFORCE, SO_SNDBUFFORCE):
        sock.setsockopt(SOL_SOCKET, option, ROOM)
    for kind, queue in [(RECEIVE_QUEUE, saved.receive_queue), (SEND_QUEUE, saved.send_queue)]:
        select_queue(sock, kind)
        sock.setsockopt(IPPROTO_TCP, TCP_QUEUE_SEQ, struct.pack("I", queue.first_sequence_number))
    sock.bind(saved.address)
    sock.connect(saved.peer)
    options = b"".join(struct.pack("II", *option) for option in saved.options.items())
    sock.setsockopt(IPPROTO_TCP, TCP_REPAIR_OPTIONS, options)
    sock.setsockopt(IPPROTO_TCP, TCP_TIMESTAMP, saved.timestamp)
    select_queue(sock, RECEIVE_QUEUE)
    sock.sendall(saved.receive_queue.data)
    # What is written in repair mode counts as sent already.
    in_flight = len(saved.send_queue.data) - saved.unsent
    select_queue(sock, SEND_QUEUE)
    sock.sendall(saved.send_queue.data[:in_flight])
    sock.setsockopt(IPPROTO_TCP, TCP_REPAIR_WINDOW, saved.window)
    set_repair(sock, False)
    sock.sendall(saved.send_queue.data[in_flight:])
