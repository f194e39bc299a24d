"""The far side of the mirror as a RoCEv2 adapter, whose queue pairs send whatever they are told."""

import contextlib
import itertools
import os
import select
import socket
import struct
import threading
import time
import zlib

from lib.capture import ETH_P_ALL, SO_RCVBUFFORCE
from lib.links import rdma
from lib.mirror import DEVICE, FAR, IP_START, NEAR, checksum
from lib.mock_peer import MAC
from lib.sockets import ready

PORT, MTU, MTU_CODE = 4791, 1024, 3
SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY, SEND_WITH_IMMEDIATE = 0, 1, 2, 4, 5
WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY, WRITE_WITH_IMMEDIATE = 6, 7, 8, 10, 11
READ, READ_RESPONSES, ACKNOWLEDGE, FETCH_AND_ADD = 12, range(13, 17), 17, 20
SEND_AND_INVALIDATE = 23
ACK, SEQUENCE_ERROR, ACCESS_ERROR = 0x1F, 0x60, 0x62
TRANSPORT_HEADER, TARGET = struct.Struct("!BBHII"), struct.Struct("!QII")
IP_HEADER, UDP_HEADER = struct.Struct("!BBHHHBBH4s4s"), struct.Struct("!HHHH")
WANTS_ACK, LOW_24 = 1 << 31, 0xFF_FFFF
RESEND_SECONDS = 0.2


def gid_of(address):
    return bytes(10) + b"\xff\xff" + socket.inet_aton(address)


def datagram(opcode, queue_pair, psn, body):
    """Builds a packet from FAR to NEAR. Its CRC takes the fields that routers change as ones."""
    padding = -len(body) % 4
    body += bytes(padding)
    length = UDP_HEADER.size + TRANSPORT_HEADER.size + len(body) + 4
    addresses = socket.inet_aton(FAR), socket.inet_aton(NEAR)

    def headers(service, hops, ip_sum, udp_sum, reserved):
        total, udp = IP_HEADER.size + length, socket.IPPROTO_UDP
        return (
            IP_HEADER.pack(0x45, service, total, 0, 0x4000, hops, udp, ip_sum, *addresses)
            + UDP_HEADER.pack(0xC000, PORT, length, udp_sum)
            + TRANSPORT_HEADER.pack(opcode, padding << 4, 0xFFFF, reserved << 24 | queue_pair, psn)
        )

    crc = zlib.crc32(b"\xff" * 8 + headers(0xFF, 0xFF, 0xFFFF, 0xFFFF, 0xFF) + body)
    ip_sum = int.from_bytes(checksum(headers(0, 64, 0, 0, 0)[: IP_HEADER.size]))
    return headers(0, 64, ip_sum, 0, 0) + body + crc.to_bytes(4, "little")


