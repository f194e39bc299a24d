#!/usr/bin/env python3
"""A stream goes only where TCP's packets would, and blocked RoCE costs one short wait.

The `stock_*` cases use a distribution's drivers. TCP passes all but the `smc_*` ones.
"""

import contextlib
import ctypes
import errno
import os
import select
import socket
import subprocess
from pathlib import Path

from lib import pnet_table, sysctls
from lib.cases import STOCK, needs, other_than
from lib.harness import main
from lib.smc_info import NO_RETURN, Info, Mode, Reason, assert_declined, assert_returned, info
from lib.sockets import errno_of, read_exactly, ready
from lib.topology import cable, hosts
from lib.transport import assert_carried_by
from lib.utils import await_acknowledgements, eventually, take_error

SECRET = b"for the protected path alone " * 8
CLIENT, SERVER = "192.0.2.1", "192.0.2.2"
ETH_P_ALL, SO_RCVBUFFORCE = 3, 33
ROCE_PORT = (4791).to_bytes(2)
KEY = "0x" + "5a" * 20
NOBODY = 65534
OTHER_PATH, PEER_FAILED = 0x7F120000, 0x7F130000


def run(host, *commands):
    with host:
        for command in commands:
            subprocess.check_call(command.split())


def nft(host, rules):
    with host:
        subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)


class Tap:
    """Sees the frames on an interface."""

    def __init__(self, host, interface):
        with host:
            self.sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self.sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 4 << 20)
        self.sock.bind((interface, ETH_P_ALL))

    def frames(self):
        """Returns the frames since the last call. An interface that was down leaves an error."""
        take_error(self.sock)
        frames = []
        while ready(self.sock, select.POLLIN, 0):
            frames.append(self.sock.recv(1 << 16))
        return frames

    def secrets(self):
        return [frame for frame in self.frames() if SECRET in frame]


def is_roce(frame):
    return frame[23] == socket.IPPROTO_UDP and frame[36:38] == ROCE_PORT


class Site:
    """A client and a server. The cable `red` has their addresses and RoCE, and `blue` neither."""

    def __init__(self, net, client, server):
        self.net, self.client, self.server = net, client, server
        for name in ("red", "blue"):
            cable(client, name, server, name)
        self.red, self.blue = Tap(client, "red"), Tap(client, "blue")
        self.add_ports("red", "192.0.2.{us}/24")
        self.both("address add 198.51.100.{us}/24 dev blue")

    def ends(self):
        yield self.client, {"us": 1, "them": 2}
        yield self.server, {"us": 2, "them": 1}

    def both(self, *commands):
        for host, numbers in self.ends():
            host.ip(*(command.format(**numbers) for command in commands))

    def add_ports(self, interface, address):
        for host, numbers in self.ends():
            name = f"{interface}{numbers['us']}_{os.getpid()}"
            host.add_port(interface, address.format(**numbers), name)

    def socket(self, host, device=None, mark=0):
        with host:
            sock = self.net.new()
        if device:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
        return sock

    def listener(self, address=SERVER, port=0, **options):
        sock = self.socket(self.server, **options)
        sock.bind((address, port))
        sock.listen()
        return sock

    def talk(self, listener=None, client=None, **options):
        """Returns a new connection, which has carried the secret each way."""
        listener = listener or self.listener(**options)
        client = client or self.socket(self.client, **options)
        client.connect(listener.getsockname())
        pair = client, listener.accept()[0]
        for sender, receiver in (pair, pair[::-1]):
            sender.sendall(SECRET)
            assert read_exactly(receiver, len(SECRET)) == SECRET
        # A tap would take a later retransmission for the next connection's secret.
        await_acknowledgements(*pair)
        return pair

    def assert_rdma(self, pair):
        for end in pair if self.net.over_smc else ():
            assert_carried_by(end, "r")

    def assert_tcp(self, pair, reason=OTHER_PATH):
        if self.net.over_smc:
            found = {info(end) for end in pair}
            told = Info(Mode.TCP, Reason.PEER_DECLINED, reason)
            assert found == {Info(Mode.TCP, reason), told}, found

    def assert_kept_off_red(self, pair, reason=OTHER_PATH):
        assert not self.red.secrets(), "in clear on the cable"
        self.assert_tcp(pair, reason)

    def assert_plain_use_of_red(self):
        self.assert_rdma(self.talk())
        assert self.red.secrets() and not self.blue.secrets()

    def detour(self, table="main"):
        """Adds a route over the cable `blue`."""
        route = "192.0.2.{them} via 198.51.100.{them} src 192.0.2.{us}"
        self.both(f"route add {route} table {table}")

    def route_through(self, interface):
        self.both(
            f"address add 203.0.113.{{us}}/24 dev {interface}",
            f"link set {interface} up",
            "route replace 192.0.2.{them} via 203.0.113.{them} src 192.0.2.{us}",
        )

    def name_red(self):
        """Gives `red` and its ports a PNET ID."""
        for host, _ in self.ends():
            with host:
                pnet_table.add("RED", interface="red")
            pnet_table.add("RED", device=host.ports[0].device)


