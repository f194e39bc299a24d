"""SMC_RS_RETURN, and the options that return a connection because they need TCP's segments."""

import errno
import select
import socket
from socket import IPPROTO_TCP, SOL_SOCKET

from lib import checkpoint
from lib.cases import needs, other_than, variants
from lib.firewall import unreachable
from lib.ipsec import XFRM_POLICY_IN, with_policy, without_policy
from lib.returns import (
    ASKED,
    CLIENT,
    SERVER,
    assert_tcp_carries_both_ways,
    back_up,
    from_either_end,
    move_to_tcp,
)
from lib.smc_info import Info, Mode, Reason, assert_returned, connected, info, return_to_tcp
from lib.sockets import Net, errno_of, read_exactly, read_to_end, ready
from lib.tcp_features import (
    SO_MAX_PACING_RATE,
    SO_TIMESTAMPING,
    SOL_TLS,
    STAMP_SENDS,
    TCP_REPAIR,
    TCP_TX_DELAY,
    TLS_KEYS,
    TLS_RX,
    TLS_TX,
    assert_tls_works,
    attach_tls,
    sign,
)
from lib.testbed import in_thread
from lib.transport import SMC_RS_RETURN, SOL_SMC
from lib.utils import (
    QUIET,
    SO_TIMESTAMP,
    await_unread,
    drop_incoming,
    eventually,
    lasting_at_least,
    pattern,
    stop_dropping,
    unacknowledged,
    unread,
)

