"""A client's and a server's namespace, joined so that the guest's transport serves them."""

import contextlib
import os

from lib.links import Port
from lib.smc_netlink import OVER_RDMA
from lib.sockets import smc_transport
from lib.topology import ETHERNET_MTU, Service, cable, hosts, two_cables
from lib.transport import assert_carried_by

SERVER = "10.0.0.2"


class TwoHosts:
    def __init__(self, net, client, server, cards):
        self.net, self.client, self.server = net, client, server
        # Each as (host, port), a cable's two ends side by side.
        self.cards = cards

    def listener(self):
        return Service(self.net, self.client, self.server, SERVER).listener

    def new_client(self):
        with self.client:
            return self.net.new()

    def ends(self, count):
        """Makes connections, and returns each one's client and server side by side."""
        service = Service(self.net, self.client, self.server, SERVER)
        with service.listener:
            ends = service.ends(count)
        for end in ends:
            assert_carried_by(end, smc_transport())
        return ends

    def links(self):
        return [[link[:2] for link in host.links()] for host in (self.client, self.server)]

    def await_both_links(self):
        for host in (self.client, self.server) if OVER_RDMA else ():
            host.await_links(*(port.interface for port in host.ports))

    def inject(self, fault, cards=None):
        """Applies a fault to the cards, and returns a function that repairs them."""
        repairs = []
        for host, port in cards or self.cards:
            with host:
                repairs.append((host, fault(port)))

        def repair_all():
            for host, repair in repairs:
                with host:
                    repair()

        return repair_all


@contextlib.contextmanager
def one_host(net):
    """Both programs are in one namespace, where the local device needs no handshake message."""
    with hosts(1) as (host,):
        port = Port("lo", "", f"{SERVER}/24")
        host.ip(f"address add {port.address} dev lo")
        yield TwoHosts(net, host, host, [(host, port)])
    host.delete()


@contextlib.contextmanager
def two_hosts(net, tag="", mtu=ETHERNET_MTU):
    """Gives two hosts. RDMA devices have global names, so each process uses other names."""
    name = f"{tag}_{os.getpid()}"
    if OVER_RDMA:
        with two_cables(name, mtu) as (client, server):
            cards = [(host, host.ports[n]) for n in range(2) for host in (client, server)]
            yield TwoHosts(net, client, server, cards)
    else:
        with hosts(2) as (client, server):
            cable(client, "c0", server, "s0", mtu)
            cards = [
                (client, Port("c0", "", "10.0.0.1/24")),
                (server, Port("s0", "", f"{SERVER}/24")),
            ]
            for host, port in cards:
                host.ip(f"address add {port.address} dev {port.interface}")
            yield TwoHosts(net, client, server, cards)
    client.delete()
    server.delete()
