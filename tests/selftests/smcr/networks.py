#!/usr/bin/env python3
"""SMC-R through a router, on VLANs and in traffic classes, between namespaces of one guest.

It leaves the table of user EIDs empty.
"""

import socket
from pathlib import Path

from lib import eid_table, netlink, sysctls
from lib.capture import Capture
from lib.cases import needs
from lib.harness import main
from lib.links import bytes_sent, remove_device, take_port_down
from lib.smc_netlink import R_GROUPS, nests
from lib.streams import exchange
from lib.topology import Service, cable, hosts, two_cables
from lib.traffic import Load
from lib.transport import assert_carried_by
from lib.utils import await_acknowledgements

ROCE_PORT = (4791).to_bytes(2)
GROUP_VLAN = 5


def carry(ends, length=100_003):
    exchange(ends, length)
    for end in ends:
        assert_carried_by(end, "r")


def finish(load):
    load.await_progress()
    sent, received = load.stop()
    # Each connection's two ends are side by side.
    assert sent[::2] == received[1::2] and sent[1::2] == received[::2]


def attach(router, host, name, subnet, number):
    """A port with a cable of its own to the router."""
    cable(host, name, router, f"to_{name}")
    port = host.add_port(name, f"{subnet}.{number}/24")
    host.ip(f"route add default via {subnet}.1 dev {name} metric {number}")
    router.ip(
        f"address add {subnet}.1/32 dev to_{name}", f"route add {subnet}.{number} dev to_{name}"
    )
    return port


def forwarding(router):
    with router:
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def grow_from_one_port(net, grower_is_server):
    """Gives a host with one port a second. The other host has two from the start."""
    with hosts(3) as (client, router, server):
        forwarding(router)
        sides = [(client, "c", "10.1.0"), (server, "s", "10.2.0")]
        (rich, r, rich_net), (poor, p, poor_net) = sides if grower_is_server else sides[::-1]
        first, _ = (attach(router, rich, f"{r}{n}", rich_net, 2 + n) for n in range(2))
        attach(router, poor, f"{p}0", poor_net, 2)
        service = Service(net, client, server, "10.2.0.2")
        ends = service.ends(1)
        rich.await_links(f"{r}0", f"{r}1")
        poor.await_links(f"{p}0", f"{p}0")
        ends += service.ends(1)
        assert [link.connections for link in rich.links()] == [2, 0]
        load = Load(ends)
        load.await_progress()

        attach(router, poor, f"{p}1", poor_net, 3)
        poor.await_links(f"{p}0", f"{p}1")
        rich.await_links(f"{r}0", f"{r}1")
        with rich:
            remove_device(first)
        rich.await_links(f"{r}1", f"{r}1")
        poor.await_links(f"{p}0", f"{p}1")
        finish(load)
        for end in ends:
            assert_carried_by(end, "r")


def test_routed_group_grows_symmetric_when_the_server_gains_a_port(net):
    grow_from_one_port(net, grower_is_server=True)


def test_routed_group_grows_symmetric_when_the_client_gains_a_port(net):
    grow_from_one_port(net, grower_is_server=False)


def classes_of_roce(host, ends):
    """The traffic classes of the RoCE packets that each address sends, while the ends talk."""
    with host:
        capture = Capture()
    carry(ends, 5000)
    # A late acknowledgement would show in the next capture.
    await_acknowledgements(*ends)
    found = {}
    for frame in capture.collect():
        if frame[12:14] == b"\x08\x00" and frame[23] == socket.IPPROTO_UDP:
            if frame[36:38] == ROCE_PORT:
                found.setdefault(socket.inet_ntoa(frame[26:30]), set()).add(frame[15])
    return found


def test_each_direction_has_its_sockets_traffic_class_or_the_configured_one(net):
    with hosts(2) as (client, server):
        cable(client, "c0", server, "s0")
        client.add_port("c0", "10.0.0.1/24")
        server.add_port("s0", "10.0.0.2/24")
        service = Service(net, client, server, "10.0.0.2")
        # The ends stay open, since a close sends messages in their class during a later capture.
        kept = []

        def classes(asked_by_client):
            with client:
                sock = net.new()
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, asked_by_client)
            sock.connect(service.listener.getsockname())
            ends = [sock, service.listener.accept()[0]]
            kept.extend(ends)
            found = classes_of_roce(client, ends)
            return found["10.0.0.1"], found["10.0.0.2"]

        # A link of an earlier class may send TEST LINK meanwhile.
        for host in (client, server):
            with host:
                sysctls.write("smcr_testlink_time", 0)
                sysctls.write("smcr_max_links_per_lgr", 1)
        assert classes(0) == ({0}, {0})
        assert classes(0x68) == ({0x68}, {0})
        service.listener.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 0x20)
        assert classes(0x68) == ({0x68}, {0x20})
        with client:
            sysctls.write("smcr_traffic_class", 0xB8 | 2)
        assert classes(0x68) == ({0xB8}, {0x20})


def test_vlan_below_a_macvlan_or_a_bridge_is_found(net):
    with hosts(2) as (client, server):
        cable(client, "c0", server, "s0")
        for host, card in [(client, "c0"), (server, "s0")]:
            host.ip(f"link add link {card} name tagged up type vlan id 5")
        client.ip("link add link tagged name top up type macvlan")
        server.ip("link add name top up type bridge", "link set tagged master top")
        # Soft-RoCE receives only on its own interface, and on a VLAN directly above that.
        client.add_port("top", "10.5.0.1/24", name="macvlan")
        server.add_port("top", "10.5.0.2/24", name="bridge")
        carry(Service(net, client, server, "10.5.0.2").ends(1))
        for host in (client, server):
            with host:
                assert bytes_sent("tagged") > 100_000
                assert [netlink.number(group[GROUP_VLAN]) for group in nests(R_GROUPS)] == [5]


def test_version_1_keeps_each_vlan_in_a_group_of_its_own(net):
    eid_table.request(eid_table.FLUSH)
    with two_cables() as (client, server):
        for host, side, number in [(client, "c", 1), (server, "s", 2)]:
            for n, vlan in [(0, 5), (1, 5), (0, 6)]:
                host.ip(
                    f"link add link {side}{n} name {side}{n}.{vlan} up type vlan id {vlan}",
                    f"address add 10.{vlan}.0.{number + 2 * n}/24 dev {side}{n}.{vlan}",
                )
        both, one = (Service(net, client, server, f"10.{vlan}.0.2") for vlan in (5, 6))
        ends = both.ends(1)
        client.await_links("c0", "c1")
        ends += both.ends(1) + one.ends(1)
        client.await_links("c0", "c0", "c1")
        carry(ends)
        with client:
            assert all(bytes_sent(name) > 100_000 for name in ("c0.5", "c1.5", "c0.6"))
            load = Load(ends[:4])
            load.await_progress()
            take_port_down(client.ports[1])
        server.await_links("s0", "s0")
        finish(load)


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"))
