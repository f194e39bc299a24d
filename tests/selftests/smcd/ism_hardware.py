#!/usr/bin/env python3
"""SMC-D on ISM hardware: version 1, VLANs, several devices, link groups, events and removal.

It removes the DIBS loopback device, so it needs a boot of its own. The C module is the oracle for
the cases that are not named `rs_*`. Version 1 has no extensions, so its connections can't return to
TCP when their link group is lost.
"""

import errno
import select
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from lib import ism_fabric
from lib.cases import needs, other_than, variants
from lib.harness import main
from lib.ism_fabric import (
    DEVICE_EVENT,
    DISABLED,
    GROUP_AT,
    IN_ERROR,
    REPLY,
    SHUTDOWN,
    TEST_LINK,
    UNNAMED,
    V1,
    V1_FAR,
    V1_NEAR,
    V1_SPARE,
    V2,
    V2_FAR,
    V2_NEAR,
    V2_SPARE,
    VLAN_5,
    VLAN_6,
    AcceptConfirm,
    Device,
    Signal,
    Tap,
    attempt,
    await_events_handled,
    connect,
    end_all_groups,
    listen,
    on_host,
)
from lib.mirror import mirror
from lib.mock_peer import (
    ACCEPT,
    MockServer,
    accepted_mock_client,
    listener_for_mocks,
    mock_client,
    patched,
    receive,
)
from lib.returns import assert_tcp_carries_both_ways
from lib.smc_info import NO_RETURN, RETURN, Info, Mode, Reason, assert_returned, info
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.streams import exchange
from lib.transport import SMC_RS_INFO, SOL_SMC, assert_carried_by
from lib.utils import TIMEOUT, drop_incoming, eventually, pattern, sysctl

LENGTH = 300_007
BLOCK = pattern(50_021)
NO_ISM_DEVICE, VLAN_REFUSED, TOO_MANY_DMBS = 0x03030001, 0x03090000, 0x030D0000
NO_ISM_V2_DEVICE, OUT_OF_SYNC = 0x03030007, 0x04000000
UNKNOWN_GROUP = b"none"
URGENT_ECHO = 2
EXTENSIONS = URGENT_ECHO | RETURN
IS_ORACLE = ism_fabric.MODULE == "smc"
BROKEN = (errno.ECONNABORTED, errno.ECONNRESET)


def carry_load(connections, devices):
    """Each of `devices` must move the bytes of one end of each connection."""
    before = [device.numbers("sent_bytes")[0] for device in devices]
    exchange([sock for connection in connections for sock in connection.ends], LENGTH)
    for device, sent in zip(devices, before, strict=True):
        assert device.numbers("sent_bytes")[0] - sent >= LENGTH * len(connections)


class Flood:
    """Checked bytes from one socket to another, flowing by the time that it has been made."""

    def __init__(self, writer, reader):
        self.ends, self.sent, self.received, self.is_stopped = (writer, reader), 0, 0, False
        pool = ThreadPoolExecutor(2)
        self.writing = pool.submit(errno_of, self.write, writer)
        self.reading = pool.submit(errno_of, self.read, reader)
        eventually(lambda: self.received > 2 * len(BLOCK))

    def write(self, sock):
        while not self.is_stopped:
            sock.sendall(BLOCK, socket.MSG_NOSIGNAL)
            self.sent += len(BLOCK)
        sock.shutdown(socket.SHUT_WR)

    def read(self, sock):
        while True:
            at = self.received % len(BLOCK)
            chunk = sock.recv(len(BLOCK) - at)
            if not chunk:
                assert self.is_stopped, "a clean end of stream"
                return
            assert chunk == BLOCK[at : at + len(chunk)]
            self.received += len(chunk)

    def assert_broken(self):
        assert self.reading.result(TIMEOUT) in BROKEN
        assert self.writing.result(TIMEOUT) in (*BROKEN, errno.EPIPE)

    def assert_goes_on_over_tcp(self):
        assert_lost_its_link(*self.ends)
        goal = self.sent + 10 * len(BLOCK)
        eventually(lambda: self.received > goal)
        self.is_stopped = True
        assert self.writing.result(TIMEOUT) == self.reading.result(TIMEOUT) == 0
        assert self.received == self.sent


def assert_lost_its_link(*ends):
    for sock in ends:
        assert_returned(sock, Reason.RETURN_LINK_LOST, Reason.RETURN_BY_PEER)
    assert Reason.RETURN_LINK_LOST in [info(sock).reason for sock in ends]


def flood_both_ways(net, cable):
    up, down = connect(net, cable), connect(net, cable)
    return up, [Flood(up.client, up.server), Flood(down.server, down.client)]


