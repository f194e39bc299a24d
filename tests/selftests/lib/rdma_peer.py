"""An SMC-R peer on the far side of the mirror. It keeps to the protocol until it is told to lie."""

import itertools
import select
import struct
from typing import NamedTuple

from lib.mirror import FAR, NEAR
from lib.mock_peer import (
    ACCEPT,
    CONFIRM,
    GID,
    HEADER,
    MAC,
    PEER_ID,
    MockServer,
    decline,
    listener_for_mocks,
    message,
    mock_client,
    patched,
    receive,
    roce_v2_proposal,
)
from lib.roce import MTU_CODE, gid_of
from lib.sockets import read_exactly, ready
from lib.torture import TIMEOUT
from lib.transport import assert_carried_by
from lib.utils import eventually

FAR_GID = gid_of(FAR)
FIRST_CONTACT = OUT_OF_SYNC = 0x08
CONFIRM_LINK, ADD_LINK, DELETE_LINK, CONFIRM_RKEY, TEST_LINK, DELETE_RKEY = 1, 2, 4, 6, 7, 9
REQUEST_ADD_LINK = 5
REPLY, REJECTED, NO_EYE_CATCHER = 0x80, 0x40, 0x03
CDC, CDC_TYPE, MESSAGE_SIZE = struct.Struct("!BBHI2xHI2xHIH18x"), 0xFE, 44
DONE_WRITING, CLOSED, ABORTED = 0x80, 0x40, 0x20
BUFFER = struct.Struct("!8s16s6s3sIBIBxQx3s")
ROCE_V2_IN_ACCEPT = 51
OUR_ADDRESS, SMALLEST_RING = 0x10_0000, 16 << 10
OPTIONS_IN_PROPOSAL, BUNDLES, EVERY_EXTENSION = 58, 0x4, 0xFFFF
NAMES = itertools.count(1)


class Buffer(NamedTuple):
    """An RMBE, with the fields that an Accept or a Confirm has for it."""

    peer_id: bytes
    gid: bytes
    mac: bytes
    queue_pair: bytes
    key: int
    element: int
    token: int
    size_and_mtu: int
    address: int
    psn: bytes

    @classmethod
    def of(cls, grant):
        return cls(*BUFFER.unpack_from(grant, HEADER.size))

    @property
    def size(self):
        return SMALLEST_RING << (self.size_and_mtu >> 4)

    @property
    def start(self):
        return self.address + self.size * (self.element - 1)


class Stream:
    """The peer's end of a connection, whose other end is the program's `sock`."""

    def __init__(self, peer, ours, theirs, tcp):
        self.peer, self.ours, self.theirs, self.tcp = peer, ours, theirs, tcp
        self.sock, self.ring = None, bytearray(SMALLEST_RING)
        self.sequence = self.produced = self.consumed = self.announced = self.their_flags = 0

    def cursors(self, *, producer=None, consumer=None, flags=0, token=None):
        """The next CDC message. A cursor is (wrap, count)."""
        self.sequence += 1
        return CDC.pack(
            *(CDC_TYPE, MESSAGE_SIZE, self.sequence),
            self.theirs.token if token is None else token,
            *(producer or divmod(self.produced, self.theirs.size)),
            *(consumer or divmod(self.consumed, SMALLEST_RING)),
            flags,
        )

    def announce(self, **fields):
        self.peer.link.send(self.cursors(**fields))

    def send(self, data):
        """Sends bytes to the program. All calls together may send one ring's worth."""
        self.peer.link.write(self.theirs.start + self.produced, self.theirs.key, data)
        self.produced += len(data)
        self.announce()

    def prove(self):
        """Bytes pass each way, and RoCE carries them."""
        data = repr((self.ours.token, self.produced)).encode() * 3
        self.send(data)
        assert read_exactly(self.sock, len(data)) == data
        self.sock.sendall(data[::-1])
        start, self.consumed = self.consumed, self.consumed + len(data)
        eventually(lambda: self.announced, self.consumed, TIMEOUT)
        assert self.ring[start : self.consumed] == data[::-1]
        assert_carried_by(self.sock, "r")

    def close(self):
        """Closes in good order, so that the module may use its RMBE again."""
        self.announce(flags=DONE_WRITING | CLOSED)
        assert self.sock.recv(1) == b""
        self.sock.close()
        eventually(lambda: self.their_flags & CLOSED, CLOSED, TIMEOUT)
        self.tcp.close()
        self.peer.settle()


