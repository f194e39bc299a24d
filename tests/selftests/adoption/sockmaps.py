#!/usr/bin/env python3
"""Sockmaps and their redirects work as on TCP where `smcctl enable` holds.

Each case runs over IPv4 and IPv6, in one namespace and between two, where the handshake needs
messages. A connection with a sockmap at either end falls back.
"""

import itertools
import select
import socket

from lib.bpf import F_INGRESS, Opened, Sockmap
from lib.cases import variants
from lib.cgroups import Cgroup
from lib.harness import main
from lib.smc_info import Mode, info
from lib.smcctl import entry_of
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.testbed import Namespace, connected, fallen_back, is_smc, sh
from lib.utils import pattern

DATA = pattern(20_000)
ADDRESSES = {socket.AF_INET: "192.0.2.{}", socket.AF_INET6: "2001:db8::{}"}
CGROUP_NUMBERS = itertools.count()
# The address family, and whether the two ends are in different namespaces.
SITES = {
    "ipv4_local": (socket.AF_INET, False),
    "ipv6_local": (socket.AF_INET6, False),
    "ipv4_split": (socket.AF_INET, True),
    "ipv6_split": (socket.AF_INET6, True),
}


class Site:
    """A client's namespace and a server's, which may be one."""

    def __init__(self, net, family, is_split):
        self.net, self.family, self.host = net, family, ADDRESSES[family].format(2)
        self.client_side = Namespace(net)
        self.server_side = Namespace(net) if is_split else self.client_side
        ends = self.client_side, self.server_side
        sh(f"ip link add eth1 netns {ends[0].path} type veth peer eth2 netns {ends[1].path}")
        for number, end in enumerate(ends, 1):
            prefix = "24" if family == socket.AF_INET else "64 nodad"
            with end:
                sh(
                    f"ip address add {ADDRESSES[family].format(number)}/{prefix} dev eth{number}",
                    f"ip link set eth{number} up",
                )

    def socket(self, side, opened, sockmap):
        """Returns a socket that a sock_ops program puts, or whose child it puts, in `sockmap`."""
        group = Cgroup(f"mesh{next(CGROUP_NUMBERS)}")
        if sockmap:
            sockmap.collect(group, opened, 0)
        with side, group.joined():
            return socket.socket(self.family)

    def client(self, sockmap=None):
        return self.socket(self.client_side, Opened.ACTIVELY, sockmap)

    def listener(self, sockmap=None):
        listener = self.socket(self.server_side, Opened.PASSIVELY, sockmap)
        listener.bind((self.host, 0))
        listener.listen()
        return listener

    def unaccepted(self, client_map=None, server_map=None):
        """A client, and the listener in whose queue its server is."""
        client, listener = self.client(client_map), self.listener(server_map)
        client.connect(listener.getsockname())
        assert ready(listener, select.POLLIN) and not is_smc(client)
        assert all(sockmap.has(0) for sockmap in (client_map, server_map) if sockmap)
        return client, listener

    def pair(self, client_map=None, server_map=None):
        client, listener = self.unaccepted(client_map, server_map)
        return client, listener.accept()[0]

    def fallen_back(self):
        return fallen_back(self.client(), self.listener())

    def assert_reasons_show(self, client, server):
        for side, sock in [(self.client_side, client), (self.server_side, server)]:
            if self.net.stack != "tcp":
                found = info(sock)
                with side:
                    entry = entry_of(sock)
                assert found.mode == Mode.TCP and found.reason and entry["transport"] == "TCP"
                assert int(entry["reason"]["code"], 16) in (found.reason, found.diagnosis), entry


def at_each_site(case):
    @variants(SITES)
    def run(net, family, is_split):
        case(Site(net, family, is_split))

    return run


def assert_arrives(sender, receiver):
    sender.sendall(DATA)
    assert ready(receiver, select.POLLIN), "the reader wasn't woken"
    assert read_exactly(receiver, len(DATA)) == DATA


@at_each_site
def test_members_carry_their_streams(site):
    for maps in [(Sockmap(), None), (None, Sockmap()), (Sockmap(), Sockmap())]:
        client, server = site.pair(*maps)
        site.assert_reasons_show(client, server)
        assert_arrives(server, client)
        client.sendall(DATA)
        client.close()
        assert read_to_end(server) == DATA