def assert_broken(floods):
    for flood in floods:
        flood.assert_broken()


def assert_fails_soon(sock):
    assert ready(sock, select.POLLIN, TIMEOUT)
    # The C module may report a clean end of stream.
    assert errno_of(sock.recv, 1) == errno.ECONNABORTED or IS_ORACLE


def assert_declined(net, cable, diagnosis):
    tap, client, server = attempt(net, cable)
    assert tap.diagnosis(client) == diagnosis, hex(tap.diagnosis(client))
    client.sendall(b"plain")
    assert read_exactly(server, 5) == b"plain"


def options(ends):
    return [struct.unpack("=16xI", sock.getsockopt(SOL_SMC, SMC_RS_INFO, 20))[0] for sock in ends]


@contextmanager
def common_device():
    """A version 2 device with no PNET ID."""
    device = Device(len(ism_fabric.DEVICES), 0, False, None)
    device.plug()
    try:
        yield device
    finally:
        device.unplug()


def test_version_1_uses_the_devices_with_the_interfaces_pnet_ids(net):
    end_all_groups()
    first, later = connect(net, V1), connect(net, V1, family=socket.AF_INET6)
    assert first.accept.first_contact and not later.accept.first_contact
    assert (first.accept.group, first.confirm.group) == (later.accept.group, later.confirm.group)
    carry_load([first, later], [V1_NEAR, V1_FAR])
    assert V1_NEAR.vlans() == V1_FAR.vlans() == []


def test_an_interface_without_a_pnet_id_gets_no_device_that_has_one(net):
    assert_declined(net, UNNAMED, Reason.NO_DEVICE)


def test_each_vlan_has_its_own_group(net):
    end_all_groups()
    connections = [connect(net, cable) for cable in (V1, VLAN_5, VLAN_6, VLAN_5)]
    assert [each.accept.first_contact for each in connections] == [True, True, True, False]
    assert len({each.accept.group for each in connections}) == 3
    assert V1_NEAR.vlans() == V1_FAR.vlans() == [5, 6]
    carry_load(connections[1:3], [V1_NEAR, V1_FAR])


def test_a_refused_vlan_is_declined(net):
    end_all_groups()
    with V1_FAR.refusing("vlans"):
        # The C module offers version 2 on any device, and reports that failure first.
        assert_declined(net, VLAN_5, NO_ISM_V2_DEVICE if IS_ORACLE else VLAN_REFUSED)
    with V1_NEAR.refusing("vlans"):
        assert_declined(net, VLAN_5, Reason.NO_DEVICE)
    assert V1_NEAR.vlans() == V1_FAR.vlans() == []
    assert connect(net, VLAN_5).accept.first_contact


def test_a_link_test_is_answered_once(net):
    request = Signal(V1_NEAR.gid, TEST_LINK, b"ping", 5)
    V1_FAR.raise_signal(request)
    reply = request._replace(sender=V1_FAR.gid, kind=REPLY)
    eventually(lambda: reply in V1_NEAR.signals())
    await_events_handled(V1_NEAR)
    assert not any(signal.group == b"ping" for signal in V1_FAR.signals())


def test_a_shutdown_ends_the_groups_of_its_vlan(net):
    end_all_groups()
    doomed, spared = connect(net, VLAN_5), connect(net, VLAN_6)
    V1_FAR.raise_signal(Signal(V1_NEAR.gid, SHUTDOWN, UNKNOWN_GROUP, 5))
    assert_fails_soon(doomed.server)
    eventually(V1_FAR.vlans, [6])
    carry_load([spared], [V1_NEAR, V1_FAR])
    assert connect(net, VLAN_5).accept.first_contact


def test_a_client_that_has_lost_its_group_ends_the_servers(net):
    end_all_groups()
    old = connect(net, V1)
    drop_incoming(old.server)
    # Neither TCP nor a last CDC message may tell the server.
    with V1_NEAR.refusing("moves"):
        V1_NEAR.raise_event(DEVICE_EVENT, DISABLED, V1_FAR.gid)
        assert_fails_soon(old.client)
        old.client.close()
        eventually(lambda: V1_NEAR.numbers("dmbs"), [0, 0])
    assert not ready(old.server, select.POLLIN, 0)
    assert_declined(net, V1, OUT_OF_SYNC)
    assert_fails_soon(old.server)
    new = connect(net, V1)
    assert new.accept.first_contact and new.accept.group != old.accept.group
    carry_load([new], [V1_NEAR, V1_FAR])