def at_a_site(case):
    def run_case(net):
        with hosts(2) as (client, server):
            try:
                case(Site(net, client, server))
            finally:
                if net.over_smc:
                    pnet_table.flush()

    return run_case


OVER_BLUE = "remote 198.51.100.{them}"
VXLAN = f"type vxlan id 1 dstport 4789 {OVER_BLUE}"


def assert_each_tunnel_holds(site, tunnels):
    """The hosts have a link group over `red` all the while."""
    site.assert_plain_use_of_red()
    for commands in tunnels:
        site.both(*commands)
        site.route_through("tunnel")
        site.assert_kept_off_red(site.talk())
        assert site.blue.secrets(), commands
        site.both("link delete tunnel", *(["link delete inner"] if commands[1:] else []))
    site.assert_plain_use_of_red()


@at_a_site
def test_vxlan_alone_or_below_a_bridge_or_vlan(site):
    inner = f"link add inner up {VXLAN}"
    tunnels = [
        [f"link add tunnel {VXLAN}"],
        [inner, "link add tunnel type bridge", "link set inner master tunnel"],
        [inner, "link add tunnel link inner type vlan id 5"],
    ]
    assert_each_tunnel_holds(site, tunnels)


@needs(kernel=STOCK)
@at_a_site
def test_stock_geneve_gre_and_a_tunnel_below_a_bond(site):
    tunnels = [
        [f"link add tunnel type geneve id 1 {OVER_BLUE}"],
        [f"link add tunnel type gre {OVER_BLUE}"],
        [
            f"link add inner type gretap {OVER_BLUE}",
            "link add tunnel type bond",
            "link set inner master tunnel",
        ],
    ]
    assert_each_tunnel_holds(site, tunnels)


@at_a_site
def test_tunnel_on_the_roce_card_inherits_neither_its_port_nor_its_pnet_id(site):
    """The RDMA core gives the port such a tunnel's addresses."""
    site.both(
        "link add tunnel up type vxlan id 1 dstport 4789 remote 192.0.2.{them} dev red",
        "address add 203.0.113.{us}/24 dev tunnel",
    )
    for prepare in [lambda: None, *([site.name_red] if site.net.over_smc else [])]:
        prepare()
        site.assert_tcp(site.talk(site.listener("203.0.113.2")))
        assert not any(map(is_roce, site.red.secrets()))
    site.assert_plain_use_of_red()


@needs(kernel=STOCK)
@at_a_site
def test_stock_macsec(site):
    for host, numbers in site.ends():
        ours, theirs = numbers["us"], numbers["them"]
        host.ip(f"link add tunnel link red type macsec sci {ours} encrypt on")
        run(
            host,
            f"ip macsec add tunnel tx sa 0 pn 1 on key 01 {KEY[2:34]}",
            f"ip macsec add tunnel rx sci {theirs}",
            f"ip macsec add tunnel rx sci {theirs} sa 0 pn 1 on key 01 {KEY[2:34]}",
        )
    site.route_through("tunnel")
    site.assert_kept_off_red(site.talk())
    site.assert_kept_off_red(site.talk(site.listener("203.0.113.2")))


@at_a_site
def test_roce_on_the_tunnel_itself_stays_inside(site):
    site.both(f"link add tunnel up {VXLAN}")
    site.add_ports("tunnel", "203.0.113.{us}/24")
    site.assert_plain_use_of_red()
    site.both("route add 192.0.2.{them} via 203.0.113.{them} src 192.0.2.{us}")
    site.assert_rdma(site.talk())
    assert site.blue.secrets() and not site.red.secrets()