class QueuePair:
    """`take_message` gets each send. Writes land in `regions`, an (address, bytes) by key."""

    def __init__(self, adapter, number, take_message):
        self.adapter, self.number, self.take_message = adapter, number, take_message
        self.theirs = self.expected = None
        self.psn = self.first_psn = 1
        self.regions, self.unacknowledged, self.sent_at = {}, [], 0
        self.message, self.target = b"", None
        # The syndrome with which the other end has failed, and whether we have failed one of its.
        self.refusal, self.has_refused = None, False
        self.is_deaf, self.bytes_read = False, b""
        self.answers_to_lose = 0

    def connect(self, theirs, their_psn):
        self.theirs, self.expected = theirs, their_psn

    def post(self, opcode, body):
        with self.adapter.lock:
            packet = datagram(opcode, self.theirs, WANTS_ACK | self.psn, body)
            self.unacknowledged.append((self.psn, packet))
            self.psn, self.sent_at = self.psn + 1, time.monotonic()
            self.adapter.transmit(packet)

    def send(self, message):
        pieces = [message[at : at + MTU] for at in range(0, len(message), MTU)]
        if len(pieces) < 2:
            return self.post(SEND_ONLY, message)
        opcodes = [SEND_FIRST, *[SEND_MIDDLE] * (len(pieces) - 2), SEND_LAST]
        with self.adapter.lock:
            for opcode, piece in zip(opcodes, pieces, strict=True):
                self.post(opcode, piece)

    def write(self, address, key, data):
        for at in range(0, len(data), MTU):
            piece = data[at : at + MTU]
            self.post(WRITE_ONLY, TARGET.pack(address + at, key, len(piece)) + piece)

    def is_settled(self):
        return self.refusal is not None or not self.unacknowledged

    def resend_if_late(self):
        if not self.is_settled() and time.monotonic() - self.sent_at > RESEND_SECONDS:
            self.sent_at = time.monotonic()
            for _, packet in self.unacknowledged[:16]:
                self.adapter.transmit(packet)

    def hear(self, opcode, psn, body):
        if opcode == ACKNOWLEDGE:
            self.hear_answer(psn & LOW_24, body[0])
        elif opcode in READ_RESPONSES:
            self.bytes_read += body
        elif not self.is_deaf and not self.has_refused and self.expected is not None:
            self.hear_request(opcode, psn, body)

    def hear_answer(self, psn, syndrome):
        first_missing = psn + (syndrome <= ACK)
        self.unacknowledged = [it for it in self.unacknowledged if it[0] >= first_missing]
        if syndrome > SEQUENCE_ERROR:
            self.refusal = syndrome

    def answer(self, psn, syndrome):
        if self.answers_to_lose:
            self.answers_to_lose -= 1
            return
        body = bytes([syndrome, 0, 0, 0])
        self.adapter.transmit(datagram(ACKNOWLEDGE, self.theirs, psn & LOW_24, body))

    def hear_request(self, opcode, psn, body):
        if psn & LOW_24 != self.expected:
            return self.answer(self.expected - 1, ACK)
        if opcode in (WRITE_FIRST, WRITE_ONLY):
            self.target, body = TARGET.unpack_from(body)[:2], body[TARGET.size :]
        if opcode >= WRITE_FIRST and not self.store(body):
            self.has_refused = True
            return self.answer(psn, ACCESS_ERROR)
        self.expected = (self.expected + 1) & LOW_24
        if psn & WANTS_ACK:
            self.answer(psn, ACK)
        if opcode < WRITE_FIRST:
            self.message += body
        if opcode in (SEND_LAST, SEND_ONLY):
            message, self.message = self.message, b""
            self.take_message(message)

    def store(self, data):
        address, key = self.target
        start, memory = self.regions.get(key, (0, b""))
        if not start <= address <= start + len(memory) - len(data):
            return False
        memory[address - start : address - start + len(data)] = data
        self.target = address + len(data), key
        return True


class Adapter:
    """A mock adapter. A thread answers for its queue pairs, so a case may block meanwhile."""

    def __init__(self, tap):
        self.tap, self.lock = tap, threading.RLock()
        self.queue_pairs, self.numbers = {}, itertools.count(0x100)
        self.wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        self.wire.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
        self.wire.bind((DEVICE, ETH_P_ALL))
        self.ethernet = self.wire.getsockname()[4] + MAC + b"\x08\x00"
        threading.Thread(target=self.listen, daemon=True).start()

    def new_queue_pair(self, take_message):
        with self.lock:
            made = QueuePair(self, next(self.numbers), take_message)
            self.queue_pairs[made.number] = made
        return made

    def forget(self, queue_pair):
        with self.lock:
            del self.queue_pairs[queue_pair.number]

    def transmit(self, packet):
        os.write(self.tap, self.ethernet + packet)

    def listen(self):
        while True:
            frame = self.wire.recv(2048) if ready(self.wire, select.POLLIN, RESEND_SECONDS) else b""
            with self.lock:
                self.deliver(frame[IP_START:])
                for queue_pair in self.queue_pairs.values():
                    queue_pair.resend_if_late()

    def deliver(self, packet):
        if packet[9:10] != bytes([socket.IPPROTO_UDP]) or packet[16:20] != socket.inet_aton(FAR):
            return
        packet = packet[IP_HEADER.size + UDP_HEADER.size :]
        opcode, flags, _, number, psn = TRANSPORT_HEADER.unpack_from(packet)
        if queue_pair := self.queue_pairs.get(number & LOW_24):
            queue_pair.hear(opcode, psn, packet[TRANSPORT_HEADER.size : -4 - (flags >> 4 & 3)])


@contextlib.contextmanager
def port_on_the_mirror():
    """Adds soft-RoCE on the mirror's near side. Its link groups end with the block."""
    rdma("link", "add", "rxe_mirror", "type", "rxe", "netdev", DEVICE)
    try:
        yield
    finally:
        rdma("link", "delete", "rxe_mirror")
