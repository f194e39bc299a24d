"""The links of SMC-R groups, as either module lists them, and faults that end one."""

import contextlib
import subprocess
from pathlib import Path
from typing import NamedTuple

from lib.netlink import GENERAL, number
from lib.sysctls import ip

GET_LINK_SMCR = 3
GEN_LINK_SMCR = 3
LINK_DEVICE, LINK_CONNECTIONS, LINK_UID, LINK_STATE = 2, 6, 8, 10
ACTIVE = 3


class Link(NamedTuple):
    device: str
    uid: int
    connections: int


def links():
    """Returns the confirmed links, sorted by device."""
    found = [entry.get(GEN_LINK_SMCR) for entry in GENERAL.dump(GET_LINK_SMCR)]
    return sorted(
        Link(
            it[LINK_DEVICE].rstrip(b"\0").decode(),
            number(it[LINK_UID]),
            number(it[LINK_CONNECTIONS]),
        )
        for it in found
        if it and number(it[LINK_STATE]) == ACTIVE
    )


def rdma(*arguments):
    return subprocess.check_output(["rdma", *arguments], text=True)


def queue_pairs():
    """Returns each queue pair as its device and its number."""
    rows = [line.split() for line in rdma("resource", "show", "qp").splitlines()]
    return {(row[1].partition("/")[0], int(row[3])) for row in rows if "RC" in row}


def memory_regions():
    return len(rdma("resource", "show", "mr").splitlines())


def counters(interface):
    lines = Path("/proc/thread-self/net/dev").read_text().splitlines()
    (line,) = (line for line in lines if line.partition(":")[0].strip() == interface)
    return [int(count) for count in line.partition(":")[2].split()]


def bytes_carried(interface):
    return counters(interface)[0] + bytes_sent(interface)


def bytes_sent(interface):
    return counters(interface)[8]


class Port(NamedTuple):
    interface: str
    device: str
    address: str


def remove_device(port):
    """Removes the port's device. Like every fault here, it returns a function that repairs it."""
    rdma("link", "delete", port.device)
    return lambda: rdma("link", "add", port.device, "type", "rxe", "netdev", port.interface)


def take_port_down(port):
    ip(f"link set {port.interface} down")
    return lambda: ip(f"link set {port.interface} up")


def remove_address(port):
    ip(f"address delete {port.address} dev {port.interface}")
    flags = "nodad" if ":" in port.address else ""
    return lambda: ip(f"address add {port.address} dev {port.interface} {flags}")


def shape(port, *netem):
    subprocess.check_call(["tc", "qdisc", "add", "dev", port.interface, "root", "netem", *netem])
    return lambda: subprocess.check_call(["tc", "qdisc", "delete", "dev", port.interface, "root"])


def reshape(port, *netem):
    """Changes the queue that `shape` added. Adding or deleting one drops packets, ending a link."""
    change = ["tc", "qdisc", "change", "dev", port.interface, "root", "netem"]
    subprocess.check_call([*change, *netem])
    return lambda: subprocess.check_call(change)


@contextlib.contextmanager
def shaped(ports):
    """Gives each port a queue for `reshape` to change, until the block ends."""
    with contextlib.ExitStack() as stack:
        for port in ports:
            stack.callback(shape(port))
        yield


def drop_everything(port):
    """Drops all packets in the queue that `shape` added, so that the sender learns nothing."""
    return reshape(port, "loss", "100%")
