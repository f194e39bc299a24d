"""Hosts with RoCE ports in one guest: network namespaces, joined by veth cables."""

import contextlib
import os
import socket
import subprocess

from lib.links import Port, links, rdma
from lib.sysctls import ip
from lib.utils import eventually

ETHERNET_MTU, JUMBO_MTU = 1500, 9000


class Host:
    """A namespace. `with host:` enters it, for sockets, sysctls and commands alike."""

    def __init__(self):
        self.homes = []
        home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        os.unshare(os.CLONE_NEWNET)
        self.fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        os.setns(home)
        os.close(home)
        self.ports = []
        self.ip("link set lo up")

    def __enter__(self):
        self.homes.append(os.open("/proc/thread-self/ns/net", os.O_RDONLY))
        os.setns(self.fd)

    def __exit__(self, *_):
        home = self.homes.pop()
        os.setns(home)
        os.close(home)

    def delete(self):
        """Lets the namespace go with its last socket, and its cables and ports with it."""
        if self.fd is not None:
            os.close(self.fd)
            self.fd, self.ports = None, []

    def ip(self, *commands):
        with self:
            ip(*commands)

    def add_port(self, interface, address, name=None):
        """Soft-RoCE on `interface`. Devices' names are global, so it may need another `name`."""
        port = Port(interface, f"rxe_{name or interface}", address)
        with self:
            ip(f"address add {address} dev {interface}")
            rdma("link", "add", port.device, "type", "rxe", "netdev", interface)
        self.ports.append(port)
        return port

    def links(self):
        with self:
            return links()

    def await_links(self, *interfaces):
        named = {port.interface: port.device for port in self.ports}
        devices = sorted(named.get(name, f"rxe_{name}") for name in interfaces)
        eventually(lambda: [link.device for link in self.links()], devices, timeout=40)


def cable(one, its_end, other, other_end, mtu=ETHERNET_MTU):
    paths = [f"/proc/{os.getpid()}/fd/{host.fd}" for host in (one, other)]
    ip(f"link add {its_end} netns {paths[0]} type veth peer {other_end} netns {paths[1]}")
    one.ip(f"link set {its_end} mtu {mtu} up")
    other.ip(f"link set {other_end} mtu {mtu} up")


@contextlib.contextmanager
def hosts(count):
    """Gives new hosts. Their devices go with them, so that the next case can reuse the names."""
    made = [Host() for _ in range(count)]
    try:
        yield made
    finally:
        for host in made:
            for port in host.ports:
                with host:
                    subprocess.run(
                        ["rdma", "link", "delete", port.device],
                        check=False,
                        stderr=subprocess.DEVNULL,
                    )


@contextlib.contextmanager
def two_cables(name="", mtu=ETHERNET_MTU):
    """A client at 10.0.0.1 and .3, and a server at .2 and .4. `name` ends their cards' names."""
    with hosts(2) as (client, server):
        for n in range(2):
            cable(client, f"c{n}{name}", server, f"s{n}{name}", mtu)
            client.add_port(f"c{n}{name}", f"10.0.0.{1 + 2 * n}/24")
            server.add_port(f"s{n}{name}", f"10.0.0.{2 + 2 * n}/24")
        yield client, server


class Service:
    """A listener on one host, and connections to it from another."""

    def __init__(self, net, client, server, address):
        self.net, self.client = net, client
        with server:
            self.listener = net.new(socket.AF_INET)
        self.listener.bind((address, 0))
        self.listener.listen()

    def connect(self):
        with self.client:
            sock = self.net.new()
        sock.connect(self.listener.getsockname())
        return sock, self.listener.accept()[0]

    def ends(self, count):
        return [end for _ in range(count) for end in self.connect()]
