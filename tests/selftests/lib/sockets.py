"""Sockets of the stack under test, and the calls that most cases make on them."""

import os
import select
import socket
from collections.abc import Callable

from lib.transport import assert_carried_by

AF_SMC = 43
IPPROTO_SMC = 256
EXCHANGES = 500
# The kind of socket that connects, and the kind that listens.
STACKS = {
    "tcp": ("tcp", "tcp"),
    "af_smc": ("af_smc", "af_smc"),
    "ipproto": ("ipproto", "ipproto"),
    "on_lo": ("af_smc", "af_smc"),
    "plain_server": ("af_smc", "tcp"),
    "plain_client": ("tcp", "ipproto"),
}
Pair = tuple[socket.socket, socket.socket]


class Net:
    """Makes sockets of the stack under test, and proves what carries their bytes."""

    def __init__(self, stack: str, host: str) -> None:
        self.stack, self.host = stack, host
        self.client_kind, self.server_kind = STACKS[stack]
        self.over_smc = "tcp" not in STACKS[stack]

    def new(self, family: int = socket.AF_INET) -> socket.socket:
        return new_socket(self.client_kind, family)

    def new_server(self, family: int = socket.AF_INET) -> socket.socket:
        sock = new_socket(self.server_kind, family)
        if self.stack == "on_lo":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        return sock

    def bound(self) -> socket.socket:
        """A server's socket that does not listen yet."""
        sock = self.new_server()
        sock.bind((self.host, 0))
        return sock

    def listener(self, backlog: int = 16) -> socket.socket:
        sock = self.bound()
        sock.listen(backlog)
        return sock

    def connect(self, listener: socket.socket) -> socket.socket:
        client = self.new(listener.family)
        client.connect(listener.getsockname())
        self.check_client(client)
        return client

    def accept(self, listener: socket.socket) -> socket.socket:
        server, _ = listener.accept()
        self.check_server(server)
        return server

    def pair(self, listener: socket.socket | None = None) -> Pair:
        """A connected (client, server), proven to carry its data on the expected transport."""
        listener = listener or self.listener()
        client, server = self.connect(listener), self.accept(listener)
        self.prove(client, server)
        return client, server

    def prove(self, client: socket.socket, server: socket.socket) -> None:
        self.check_client(client)
        self.check_server(server)
        if self.over_smc:
            # Other connections move the counter too, but ours would move it at every exchange.
            quiet = (segments_for_exchange(client, server) == 0 for _ in range(EXCHANGES))
            assert any(quiet), "the connection fell back to TCP"
        else:
            assert_crosses_tcp(client, server)

    def check_client(self, sock: socket.socket) -> None:
        self.check_mode(sock, self.client_kind)

    def check_server(self, sock: socket.socket) -> None:
        self.check_mode(sock, self.server_kind)

    def check_mode(self, sock: socket.socket, kind: str) -> None:
        if reports_mode(kind):
            assert_carried_by(sock, smc_transport() if self.over_smc else "tcp")


def new_socket(kind: str, family: int) -> socket.socket:
    if kind == "tcp":
        return socket.socket(family)
    if kind == "ipproto":
        raw = socket.socket(family, socket.SOCK_STREAM, IPPROTO_SMC)
    else:
        raw = socket.socket(AF_SMC, socket.SOCK_STREAM, int(family == socket.AF_INET6))
    # Python picks the address format by family and knows none for AF_SMC.
    return socket.socket(family, socket.SOCK_STREAM, 0, raw.detach())


def reports_mode(kind: str) -> bool:
    """Whether such a socket has SMC_RS_INFO."""
    return kind != "tcp" and os.environ["SMC_MODULE"] in ("rs", "released")


def smc_transport() -> str:
    return {"d": "d", "dibs": "d", "r": "r"}[os.environ["SMC_TRANSPORT"]]


def assert_crosses_tcp(client: socket.socket, server: socket.socket) -> None:
    assert segments_for_exchange(client, server) >= 2, "the bytes bypassed TCP"


def segments_for_exchange(client: socket.socket, server: socket.socket) -> int:
    """Sends a byte each way, and counts the namespace's TCP data segments meanwhile."""
    before = tcp_data_segments()
    for a, b in [(client, server), (server, client)]:
        a.sendall(b"?")
        assert ready(b, select.POLLIN) and b.recv(1) == b"?"
    return tcp_data_segments() - before


def tcp_data_segments() -> int:
    with open("/proc/net/netstat") as stats:
        names, values = stats.readline().split(), stats.readline().split()
    return int(values[names.index("TCPOrigDataSent")])


def ready(sock: socket.socket, events: int, seconds: float = 5) -> int:
    poller = select.poll()
    poller.register(sock, events)
    return sum(mask for _, mask in poller.poll(seconds * 1000))


def read_exactly(sock: socket.socket, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        chunk = sock.recv(count - len(data))
        assert chunk, f"end of stream after {len(data)} of {count} bytes"
        data += chunk
    return bytes(data)


def read_to_end(sock: socket.socket) -> bytes:
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def errno_of(call: Callable[..., object], *args: object) -> int:
    try:
        call(*args)
    except OSError as error:
        return error.errno or -1
    return 0
