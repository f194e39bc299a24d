"""What SMC_RS_INFO says of a socket, and proof that a fallback really is TCP."""

import socket
import struct
from enum import IntEnum
from typing import NamedTuple

from carrier import SMC_RS_INFO, SOL_SMC
from harness import read_exactly

INFO = struct.Struct("=III")
TCPI_BYTES_RECEIVED = struct.Struct("=128xQ")
ELASTIC_RINGS = 0x100
# An `ece_mask` with every other extension.
FIXED_RINGS = 0xFFFF & ~ELASTIC_RINGS


class Mode(IntEnum):
    R = 0
    TCP = 1
    D = 2


class Reason(IntEnum):
    MEMORY = 0x01010000
    LINK_TIMEOUT = 0x02010000
    PEER_NOT_SMC = 0x03010000
    IPSEC = 0x03020000
    NO_DEVICE = 0x03030000
    NO_RDMA_DEVICE = 0x03030002
    TYPE_MISMATCH = 0x03040000
    DIFFERENT_SUBNET = 0x03070000
    OUT_OF_SYNC = 0x04000000
    PEER_DECLINED = 0x05000000
    REGISTRATION = 0x09990003
    CLC_MALFORMED = 0x7F010000
    CLC_TIMEOUT = 0x7F020000
    TCP_CLOSED = 0x7F030000
    TOO_MANY_HANDSHAKES = 0x7F080000
    MEMORY_LIMIT = 0x7F100000


class Info(NamedTuple):
    mode: int
    reason: int = 0
    diagnosis: int = 0

    def __repr__(self):
        return f"mode {self.mode}, reason {self.reason:#x}, diagnosis {self.diagnosis:#x}"


def info(sock):
    return Info(*INFO.unpack(sock.getsockopt(SOL_SMC, SMC_RS_INFO, INFO.size)))


def extensions(sock):
    """The vendor and the options that its link group has agreed on."""
    return struct.unpack("=12xII", sock.getsockopt(SOL_SMC, SMC_RS_INFO, 20))


def assert_reason(sock, reason, diagnosis=0):
    found = info(sock)
    assert found == Info(Mode.TCP, reason, diagnosis), found


def tcp_bytes_received(sock):
    raw = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCPI_BYTES_RECEIVED.size)
    return TCPI_BYTES_RECEIVED.unpack(raw)[0]


def assert_works_over_tcp(one, other):
    """Each end reads just what the other wrote, and TCP has counted it."""
    for sender, receiver in [(one, other), (other, one)]:
        data = repr(sender.getsockname()).encode() * 200
        before = tcp_bytes_received(receiver)
        sender.sendall(data)
        assert read_exactly(receiver, len(data)) == data
        assert tcp_bytes_received(receiver) - before == len(data)


def assert_declined(decliner, peer, reason):
    assert_reason(decliner, reason)
    assert_reason(peer, Reason.PEER_DECLINED, reason)
    assert_works_over_tcp(decliner, peer)


def connected(net, listener=None, client=None):
    """A (client, server) on whatever transport they come to."""
    listener, client = listener or net.listener(), client or net.new()
    client.connect(listener.getsockname())
    return client, listener.accept()[0]
