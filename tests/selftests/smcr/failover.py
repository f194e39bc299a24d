#!/usr/bin/env python3
"""Links that fail under load, and come back. Runs in both guests, under `scripts/vm --peer`.

The C module survives no fault but the removal of the server's device. last_link.py has the loss of
the only link between ends that can return to TCP.
"""

import errno
import select

from lib import eid_table, pnet_table, sysctls
from lib.blocking_calls import Blocked
from lib.cases import needs, other_than, variants
from lib.harness import main
from lib.links import (
    bytes_carried,
    bytes_sent,
    drop_everything,
    links,
    remove_address,
    remove_device,
    reshape,
    shaped,
    take_port_down,
)
from lib.peer_guest import HOST, IS_SERVER, PEER, Session, address_on, reload_module
from lib.smc_info import NO_RETURN, Reason, assert_reason, assert_returned, extensions
from lib.sockets import errno_of, ready
from lib.streams import exchange
from lib.traffic import Load
from lib.transport import assert_carried_by
from lib.two_links import DEVICES, PORTS, create_group
from lib.utils import eventually

LOST = {errno.ECONNABORTED, errno.ECONNRESET}
# Two silent links are given up in turn, which takes up to 16 s with a TEST LINK each second.
LOSS_TIMEOUT = 30


def restore_routes():
    """Both cards are in one subnet, and after a fault the wrong one may come first."""
    sysctls.ip(*(f"route replace {address_on(n, PEER)} dev eth{n}" for n in range(2)))


def spread(session, idle):
    """Makes connections until the last two are on different links. The emptier link fills first."""
    eventually(lambda: len(links()), 2)
    eventually(lambda: sum(link.connections for link in links()), len(idle))
    one, other = (link.connections for link in links())
    imbalance = max(abs(one - other), session.swap(abs(one - other)))
    return [sock for _ in range(imbalance + 2) for sock in session.connect(1)]


def survive(session, idle, fault, *, on_server, cable, ports=PORTS):
    """Asserts that streams on both links outlast a fault on one, and that the link returns."""
    spare, is_struck = 1 - cable, on_server == IS_SERVER
    before = [bytes_carried(port.interface) for port in ports]
    socks = spread(session, idle)
    # A C server moves while its old link still completes writes, and may then send wrong bytes
    # from a buffer that has wrapped.
    both_ways = session.server_is_rs
    load = Load(socks[-2:], sends=both_ways or not IS_SERVER, receives=both_ways or IS_SERVER)
    load.await_progress()
    for port, count in zip(ports, before, strict=True):
        assert bytes_carried(port.interface) - count > 100_000, f"{port.interface} is unused"
    doomed = links()[cable].uid
    session.controls[spare].swap()

    repair = fault(ports[cable]) if is_struck else None
    # Over IPv6, routes may let an asymmetric link take its place.
    eventually(lambda: doomed not in [link.uid for link in links()], timeout=40)
    load.await_progress()
    session.controls[spare].swap()
    if is_struck:
        repair()
        restore_routes()
    session.await_links(*DEVICES, cable=spare)

    sent, received = load.stop()
    assert session.controls[spare].swap(sent) == received
    for sock in socks:
        assert_carried_by(sock, "r")
        sock.close()
    session.controls[spare].swap()


def survive_everywhere(net, port, fault):
    session = Session(net, port)
    idle = create_group(session)
    for on_server, cable in [(True, 0), (False, 1), (True, 1), (False, 0)]:
        survive(session, idle, fault, on_server=on_server, cable=cable)
    session.stream(idle)


def test_server_device_removed(net):
    """Many RMBs make ADD LINK long. In the end every connection uses rkeys that ADD LINK gave."""
    session = Session(net, 7100)
    idle = create_group(session) + session.connect(20)
    for cable in (0, 1):
        survive(session, idle, remove_device, on_server=True, cable=cable)
    session.stream(idle, 1000)
    session.close(idle)


@needs(feature=other_than("c_peer"))
def test_client_device_removed(net):
    session = Session(net, 7110)
    idle = create_group(session)
    for cable in (0, 1):
        survive(session, idle, remove_device, on_server=False, cable=cable)
    session.stream(idle)


@needs(feature=other_than("c_peer"))
def test_port_down(net):
    survive_everywhere(net, 7120, take_port_down)


@needs(feature=other_than("c_peer"))
def test_address_removed(net):
    survive_everywhere(net, 7130, remove_address)


@needs(feature=other_than("c_peer"))
@shaped(PORTS)
def test_everything_dropped(net):
    survive_everywhere(net, 7140, drop_everything)


@needs(feature=other_than("c_peer"))
@shaped(PORTS)
def test_writes_that_arrive_after_the_failover_change_nothing(net):
    """The link only delays its packets, and they are let through while the streams run on."""

    def delay(port):
        repair = reshape(port, "delay", "6s", "limit", "10000")
        sent = bytes_sent(port.interface)

        def await_then_cure():
            try:
                eventually(lambda: bytes_sent(port.interface) > sent)
            finally:
                repair()

        return await_then_cure

    session = Session(net, 7150)
    survive(session, create_group(session), delay, on_server=False, cable=1)


