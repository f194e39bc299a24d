#!/usr/bin/env python3
"""A forged SMC-D handshake costs no other connection a byte, and link groups have a limit.

The cases run on the DIBS loopback. With `FAKE_ISM=1` they run on ISM hardware instead, which takes
the loopback away for good.
"""

import fcntl
import os
import socket
import struct
import subprocess

from lib import sock_diag
from lib.blocking_calls import Blocked
from lib.cases import needs, other_than
from lib.harness import main
from lib.mirror import mirror
from lib.mock_peer import (
    ACCEPT,
    CONFIRM,
    DIAGNOSIS,
    MockServer,
    accepted_mock_client,
    assert_dropped,
    decline,
    listener_for_mocks,
    mock_client,
    patched,
    receive,
    receive_decline,
)
from lib.smc_info import Reason, assert_reason, assert_works_over_tcp
from lib.smc_netlink import memory
from lib.smcctl import listing
from lib.streams import exchange
from lib.sysctls import new_namespace
from lib.transport import assert_carried_by
from lib.utils import eventually, unread

ON_HARDWARE = os.environ.get("FAKE_ISM") == "1"
TOKEN_AT, ELEMENT_AT, FLAGS_AT, OUT_OF_SYNC = 16, 24, 7, 0x08
BAD_TOKEN = 0x09990001
DMBS = struct.Struct("=24xQQ16x")
MAX_GROUPS = 2048
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
DROP_ACCEPT = """table held { chain input {
    type filter hook input priority 0
    tcp sport %d @ih,0,40 0xe2d4c3c402 counter drop
}; }"""


def tokens_of(sock):
    """Returns the socket's DMB token and its peer's, which anyone in the namespace may list."""
    found = DMBS.unpack(sock_diag.listed(sock).attributes[sock_diag.DMBINFO])
    return [struct.pack("!Q", token) for token in found]


def held_accept(net, listener):
    """Returns a real client and a real server, whose Accept has not been passed on yet."""
    relay, to_server = MockServer(net), mock_client(listener)
    to_server.sendall(relay.proposal)
    return relay, to_server, receive(to_server, ACCEPT)


def held_confirm(net, listener):
    relay, to_server, accept = held_accept(net, listener)
    relay.mock.sendall(accept)
    return relay, to_server, receive(relay.mock, CONFIRM)


def assert_client_refuses(relay, accept):
    relay.mock.sendall(accept)
    assert receive_decline(relay.mock) == BAD_TOKEN
    assert relay.connect_result() == 0
    assert_reason(relay.client, BAD_TOKEN)
    assert_works_over_tcp(relay.client, relay.mock)


def assert_server_refuses(to_server, confirm):
    """Asserts that the server drops the connection, as it is too late for a Decline."""
    to_server.sendall(confirm)
    assert_dropped(to_server)


def test_an_accept_can_not_name_a_live_connections_buffer(net):
    victims, listener = net.pair(), listener_for_mocks(net)
    for token in tokens_of(victims[0]):
        # The whole buffer, and the second 16 KiB of it.
        for element in (b"", b"\1\0"):
            relay, _, accept = held_accept(net, listener)
            forged = patched(patched(accept, TOKEN_AT, token), ELEMENT_AT, element)
            assert_client_refuses(relay, forged)
    exchange(victims, 100_000)


def test_a_confirm_can_not_name_a_live_connections_buffer(net):
    victims, listener = net.pair(), listener_for_mocks(net)
    for token in tokens_of(victims[0]):
        _, to_server, confirm = held_confirm(net, listener)
        assert_server_refuses(to_server, patched(confirm, TOKEN_AT, token))
    exchange(victims, 100_000)


def test_an_element_far_out_is_refused(net):
    relay, _, accept = held_accept(net, listener_for_mocks(net))
    assert_client_refuses(relay, patched(accept, ELEMENT_AT, b"\xff"))


