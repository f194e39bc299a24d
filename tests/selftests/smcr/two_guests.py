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

from lib import sysctls
from lib.cases import needs
from lib.harness import in_child, main
from lib.ipsec import XFRM_POLICY_OUT, with_policy
from lib.links import bytes_sent, links, memory_regions, queue_pairs, remove_device
from lib.peer_guest import (
    HOST,
    IS_RS,
    IS_SERVER,
    PEER,
    STREAM_BYTES,
    Session,
    address_on,
    reload_module,
)
from lib.smc_info import (
    LARGE_RINGS,
    RETURN,
    Reason,
    assert_reason,
    assert_returned,
    extensions,
    info,
    return_to_tcp,
    tcp_bytes_received,
)
from lib.smcctl import attempt
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import exchange
from lib.transport import assert_carried_by
from lib.two_links import PORTS
from lib.utils import eventually

BOTH_LINKS = ["rxe0", "rxe1"]
VENDOR, RELEASED_EXTENSIONS = 0x025253, 0x107
PEER_FAILED = 0x7F130000
TAIL = bytes(range(251)) * 120


def assert_reset(sock):
    """Asserts a reset without `recv`, for which the C module would give an end of stream."""
    assert ready(sock, select.POLLERR, 20) & select.POLLERR
    assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNRESET


def modules_of(session):
    return {os.environ["SMC_MODULE"], session.swap(os.environ["SMC_MODULE"])}


def test_one_link_and_sixteen_connections_are_negotiated(net):
    """Each end lowers one limit."""
    reload_module(7089)
    limit = {"smcr_max_conns_per_lgr": 16} if IS_SERVER else {"smcr_max_links_per_lgr": 1}
    with sysctls.changed(**limit):
        session = Session(net, 7080)
        socks = [sock for _ in range(17) for sock in session.connect(1)]
        session.stream(socks, 1000)
        session.await_links("rxe0", "rxe0")
        assert sorted(link.connections for link in links()) == [1, 16]
        session.close(socks)


def test_idle_routed_links_are_tested_and_shed_their_buffers(net):
    """Each guest is the other's router, to a subnet of its own. Only the server tests the links."""
    reload_module(7099)
    ours, theirs = (2, 1) if IS_SERVER else (1, 2)
    session = Session(net, 7090, peer=f"10.{theirs}.0.1")
    sysctls.ip(
        # The C module takes a card's first address, whatever the connection's is.
        "address flush dev eth1",
        f"address add 10.{ours}.0.1/24 dev eth1",
        f"route add 10.{theirs}.0.0/24 via {session.peer} dev eth1 onlink",
    )
    with sysctls.changed(smcr_testlink_time=int(IS_SERVER), smcr_max_links_per_lgr=1):
        session.swap()
        socks = session.connect(1)
    closed = session.connect(2)
    session.stream(socks + closed)
    session.close(closed)
    before, sent = links(), bytes_sent("eth1")
    # A probe and the acknowledgement of its answer take 164 bytes.
    eventually(lambda: bytes_sent("eth1") - sent > 500, timeout=20)
    if IS_RS:
        eventually(memory_regions, 1, timeout=20)
    session.swap()
    assert [link.uid for link in links()] == [link.uid for link in before]
    socks += session.connect(2)
    session.stream(socks)
    session.close(socks)
    eventually(lambda: [link.connections for link in links()], [0])
    session.swap()
    sysctls.ip("address flush dev eth1", f"address add {address_on(1, HOST)}/24 dev eth1")


def test_second_address_that_is_routed_through_the_first(net):
    """The C module names a card's first address, so only one end sees a router."""
    reload_module(7109)
    ours, theirs = (2, 1) if IS_SERVER else (1, 2)
    address = f"10.{ours}.0.1/24 dev eth0"
    session = Session(net, 7100, peer=f"10.{theirs}.0.1")
    sysctls.ip(
        f"address add {address}", f"route add 10.{theirs}.0.0/24 via {PEER} src 10.{ours}.0.1"
    )
    session.swap()
    socks = session.connect(1) + session.connect(1)
    session.stream(socks, 50_000)
    session.close(socks)
    sysctls.ip(f"address delete {address}")


def test_each_of_a_servers_addresses_is_reached(net):
    reload_module(7119)
    session, socks, alias = Session(net, 7110), [], f"{HOST}0/24 dev eth0"
    sysctls.ip(f"address add {alias}")
    session.swap()
    for address in [PEER, f"{PEER}0"] * 2:
        session.peer = address
        socks += session.connect(1)
    session.stream(socks, 50_000)
    session.close(socks)
    sysctls.ip(f"address delete {alias}")


def test_blocked_roce_delays_only_the_first_connect(net):
    """The C module forgets a failure, so then the other end must remember it."""
    reload_module(7129)
    session, policy = Session(net, 7120), "src 0.0.0.0/0 dst 0.0.0.0/0 proto udp dir in"
    sysctls.ip(f"xfrm policy add {policy} action block")
    modules = modules_of(session)
    for is_first in (True, False, False):
        (sock,) = session.connect(1)
        if IS_RS and "rs" in modules:
            assert (PEER_FAILED in info(sock)) != is_first, info(sock)
        half_close(sock)
        session.swap()
    sysctls.ip(f"xfrm policy delete {policy}")