class Peer:
    """One link group. As a client it may speak version 2, and offer those of the module's
    `extensions` that it names. It takes part in none of them by itself.
    """

    def __init__(self, net, adapter, *, serves=False, version=1, extensions=0):
        self.net, self.serves, self.version = net, serves, version
        self.id = b"peer%4d" % next(NAMES)
        self.link = adapter.new_queue_pair(self.hear)
        self.streams, self.is_confirmed, self.has_said_goodbye = {}, False, False
        self.rejected_links = 0
        self.listener = None if serves else listener_for_mocks(net)
        self.proposal = roce_v2_proposal(FAR[:-1] + "0").replace(GID, FAR_GID)
        if version == 2:
            self.proposal = self.borrowed_proposal(extensions)
        self.proposal = patched(self.proposal, HEADER.size, self.id)

    def borrowed_proposal(self, extensions):
        source = MockServer(self.net)
        source.mock.sendall(decline())
        assert source.connect_result() == 0
        proposal = source.proposal.replace(gid_of(NEAR), FAR_GID)
        proposal = patched(proposal, HEADER.size + len(PEER_ID + GID), MAC)
        offered = int.from_bytes(proposal[OPTIONS_IN_PROPOSAL:][:2]) & extensions
        return patched(proposal, OPTIONS_IN_PROPOSAL, offered.to_bytes(2))

    def llc(self, kind, flags=0, body=b""):
        head = [kind, MESSAGE_SIZE, 0] if self.version == 1 else [0x20 | kind, 0, MESSAGE_SIZE]
        return (bytes([*head, flags]) + body).ljust(MESSAGE_SIZE, b"\0")

    def confirm_link(self, flags):
        body = MAC + FAR_GID + self.link.number.to_bytes(3) + b"\1name\2\xff"
        self.link.send(self.llc(CONFIRM_LINK, flags | NO_EYE_CATCHER, body))

    def hear(self, received):
        if received[0] == CDC_TYPE:
            _, _, _, token, wrap, count, _, _, flags = CDC.unpack_from(received)
            if stream := self.streams.get(token):
                stream.announced, stream.their_flags = wrap * SMALLEST_RING + count, flags
            return
        kind, flags, body = received[0] & 0x0F, received[3], received[4:MESSAGE_SIZE]
        self.is_confirmed |= kind == CONFIRM_LINK
        self.has_said_goodbye |= kind == DELETE_LINK
        if flags & REPLY:
            return
        if kind == CONFIRM_LINK:
            self.confirm_link(REPLY)
        elif kind == ADD_LINK:
            self.link.send(self.llc(kind, REPLY | REJECTED, body))
            self.rejected_links += 1
        elif kind in (CONFIRM_RKEY, TEST_LINK, DELETE_RKEY):
            self.link.send(self.llc(kind, REPLY, body))

    def settle(self):
        """Waits until all that this peer has sent is acknowledged, or something is refused."""
        eventually(self.link.is_settled, timeout=TIMEOUT)

    def new_buffer(self):
        name, link = next(NAMES), self.link
        port = self.id, FAR_GID, MAC, link.number.to_bytes(3)
        return Buffer(*port, name, 1, name, MTU_CODE, OUR_ADDRESS, link.first_psn.to_bytes(3))

    def meet(self, ours, grant, tcp):
        stream = self.streams[ours.token] = Stream(self, ours, Buffer.of(grant), tcp)
        self.link.regions[ours.key] = OUR_ADDRESS, stream.ring
        if self.link.theirs is None:
            self.link.connect(*map(int.from_bytes, (stream.theirs.queue_pair, stream.theirs.psn)))
        return stream

    def open(self, **lies):
        """A new connection. `lies` replace fields of the buffer that it names."""
        stream = (self.accept if self.serves else self.connect)(self.new_buffer(), lies)
        stream.sock.settimeout(TIMEOUT)
        return stream

    def propose(self, source=FAR):
        tcp = mock_client(self.listener, source)
        tcp.sendall(self.proposal)
        return tcp, receive(tcp, ACCEPT)

    def claim_to_have_lost_the_group(self, *, truly):
        """Declines as out of sync. That takes only TCP, so anyone who knows the peer ID can."""
        tcp, _ = self.propose()
        self.link.is_deaf = truly
        tcp.sendall(patched(decline(1), 7, bytes([0x10 | OUT_OF_SYNC])))
        self.listener.accept()[0].close()
        tcp.close()

    def confirm(self, accept, buffer):
        """Sends a Confirm that repeats the Accept's parameters."""
        body = BUFFER.pack(*buffer) + accept[HEADER.size + BUFFER.size : -4]
        if self.version == 2 and accept[7] & FIRST_CONTACT:
            body += b"\1\0\0\0" + FAR_GID
        return patched(message(CONFIRM, self.version, body), 7, accept[7:8])

    def connect(self, ours, lies):
        tcp, accept = self.propose()
        stream = self.meet(ours, accept, tcp)
        tcp.sendall(self.confirm(accept, ours._replace(**lies)))
        assert ready(self.listener, select.POLLIN, TIMEOUT)
        stream.sock = self.listener.accept()[0]
        return stream

    def grant(self, buffer):
        flags = 0x10 if self.is_confirmed else 0x10 | FIRST_CONTACT
        accept = patched(message(ACCEPT, 1, BUFFER.pack(*buffer)), 7, bytes([flags]))
        return patched(accept, ROCE_V2_IN_ACCEPT, b"\1")

    def accept(self, ours, lies):
        server = MockServer(self.net)
        server.mock.sendall(self.grant(ours._replace(**lies)))
        stream = self.meet(ours, receive(server.mock, CONFIRM), server.mock)
        if not self.is_confirmed:
            self.confirm_link(0)
        assert server.connect_result(TIMEOUT) == 0
        # The adapter acknowledges the reply before it hands it over, and the next `grant` needs it.
        eventually(lambda: self.is_confirmed, timeout=TIMEOUT)
        stream.sock = server.client
        return stream

    def vanish(self):
        self.link.adapter.forget(self.link)
        for stream in self.streams.values():
            for sock in filter(None, (stream.sock, stream.tcp)):
                sock.close()
        if self.listener:
            self.listener.close()
