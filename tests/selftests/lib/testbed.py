"""Namespaces where `smcctl enable` holds, cables between them, and a mock middlebox."""

import fcntl
import os
import re
import select
import socket
import struct
import subprocess
import threading
from concurrent.futures import Future
from pathlib import Path

from lib.mirror import IFF_NO_PI, IFF_TAP, IPV4_WITHOUT_OPTIONS, TUNSETIFF, checksum
from lib.smc_info import Mode, info
from lib.sockets import errno_of, read_exactly
from lib.tcp_features import SO_MAX_PACING_RATE
from lib.transport import SMC_RS_INFO, SOL_SMC
from lib.utils import eventually

ALL_PORTS = "0-65535"
SMC_OPTION = bytes.fromhex("fe06 e2d4c3d9")
FIN, SYN, RST, ACK = 1, 2, 4, 16
LOOPBACK, SERVER = ("127.0.0.1", 5000), ("192.0.2.2", 5000)
IFF_TUN, ETH_P_ALL, DONT_FRAGMENT, TTL = 0x0001, 3, 0x4000, 64
OUR_NAMESPACE = "/proc/thread-self/ns/net"


def sh(*commands):
    """Runs each command, split at its spaces, and returns their output."""
    return "".join(subprocess.check_output(command.split(), text=True) for command in commands)


def sysctl(name, value):
    Path("/proc/sys", *name.split(".")).write_text(f"{value}\n")


def is_smc(sock):
    """A plain TCP socket has no SMC_RS_INFO."""
    try:
        return info(sock).mode != Mode.TCP
    except OSError:
        return False


def in_thread(work):
    """Starts `work`. The returned function waits for its result, or raises its error."""
    outcome = Future()

    def run():
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result


def remove_devices_of_ended_cases():
    """Deletes the soft-RoCE devices that `roce_cable` has left, and waits until they have gone.

    They would go by themselves, but the RDMA core refuses a new namespace meanwhile, and can then
    use that namespace after it has been freed.
    """
    for device in Path("/sys/class/infiniband").glob("*"):
        named = re.fullmatch(r"[a-z]+(\d+)_\d", device.name)
        if named and not Path("/proc", named[1]).exists():
            # This fails if the device is going already.
            command = ["rdma", "link", "delete", device.name]
            subprocess.run(command, check=False, stderr=subprocess.DEVNULL)
            eventually(device.exists, False, timeout=60)


class Namespace:
    """A new network namespace, in which `smcctl enable PORTS` holds unless the stack is TCP."""

    def __init__(self, net, ports=ALL_PORTS):
        self.net = net
        self.home = os.open(OUR_NAMESPACE, os.O_RDONLY)
        remove_devices_of_ended_cases()
        os.unshare(os.CLONE_NEWNET)
        self.fd = os.open(OUR_NAMESPACE, os.O_RDONLY)
        assert not os.path.sameopenfile(self.fd, self.home), "no new namespace"
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"
        sh("ip link set lo up")
        self.enable(ports)
        os.setns(self.home)

    def enable(self, ports):
        """Runs `smcctl enable` in the calling thread's namespace, so call it inside `with`."""
        if self.net.stack != "tcp":
            sysctl("net.smc.adopt_ports", ports)

    def __enter__(self):
        os.setns(self.fd)
        return self

    def __exit__(self, *_):
        os.setns(self.home)

    def socket(self):
        with self:
            return socket.socket()


def listening(backlog=16, reuse_port=False):
    return socket.create_server(LOOPBACK, backlog=backlog, reuse_port=reuse_port)


def connected(net, client, listener):
    """Connects the sockets, and checks that the stack under test carries the connection."""
    client.connect(listener.getsockname())
    server, _ = listener.accept()
    assert is_smc(client) == (net.stack != "tcp"), "the connection fell back to TCP"
    return client, server


def fallen_back(client, listener):
    """Connects the sockets over TCP, by having the client ask for pacing."""
    client.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, 1 << 30)
    client.connect(listener.getsockname())
    server, _ = listener.accept()
    assert not is_smc(client) and not is_smc(server)
    return client, server


def tun(name, ethernet=False):
    fd = os.open("/dev/net/tun", os.O_RDWR)
    kind = IFF_TAP if ethernet else IFF_TUN
    fcntl.ioctl(fd, TUNSETIFF, struct.pack("16sH22x", name.encode(), kind | IFF_NO_PI))
    return fd


def roce_cable(name, *ends):
    """Joins two namespaces as 192.0.2.1 and .2, each with soft-RoCE on its interface `name`."""
    sh(f"ip link add {name} netns {ends[0].path} type veth peer {name} netns {ends[1].path}")
    for number, end in enumerate(ends, 1):
        with end:
            sh(f"ip link set {name} up", f"ip address add 192.0.2.{number}/24 dev {name}")
            sh(f"rdma link add {name}{os.getpid()}_{number} type rxe netdev {name}")


def sniffer(namespace, interface):
    """The returned function gives the network-layer packets seen so far."""
    with namespace:
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    tap.bind((interface, ETH_P_ALL))
    seen = []

    def packets():
        while select.select([tap], [], [], 0)[0]:
            seen.append(tap.recv(1 << 16))
        return seen

    return packets


def ipv4(addresses, segment):
    """A packet for a TCP segment, with both checksums. `addresses` is source, then destination."""
    segment = segment[:16] + bytes(2) + segment[18:]
    total = checksum(addresses + struct.pack("!HH", socket.IPPROTO_TCP, len(segment)) + segment)
    fields = IPV4_WITHOUT_OPTIONS, 20 + len(segment), DONT_FRAGMENT, TTL, socket.IPPROTO_TCP
    start = struct.pack("!BxH2xHBB", *fields)
    return start + checksum(start + addresses) + addresses + segment[:16] + total + segment[18:]


def flags(packet):
    return packet[33]


def reset_for(packet):
    """Returns the reset with which a firewall answers a packet of a flow that it doesn't know."""
    if flags(packet) & RST:
        return None
    segment = packet[22:24] + packet[20:22] + packet[28:32] + bytes([0, 0, 0, 0, 0x50, RST])
    return ipv4(packet[16:20] + packet[12:16], segment + bytes(6))


class Middlebox:
    """Stands between a client's namespace and a server's, which listens at SERVER.

    `rule` gets each TCP packet and returns the one to pass on, or None.
    """

    def __init__(self, net, rule, server_ports=ALL_PORTS):
        self.rule, self.fds = rule, []
        self.ends = Namespace(net), Namespace(net, server_ports)
        for number, end in enumerate(self.ends, 1):
            with end:
                self.fds.append(tun("tun0"))
                sh(f"ip address add 192.0.2.{number}/24 dev tun0", "ip link set tun0 up")
        self.client, self.listener = (end.socket() for end in self.ends)
        self.listener.bind(SERVER)
        self.listener.listen()
        in_thread(self.relay)

    def relay(self):
        while True:
            for fd in select.select(self.fds, [], [])[0]:
                packet = os.read(fd, 1 << 16)
                is_tcp = packet[0] == IPV4_WITHOUT_OPTIONS and packet[9] == socket.IPPROTO_TCP
                if is_tcp and (packet := self.rule(packet)):
                    os.write(self.fds[packet[19] - 1], packet)


def is_ours(sock):
    return errno_of(sock.getsockopt, SOL_SMC, SMC_RS_INFO, 4) == 0


def assert_exchanges(client, server):
    for sender, receiver in [(client, server), (server, client)]:
        sender.sendall(b"hello")
        assert read_exactly(receiver, 5) == b"hello"