@needs(module=other_than("c"))
def test_rs_dmbs_are_tagged_and_vlans_counted(net):
    end_all_groups()
    there, back = connect(net, VLAN_5), connect(net, VLAN_5, to_far=False)
    assert back.accept.first_contact
    assert V1_NEAR.numbers("dmbs") == V1_FAR.numbers("dmbs") == [2, 2]
    # Each names one of the far device's two groups in the VLAN.
    V1_FAR.raise_signal(Signal(V1_NEAR.gid, SHUTDOWN, there.confirm.group, 5))
    assert_fails_soon(there.server)
    eventually(lambda: V1_FAR.numbers("dmbs"), [1, 1])
    carry_load([back], [V1_NEAR, V1_FAR])
    V1_FAR.raise_signal(Signal(V1_NEAR.gid, SHUTDOWN, back.accept.group, 5))
    assert_fails_soon(back.client)
    eventually(V1_FAR.vlans, [])


@needs(module=other_than("c"))
def test_rs_version_2_moves_on_from_a_full_device(net):
    end_all_groups()
    usual = connect(net, V2)
    with V2_FAR.refusing("dmbs"):
        diverted = connect(net, V2, devices=(V2_NEAR, V2_SPARE))
    with V1_FAR.refusing("dmbs"):
        assert_declined(net, V1, TOO_MANY_DMBS)
    carry_load([usual], [V2_NEAR, V2_FAR])
    carry_load([diverted], [V2_NEAR, V2_SPARE])


@needs(module=other_than("c"))
def test_rs_a_device_without_a_pnet_id_serves_every_namespace(net):
    with common_device() as device:
        first = connect(net, UNNAMED, devices=(device, device))
        carry_load([first], [device])
        # The server's group is the same, so this client has to find its terms in the first one's.
        with on_host(far=True):
            ends = net.pair(listen(net, UNNAMED))
        assert options(first.ends) == options(ends) == [EXTENSIONS] * 2


@needs(module=other_than("c"))
def test_rs_a_stalled_first_contact_holds_up_no_other(net):
    with common_device(), mirror():
        listener = listener_for_mocks(net)
        stalled = [accepted_mock_client(net, listener) for _ in range(2)]
        net.pair()
        accepts = [
            AcceptConfirm.parse(each[1]) for each in (*stalled, accepted_mock_client(net, listener))
        ]
    assert [accept.first_contact for accept in accepts] == [True, True, False]
    assert len({accept.group for accept in accepts}) == 1


@needs(module=other_than("c"))
def test_rs_only_a_plain_server_may_name_a_group_that_is_new_to_us(net):
    """The C module names such a group, since it moves between its groups."""

    def renamed_later_contact():
        net.pair()
        relay, to_server = MockServer(net), mock_client(listener)
        to_server.sendall(relay.proposal)
        accept = receive(to_server, ACCEPT)
        assert not AcceptConfirm.parse(accept).first_contact
        relay.mock.sendall(patched(accept, GROUP_AT, UNKNOWN_GROUP))
        assert relay.connect_result() == 0
        return info(relay.client)

    with common_device(), mirror():
        listener = listener_for_mocks(net)
        assert renamed_later_contact() == Info(Mode.TCP, OUT_OF_SYNC)
        with sysctl("net.smc.ece_mask", 0):
            assert renamed_later_contact() == Info(Mode.D)


@needs(module=other_than("c"))
def test_rs_concurrent_first_contacts_share_a_group(net):
    end_all_groups()
    tap, listener, clients = Tap(V2), listen(net, V2), [net.new() for _ in range(12)]
    for client in clients:
        client.setblocking(False)
    for client in clients:
        assert client.connect_ex(listener.getsockname()) in (0, errno.EINPROGRESS)
    servers = [listener.accept()[0] for _ in clients]
    for sock in clients + servers:
        assert ready(sock, select.POLLOUT)
        assert_carried_by(sock, "d")
    assert len({tap.grant(sock, ACCEPT).group for sock in clients}) == 1


@needs(module=other_than("c"))
def test_rs_options_hold_for_a_group(net):
    end_all_groups()
    first = connect(net, V2)
    with on_host(far=True), sysctl("net.smc.ece_mask", 0), on_host(far=False):
        plain = [connect(net, V2), connect(net, V2)]
    later = connect(net, V2)
    assert [each.accept.first_contact for each in (*plain, later)] == [True, False, False]
    assert later.accept.group == first.accept.group != plain[0].accept.group
    assert options(first.ends) == options(later.ends) == [EXTENSIONS] * 2
    assert options(plain[0].ends) == options(plain[1].ends) == [0] * 2


@needs(module=other_than("c"))
def test_rs_shutdown_under_load(net):
    end_all_groups()
    connection, floods = flood_both_ways(net, VLAN_5)
    V1_NEAR.raise_signal(Signal(V1_FAR.gid, SHUTDOWN, connection.accept.group, 5))
    assert_broken(floods)
    eventually(V1_NEAR.vlans, [])