@needs(feature=other_than("fake_ism"))
def test_loopback_buffer_in_its_handshake_is_only_its_partners(net):
    listener = listener_for_mocks(net)
    victim, to_its_server, its_confirm = held_confirm(net, listener)
    token = its_confirm[TOKEN_AT:ELEMENT_AT]
    relay, _, accept = held_accept(net, listener_for_mocks(net))
    assert_client_refuses(relay, patched(accept, TOKEN_AT, token))
    _, to_server, confirm = held_confirm(net, listener)
    assert_server_refuses(to_server, patched(confirm, TOKEN_AT, token))

    to_its_server.sendall(its_confirm)
    assert victim.connect_result() == 0
    ends = victim.client, listener.accept()[0]
    for end in ends:
        assert_carried_by(end, "d")
    exchange(ends, 100_000)


@needs(feature=other_than("fake_ism"))
def test_loopback_buffer_that_serves_again_is_only_its_clients(net):
    """Anyone may have listed its token while it had its last connection."""
    listener = net.listener()

    def server_has_reused_a_buffer():
        thieves = [held_accept(net, listener_for_mocks(net)) for _ in range(2)]
        rules = DROP_ACCEPT % listener.getsockname()[1]
        subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)
        ends = net.pair()
        seen = tokens_of(ends[0])
        for end in ends:
            end.close()
        connecting = Blocked(net.connect, listener)
        eventually(lambda: b"packets 0 " not in subprocess.check_output(["nft", "list", "ruleset"]))
        for token, (thief, _, accept) in zip(seen, thieves, strict=True):
            assert_client_refuses(thief, patched(accept, TOKEN_AT, token))
        subprocess.check_call(["nft", "delete", "table", "held"])
        ends = connecting.result(), net.accept(listener)
        exchange(ends, 100_000)
        return tokens_of(ends[1])[0] in seen

    # A buffer is kept only briefly, so a round may find none.
    eventually(server_has_reused_a_buffer, timeout=60)


@needs(feature=other_than("fake_ism"))
def test_loopback_buffers_serve_again_with_none_of_their_old_bytes(net):
    # Earlier cases have left clients that wait for their servers to close.
    listener, tokens, before = net.listener(), [], memory()[0]
    for size in range(1000, 101_000, 5000):
        ends = net.pair(listener)
        tokens += tokens_of(ends[0])
        assert [unread(end) for end in ends] == [0, 0]
        exchange(ends, size)
        for end in ends:
            assert_carried_by(end, "d")
            end.close()
    assert len(set(tokens)) < len(tokens)
    eventually(lambda: memory()[0] <= before)


def test_a_strangers_out_of_sync_ends_no_local_connection(net):
    victims, listener = net.pair(), listener_for_mocks(net)
    mock, _ = accepted_mock_client(net, listener)
    message = decline()
    mock.sendall(patched(message, FLAGS_AT, bytes([message[FLAGS_AT] | OUT_OF_SYNC])))
    assert_reason(listener.accept()[0], Reason.PEER_DECLINED, DIAGNOSIS)
    exchange([*victims, *net.pair()], 100_000)


@needs(feature=other_than("fake_ism"))
def test_loopback_groups_are_limited_and_idle_ones_give_way(net):
    busy = net.pair()
    net.host = "127.0.0.1"
    # Each namespace creates a group for either role, which outlasts the namespace.
    for _ in range(MAX_GROUPS // 2 + 50):
        with new_namespace(), socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            with net.listener() as listener, net.connect(listener), net.accept(listener):
                pass
    assert len(listing("links")) == MAX_GROUPS
    exchange([*busy, *net.pair()], 100_000)


def set_up():
    if ON_HARDWARE:
        modules = os.environ["SMC_TEST_MODULES"]
        for module in ("remove_dibs_loopback", "fake_ism"):
            subprocess.check_call(["insmod", f"{modules}/{module}.ko"])
    return mirror()


if __name__ == "__main__":
    main(globals(), needs=needs(transport="dibs"), setup=set_up)
