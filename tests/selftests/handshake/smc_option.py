#!/usr/bin/env python3
"""The SMC option of SYN and SYN-ACK, as a peer behind a TUN device sees it.

The kernel's own handling is the oracle: every case but those named `own` passes with it too.
"""

import fcntl
import os
import select
import socket
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

from lib.cases import needs
from lib.harness import main
from lib.mirror import IFF_NO_PI, SMC_OPTION, TUNSETIFF, checksum
from lib.netlink import number
from lib.smc_info import Reason, assert_reason
from lib.smc_netlink import OURS, SYSTEM, nests
from lib.sockets import ready, smc_transport
from lib.sysctls import ip
from lib.topology import Host
from lib.transport import assert_carried_by
from lib.utils import eventually

IFF_TUN, SYN, ACK = 0x0001, 0x02, 0x10
KERNEL_SMC_OPTION = 0x4
# Each pair has our address and the peer's.
IPV4, IPV6 = ("198.51.100.1", "198.51.100.2"), ("2001:db8::1", "2001:db8::2")
OPTION = SMC_OPTION[2:]
# Linux's own: the segment size, SACK, timestamps and the window scale.
USUAL = bytes.fromhex("020405b4 0402 080a 00000001 00000000 01 030307")
PROPOSAL = bytes.fromhex("e2d4c3d9 01")
PEER_SEQUENCE = 1000


class Segment(NamedTuple):
    source: int
    port: int
    sequence: int
    flags: int
    options: bytes
    data: bytes


class Wire:
    """A TUN device in a namespace of its own. It has no offloads, so checksums are complete."""

    def __init__(self, addresses=IPV4):
        os.unshare(os.CLONE_NEWNET)
        self.near, self.far = addresses
        self.family = socket.AF_INET6 if addresses == IPV6 else socket.AF_INET
        self.packed = [socket.inet_pton(self.family, address) for address in addresses]
        self.tun = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(self.tun, TUNSETIFF, struct.pack("16sH22x", b"wire", IFF_TUN | IFF_NO_PI))
        length = "64 nodad" if addresses == IPV6 else "24"
        ip("link set lo up", "link set wire up", f"address add {self.near}/{length} dev wire")
        # Even without duplicate detection, a worker makes an IPv6 address local.
        route = ["ip", "route", "get", self.near]
        eventually(lambda: subprocess.check_output(route).startswith(b"local"))

    def tcp_checksum(self, tcp):
        return checksum(b"".join(self.packed) + struct.pack("!HH", 6, len(tcp)) + tcp)

    def send(self, source, port, flags, options=b"", *, acknowledged=0, data=b""):
        sequence = PEER_SEQUENCE + (not flags & SYN)
        offset = (20 + len(options)) << 2
        fields = source, port, sequence, acknowledged % (1 << 32), offset, flags, 65535
        tcp = bytearray(struct.pack("!HHIIBBH4x", *fields) + options + data)
        tcp[16:18] = self.tcp_checksum(tcp)
        near, far = self.packed
        if self.family == socket.AF_INET6:
            header = struct.pack("!IHBB", 6 << 28, len(tcp), 6, 64) + far + near
        else:
            header = bytearray(struct.pack("!BxH4xBB2x", 0x45, 20 + len(tcp), 64, 6) + far + near)
            header[10:12] = checksum(header)
        os.write(self.tun, header + tcp)

    def receive(self, wanted):
        while True:
            assert ready(self.tun, select.POLLIN), "no segment came"
            packet = os.read(self.tun, 1 << 16)
            if packet[0] >> 4 == 4 and packet[9] == 6:
                assert checksum(packet[:20]) == bytes(2)
                tcp, length = packet[20:], int.from_bytes(packet[2:4]) - 20
            elif packet[0] >> 4 == 6 and packet[6] == 6:
                tcp, length = packet[40:], int.from_bytes(packet[4:6])
            else:
                continue
            assert len(tcp) == length and self.tcp_checksum(tcp) == bytes(2), packet.hex()
            source, port, sequence, offset, flags = struct.unpack_from("!HHI4xBB", tcp)
            end = offset >> 4 << 2
            segment = Segment(source, port, sequence, flags, tcp[20:end], tcp[end:])
            if wanted(segment):
                return segment

    def syn(self):
        return self.receive(lambda segment: segment.flags & SYN)

    def syn_ack(self, source, port, options, flags=SYN):
        self.send(source, port, flags, options)
        return self.receive(lambda segment: segment.flags & SYN and segment.port == source)

    def connect(self, sock, prefix=""):
        sock.setblocking(False)
        sock.connect_ex((prefix + self.far, 80))
        return self.syn()

    def listen(self, sock):
        sock.bind(("", 80))
        sock.listen(128)
        return sock


def set_sysctl(name, value):
    Path("/proc/sys/net/ipv4", name).write_text(str(value))


def each_family():
    """The addresses, the socket's family, and what makes an address mapped."""
    yield Wire(IPV4), socket.AF_INET, ""
    yield Wire(IPV6), socket.AF_INET6, ""
    yield Wire(IPV4), socket.AF_INET6, "::ffff:"


@needs(feature="own_option")
def test_own_option_is_in_use(_):
    (nest,) = nests(SYSTEM)
    assert not number(nest[OURS]) & KERNEL_SMC_OPTION