@needs(feature=other_than("c_peer"))
def test_without_extensions(net):
    reload_module(7169)
    with sysctls.changed(ece_mask=0):
        session = Session(net, 7160)
        idle = create_group(session)
        assert extensions(idle[0]) == (0, 0)
        survive(session, idle, remove_device, on_server=False, cable=0)
        survive(session, idle, take_port_down, on_server=True, cable=1)
        session.stream(idle)


@needs(feature=other_than("c_peer"))
def test_version_1(net):
    """In version 1 the rkeys travel two at a time, in ADD LINK CONTINUATION."""
    reload_module(7179)
    eid_table.request(eid_table.FLUSH)
    session = Session(net, 7170)
    idle = create_group(session) + session.connect(6)
    survive(session, idle, remove_device, on_server=False, cable=0)
    survive(session, idle, remove_address, on_server=True, cable=1)
    session.stream(idle, 1000)


@needs(feature=other_than("c_peer"))
def test_version_1_over_ipv6(net):
    reload_module(7189)
    ours, theirs = (int(address.rpartition(".")[2]) for address in (HOST, PEER))
    ports = [it._replace(address=f"2001:db8::{ours + 2 * n}/64") for n, it in enumerate(PORTS)]
    for n, port in enumerate(ports):
        sysctls.ip(
            f"address add {port.address} dev {port.interface} nodad",
            f"route add 2001:db8::{theirs + 2 * n} dev {port.interface}",
        )
    session = Session(net, 7180, peer=f"2001:db8::{theirs}")
    idle = create_group(session)
    survive(session, idle, remove_device, on_server=True, cable=0, ports=ports)
    survive(session, idle, remove_address, on_server=False, cable=1, ports=ports)
    session.stream(idle)


@needs(feature=other_than("c_peer"))
@variants({"with_return": (0xFFFF,), "without_return": (NO_RETURN,)})
@shaped(PORTS)
def test_client_that_has_lost_its_group_ends_the_servers(net, ece_mask):
    reload_module(7199)
    with sysctls.changed(smcr_testlink_time=0, ece_mask=ece_mask):
        session = Session(net, 7190)
        (old,) = create_group(session)
        if not IS_SERVER:
            # The server must hear nothing of it.
            repairs = [drop_everything(port) for port in PORTS]
            repairs += [remove_device(port) for port in PORTS]
            for repair in repairs:
                repair()
        session.swap()
        (declined,) = session.connect(1)
        if IS_SERVER:
            assert_reason(declined, Reason.PEER_DECLINED, Reason.OUT_OF_SYNC)
        else:
            assert_reason(declined, Reason.OUT_OF_SYNC)
        # The server tests its links, and gives up one after the other.
        if ece_mask == NO_RETURN:
            assert ready(old, select.POLLERR, 40) & select.POLLERR
        else:
            assert_returned(old, timeout=40)
            exchange([old], 1000)
        session.await_links()
        session.stream(create_group(session))
        declined.sendall(b"exact")
        assert declined.recv(100) == b"exact"


@needs(feature=other_than("c_peer"))
def test_pnet_id_lends_an_interface_another_port(net):
    """Only the PNET ID says that the second port is on the first interface's network."""
    reload_module(7229)
    session, repair = Session(net, 7220), remove_device(PORTS[0])
    pnet_table.flush()
    session.swap()
    (declined,) = session.connect(1)
    assert_carried_by(declined, "tcp")
    pnet_table.add("BOTH", interface="eth0", device="rxe1")
    session.swap()
    session.stream(session.connect(1))
    session.await_links("rxe1")
    repair()


@needs(feature=other_than("c_peer"))
def test_last_link_removed_without_return(net):
    """It is enough that the client lacks the extension."""
    reload_module(7209)
    with sysctls.changed(ece_mask=0xFFFF if IS_SERVER else NO_RETURN):
        session = Session(net, 7200)
        load = Load(create_group(session) + session.connect(1))
    load.await_progress()
    session.swap()
    repairs = [remove_device(port) for port in PORTS] if IS_SERVER else []
    assert_all_broke(load)
    session.await_links()
    for repair in repairs:
        repair()


def assert_all_broke(load):
    """As in TCP, the error goes to just one of a socket's calls."""
    for errors in load.errors(LOSS_TIMEOUT):
        assert LOST & set(errors), errors


@needs(feature=other_than("c_peer"))
@shaped(PORTS)
def test_dead_peer_without_return(net):
    """To each guest the other is dead. One group is busy, and one is idle."""
    reload_module(7219)
    with sysctls.changed(smcr_testlink_time=1, ece_mask=NO_RETURN):
        session = Session(net, 7210)
        load = Load(create_group(session))
        with sysctls.changed(ece_mask=0):
            session.swap()
            (idle,) = session.connect(1)
        session.await_links(*DEVICES, *DEVICES)
    reader = Blocked(idle.recv, 1)
    session.swap()
    session.swap()
    repairs = [drop_everything(port) for port in PORTS]
    assert_all_broke(load)
    reader.outcome.exception(LOSS_TIMEOUT)
    assert reader.errno() == errno_of(idle.recv, 1) == errno.ECONNABORTED
    assert not links()
    for repair in repairs:
        repair()


if __name__ == "__main__":
    main(globals(), needs=needs(feature="peer"))