@needs(kernel=STOCK)
@at_a_site
def test_stock_route_that_encapsulates_on_the_roce_card(site):
    subprocess.check_call(["modprobe", "-a", "mpls_router", "mpls_iptunnel"])
    for host, _ in site.ends():
        with host:
            Path("/proc/sys/net/mpls/platform_labels").write_text("200")
            Path("/proc/sys/net/mpls/conf/red/input").write_text("1")
        run(host, "ip -f mpls route add 100 dev lo")
    site.both("route add 192.0.2.{them} encap mpls 100 via 192.0.2.{them} dev red")
    site.assert_tcp(site.talk())
    assert {frame[12:14].hex() for frame in site.red.secrets()} == {"8847"}


def add_keys(site, mode="mode transport", extra=""):
    for source, target in [("{us}", "{them}"), ("{them}", "{us}")]:
        site.both(
            f"xfrm state add src 192.0.2.{source} dst 192.0.2.{target} proto esp spi 0x10{source} "
            f"{mode} {extra} aead rfc4106(gcm(aes)) {KEY} 128"
        )


def protect(site, selector="proto tcp"):
    addresses = "src 192.0.2.{us} dst 192.0.2.{them}"
    site.both(f"xfrm policy add {addresses} {selector} dir out tmpl proto esp mode transport")


def mark_packets(host, match):
    chain = f"chain output {{ type route hook output priority mangle; {match} meta mark set 7; }}"
    nft(host, f"table inet marks {{\n{chain}\n}}")


@needs(kernel=STOCK)
@at_a_site
def test_stock_ipsec_policy_of_the_namespace(site):
    add_keys(site)
    protect(site)
    site.assert_kept_off_red(site.talk(), Reason.IPSEC)


@needs(kernel=STOCK)
@at_a_site
def test_stock_ipsec_policy_that_a_netfilter_mark_selects(site):
    add_keys(site)
    protect(site, "mark 7")
    site.assert_plain_use_of_red()
    for host, _ in site.ends():
        mark_packets(host, "meta l4proto tcp")
    site.assert_kept_off_red(site.talk(), Reason.IPSEC)


@needs(kernel=STOCK)
@at_a_site
def test_stock_xfrm_interface(site):
    add_keys(site, "mode tunnel", "if_id 7")
    anything = "src 0.0.0.0/0 dst 0.0.0.0/0 if_id 7"
    site.both(
        "link add tunnel up type xfrm dev red if_id 7",
        *(
            f"xfrm policy add {anything} dir {way} tmpl src 192.0.2.{source} dst 192.0.2.{target} "
            "proto esp mode tunnel"
            for way, source, target in [("out", "{us}", "{them}"), ("in", "{them}", "{us}")]
        ),
        "route add 192.0.2.{them} dev tunnel src 192.0.2.{us} table 7",
        "rule add ipproto tcp table 7",
    )
    pair = site.talk()
    assert not site.red.secrets()
    if site.net.over_smc:
        assert info(pair[0]).reason in (Reason.IPSEC, OTHER_PATH), info(pair[0])


@contextlib.contextmanager
def covered_by_a_later_policy(site):
    """Gives a connection that is kept off `red`. A policy that only blocks TCP protects nothing."""
    covered, *others = (site.talk(site.listener(port=port)) for port in (81, 82, 83))
    site.assert_rdma(covered)
    assert site.red.secrets()
    site.client.ip(f"xfrm policy add dst {SERVER} proto tcp dport 82 dir out action block")
    protect(site, "proto tcp dport 81")
    yield covered
    assert not site.red.secrets()
    for client, server in others:
        client.sendall(SECRET)
        assert read_exactly(server, len(SECRET)) == SECRET
        site.assert_rdma([client, server])


@needs(stack=other_than("tcp"), kernel=STOCK)
@at_a_site
def test_smc_stock_later_ipsec_policy_returns_just_the_streams_that_it_covers(site):
    add_keys(site)
    with covered_by_a_later_policy(site) as (client, server):
        assert_returned(client, Reason.RETURN_IPSEC)
        assert_returned(server, Reason.RETURN_BY_PEER)
        client.sendall(SECRET)
        assert read_exactly(server, len(SECRET)) == SECRET


@needs(stack=other_than("tcp"))
@at_a_site
def test_smc_later_ipsec_policy_ends_the_streams_that_cannot_return(site):
    with site.server:
        sysctls.write("ece_mask", NO_RETURN)
    with covered_by_a_later_policy(site) as (client, _):
        assert ready(client, select.POLLERR) & select.POLLERR
        assert errno_of(client.send, SECRET, socket.MSG_NOSIGNAL) == errno.ECONNABORTED
        assert info(client) == Info(Mode.R, Reason.IPSEC)