NO_LIMIT = b"\xff" * 8
KEPT_OPTIONS = [
    (SOL_SOCKET, socket.SO_SNDBUF, 100_000),
    (SOL_SOCKET, socket.SO_RCVBUF, 90_000),
    (SOL_SOCKET, socket.SO_RCVLOWAT, 7),
    (SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (IPPROTO_TCP, socket.TCP_KEEPIDLE, 77),
    (IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 5000),
    (IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 66_000),
]

# The case gets the step in which to take a pair's ends, of which the first sets the option.
on_either_end = variants({"on_the_client": (1,), "on_the_server": (-1,)})


def assert_option_returned(net, sock, peer, reason=Reason.RETURN_OPTION):
    """`setsockopt` waits for the return, so only the peer may take longer."""
    if net.over_smc:
        assert info(sock) == Info(Mode.TCP, reason), info(sock)
        assert_returned(peer, Reason.RETURN_BY_PEER)


@on_either_end
def test_kernel_tls(net, order):
    sock, peer = net.pair()[::order]
    attach_tls(sock)
    assert_option_returned(net, sock, peer)
    attach_tls(peer)
    assert_tls_works(sock, peer)


def test_kernel_tls_leaves_earlier_bytes_in_clear(net):
    client, server = net.pair()
    sent = back_up(server)
    attach_tls(server)
    assert_option_returned(net, server, client)
    assert read_exactly(client, len(sent)) == sent
    attach_tls(client)
    assert_tls_works(server, client)


def test_kernel_tls_decrypts_a_record_that_smc_brought(net):
    """A peer that encrypts by itself may send before this end has its keys."""
    encrypting, tap = Net("tcp", net.host).pair()
    attach_tls(encrypting)
    encrypting.setsockopt(SOL_TLS, TLS_TX, TLS_KEYS)
    encrypting.sendall(b"secret")
    encrypting.close()
    record = read_to_end(tap)
    client, server = net.pair()
    client.sendall(record)
    await_unread(server, len(record))
    attach_tls(server)
    assert_option_returned(net, server, client)
    server.setsockopt(SOL_TLS, TLS_RX, TLS_KEYS)
    assert ready(server, select.POLLIN) and server.recv(100) == b"secret"


def with_full_queues(sock, peer):
    """Returns what the socket has yet to read, and what it has written."""
    peer.sendall(received := pattern(20_000))
    await_unread(sock, len(received))
    return received, back_up(sock)


def replace_from_a_checkpoint(net, sock, received, sent):
    """Closes a socket that is in repair mode, and returns its replacement."""
    saved = checkpoint.dump(sock)
    assert saved.receive_queue.data == received and sent.endswith(saved.send_queue.data)
    sock.close()
    restored = net.new()
    checkpoint.restore(restored, saved)
    return restored


def assert_goes_on(sock, peer, received, sent):
    assert read_exactly(sock, len(received)) == received
    assert read_exactly(peer, len(sent)) == sent
    assert_tcp_carries_both_ways(sock, peer)


@on_either_end
def test_repair_dumps_and_restores_both_queues(net, order):
    sock, peer = net.pair()[::order]
    queues = with_full_queues(sock, peer)
    checkpoint.set_repair(sock, True)
    assert_option_returned(net, sock, peer)
    with unreachable(sock):
        restored = replace_from_a_checkpoint(net, sock, *queues)
    assert_goes_on(restored, peer, *queues)


@needs(transport="d")
def test_repair_of_a_local_connection_whose_packets_are_blocked(net):
    """CRIU blocks a connection before it asks for TCP_REPAIR."""
    client, server = net.pair()
    queues = with_full_queues(server, client)
    with unreachable(server, client):
        checkpoint.set_repair(server, True)
        assert_option_returned(net, server, client)
        restored = replace_from_a_checkpoint(net, server, *queues)
    assert_goes_on(restored, client, *queues)


@on_either_end
def test_pacing(net, order):
    sock, peer = net.pair()[::order]
    data = pattern(2_000_000)
    sock.setsockopt(SOL_SOCKET, SO_MAX_PACING_RATE, 1_000_000)
    assert_option_returned(net, sock, peer)
    # TCP doesn't pace its first ten segments, which on `lo` have up to 64 KiB each.
    with lasting_at_least(1):
        in_thread(lambda: sock.sendall(data))
        assert read_exactly(peer, len(data)) == data


def test_transmit_delay(net):
    client, server = net.pair()
    client.setsockopt(IPPROTO_TCP, TCP_TX_DELAY, 1000)
    assert_option_returned(net, client, server)
    assert_tcp_carries_both_ways(client, server)


@on_either_end
def test_send_timestamps(net, order):
    sock, peer = net.pair()[::order]
    sock.setsockopt(SOL_SOCKET, SO_TIMESTAMPING, STAMP_SENDS)
    assert_option_returned(net, sock, peer)
    assert not ready(sock, select.POLLERR, 0), "the module's own bytes were stamped"
    sock.sendall(b"?")
    assert ready(sock, select.POLLERR) & select.POLLERR
    _, notes, *_ = sock.recvmsg(1, 256, socket.MSG_ERRQUEUE)
    assert (SOL_SOCKET, SO_TIMESTAMPING) in [note[:2] for note in notes]


@on_either_end
def test_receive_timestamps(net, order):
    sock, peer = net.pair()[::order]
    sock.setsockopt(SOL_SOCKET, SO_TIMESTAMP, 1)
    assert_option_returned(net, sock, peer)

    def stamps():
        peer.sendall(b"?")
        return [note[:2] for note in sock.recvmsg(1, 256)[1]]

    # A worker switches the kernel's stamping on.
    eventually(stamps, [(SOL_SOCKET, SO_TIMESTAMP)])


def assert_deaf_until(sock, peer, undo):
    peer.sendall(b"?")
    assert not ready(sock, select.POLLIN, QUIET) and unacknowledged(peer)
    undo()
    assert ready(sock, select.POLLIN, 10) and sock.recv(9) == b"?"


@on_either_end
def test_filter(net, order):
    sock, peer = net.pair()[::order]
    peer.sendall(b"before")
    await_unread(sock, 6)
    drop_incoming(sock)
    assert_option_returned(net, sock, peer)
    assert sock.recv(9) == b"before"
    assert_deaf_until(sock, peer, lambda: stop_dropping(sock))


@on_either_end
def test_signatures(net, order):
    sock, peer = net.pair()[::order]
    sign(sock, net.host)
    assert_option_returned(net, sock, peer)
    assert_deaf_until(sock, peer, lambda: sign(peer, net.host))


@on_either_end
def test_ipsec_policy(net, order):
    sock, peer = net.pair()[::order]
    with_policy(sock, XFRM_POLICY_IN, blocks=True)
    assert_option_returned(net, sock, peer)
    assert_deaf_until(sock, peer, lambda: without_policy(sock))


def test_options_that_are_switched_off_return_nothing(net):
    client, server = net.pair()
    client.setsockopt(SOL_SOCKET, SO_TIMESTAMP, 0)
    client.setsockopt(SOL_SOCKET, SO_TIMESTAMPING, 0)
    client.setsockopt(SOL_SOCKET, SO_MAX_PACING_RATE, NO_LIMIT)
    client.setsockopt(IPPROTO_TCP, TCP_TX_DELAY, 0)
    client.setsockopt(IPPROTO_TCP, TCP_REPAIR, 0)
    net.prove(client, server)


@from_either_end
def test_other_options_keep_their_values(net, sides):
    ends = net.pair()

    def values():
        return [sock.getsockopt(level, name) for sock in ends for level, name, _ in KEPT_OPTIONS]

    for sock in ends:
        for option in KEPT_OPTIONS:
            sock.setsockopt(*option)
    before = values()
    move_to_tcp(net, ends, sides)
    assert values() == before
    assert_tcp_carries_both_ways(*ends)


@needs(stack=other_than("tcp"))
def test_return_moves_only_its_own_connection_and_only_once(net):
    listener = net.listener()
    ends, bystanders = net.pair(listener), net.pair(listener)
    move_to_tcp(net, ends, [CLIENT])
    for sock in ends:
        return_to_tcp(sock)
    assert info(ends[CLIENT]).reason == ASKED
    assert info(ends[SERVER]).reason == Reason.RETURN_BY_PEER
    assert not any(map(unread, ends))
    assert_tcp_carries_both_ways(*ends)
    net.prove(*bystanders)
    net.pair(listener)


@needs(stack=other_than("tcp"))
def test_return_does_nothing_to_other_sockets(net):
    listener, client = net.listener(), net.new()
    _, fallen_back = connected(net, client=socket.socket())
    for sock in (listener, client, fallen_back):
        return_to_tcp(sock)
    assert info(fallen_back) == Info(Mode.TCP, Reason.PEER_NOT_SMC)
    net.prove(*connected(net, listener, client))


@needs(stack=other_than("tcp"))
def test_return_that_is_off_or_too_short_does_nothing(net):
    client, server = net.pair()
    client.setsockopt(SOL_SMC, SMC_RS_RETURN, 0)
    assert errno_of(client.setsockopt, SOL_SMC, SMC_RS_RETURN, b"\1") == errno.EINVAL
    net.prove(client, server)
