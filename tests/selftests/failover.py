#!/usr/bin/env python3
"""Links that fail under load, and come back. Runs in both guests, under `scripts/vm --peer`.

With the C module at either end, only `server_device_removed` applies: it survives no other fault.
"""

import errno
import select

import eid_table
import pnet_table
import sysctls
from blocked import Blocked
from carrier import assert_carried_by
from harness import errno_of, main, ready
from links import (
    Port,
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
from load import Load
from meeting import HOST, IS_SERVER, PEER, Meeting, address_on, reload_module
from outcome import Reason, assert_reason, extensions
from probes import eventually

DEVICES = ["rxe0", "rxe1"]
PORTS = [Port(f"eth{n}", DEVICES[n], f"{address_on(n, HOST)}/24") for n in range(2)]
LOST = {errno.ECONNABORTED, errno.ECONNRESET}
# Two silent links are given up in turn, which takes up to 16 s with a TEST LINK each second.
LOSS_PATIENCE = 30


def restore_routes():
    """Both cards are in one subnet, and after a fault the wrong one may come first."""
    sysctls.ip(*(f"route replace {address_on(n, PEER)} dev eth{n}" for n in range(2)))


def founded(meeting):
    """Returns once the group has two links, with an idle connection that keeps its RMB there."""
    socks = meeting.connect(1)
    meeting.await_links(*DEVICES)
    return socks


def spread(meeting, idle):
    """New connections, the last two of them on different links: the emptier one is filled first."""
    eventually(lambda: len(links()), 2)
    eventually(lambda: sum(link.connections for link in links()), len(idle))
    one, other = (link.connections for link in links())
    imbalance = max(abs(one - other), meeting.swap(abs(one - other)))
    return [sock for _ in range(imbalance + 2) for sock in meeting.connect(1)]


def survive(meeting, idle, fault, *, on_server, cable, ports=PORTS):
    """Streams on both links outlast the fault on one, which is added again after its cure."""
    spare, is_struck = 1 - cable, on_server == IS_SERVER
    before = [bytes_carried(port.interface) for port in ports]
    socks = spread(meeting, idle)
    # A C server moves while its old link still completes writes, and may then send wrong bytes
    # from a buffer that has wrapped.
    both_ways = meeting.server_is_rs
    load = Load(socks[-2:], sends=both_ways or not IS_SERVER, receives=both_ways or IS_SERVER)
    load.await_progress()
    for port, count in zip(ports, before, strict=True):
        assert bytes_carried(port.interface) - count > 100_000, f"{port.interface} is unused"
    doomed = links()[cable].uid
    meeting.lines[spare].swap()

    cure = fault(ports[cable]) if is_struck else None
    # Over IPv6, routes may let an asymmetric link take its place.
    eventually(lambda: doomed not in [link.uid for link in links()], patience=40)
    load.await_progress()
    meeting.lines[spare].swap()
    if is_struck:
        cure()
        restore_routes()
    meeting.await_links(*DEVICES, cable=spare)

    sent, received = load.stop()
    assert meeting.lines[spare].swap(sent) == received
    for sock in socks:
        assert_carried_by(sock, "r")
        sock.close()
    meeting.lines[spare].swap()


def survive_everywhere(net, port, fault):
    meeting = Meeting(net, port)
    idle = founded(meeting)
    for on_server, cable in [(True, 0), (False, 1), (True, 1), (False, 0)]:
        survive(meeting, idle, fault, on_server=on_server, cable=cable)
    meeting.stream(idle)


def test_server_device_removed(net):
    """Many RMBs make ADD LINK long. At the end every connection uses keys that it brought."""
    meeting = Meeting(net, 7100)
    idle = founded(meeting) + meeting.connect(20)
    for cable in (0, 1):
        survive(meeting, idle, remove_device, on_server=True, cable=cable)
    meeting.stream(idle, 1000)
    meeting.close(idle)


def test_client_device_removed(net):
    meeting = Meeting(net, 7110)
    idle = founded(meeting)
    for cable in (0, 1):
        survive(meeting, idle, remove_device, on_server=False, cable=cable)
    meeting.stream(idle)


def test_port_down(net):
    survive_everywhere(net, 7120, take_port_down)


def test_address_removed(net):
    survive_everywhere(net, 7130, remove_address)


@shaped(PORTS)
def test_everything_dropped(net):
    survive_everywhere(net, 7140, drop_everything)


@shaped(PORTS)
def test_writes_that_arrive_after_the_failover_change_nothing(net):
    """The link only delays its packets, and they are let through while the streams run on."""

    def delay(port):
        cure = reshape(port, "delay", "6s", "limit", "10000")
        sent = bytes_sent(port.interface)

        def await_then_cure():
            try:
                eventually(lambda: bytes_sent(port.interface) > sent)
            finally:
                cure()

        return await_then_cure

    meeting = Meeting(net, 7150)
    survive(meeting, founded(meeting), delay, on_server=False, cable=1)


def test_without_extensions(net):
    reload_module(7169)
    with sysctls.changed(ece_mask=0):
        meeting = Meeting(net, 7160)
        idle = founded(meeting)
        assert extensions(idle[0]) == (0, 0)
        survive(meeting, idle, remove_device, on_server=False, cable=0)
        survive(meeting, idle, take_port_down, on_server=True, cable=1)
        meeting.stream(idle)


def test_version_1(net):
    """Its keys travel two at a time, in ADD LINK CONTINUATION."""
    reload_module(7179)
    eid_table.request(eid_table.FLUSH)
    meeting = Meeting(net, 7170)
    idle = founded(meeting) + meeting.connect(6)
    survive(meeting, idle, remove_device, on_server=False, cable=0)
    survive(meeting, idle, remove_address, on_server=True, cable=1)
    meeting.stream(idle, 1000)


def test_version_1_over_ipv6(net):
    reload_module(7189)
    ours, theirs = (int(address.rpartition(".")[2]) for address in (HOST, PEER))
    ports = [it._replace(address=f"2001:db8::{ours + 2 * n}/64") for n, it in enumerate(PORTS)]
    for n, port in enumerate(ports):
        sysctls.ip(
            f"address add {port.address} dev {port.interface} nodad",
            f"route add 2001:db8::{theirs + 2 * n} dev {port.interface}",
        )
    meeting = Meeting(net, 7180, peer=f"2001:db8::{theirs}")
    idle = founded(meeting)
    survive(meeting, idle, remove_device, on_server=True, cable=0, ports=ports)
    survive(meeting, idle, remove_address, on_server=False, cable=1, ports=ports)
    meeting.stream(idle)


@shaped(PORTS)
def test_client_that_has_lost_its_group_ends_the_servers(net):
    reload_module(7199)
    with sysctls.changed(smcr_testlink_time=0):
        meeting = Meeting(net, 7190)
        (old,) = founded(meeting)
        if not IS_SERVER:
            # The server must hear nothing of it.
            cures = [drop_everything(port) for port in PORTS]
            cures += [remove_device(port) for port in PORTS]
            for cure in cures:
                cure()
        meeting.swap()
        (declined,) = meeting.connect(1)
        if IS_SERVER:
            assert_reason(declined, Reason.PEER_DECLINED, Reason.OUT_OF_SYNC)
        else:
            assert_reason(declined, Reason.OUT_OF_SYNC)
        # The server tests its links, and gives up one after the other.
        assert ready(old, select.POLLERR, 40) & select.POLLERR
        meeting.await_links()
        meeting.stream(founded(meeting))
        declined.sendall(b"exact")
        assert declined.recv(100) == b"exact"


def test_pnet_id_lends_an_interface_another_port(net):
    """Only the ID says that the second port is on the first interface's network."""
    reload_module(7229)
    meeting, cure = Meeting(net, 7220), remove_device(PORTS[0])
    pnet_table.flush()
    meeting.swap()
    (declined,) = meeting.connect(1)
    assert_carried_by(declined, "tcp")
    pnet_table.add("BOTH", interface="eth0", device="rxe1")
    meeting.swap()
    meeting.stream(meeting.connect(1))
    meeting.await_links("rxe1")
    cure()


def test_last_link_removed(net):
    reload_module(7209)
    meeting = Meeting(net, 7200)
    load = Load(founded(meeting) + meeting.connect(1))
    load.await_progress()
    meeting.swap()
    cures = [remove_device(port) for port in PORTS] if IS_SERVER else []
    assert_all_broke(load)
    meeting.await_links()
    for cure in cures:
        cure()


def assert_all_broke(load):
    """As in TCP, the error goes to just one of a socket's calls."""
    for errors in load.errors(LOSS_PATIENCE):
        assert LOST & set(errors), errors


@shaped(PORTS)
def test_dead_peer(net):
    """To each guest the other is dead. One group is busy, and one is idle."""
    reload_module(7219)
    with sysctls.changed(smcr_testlink_time=1):
        meeting = Meeting(net, 7210)
        load = Load(founded(meeting))
        with sysctls.changed(ece_mask=0):
            meeting.swap()
            (idle,) = meeting.connect(1)
        meeting.await_links(*DEVICES, *DEVICES)
    reader = Blocked(idle.recv, 1)
    meeting.swap()
    meeting.swap()
    cures = [drop_everything(port) for port in PORTS]
    assert_all_broke(load)
    reader.outcome.exception(LOSS_PATIENCE)
    assert reader.errno() == errno_of(idle.recv, 1) == errno.ECONNABORTED
    assert not links()
    for cure in cures:
        cure()


if __name__ == "__main__":
    main(globals())