def assert_each_network_keeps_its_own(site, red, blue):
    """`red` and `blue` are the options that put a socket on either."""
    site.red.secrets()
    for _ in range(2):
        for options, used, other in [(red, site.red, site.blue), (blue, site.blue, site.red)]:
            site.assert_rdma(site.talk(**options))
            assert used.secrets() and not other.secrets()
    if site.net.over_smc:
        for host, _ in site.ends():
            host.await_links("blue", "red")


def put_blue_in_a_vrf(site, address):
    """Soft-RoCE sends in a VRF, but doesn't receive."""
    site.both(
        "link add tenant up type vrf table 7",
        "link set blue master tenant",
        "address flush dev blue",
    )
    site.add_ports("blue", address)


@at_a_site
def test_vrf_with_the_same_addresses(site):
    put_blue_in_a_vrf(site, "192.0.2.{us}/24")
    site.assert_plain_use_of_red()
    site.talk(device="tenant")
    on_blue = site.blue.frames()
    assert any(SECRET in frame for frame in on_blue) and not site.red.secrets()
    assert any(map(is_roce, on_blue)) == site.net.over_smc
    site.assert_plain_use_of_red()


@needs(stack=other_than("tcp"))
@at_a_site
def test_smc_second_link_stays_in_its_vrf(site):
    put_blue_in_a_vrf(site, "192.0.2.1{us}/24")
    assert_no_link_on_blue(site)


def assert_no_link_on_blue(site, **options):
    """Later connections would be spread over a second link."""
    for _ in range(6):
        site.assert_rdma(site.talk(**options))
    assert not any(map(is_roce, site.blue.frames()))
    for host, _ in site.ends():
        host.await_links("red")


@at_a_site
def test_bound_sockets_on_networks_with_the_same_addresses(site):
    site.both("address flush dev blue")
    site.add_ports("blue", "192.0.2.{us}/24")
    assert_each_network_keeps_its_own(site, {"device": "red"}, {"device": "blue"})


@at_a_site
def test_marked_sockets_on_networks_with_the_same_addresses(site):
    site.both("address flush dev blue")
    site.add_ports("blue", "192.0.2.{us}/24")
    site.both("route add 192.0.2.0/24 dev blue table 7", "rule add fwmark 7 table 7")
    assert_each_network_keeps_its_own(site, {}, {"mark": 7})


@needs(stack=other_than("tcp"))
@at_a_site
def test_smc_bound_socket_gets_no_link_on_another_card_in_its_subnet(site):
    site.add_ports("blue", "192.0.2.1{us}/24")
    assert_no_link_on_blue(site, device="red")
    site.assert_rdma(site.talk())
    site.client.await_links("blue", "red", "red")


@at_a_site
def test_socket_bound_to_a_card_without_roce(site):
    site.both("route add 192.0.2.{them} via 198.51.100.{them} src 192.0.2.{us} metric 9 table 7")
    site.both("rule add oif blue table 7")
    site.assert_plain_use_of_red()
    site.assert_kept_off_red(site.talk(device="blue"))


@at_a_site
def test_rules_about_a_sockets_mark_user_or_port(site):
    site.detour(table=7)
    selectors = ["fwmark 7", f"uidrange {NOBODY}-{NOBODY}", "sport 81", "dport 81"]
    site.both(*(f"rule add {selector} table 7" for selector in selectors))
    site.assert_plain_use_of_red()
    site.assert_kept_off_red(site.talk(mark=7))
    site.assert_kept_off_red(site.talk(site.listener(port=81)))
    with as_nobody():
        site.assert_kept_off_red(site.talk())


@contextlib.contextmanager
def as_nobody():
    """Files and sockets get that owner, but the privileges stay."""
    libc = ctypes.CDLL(None)
    libc.setfsuid(NOBODY)
    yield
    libc.setfsuid(0)


@at_a_site
def test_netfilter_mark_that_reroutes(site):
    site.detour(table=7)
    site.both("rule add fwmark 7 table 7")
    mark_packets(site.client, "ct state established,new tcp dport 81")
    mark_packets(site.server, "ct state established,new tcp sport 81")
    site.assert_plain_use_of_red()
    site.assert_kept_off_red(site.talk(site.listener(port=81)))


@at_a_site
def test_netfilter_mark_for_the_servers_user_alone(site):
    """The server's connection has no owner until it is accepted."""
    site.detour(table=7)
    site.both("rule add fwmark 7 table 7")
    mark_packets(site.server, f"meta skuid {NOBODY}")
    site.assert_plain_use_of_red()
    with as_nobody():
        site.assert_tcp(site.talk())
    assert site.blue.secrets() and not any(map(is_roce, site.red.secrets()))