@needs(module=other_than("c"))
@sysctl("net.smc.ece_mask", NO_RETURN)
def test_rs_device_error_under_load_without_the_return(net):
    end_all_groups()
    background, closed = connect(net, V1), connect(net, V2)
    closed.client.sendall(b"whole")
    closed.client.close()
    _, floods = flood_both_ways(net, V2)
    V1_FAR.raise_event(DEVICE_EVENT, IN_ERROR, V1_SPARE.gid)
    V2_FAR.raise_event(DEVICE_EVENT, IN_ERROR, V2_NEAR.gid)
    assert_broken(floods)
    assert read_to_end(closed.server) == b"whole"
    carry_load([background], [V1_NEAR, V1_FAR])
    assert connect(net, V2).accept.first_contact


@needs(module=other_than("c"))
def test_rs_failing_writes_under_load(net):
    end_all_groups()
    _, floods = flood_both_ways(net, V1)
    with V1_NEAR.refusing("moves"):
        assert_broken(floods)


@needs(module=other_than("c"))
def test_rs_removal_under_load_is_signalled(net):
    end_all_groups()
    background, idle = connect(net, V2), connect(net, VLAN_6)
    drop_incoming(idle.client)
    _, floods = flood_both_ways(net, VLAN_5)
    farewell = Signal(V1_FAR.gid, SHUTDOWN, idle.accept.group, 6)
    V1_FAR.unplug()
    try:
        assert_broken(floods)
        assert_fails_soon(idle.client)
        assert farewell in V1_NEAR.signals()
        eventually(V1_NEAR.vlans, [])
        assert_declined(net, V1, NO_ISM_DEVICE)
        carry_load([background], [V2_NEAR, V2_FAR])
    finally:
        V1_FAR.plug()
    carry_load([connect(net, VLAN_5)], [V1_NEAR, V1_FAR])


@contextmanager
def shut_down(connection):
    V2_FAR.raise_signal(Signal(V2_NEAR.gid, SHUTDOWN, connection.confirm.group, 0))
    yield


@contextmanager
def in_error(_):
    V2_FAR.raise_event(DEVICE_EVENT, IN_ERROR, V2_NEAR.gid)
    yield


@contextmanager
def removed(_):
    V2_FAR.unplug()
    try:
        yield
    finally:
        V2_FAR.plug()


FAULTS = {
    "a_shutdown": (shut_down,),
    "a_device_error": (in_error,),
    "failing_writes": (lambda _: V2_NEAR.refusing("moves"),),
    "a_removal": (removed,),
}


@needs(module=other_than("c"))
@variants(FAULTS)
def test_rs_load_returns_to_tcp_after(net, fault):
    end_all_groups()
    background = connect(net, V1)
    connection, floods = flood_both_ways(net, V2)
    with fault(connection):
        for flood in floods:
            flood.assert_goes_on_over_tcp()
    # An end that has missed its peer's last message keeps its DMBs for a while; see ism_idle.py.
    eventually(lambda: [0, 0] in (V2_NEAR.numbers("dmbs"), V2_FAR.numbers("dmbs")))
    carry_load([background], [V1_NEAR, V1_FAR])
    carry_load([connect(net, V2)], [V2_NEAR, V2_FAR])


@needs(module=other_than("c"))
def test_rs_idle_connection_returns_to_tcp_after_a_removal(net):
    end_all_groups()
    idle = connect(net, V2)
    idle.client.sendall(b"unread")
    with removed(idle):
        assert_lost_its_link(*idle.ends)
    assert read_exactly(idle.server, 6) == b"unread"
    assert_tcp_carries_both_ways(*idle.ends)


def test_unloading_signals_a_shutdown(net):
    end_all_groups()
    connection = connect(net, VLAN_5)
    connection.close()
    subprocess.check_call(["rmmod", ism_fabric.MODULE])
    try:
        farewells = [
            Signal(V1_NEAR.gid, SHUTDOWN, connection.confirm.group, 5) in V1_FAR.signals(),
            Signal(V1_FAR.gid, SHUTDOWN, connection.accept.group, 5) in V1_NEAR.signals(),
        ]
        # The device that goes second may have heard from the first, and have nothing left to say.
        assert any(farewells)
        assert V1_NEAR.vlans() == V1_FAR.vlans() == []
    finally:
        subprocess.check_call(["smc-load"])
        ism_fabric.set_pnet_ids()
    assert connect(net, VLAN_5).accept.first_contact


if __name__ == "__main__":
    main(globals(), needs=needs(transport="dibs"), setup=ism_fabric.build)
