#!/usr/bin/env python3
"""SMC-R between two adapters. Runs in both guests, under `scripts/vm --adapter NAME --peer`."""

import contextlib
import os

import adapter_controls as adapter
from failover import survive
from lib import eid_table, sysctls
from lib.cases import needs, other_than, variants
from lib.harness import main
from lib.links import links, remove_device, take_port_down
from lib.peer_guest import IS_RS, IS_SERVER, Session, reload_module
from lib.smc_info import Reason, info
from lib.smcctl import listing
from lib.sockets import read_exactly
from lib.streams import exchange
from lib.traffic import Load
from lib.transport import assert_carried_by
from lib.two_links import DEVICES, PORTS, create_group
from lib.utils import eventually, pattern, unread

ADAPTER = os.environ["SMC_ADAPTER"]
NO_COMMON_ROCE_VERSION = 0x7F170000
MOST_MESSAGES_TO_C = 32

with_c = needs(feature="c_peer")
without_c = needs(feature=other_than("c_peer"))
# Under swiotlb=force, every adapter would bounce.
chooses_adapters = needs(feature=other_than("bounce"))


def start(net, port, acts_as=ADAPTER, version=2):
    """Both guests begin with new devices and no link group."""
    reload_module(port + 9)
    adapter.replace_devices(PORTS, acts_as)
    if version == 1:
        eid_table.request(eid_table.FLUSH)
    return Session(net, port)


def one_group():
    return sysctls.changed(smcr_queue_pairs=1) if IS_RS else contextlib.nullcontext()


def stream_on_two_links(session, *, version, roce_version):
    with one_group():
        session.swap()
        socks = create_group(session) + session.connect(2)
        session.stream(socks, 200_003)
    assert {it["version"] for it in listing("links")} == {version}
    assert [it.roce_version for it in adapter.queue_pairs()] == [roce_version] * 2
    assert all(it.posts for it in adapter.queue_pairs())
    assert adapter.count("frames_of_other_kind") == 0
    session.swap()
    session.close(socks)


def test_the_guests_own_adapters(net):
    session = Session(net, 7300)
    assert adapter.read("acts_as") == ADAPTER
    stream_on_two_links(session, version=2, roce_version=2)


@without_c
@chooses_adapters
@variants(
    {
        f"{client}_to_{server}_in_version_{version}": (client, server, version)
        for client, server in [("mlx5", "irdma"), ("irdma", "mlx5"), ("mlx5", "mlx5")]
        for version in (1, 2)
    }
)
def test_gid_kind_is_agreed(net, client, server, version):
    session = start(net, 7310, server if IS_SERVER else client, version)
    stream_on_two_links(session, version=version, roce_version=2)


@with_c
@chooses_adapters
def test_version_1_with_c_uses_roce_v1(net):
    stream_on_two_links(start(net, 7320, "mlx5", version=1), version=1, roce_version=1)


@with_c
@chooses_adapters
def test_adapter_without_roce_v1_falls_back_at_once_from_c(net):
    session = start(net, 7330, "irdma" if IS_RS else "mlx5", version=1)
    posts = adapter.count("posts")
    (sock,) = session.connect(1)
    exchange([sock], 50_000)
    if IS_RS:
        assert info(sock).reason in (NO_COMMON_ROCE_VERSION, Reason.NO_RDMA_DEVICE), info(sock)
    assert adapter.count("posts") == posts, "a link was tried"
    session.close([sock])


@with_c
@chooses_adapters
def test_erdma_takes_long_messages_from_c(net):
    """In version 2, ADD LINK carries the key of every RMB."""
    session = start(net, 7340, "erdma" if IS_RS else "mlx5")
    with one_group():
        session.swap()
        idle = create_group(session) + session.connect(8)
        survive(session, idle, remove_device, on_server=True, cable=0)
        survive(session, idle, remove_device, on_server=True, cable=1)
    session.stream(idle, 1000)
    assert {it["version"] for it in listing("links")} == {2}
    session.swap()
    session.close(idle)


@with_c
def test_messages_to_c_fit_its_receive_buffers(net):
    session = start(net, 7350)
    with one_group(), sysctls.changed(smcr_max_links_per_lgr=1):
        session.swap()
        socks = [sock for _ in range(6) for sock in session.connect(10)]
    if IS_RS:
        (link,) = adapter.queue_pairs()
        adapter.write("most_messages", 0)
        with adapter.held(link.device):
            for sock in socks:
                sock.sendall(b"one")
            most = adapter.count("most_messages")
        # Each message follows a write, and the limit counts both.
        assert MOST_MESSAGES_TO_C // 4 < most <= MOST_MESSAGES_TO_C, most
    else:
        assert {read_exactly(sock, 3) for sock in socks} == {b"one"}
    session.stream(socks[:4], 1000)
    session.close(socks)


def test_connections_spread_over_queue_pairs_and_vectors(net):
    session = start(net, 7360)
    socks = [sock for _ in range(10) for sock in session.connect(1)]
    session.stream(socks, 50_000)
    busy = [it for it in adapter.queue_pairs("rxe0") if it.bytes_written]
    assert len(busy) > 1, adapter.queue_pairs()
    if IS_RS:
        assert len({it.vector for it in busy}) > 1, busy
    session.swap()
    session.close(socks)


@without_c
def test_failover_under_load(net):
    session = start(net, 7370)
    with one_group():
        session.swap()
        idle = create_group(session)
        survive(session, idle, remove_device, on_server=True, cable=0)
        survive(session, idle, take_port_down, on_server=False, cable=1)
    session.stream(idle)
    session.close(idle)


@without_c
def test_failover_after_a_failed_completion(net):
    session = start(net, 7380)
    (sock,) = create_group(session)
    (used,) = (link for link in links() if link.connections)
    load = Load([sock])
    load.await_progress()
    if not IS_SERVER:
        adapter.write("fail_completion", f"{used.device} 12 0")
        eventually(lambda: used.uid not in [link.uid for link in links()])
    session.swap()
    load.await_progress()
    sent, received = load.stop()
    assert session.swap(sent) == received
    assert_carried_by(sock, "r")
    session.swap()


def write_through(device, sock, data):
    """Returns once the device has written `data`, and the peer's has acknowledged its message."""

    def progress():
        (link,) = adapter.queue_pairs(device)
        return link.bytes_written, link.in_flight

    written, _ = progress()
    sock.sendall(data)
    eventually(progress, (written + len(data), 0))


@without_c
@needs(feature="bounce")
@variants({"at_the_server": (True,), "at_the_client": (False,)})
def test_failover_with_a_held_message(net, server_reads):
    """The second write comes by the new link, while the first one's message waits on the old."""
    session = start(net, 7390)
    (sock,) = create_group(session)
    session.stream([sock], 1000)
    first, second = pattern(3000, 1), pattern(3000, 2)

    if server_reads != IS_SERVER:
        (old,) = (link.device for link in links() if link.connections)
        (new,) = set(DEVICES) - {old}
        session.swap(old)
        session.swap()
        write_through(old, sock, first)
        adapter.write("raise_event", f"{old} qp")
        write_through(new, sock, second)
        session.swap()
    else:
        old = session.swap()
        (new,) = set(DEVICES) - {old}
        with adapter.held(old):
            session.swap()
            session.swap()
            eventually(lambda: adapter.queue_pairs(new)[0].unpolled, 0)
            assert unread(sock) == 0
        assert read_exactly(sock, len(first + second)) == first + second
    session.stream([sock], 50_000)
    session.close([sock])


if __name__ == "__main__":
    main(globals(), needs=needs(feature="peer") + needs(feature="adapter"))
