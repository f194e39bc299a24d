"""Connections between two guests in each state that a return to TCP has to preserve."""

import hashlib
import socket

from lib.peer_guest import IS_SERVER, STREAM_BYTES
from lib.sockets import read_exactly, read_to_end, tcp_data_segments
from lib.streams import exchange, receive_stream, send_stream
from lib.traffic import Load
from lib.transport import assert_carried_by
from lib.utils import await_unread, eventually, fill, pattern, unsent

TAIL = pattern(5000)


def digest(data):
    return hashlib.sha256(data).hexdigest()


def ours_first(pair):
    return pair[::-1] if IS_SERVER else pair


class EveryState:
    """One connection is idle, and two are busy both ways. Each guest has also half closed one, and
    has closed one that still has bytes to send. Nobody has read from those four yet.
    """

    def __init__(self, session):
        socks = session.connect(1) + session.connect(6)
        for sock in socks:
            assert_carried_by(sock, "r")
        self.idle, busy = socks[0], socks[1:3]
        self.shut, self.shut_by_peer = ours_first(socks[3:5])
        closed, self.closed_by_peer = ours_first(socks[5:7])
        self.open = [sock for sock in socks if sock is not closed]
        session.swap()

        self.shut.sendall(TAIL)
        self.shut.shutdown(socket.SHUT_WR)
        await_unread(self.shut_by_peer, len(TAIL))
        last_words = fill(closed)
        assert unsent(closed)
        closed.close()
        self.peers_last_words = session.swap(digest(last_words))
        self.load = Load(busy)
        self.load.await_progress()
        for sock in self.open:
            assert_carried_by(sock, "r")

    def assert_go_on_over_tcp(self, control):
        """Ends every stream, and compares all of its bytes."""
        before = tcp_data_segments()
        self.load.await_progress()
        # That progress may have come from TCP's receive queue alone.
        eventually(lambda: tcp_data_segments() - before > 10, timeout=40)
        control.swap()
        sent, received = self.load.stop()
        assert control.swap(sent) == received

        assert digest(read_to_end(self.closed_by_peer)) == self.peers_last_words
        assert read_exactly(self.shut_by_peer, len(TAIL)) == TAIL
        assert self.shut_by_peer.recv(1) == b""
        send_stream(self.shut_by_peer, 0, len(TAIL))
        self.shut_by_peer.close()
        receive_stream(self.shut, len(TAIL))
        assert self.shut.recv(1) == b""
        exchange([self.idle], STREAM_BYTES)
        control.swap()
        for sock in self.open:
            sock.close()