def test_first_contact_by_several_connections_at_once(net):
    reload_module(7009)
    assert not queue_pairs()
    session = Session(net, 7000)
    socks = session.connect(6)
    session.stream(socks)
    session.await_links(*BOTH_LINKS)
    options = RELEASED_EXTENSIONS | (RETURN | LARGE_RINGS if modules_of(session) == {"rs"} else 0)
    if IS_RS:
        assert {extensions(sock) for sock in socks} == {
            (VENDOR, options) if session.both_are_rs else (0, 0)
        }
    session.close(socks)


def test_later_contacts_spread_over_both_links(net):
    session = Session(net, 7010)
    first = session.connect(1)
    session.stream(first)
    before = queue_pairs()
    socks = first + session.connect(6)
    sent = [bytes_sent(card) for card in ("eth0", "eth1")]
    session.stream(socks)
    assert bytes_sent("eth0") - sent[0] > STREAM_BYTES < bytes_sent("eth1") - sent[1]
    assert queue_pairs() == before
    session.close(socks, server_first=True)


def test_connects_again_after_close(net):
    session = Session(net, 7020)
    for server_first in (False, True, False):
        socks = session.connect(3)
        session.stream(socks)
        session.close(socks, server_first=server_first)


def test_urgent_byte_and_reset_in_each_direction(net):
    session = Session(net, 7030)
    for server_acts in (False, True):
        (sock,) = session.connect(1)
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
        session.swap()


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
    session = Session(net, 7040)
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
            (sock,) = session.connect(1)
            session.stream([sock], 10)
            (act if server_acts == IS_SERVER else react)(sock)
            sock.close()
            session.swap()


def test_abort_and_exit_of_smc_rs(net):
    """The C module's own zero linger is an ordinary close, and its exit loses bytes."""
    session = Session(net, 7050)
    acts = IS_RS and not (session.both_are_rs and IS_SERVER)
    aborted, left = session.connect(2)
    session.stream([aborted, left], 10)
    if acts:
        aborted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        aborted.close()
        writer = in_child(lambda: left.sendall(TAIL * 5))
        left.close()
        assert os.waitpid(writer, 0)[1] == 0
    else:
        assert_reset(aborted)
    session.swap()
    if not acts:
        assert read_to_end(left) == TAIL * 5
    session.swap()


def assert_declined(session, sock, reason, *, by_server):
    if IS_RS and by_server == IS_SERVER:
        assert_reason(sock, reason)
    elif IS_RS:
        assert_reason(sock, Reason.PEER_DECLINED, reason)
    session.swap()
    before = tcp_bytes_received(sock)
    session.swap()
    half_close(sock)
    assert tcp_bytes_received(sock) - before >= len(TAIL)


def test_decline_by_either_end(net):
    session = Session(net, 7060)
    if IS_SERVER:
        sock, _ = session.listener.accept()
    else:
        sock = with_policy(net.new(), XFRM_POLICY_OUT)
        sock.connect((PEER, session.port))
    assert_declined(session, sock, Reason.IPSEC, by_server=False)
    if IS_SERVER:
        with_policy(session.listener, XFRM_POLICY_OUT)
    session.swap()
    assert_declined(session, session.connect(1)[0], Reason.IPSEC, by_server=True)


def test_full_group_starts_another(net):
    session, before = Session(net, 7070), queue_pairs()
    socks = [sock for _ in range(26) for sock in session.connect(10)]
    for start in range(0, len(socks), 10):
        exchange(socks[start : start + 10], 1000)
    for sock in socks:
        assert_carried_by(sock, "r")
    session.await_links(*BOTH_LINKS, *BOTH_LINKS)
    assert before < queue_pairs()
    session.close(socks)
    if IS_RS:
        eventually(lambda: sum(link.connections for link in links()), 0)
    session.swap()


def test_only_two_present_modules_return_to_tcp(net):
    """With any other peer a request is refused, and the loss of the last link is an error."""
    reload_module(7139)
    session = Session(net, 7130)
    can_return = modules_of(session) == {"rs"}
    acts = os.environ["SMC_MODULE"] == "rs" and not (can_return and IS_SERVER)
    asked, struck = socks = session.connect(1) + session.connect(1)
    session.await_links(*BOTH_LINKS)
    session.stream(socks, 1000)
    if acts:
        assert errno_of(return_to_tcp, asked) == (0 if can_return else errno.EOPNOTSUPP)
    if acts and not can_return:
        assert attempt("drain").returncode == 1
    session.swap()
    if not can_return:
        session.stream(socks, 1000)

    repairs = [remove_device(port) for port in PORTS] if acts else []
    if can_return:
        assert_returned(asked, Reason.RETURN_OPTION if acts else Reason.RETURN_BY_PEER)
        assert_returned(struck, Reason.RETURN_LINK_LOST, Reason.RETURN_BY_PEER)
        exchange(socks, 50_000)
    elif IS_RS:
        assert errno_of(struck.recv, 1) in (errno.ECONNABORTED, errno.ECONNRESET)
    session.swap()
    for repair in repairs:
        repair()


if __name__ == "__main__":
    main(globals(), needs=needs(feature="peer"))
