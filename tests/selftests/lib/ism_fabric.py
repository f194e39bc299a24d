"""Two network namespaces that play two hosts, with fake ISM devices and cables between them.

The near host is the initial namespace. What a handshake agreed on is read from the cable, so it
can be checked with either SMC module.
"""

import os
import socket
import struct
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lib import pnet_table
from lib.mock_peer import ACCEPT, CONFIRM, DECLINE, HEADER, SMCD, SMCR
from lib.sysctls import ip
from lib.transport import assert_carried_by
from lib.utils import eventually

MODULE = {"rs": "smc_rs", "c": "smc"}[os.environ["SMC_MODULE"]]
PARAMETERS = Path("/sys/module/fake_ism/parameters")
DEVICE_EVENT, SOFTWARE_EVENT = 1, 2
DISABLED, IN_ERROR = 1, 2
SHUTDOWN, TEST_LINK = 0x80, 0x83
REQUEST, REPLY = 1, 2
ETH_P_ALL = 3
FIRST_CONTACT = 0x08
# Where an Accept or a Confirm has its sender's link group.
GROUP_AT = 28


class Signal(NamedTuple):
    sender: uuid.UUID
    code: int
    group: bytes
    vlan: int
    kind: int = REQUEST


SIGNAL_INFO = struct.Struct("=4sHH")


class Device(NamedTuple):
    number: int
    fabric: int
    v1_only: bool
    pnet_id: str | None

    @property
    def path(self):
        return Path(f"/sys/class/dibs/ism{self.number}")

    def read(self, name):
        return (self.path / name).read_text()

    def numbers(self, name):
        return [int(word) for word in self.read(name).split()]

    @property
    def gid(self):
        return uuid.UUID(self.read("gid").strip())

    def vlans(self):
        return self.numbers("vlans")

    def signals(self):
        def parse(gid, code, info):
            fields = SIGNAL_INFO.unpack(struct.pack("=Q", int(info)))
            return Signal(uuid.UUID(gid), int(code), *fields)

        return [parse(*line.split()) for line in self.read("signals").splitlines()]

    def raise_event(self, kind, subtype, gid, info=0):
        (self.path / "event").write_text(f"{kind} {subtype} {gid} {info}")

    def raise_signal(self, signal):
        (info,) = struct.unpack("=Q", SIGNAL_INFO.pack(signal.group, signal.vlan, signal.kind))
        self.raise_event(SOFTWARE_EVENT, signal.code, signal.sender, info)

    @contextmanager
    def refusing(self, what):
        (self.path / "refuses").write_text(what)
        try:
            yield
        finally:
            (self.path / "refuses").write_text("nothing")

    def plug(self):
        (PARAMETERS / "plug").write_text(str(self.number))

    def unplug(self):
        (PARAMETERS / "unplug").write_text(str(self.number))


# The first device of each fabric is one that only its PNET ID keeps from being chosen.
DEVICES = V1_SPARE, V1_NEAR, V1_FAR, V2_SPARE, V2_NEAR, V2_FAR = [
    Device(0, 0, True, "SPARE"),
    Device(1, 0, True, "NEAR1"),
    Device(2, 0, True, "FAR1"),
    Device(3, 1, False, "SPARE"),
    Device(4, 1, False, "NEAR2"),
    Device(5, 1, False, "FAR2"),
]


class Cable(NamedTuple):
    """A veth pair whose interfaces have the PNET IDs of the devices `near` and `far`."""

    name: str
    subnet: int
    near: Device | None
    far: Device | None
    vlan: int = 0

    @property
    def interface(self):
        return f"{self.name}.{self.vlan}" if self.vlan else self.name

    def address(self, far, family=socket.AF_INET):
        prefix = f"10.0.{self.subnet}." if family == socket.AF_INET else f"fd00:{self.subnet}::"
        return f"{prefix}{1 + far}"


CABLES = V1, VLAN_5, VLAN_6, V2, UNNAMED = [
    Cable("one", 1, V1_NEAR, V1_FAR),
    Cable("one", 5, V1_NEAR, V1_FAR, vlan=5),
    Cable("one", 6, V1_NEAR, V1_FAR, vlan=6),
    Cable("two", 2, V2_NEAR, V2_FAR),
    Cable("unnamed", 3, None, None),
]
NAMESPACES: dict[bool, int] = {}


def open_namespace():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def on_host(far):
    before = open_namespace()
    os.setns(NAMESPACES[far])
    try:
        yield
    finally:
        os.setns(before)
        os.close(before)


def lay_cables(far):
    """Sets up one host's ends of the cables. The far host goes first, and creates the pairs."""
    commands = ["link set lo up"]
    for cable in CABLES:
        name = cable.interface
        if cable.vlan:
            commands.append(f"link add link {cable.name} name {name} type vlan id {cable.vlan}")
        elif far:
            commands.append(f"link add {name} type veth peer name {name} netns 1")
        commands += [
            f"link set {name} addrgenmode none",
            f"address add {cable.address(far)}/24 dev {name}",
            f"address add {cable.address(far, socket.AF_INET6)}/64 dev {name} nodad",
            f"link set {name} up",
        ]
    with on_host(far):
        ip(*commands)