@at_a_site
def test_netfilter_mark_that_reroutes_ipv6(site):
    site.both(
        "address add 2001:db8:1::{us}/64 dev red nodad",
        "address add 2001:db8:2::{us}/64 dev blue nodad",
        "route add 2001:db8:1::{them} via 2001:db8:2::{them} table 7",
    )
    for host, _ in site.ends():
        run(host, "ip -6 rule add fwmark 7 table 7")
        mark_packets(host, "ct original proto-dst 81")

    def talk(port):
        with site.server:
            listener = site.net.new(socket.AF_INET6)
        listener.bind(("2001:db8:1::2", port))
        listener.listen()
        with site.client:
            return site.talk(listener, site.net.new(socket.AF_INET6))

    site.assert_rdma(talk(80))
    assert site.red.secrets() and not site.blue.secrets()
    site.assert_kept_off_red(talk(81))


@at_a_site
def test_mark_that_picks_another_router_on_the_roce_card(site):
    site.server.ip("address add 192.0.2.9/24 dev red")
    site.client.ip("route add default via 192.0.2.9 table 7", "rule add fwmark 7 table 7")
    site.assert_plain_use_of_red()
    site.assert_tcp(site.talk(mark=7))
    assert not any(map(is_roce, site.red.secrets()))


@needs(kernel=STOCK)
@at_a_site
def test_stock_tc_filter_that_redirects(site):
    site.both(
        "link set blue address 02:00:00:00:00:0{us}", "link set red address 02:00:00:00:00:0{us}"
    )
    for host, _ in site.ends():
        run(
            host,
            "tc qdisc add dev red clsact",
            "tc filter add dev red egress protocol ip u32 match ip protocol 6 0xff "
            "action mirred egress redirect dev blue",
        )
    site.assert_kept_off_red(site.talk())


@needs(stack=other_than("tcp"))
@at_a_site
def test_smc_pnet_id_ties_another_card_to_the_port(site):
    listener = site.listener("198.51.100.2")
    site.assert_kept_off_red(site.talk(listener), Reason.NO_DEVICE)
    site.name_red()
    for host, _ in site.ends():
        with host:
            pnet_table.add("RED", interface="blue")
    site.assert_rdma(site.talk(listener))
    assert site.red.secrets()


@at_a_site
def test_two_cards_of_one_host_do_not_talk_over_the_network(site):
    site.client.ip("link add left up type veth peer right", "link set right up")
    for name, number in [("left", 1), ("right", 2)]:
        site.client.add_port(name, f"203.0.113.{number}/24", f"{name}_{os.getpid()}")
    wire = Tap(site.client, "left")
    listener, client = site.socket(site.client), site.socket(site.client)
    listener.bind(("203.0.113.2", 0))
    listener.listen()
    client.bind(("203.0.113.1", 0))
    site.assert_tcp(site.talk(listener, client))
    assert not wire.secrets()


@contextlib.contextmanager
def roce_blocked(host):
    """Drops RoCE on arrival, so that the sender learns nothing."""
    policy = "src 0.0.0.0/0 dst 0.0.0.0/0 proto udp dir in"
    host.ip(f"xfrm policy add {policy} action block")
    yield
    host.ip(f"xfrm policy delete {policy}")


def is_on_rdma(site, listener):
    client, server = site.talk(listener)
    with client, server:
        return info(client).mode == Mode.R


@needs(stack=other_than("tcp"))
@at_a_site
def test_smc_blocked_roce_is_waited_for_once_and_used_when_it_returns(site):
    listener = site.listener()
    with roce_blocked(site.server):
        assert_declined(*site.talk(listener)[::-1], Reason.LINK_TIMEOUT)
        for _ in range(3):
            assert_declined(*site.talk(listener), PEER_FAILED)
    eventually(lambda: is_on_rdma(site, listener), timeout=20)
    site.assert_rdma(site.talk(listener))


@needs(stack=other_than("tcp"))
@at_a_site
def test_smc_idle_link_that_is_blocked_gets_no_connection(site):
    listener = site.listener()
    client, server = site.talk(listener)
    with roce_blocked(site.client):
        for _ in range(3):
            assert_declined(*site.talk(listener), PEER_FAILED)
    eventually(lambda: is_on_rdma(site, listener))
    client.sendall(SECRET)
    assert read_exactly(server, len(SECRET)) == SECRET
    site.assert_rdma([client, server])


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r"))