def test_syn_and_its_retransmission_offer_once_and_the_answer_starts_clc(net):
    for wire, family, prefix in each_family():
        sock = net.new(family)
        first, again = wire.connect(sock, prefix), wire.syn()
        assert first.options.count(OPTION) == again.options.count(OPTION) == 1
        wire.send(80, first.source, SYN | ACK, SMC_OPTION, acknowledged=first.sequence + 1)
        assert wire.receive(lambda segment: segment.data).data.startswith(PROPOSAL)


def test_plain_tcp_beside_an_smc_listener_has_no_option(net):
    wire = Wire()
    _offering = wire.listen(net.new())
    assert OPTION not in wire.connect(client := socket.socket()).options
    client.close()
    plain = socket.create_server(("", 81))
    assert OPTION not in wire.syn_ack(2000, plain.getsockname()[1], USUAL + SMC_OPTION).options


def test_only_the_syn_ack_that_tcp_accepts_counts(net):
    wire, sock = Wire(), net.new()
    syn = wire.connect(sock)
    wire.send(80, syn.source, SYN | ACK, SMC_OPTION, acknowledged=syn.sequence + 1000)
    wire.send(80, syn.source, SYN | ACK, acknowledged=syn.sequence + 1)
    assert ready(sock, select.POLLOUT) == select.POLLOUT
    assert_reason(sock, Reason.PEER_NOT_SMC)
    sock.send(b"plain")
    assert wire.receive(lambda segment: segment.data).data == b"plain"


def test_syn_ack_answers_each_form_of_the_syn(net):
    forms = {
        USUAL + SMC_OPTION: True,
        OPTION + b"\1\1" + USUAL: True,
        bytes.fromhex("fe08 e2d4c3d9 0000"): True,
        USUAL: False,
        b"": False,
        bytes.fromhex("fe07 e2d4c3d9 00 01"): False,
        bytes.fromhex("fe06 e2d4c3d8 0101"): False,
        b"\0\1" + OPTION: False,
        b"\x63\x08" + OPTION: False,
    }
    for wire, family, _ in each_family():
        with wire.listen(net.new(family)):
            for source, (options, is_offer) in enumerate(forms.items(), 2000):
                found = wire.syn_ack(source, 80, options).options.count(OPTION)
                assert found == is_offer, options.hex()


def test_retransmitted_syn_ack_keeps_its_answer(net):
    """Requests of both kinds take turns in the same memory."""
    wire = Wire()
    set_sysctl("tcp_invalid_ratelimit", 0)
    _listener = wire.listen(net.new())
    for source in range(2000, 2040):
        options = USUAL + SMC_OPTION * (source % 2)
        answers = [wire.syn_ack(source, 80, options) for _ in range(2)]
        assert [answer.options.count(OPTION) for answer in answers] == [source % 2] * 2
        wire.send(source, 80, flags=0x04)
    wire.syn_ack(3000, 80, SMC_OPTION)
    assert OPTION in wire.receive(lambda segment: segment.port == 3000).options


def assert_child_is_plain(wire, listener, syn_ack):
    wire.send(syn_ack.port, 80, ACK, acknowledged=syn_ack.sequence + 1, data=b"plain")
    child, _ = listener.accept()
    assert child.recv(100) == b"plain"
    assert_reason(child, Reason.PEER_NOT_SMC)


def test_syn_cookie_has_no_option(net):
    wire = Wire()
    set_sysctl("tcp_syncookies", 2)
    listener = wire.listen(net.new())
    syn_ack = wire.syn_ack(2000, 80, SMC_OPTION)
    assert OPTION not in syn_ack.options
    assert_child_is_plain(wire, listener, syn_ack)


def test_accurate_ecn_leaves_just_enough_room(net):
    wire = Wire()
    set_sysctl("tcp_ecn", 3)
    with wire.listen(net.new()):
        client = net.new()
        client.connect((wire.near, 80))
        assert_carried_by(client, smc_transport())


@needs(feature="own_option")
def test_own_option_is_written_once_in_a_vrf(net):
    """In a VRF each packet passes the hook twice."""
    wire = Wire()
    ip("link add red up type vrf table 7", "link set wire master red")
    client, listener = net.new(), net.new()
    for sock in (client, listener):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"red")
    assert wire.connect(client).options.count(OPTION) == 1
    wire.listen(listener)
    assert wire.syn_ack(2000, 80, SMC_OPTION).options.count(OPTION) == 1


def hooks(host):
    with host:
        return subprocess.check_output(["nft", "list", "hooks"], text=True).count("[smc_rs]")


@needs(kernel="stock", feature="own_option")
def test_own_hooks_are_only_where_and_while_smc_is_used(net):
    """It needs a kernel on which `nft` can list the module's hooks."""
    using, other = Host(), Host()
    with other, socket.create_server(("127.0.0.1", 0)) as plain:
        socket.create_connection(plain.getsockname()).close()
        _unused = net.new()
    with using:
        listener, client = net.new(), net.new()
    assert hooks(using) == 0
    listener.listen()
    assert (hooks(using), hooks(other)) == (2, 0)
    client.connect(("127.0.0.1", listener.getsockname()[1]))
    server, _ = listener.accept()
    assert_carried_by(server, smc_transport())
    listener.close()
    eventually(lambda: hooks(using), 0, timeout=30)
    client.sendall(b"still")
    assert server.recv(5) == b"still"


if __name__ == "__main__":
    main(globals())
