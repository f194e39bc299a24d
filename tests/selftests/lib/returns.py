"""Returns a case's connection to TCP from either end, and proves that TCP then carries it.

With `--stack tcp` there is nothing to return, so such a run shows what a case may expect.
"""

import socket
import struct
import threading
from functools import partial

from lib.cases import variants
from lib.netlink import GENERAL, attribute
from lib.smc_info import Reason, assert_returned, return_to_tcp
from lib.sockets import read_exactly
from lib.streams import at_once
from lib.utils import fill, pattern, unsent

CLIENT, SERVER = 0, 1
NETLINK_DRAIN, DRAIN_BEGIN = 128, 1
TCPI_DATA_SEGS_IN_AND_OUT = struct.Struct("=152xII")
# This is the reason that an end gives after SMC_RS_RETURN.
ASKED = Reason.RETURN_OPTION

# The case gets the sides that begin the return.
from_either_end = variants(
    {"by_client": ([CLIENT],), "by_server": ([SERVER],), "by_both": ([CLIENT, SERVER],)}
)


def return_at_once(socks):
    """Calls `return_to_tcp` on each socket at the same moment."""
    start = threading.Barrier(len(socks))

    def begin(sock):
        start.wait()
        return_to_tcp(sock)

    at_once([partial(begin, sock) for sock in socks])


def move_to_tcp(net, ends, sides):
    """Has the ends at `sides` return the connection, and waits until both ends are on TCP."""
    if not net.over_smc:
        return
    net.check_client(ends[CLIENT])
    net.check_server(ends[SERVER])
    return_at_once([ends[side] for side in sides])
    for side, sock in enumerate(ends):
        as_beginner = [ASKED] if side in sides else []
        as_peer = [Reason.RETURN_BY_PEER] if 1 - side in sides else []
        assert_returned(sock, *as_beginner, *as_peer)


def begin_drain():
    """Begins to return all of the namespace's connections, and doesn't wait for them."""
    GENERAL.dump(NETLINK_DRAIN, attribute(DRAIN_BEGIN, b""))


def data_segments(sock):
    """Returns how many segments with data TCP has received on this socket, and has sent."""
    raw = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCPI_DATA_SEGS_IN_AND_OUT.size)
    return TCPI_DATA_SEGS_IN_AND_OUT.unpack(raw)


def assert_tcp_carries(sender, receiver):
    """Sends some bytes, which must come in TCP's segments and behind no others."""
    data, (before, _) = pattern(3001, "after the return"), data_segments(receiver)
    sender.sendall(data)
    assert read_exactly(receiver, len(data)) == data
    assert data_segments(receiver)[0] > before, "the bytes bypassed TCP"


def assert_tcp_carries_both_ways(one, other):
    assert_tcp_carries(one, other)
    assert_tcp_carries(other, one)


def back_up(sock):
    """Fills a small send buffer and the peer's receive buffer, and returns what was written."""
    limit_send_buffer(sock)
    sent = fill(sock)
    sock.setblocking(True)
    assert unsent(sock)
    return sent


def limit_send_buffer(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
