#!/usr/bin/env python3
"""Checksummed streams between two guests over soft-RoCE. Runs in both, under `scripts/vm --peer`.

It is the interoperation matrix: either guest may have either module. A case shares the link
group of those before it, unless it loads the modules again.
"""

import errno
import os
import select
import socket
import struct

import sysctls
from carrier import assert_carried_by
from fallback import XFRM_POLICY_OUT, with_policy
from harness import in_child, main, read_exactly, read_to_end, ready
from links import bytes_sent, links, memory_regions, queue_pairs
from meeting import HOST, IS_RS, IS_SERVER, PEER, STREAM_BYTES, Meeting, address_on, reload_module
from outcome import Reason, assert_reason, extensions, tcp_bytes_received
from probes import eventually
from streams import exchange

BOTH_LINKS = ["rxe0", "rxe1"]
ALL_EXTENSIONS = (0x025253, 0x107)
TAIL = bytes(range(251)) * 120


def assert_reset(sock):
    """The C module's `recv` would give an end of stream."""
    assert ready(sock, select.POLLERR, 20) & select.POLLERR
    assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNRESET


def test_one_link_and_sixteen_connections_are_negotiated(net):
    """Each end lowers one limit."""
    reload_module(7089)
    limit = {"smcr_max_conns_per_lgr": 16} if IS_SERVER else {"smcr_max_links_per_lgr": 1}
    with sysctls.changed(**limit):
        meeting = Meeting(net, 7080)
        socks = [sock for _ in range(17) for sock in meeting.connect(1)]
        meeting.stream(socks, 1000)
        meeting.await_links("rxe0", "rxe0")
        assert sorted(link.connections for link in links()) == [1, 16]
        meeting.close(socks)


def test_idle_routed_links_are_tested_and_shed_their_buffers(net):
    """Each guest is the other's router, to a subnet of its own. Only the server tests the links."""
    reload_module(7099)
    ours, theirs = (2, 1) if IS_SERVER else (1, 2)
    meeting = Meeting(net, 7090, peer=f"10.{theirs}.0.1")
    sysctls.ip(
        # The C module takes a card's first address, whatever the connection's is.
        "address flush dev eth1",
        f"address add 10.{ours}.0.1/24 dev eth1",
        f"route add 10.{theirs}.0.0/24 via {meeting.peer} dev eth1 onlink",
    )
    with sysctls.changed(smcr_testlink_time=int(IS_SERVER), smcr_max_links_per_lgr=1):
        meeting.swap()
        socks = meeting.connect(1)
    closed = meeting.connect(2)
    meeting.stream(socks + closed)
    meeting.close(closed)
    before, sent = links(), bytes_sent("eth1")
    # A probe and the acknowledgement of its answer take 164 bytes.
    eventually(lambda: bytes_sent("eth1") - sent > 500, patience=20)
    if IS_RS:
        eventually(memory_regions, 1, patience=20)
    meeting.swap()
    assert [link.uid for link in links()] == [link.uid for link in before]
    socks += meeting.connect(2)
    meeting.stream(socks)
    meeting.close(socks)
    eventually(lambda: [link.connections for link in links()], [0])
    meeting.swap()
    sysctls.ip("address flush dev eth1", f"address add {address_on(1, HOST)}/24 dev eth1")


def test_first_contact_by_several_connections_at_once(net):
    reload_module(7009)
    assert not queue_pairs()
    meeting = Meeting(net, 7000)
    socks = meeting.connect(6)
    meeting.stream(socks)
    meeting.await_links(*BOTH_LINKS)
    if IS_RS:
        assert {extensions(sock) for sock in socks} == {
            ALL_EXTENSIONS if meeting.both_are_rs else (0, 0)
        }
    meeting.close(socks)


def test_later_contacts_spread_over_both_links(net):
    meeting = Meeting(net, 7010)
    first = meeting.connect(1)
    meeting.stream(first)
    before = queue_pairs()
    socks = first + meeting.connect(6)
    sent = [bytes_sent(card) for card in ("eth0", "eth1")]
    meeting.stream(socks)
    assert bytes_sent("eth0") - sent[0] > STREAM_BYTES < bytes_sent("eth1") - sent[1]
    assert queue_pairs() == before
    meeting.close(socks, server_first=True)


