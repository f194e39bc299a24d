"""Features that only TCP can give a connection: MD5 signatures, kernel TLS and others."""

import socket
import struct
from socket import IPPROTO_TCP

from lib.sockets import read_exactly
from lib.utils import pattern

TCP_REPAIR, TCP_REPAIR_QUEUE, TCP_QUEUE_SEQ, TCP_ULP, TCP_TX_DELAY = 19, 20, 21, 31, 37
RECEIVE_QUEUE, SEND_QUEUE = 1, 2
SO_TIMESTAMPING, SO_MAX_PACING_RATE = 37, 47
# These are SOF_TIMESTAMPING_TX_SOFTWARE, _SOFTWARE and _OPT_TSONLY.
STAMP_SENDS = 0x2 | 0x10 | 0x800

SOL_TLS, TLS_TX, TLS_RX = 282, 1, 2
# TLS 1.2 with AES-GCM-128, and then its IV, key, salt and sequence number.
TLS_KEYS = struct.pack("HH", 0x0303, 51) + pattern(36)


def sign(sock, peer):
    """Gives the socket an MD5 key for `peer`, as a struct tcp_md5sig."""
    address = struct.pack("H2x4s120x", socket.AF_INET, socket.inet_aton(peer))
    sock.setsockopt(IPPROTO_TCP, socket.TCP_MD5SIG, address + struct.pack("2xH4x80s", 3, b"key"))


def attach_tls(sock):
    sock.setsockopt(IPPROTO_TCP, TCP_ULP, b"tls")


def assert_tls_works(client, server):
    """Sends an encrypted record. Both ends must have the TLS layer, and no keys yet."""
    client.setsockopt(SOL_TLS, TLS_TX, TLS_KEYS)
    client.sendall(b"secret")
    record = server.recv(5, socket.MSG_PEEK | socket.MSG_WAITALL)
    assert record.startswith(b"\x17\x03\x03")
    server.setsockopt(SOL_TLS, TLS_RX, TLS_KEYS)
    assert read_exactly(server, 6) == b"secret"
