"""What SMC_RS_INFO says of a socket, and proof that a fallback or a return really is TCP."""

import socket
import struct
from enum import IntEnum
from typing import NamedTuple

from lib.sockets import read_exactly
from lib.syscalls import set_option
from lib.transport import SMC_RS_INFO, SMC_RS_RETURN, SOL_SMC
from lib.utils import TIMEOUT, eventually

INFO = struct.Struct("=III")
TCPI_BYTES_RECEIVED = struct.Struct("=128xQ")
RETURN, ELASTIC_RINGS, LARGE_RINGS = 0x8, 0x100, 0x200
# Each of these is an `ece_mask` with all extensions but one.
NO_RETURN, FIXED_RINGS = 0xFFFF & ~RETURN, 0xFFFF & ~ELASTIC_RINGS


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
    OPTION_UNSUPPORTED = 0x03060000
    DIFFERENT_SUBNET = 0x03070000
    OUT_OF_SYNC = 0x04000000
    PEER_DECLINED = 0x05000000
    REGISTRATION = 0x09990003
    CLC_MALFORMED = 0x7F010000
    CLC_TIMEOUT = 0x7F020000
    TCP_CLOSED = 0x7F030000
    BAD_CURSOR = 0x7F040000
    LINK_LOST = 0x7F050000
    PORT_NOT_ENABLED = 0x7F060000
    FAILOVER = 0x7F070000
    TOO_MANY_HANDSHAKES = 0x7F080000
    OPTION_MIRRORED = 0x7F090000
    BAD_MARKER = 0x7F0A0000
    MEMORY_LIMIT = 0x7F100000
    OTHER_PATH = 0x7F120000
    PEER_FAILED = 0x7F130000
    SIMULTANEOUS_OPEN = 0x7F140000
    EXCLUDED = 0x7F150000
    UNLOADING = 0x7F160000
    RETURN_DRAINED = 0x7F200000
    RETURN_OPTION = 0x7F210000
    RETURN_BY_PEER = 0x7F220000
    RETURN_LINK_LOST = 0x7F230000
    RETURN_IPSEC = 0x7F240000


RETURN_REASONS = [reason for reason in Reason if reason.name.startswith("RETURN_")]


class Info(NamedTuple):
    mode: int
    reason: int = 0
    diagnosis: int = 0

    def __repr__(self):
        return f"mode {self.mode}, reason {self.reason:#x}, diagnosis {self.diagnosis:#x}"


def info(sock):
    return Info(*INFO.unpack(sock.getsockopt(SOL_SMC, SMC_RS_INFO, INFO.size)))


def extensions(sock):
    """Returns the vendor and the options that the socket's link group has agreed on."""
    return struct.unpack("=12xII", sock.getsockopt(SOL_SMC, SMC_RS_INFO, 20))


def assert_reason(sock, reason, diagnosis=0):
    found = info(sock)
    assert found == Info(Mode.TCP, reason, diagnosis), found


def return_to_tcp(sock):
    """Returns the socket's connection to TCP, and waits until this end has returned."""
    set_option(sock, SOL_SMC, SMC_RS_RETURN, 1)


def assert_returned(sock, *reasons, timeout=TIMEOUT):
    """Waits until this end has returned for one of `reasons`, or for any if none is given."""
    eventually(lambda: info(sock).mode, Mode.TCP, timeout)
    found = info(sock)
    assert found.reason in (reasons or RETURN_REASONS) and not found.diagnosis, found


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
    """Returns a (client, server), connected over whichever transport they agree on."""
    listener, client = listener or net.listener(), client or net.new()
    client.connect(listener.getsockname())
    return client, listener.accept()[0]
