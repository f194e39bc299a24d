"""The listing of SMC sockets."""

import os
import struct
from typing import NamedTuple

from lib.netlink import NETLINK_SOCK_DIAG, NLM_F_DUMP, attributes, exchange

SOCK_DIAG_BY_FAMILY, AF_SMC = 20, 43
CONNINFO, LGRINFO, SHUTDOWN, DMBINFO, FALLBACK, STREAM = 1, 2, 3, 4, 5, 256
EVERY_EXTENSION, WITH_STREAM = 0x1F, 0x80
ACTIVE, INIT, CLOSED, LISTEN, PROCESS_ABORT = 1, 2, 7, 10, 27

REQUEST = struct.Struct("=BxxB48x")
HEADER = struct.Struct("=BBBB2s2s16s16sIQIQ")


class Socket(NamedTuple):
    family: int
    state: int
    mode: int
    shutdown: int
    port: bytes
    peer_port: bytes
    address: bytes
    peer_address: bytes
    interface: int
    cookie: int
    user: int
    inode: int
    attributes: dict


def request(extensions=0, flags=NLM_F_DUMP):
    body = REQUEST.pack(AF_SMC, extensions)
    return exchange(NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, body, flags)


def sockets(extensions=0):
    return [
        Socket(*HEADER.unpack_from(reply), attributes(reply[HEADER.size :]))
        for _, reply in request(extensions)
    ]


def inode(sock):
    return os.fstat(sock.fileno()).st_ino


def listed(sock, extensions=EVERY_EXTENSION):
    (found,) = (entry for entry in sockets(extensions) if entry.inode == inode(sock))
    return found
