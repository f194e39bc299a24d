#!/usr/bin/env python3
"""What must stay apart: namespaces from each other, and kernel addresses from everyone."""

import contextlib
import os
import re
import socket
from pathlib import Path

from lib import smc_netlink as general
from lib import sock_diag, torture
from lib.capture import Capture
from lib.cases import needs
from lib.harness import in_child
from lib.host_pair import two_hosts
from lib.links import remove_device
from lib.netlink import GENERAL, NLM_F_DUMP
from lib.smc_info import Reason, assert_declined, connected
from lib.smc_netlink import D_GROUPS, OVER_RDMA, R_GROUPS, nests
from lib.sockets import read_exactly, smc_transport
from lib.streams import exchange
from lib.topology import hosts
from lib.torture import TIMEOUT
from lib.transport import assert_carried_by
from lib.utils import eventually, sysctl

GROUPS, GROUP_ID = R_GROUPS if OVER_RDMA else D_GROUPS, 1
NOBODY = 65534
TEXT = b"no address here " * 300


def group_ids():
    return {group[GROUP_ID] for group in nests(GROUPS)}


def view_of(host):
    with host:
        return group_ids(), general.statistics(), general.fallbacks(), len(sock_diag.sockets())


def test_namespaces_share_no_group_statistics_or_sockets(net):
    """Two pairs of hosts have the same addresses, and to the protocol the same name."""
    home = group_ids()
    with two_hosts(net, "a") as one, two_hosts(net, "b") as other:
        ends = one.ends(2)
        exchange(ends, 100_003)
        before = [view_of(host) for host in (one.client, one.server)]
        for host in (other.client, other.server):
            groups, statistics, fallbacks, sockets = view_of(host)
            assert not (groups or any(statistics.values()) or any(fallbacks.values()) or sockets)

        others = other.ends(1)
        exchange(others, 100_003)
        with other.client:
            connected(net, other.listener(), socket.socket())
        assert [view_of(host) for host in (one.client, one.server)] == before
        owned = [view_of(it)[0] for pair in (one, other) for it in (pair.client, pair.server)]
        assert [len(groups) for groups in owned] == [1] * 4, owned
        assert len(home.union(*owned)) == len(home) + 4, (home, owned)


@needs(transport="r")
def test_roce_port_serves_no_other_namespace(net):
    """The port doesn't even serve a namespace that has the port's address too."""
    with hosts(1) as (host,), host:
        host.ip(f"address add {net.host}/24 dev lo")
        assert_declined(*connected(net), Reason.NO_DEVICE)


def has_become_exclusive():
    """The kernel refuses while namespaces of earlier cases are still going away."""
    return os.system("rdma system set netns exclusive 2>/dev/null") == 0


@needs(transport="r")
def test_roce_exclusive_device_is_listed_in_its_own_namespace_alone(net):
    eventually(has_become_exclusive, timeout=TIMEOUT)
    try:
        assert len(nests(general.R_DEVICES)) == 1
        with hosts(1) as (host,), host:
            host.ip(f"address add {net.host}/24 dev lo")
            assert not nests(general.R_DEVICES)
            assert_declined(*connected(net), Reason.NO_DEVICE)
        host.delete()
    finally:
        shared = "rdma system set netns shared 2>/dev/null"
        eventually(lambda: os.system(shared), 0, TIMEOUT)


def kernel_addresses():
    """Returns the addresses of a socket, of the module's code, and of some vmalloc memory."""
    with sysctl("kernel.kptr_restrict", 1), socket.create_server(("127.0.0.1", 0)):
        files = ["/proc/net/tcp", "/proc/modules", "/proc/vmallocinfo"]
        return [int(re.search(r"ffff\w{12}", Path(it).read_text())[0], 16) for it in files]


def assert_no_kernel_address(samples):
    """Looks, in either byte order, for the 36 or so top bits that each region's addresses share."""
    addresses = kernel_addresses()
    tops = {(address >> 32) + nearby for address in addresses for nearby in (0, 1)} - {1 << 32}
    patterns = []
    for top in tops:
        # All ones alone is a common number.
        below = b"[\x80-\xc1]" if top == 0xFFFF_FFFF else b"."
        high, low = (re.escape(top.to_bytes(4, order)) for order in ("big", "little"))
        patterns += [high + below + b"...", b"..." + below + low]
    finder = re.compile(b"|".join(patterns), re.DOTALL)
    assert all(
        finder.search(it.to_bytes(8, order)) for it in addresses for order in ("big", "little")
    )
    for sample in samples:
        assert not finder.search(sample), sample.hex()


def converse(ends):
    for sender, receiver in [*zip(ends[::2], ends[1::2], strict=True), ends[1::-1]]:
        sender.sendall(TEXT)
        assert read_exactly(receiver, len(TEXT)) == TEXT
        assert_carried_by(sender, smc_transport())


def test_no_kernel_address_is_on_the_wire(net):
    """On SMC-R that includes a second link, a failover, and the keys of a link that returns."""
    with two_hosts(net) as pair:
        with pair.client:
            capture = Capture()
        ends = pair.ends(1)
        pair.await_both_links()
        ends += pair.ends(3)
        converse(ends)
        if OVER_RDMA:
            repair = pair.inject(remove_device, pair.cards[:1])
            converse(ends)
            repair()
            pair.await_both_links()
            converse(ends)
        for end in ends:
            end.close()
        frames = [frame for frame in capture.collect() if frame[12:14] == b"\x08\x00"]
    assert any(TEXT[:64] in frame for frame in frames) == OVER_RDMA
    assert len(frames) >= 3 * len(ends)
    assert_no_kernel_address(frame[14:] for frame in frames)


def test_no_kernel_address_reaches_an_unprivileged_user(net):
    ends = net.pair()
    path = Path("/tmp/replies")
    with path.open("wb") as file:

        def ask():
            os.setuid(NOBODY)
            replies = sock_diag.request(0xFF)
            assert len(replies) >= len(ends)
            for command in range(1, 20):
                with contextlib.suppress(OSError):
                    replies += GENERAL.request(command, flags=NLM_F_DUMP)
            os.write(file.fileno(), b"".join(payload for _, payload in replies))

        assert os.waitpid(in_child(ask), 0)[1] == 0
    assert_no_kernel_address([path.read_bytes()])


if __name__ == "__main__":
    torture.main(globals())