def redirecting(program, flags=0):
    """Returns two maps. The first redirects to the first socket of the second."""
    source, sink = Sockmap(), Sockmap()
    program(source, sink, 0, flags)
    return source, sink


@at_each_site
def test_verdict_on_a_server_relays_to_a_client(site):
    source, sink = redirecting(Sockmap.redirect_received)
    front, back = site.pair(server_map=source), site.pair(client_map=sink)
    assert_arrives(front[0], back[1])


@at_each_site
def test_verdict_on_a_client_relays_to_a_server(site):
    source, sink = redirecting(Sockmap.redirect_received)
    back, front = site.pair(client_map=source), site.pair(server_map=sink)
    assert_arrives(back[1], front[0])


@at_each_site
def test_verdict_on_an_unaccepted_child(site):
    source, sink = redirecting(Sockmap.redirect_received)
    back, front = site.pair(client_map=sink), site.unaccepted(server_map=source)
    front[0].sendall(DATA)
    server, _ = front[1].accept()
    front[0].sendall(DATA)
    assert read_exactly(back[1], 2 * len(DATA)) == 2 * DATA


@at_each_site
def test_verdict_towards_an_unaccepted_child_s_reader(site):
    source, sink = redirecting(Sockmap.redirect_received, F_INGRESS)
    front, (_client, listener) = site.pair(server_map=source), site.unaccepted(server_map=sink)
    front[0].sendall(DATA)
    assert read_exactly(listener.accept()[0], len(DATA)) == DATA


@at_each_site
def test_verdict_towards_an_unaccepted_child_s_peer(site):
    """TCP can't send through such a child, so only the connections themselves must survive."""
    source, sink = redirecting(Sockmap.redirect_received)
    front, (client, listener) = site.pair(server_map=source), site.unaccepted(server_map=sink)
    front[0].sendall(b"?")
    ready(client, select.POLLIN, 0.5)
    assert listener.accept()[1][:2] == client.getsockname()[:2]
    assert_arrives(front[1], front[0])


@at_each_site
def test_message_takes_the_short_cut(site):
    """A message is redirected to its reader as service meshes do, before and after `accept`."""
    source, sink = redirecting(Sockmap.redirect_sent, F_INGRESS)
    client, listener = site.unaccepted(source, sink)
    client.sendall(DATA)
    server, _ = listener.accept()
    assert read_exactly(server, len(DATA)) == DATA
    assert_arrives(client, server)
    assert_arrives(server, client)


@at_each_site
def test_message_leaves_by_another_connection(site):
    source, sink = redirecting(Sockmap.redirect_sent)
    one, other = site.pair(server_map=source), site.pair(client_map=sink)
    assert_arrives(one[1], other[1])


@at_each_site
def test_program_joins_them_after_a_fallback(site):
    front, back = site.fallen_back(), site.fallen_back()
    source, sink = redirecting(Sockmap.redirect_received)
    source.redirect_sent(sink, 0, F_INGRESS)
    source.put(0, front[1])
    sink.put(0, back[0])
    assert_arrives(front[0], back[1])
    assert_arrives(front[1], back[0])
    for ends in (front, back):
        site.assert_reasons_show(*ends)


@at_each_site
def test_program_s_attempt_on_a_live_stream_loses_nothing(site):
    """Putting a live stream in a map is either honoured or refused."""
    front, back = (connected(site.net, site.client(), site.listener()) for _ in range(2))
    source, sink = redirecting(Sockmap.redirect_received)
    is_refused = errno_of(sink.put, 0, back[0]) or errno_of(source.put, 0, front[1])
    assert not is_refused or site.net.stack != "tcp"
    assert_arrives(front[0], front[1] if is_refused else back[1])


@at_each_site
def test_listener_in_a_map_still_serves(site):
    listener, client = site.listener(), site.client()
    Sockmap().put(0, listener)
    client.connect(listener.getsockname())
    server, _ = listener.accept()
    assert_arrives(client, server)
    assert_arrives(server, client)


if __name__ == "__main__":
    main(globals())