def set_pnet_ids():
    for device in DEVICES:
        pnet_table.add(device.pnet_id, device=device.path.name)
    for cable in (V1, V2):
        for far, device in [(False, cable.near), (True, cable.far)]:
            with on_host(far):
                pnet_table.add(device.pnet_id, interface=cable.name)


def build():
    """Sets up both hosts. It removes the DIBS loopback device for the rest of the boot."""
    modules = os.environ["SMC_TEST_MODULES"]
    subprocess.check_call(["insmod", f"{modules}/remove_dibs_loopback.ko"])
    options = [
        f"devices={len(DEVICES)}",
        "fabrics=" + ",".join(str(device.fabric) for device in DEVICES),
        "v1_only=" + ",".join(str(int(device.v1_only)) for device in DEVICES),
    ]
    subprocess.check_call(["insmod", f"{modules}/fake_ism.ko", *options])
    NAMESPACES[False] = open_namespace()
    os.unshare(os.CLONE_NEWNET)
    NAMESPACES[True] = open_namespace()
    os.setns(NAMESPACES[False])
    lay_cables(far=True)
    lay_cables(far=False)
    set_pnet_ids()


def end_all_groups():
    """Each device hears that its whole fabric has failed, and must then hold nothing."""
    for device in DEVICES:
        device.raise_event(DEVICE_EVENT, IN_ERROR, uuid.UUID(int=0))
    for device in DEVICES:
        await_events_handled(device)
        eventually(lambda device=device: (device.numbers("dmbs"), device.vlans()), ([0, 0], []))


def await_events_handled(device):
    """Events are handled in order, so the reply to a link test comes after the others' effects."""
    request = Signal(device.gid, TEST_LINK, os.urandom(4), 0)
    device.raise_signal(request)
    eventually(lambda: request._replace(kind=REPLY) in device.signals())


class AcceptConfirm(NamedTuple):
    """An SMC-D Accept or Confirm."""

    version: int
    first_contact: bool
    gid: uuid.UUID
    group: bytes

    @classmethod
    def parse(cls, message):
        eye_catcher, _, _, flags = HEADER.unpack_from(message)
        assert eye_catcher == SMCD
        gid = uuid.UUID(bytes=message[8:16] + bytes(8))
        return cls(flags >> 4, bool(flags & FIRST_CONTACT), gid, message[GROUP_AT : GROUP_AT + 4])


class Tap:
    """The handshakes that cross a cable from now on."""

    def __init__(self, cable):
        self.sock = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self.sock.bind((cable.interface, ETH_P_ALL))
        self.messages = {}

    def read_packet(self):
        packet = self.sock.recv(1 << 16)
        tcp = packet[20 if packet[0] >> 4 == 4 else 40 :]
        message = tcp[(tcp[12] >> 4) * 4 :] if len(tcp) > 20 else b""
        if message[:4] in (SMCR, SMCD):
            self.messages[frozenset(struct.unpack_from("!HH", tcp)), message[4]] = message

    def message(self, sock, kind):
        key = frozenset((sock.getsockname()[1], sock.getpeername()[1])), kind
        while key not in self.messages:
            self.read_packet()
        return self.messages[key]

    def grant(self, sock, kind):
        return AcceptConfirm.parse(self.message(sock, kind))

    def diagnosis(self, sock):
        return struct.unpack_from("!I", self.message(sock, DECLINE), 16)[0]


class Connection(NamedTuple):
    client: socket.socket
    server: socket.socket
    accept: AcceptConfirm
    confirm: AcceptConfirm

    @property
    def ends(self):
        return self.client, self.server

    def close(self):
        for sock in self.ends:
            sock.close()


def listen(net, cable, far=True, family=socket.AF_INET):
    with on_host(far):
        listener = net.new_server(family)
    listener.bind((cable.address(far, family), 0))
    listener.listen(64)
    return listener


def attempt(net, cable, to_far=True, family=socket.AF_INET):
    """Returns a tap, a client and a server, connected over whichever transport they agree on."""
    tap = Tap(cable)
    with on_host(not to_far):
        client = net.new(family)
    with listen(net, cable, to_far, family) as listener:
        client.connect(listener.getsockname())
        return tap, client, listener.accept()[0]


def connect(net, cable, to_far=True, family=socket.AF_INET, devices=None):
    """Proves SMC-D, its version, and that the client's and the server's are the cable's devices."""
    tap, client, server = attempt(net, cable, to_far, family)
    for sock in (client, server):
        assert_carried_by(sock, "d")
    accept, confirm = tap.grant(client, ACCEPT), tap.grant(client, CONFIRM)
    clients, servers = devices or ((cable.near, cable.far) if to_far else (cable.far, cable.near))
    assert (confirm.gid, accept.gid) == (clients.gid, servers.gid)
    assert accept.version == confirm.version == (1 if clients.v1_only else 2)
    return Connection(client, server, accept, confirm)