def test_connects_again_after_close(net):
    meeting = Meeting(net, 7020)
    for server_first in (False, True, False):
        socks = meeting.connect(3)
        meeting.stream(socks)
        meeting.close(socks, server_first=server_first)


def test_urgent_byte_and_reset_in_each_direction(net):
    meeting = Meeting(net, 7030)
    for server_acts in (False, True):
        (sock,) = meeting.connect(1)
        assert_carried_by(sock, "r")
        if server_acts == IS_SERVER:
            sock.sendall(b"ab")
            sock.send(b"!", socket.MSG_OOB)
            sock.sendall(b"cd")
            assert ready(sock, select.POLLIN, 20)
        else:
            assert ready(sock, select.POLLPRI, 20) == select.POLLPRI
            assert sock.recv(1, socket.MSG_OOB | socket.MSG_PEEK) == b"!"
            assert read_exactly(sock, 4) == b"abcd"
            sock.sendall(b"never read")
            assert_reset(sock)
        sock.close()
        meeting.swap()


def half_close(sock):
    sock.sendall(TAIL)
    sock.shutdown(socket.SHUT_WR)
    assert read_to_end(sock) == TAIL


def answer_half_close(sock):
    assert read_to_end(sock) == TAIL
    sock.sendall(TAIL)


def shut_both_ways(sock):
    sock.sendall(TAIL)
    sock.shutdown(socket.SHUT_RDWR)


def linger(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 20))
    sock.sendall(TAIL)


def read_tail(sock):
    assert read_to_end(sock) == TAIL


def test_each_way_of_closing_in_each_direction(net):
    meeting = Meeting(net, 7040)
    ways = [
        (lambda sock: sock.sendall(TAIL), read_tail),
        (half_close, answer_half_close),
        (shut_both_ways, read_tail),
        (linger, read_tail),
        (half_close, half_close),
        (lambda _: None, lambda _: None),
    ]
    for server_acts in (False, True):
        for act, react in ways:
            (sock,) = meeting.connect(1)
            meeting.stream([sock], 10)
            (act if server_acts == IS_SERVER else react)(sock)
            sock.close()
            meeting.swap()


def test_abort_and_exit_of_smc_rs(net):
    """The C module's own zero linger is an ordinary close, and its exit loses bytes."""
    meeting = Meeting(net, 7050)
    acts = IS_RS and not (meeting.both_are_rs and IS_SERVER)
    aborted, left = meeting.connect(2)
    meeting.stream([aborted, left], 10)
    if acts:
        aborted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        aborted.close()
        writer = in_child(lambda: left.sendall(TAIL * 5))
        left.close()
        assert os.waitpid(writer, 0)[1] == 0
    else:
        assert_reset(aborted)
    meeting.swap()
    if not acts:
        assert read_to_end(left) == TAIL * 5
    meeting.swap()


def assert_declined(meeting, sock, reason, *, by_server):
    if IS_RS and by_server == IS_SERVER:
        assert_reason(sock, reason)
    elif IS_RS:
        assert_reason(sock, Reason.PEER_DECLINED, reason)
    meeting.swap()
    before = tcp_bytes_received(sock)
    meeting.swap()
    half_close(sock)
    assert tcp_bytes_received(sock) - before >= len(TAIL)


def test_decline_by_either_end(net):
    meeting = Meeting(net, 7060)
    if IS_SERVER:
        sock, _ = meeting.listener.accept()
    else:
        sock = with_policy(net.new(), XFRM_POLICY_OUT)
        sock.connect((PEER, meeting.port))
    assert_declined(meeting, sock, Reason.IPSEC, by_server=False)
    if IS_SERVER:
        with_policy(meeting.listener, XFRM_POLICY_OUT)
    meeting.swap()
    assert_declined(meeting, meeting.connect(1)[0], Reason.IPSEC, by_server=True)


def test_full_group_starts_another(net):
    meeting, before = Meeting(net, 7070), queue_pairs()
    socks = [sock for _ in range(26) for sock in meeting.connect(10)]
    for start in range(0, len(socks), 10):
        exchange(socks[start : start + 10], 1000)
    for sock in socks:
        assert_carried_by(sock, "r")
    meeting.await_links(*BOTH_LINKS, *BOTH_LINKS)
    assert before < queue_pairs()
    meeting.close(socks)
    if IS_RS:
        eventually(lambda: sum(link.connections for link in links()), 0)
    meeting.swap()


if __name__ == "__main__":
    main(globals())
