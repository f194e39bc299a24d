"""Sockets driven through io_uring."""

import errno
import socket
from select import EPOLLIN, POLLIN, epoll

from lib import syscalls, uring
from lib.sockets import read_exactly, read_to_end
from lib.uring import Op, Ring
from lib.utils import QUIET, abort, await_unread, fill, pattern

SIOCINQ_COMMAND = 0


def connect(ring, sock, address):
    return ring.run(Op.CONNECT, sock.fileno(), syscalls.sockaddr(address), length=0, offset=16)


def test_uring_recv_waits_for_a_send(net):
    (client, server), ring, memory = net.pair(), Ring(), syscalls.buffer(9)
    for receive, send in [(Op.RECV, Op.SEND), (Op.READ, Op.WRITE)]:
        ring.submit(receive, server.fileno(), memory, tag=1)
        assert not ring.has_completion(0)
        ring.submit(send, client.fileno(), syscalls.buffer(send.name[:4].encode()), tag=2)
        assert sorted(ring.complete()[:2] for _ in range(2)) == [(1, 4), (2, 4)]
        assert memory.value == send.name[:4].encode()


def test_uring_waitall_moves_more_than_a_buffer(net):
    (client, server), ring = net.pair(), Ring()
    data = pattern(1_000_003)
    memory = syscalls.buffer(len(data))
    ring.submit(Op.RECV, server.fileno(), memory, op_flags=socket.MSG_WAITALL)
    ring.submit(Op.SEND, client.fileno(), syscalls.buffer(data), op_flags=socket.MSG_WAITALL)
    assert [ring.complete().result for _ in range(2)] == [len(data)] * 2 and memory.raw == data


def test_uring_send_waits_for_space(net):
    (client, server), ring = net.pair(), Ring()
    sent, more = fill(client), pattern(2_000_003)
    client.setblocking(True)
    ring.submit(Op.SEND, client.fileno(), syscalls.buffer(more), op_flags=socket.MSG_WAITALL)
    assert not ring.has_completion(0)
    assert read_exactly(server, len(sent) + len(more)) == sent + more
    assert ring.complete().result == len(more)


def test_uring_recv_says_whether_more_is_waiting(net):
    (client, server), ring = net.pair(), Ring()
    client.sendall(b"abcd")
    await_unread(server, 4)
    for flags in (uring.CQE_SOCK_NONEMPTY, 0):
        ring.submit(Op.RECV, server.fileno(), syscalls.buffer(2))
        assert ring.complete()[1:] == (2, flags)


def test_uring_multishot_recv_runs_to_the_end_of_stream(net):
    (client, server), ring = net.pair(), Ring()
    size, count, data, got = 1000, 16, pattern(7500), b""
    pool = syscalls.buffer(size * count)
    assert ring.run(Op.PROVIDE_BUFFERS, count, pool, length=size) == 0
    ring.submit(
        Op.RECV, server.fileno(), flags=uring.SQE_BUFFER_SELECT, ioprio=uring.RECV_MULTISHOT
    )
    client.sendall(data)
    while len(got) < len(data):
        _, length, flags = ring.complete()
        assert length > 0 and flags & uring.CQE_MORE
        start = (flags >> uring.CQE_BUFFER_SHIFT) * size
        got += pool.raw[start : start + length]
    client.close()
    _, length, flags = ring.complete()
    assert got == data and length == 0 and not flags & uring.CQE_MORE


def test_uring_connect_and_multishot_accept(net):
    listener, accepts, connects = net.listener(), Ring(), Ring()
    accepts.submit(Op.ACCEPT, listener.fileno(), ioprio=uring.ACCEPT_MULTISHOT)
    for _ in range(3):
        client = net.new()
        assert connect(connects, client, listener.getsockname()) == 0
        _, fd, flags = accepts.complete()
        assert fd >= 0 and flags & uring.CQE_MORE
        net.prove(client, socket.socket(fileno=fd))


def test_uring_multishot_accept_empties_a_queue(net):
    listener, ring = net.listener(), Ring()
    clients = [net.connect(listener) for _ in range(3)]
    ring.submit(Op.ACCEPT, listener.fileno(), ioprio=uring.ACCEPT_MULTISHOT)
    peers = {socket.socket(fileno=ring.complete().result).getpeername() for _ in clients}
    assert peers == {client.getsockname() for client in clients}


def test_uring_connect_refused(net):
    unused, client = net.bound(), net.new()
    assert connect(Ring(), client, unused.getsockname()) == -errno.ECONNREFUSED


def test_uring_recv_reports_a_reset(net):
    (client, server), ring = net.pair(), Ring()
    ring.submit(Op.RECV, server.fileno(), syscalls.buffer(1))
    abort(client)
    assert ring.complete().result == -errno.ECONNRESET


def test_uring_cancelled_recv_loses_nothing(net):
    (client, server), ring = net.pair(), Ring()
    ring.submit(Op.RECV, server.fileno(), syscalls.buffer(9), tag=1)
    ring.submit(Op.ASYNC_CANCEL, -1, address=1, tag=2)
    assert sorted(ring.complete()[:2] for _ in range(2)) == [(1, -errno.ECANCELED), (2, 0)]
    net.prove(client, server)


def test_uring_poll_and_shutdown(net):
    (client, server), polls = net.pair(), Ring()
    polls.submit(Op.POLL_ADD, server.fileno(), op_flags=POLLIN)
    assert not polls.has_completion(QUIET)
    assert Ring().run(Op.SHUTDOWN, client.fileno(), length=socket.SHUT_WR) == 0
    assert polls.complete().result & POLLIN and read_to_end(server) == b""


def assert_multishot_poll_sees_each_arrival(client, server):
    polls = Ring()
    polls.submit(Op.POLL_ADD, server.fileno(), op_flags=POLLIN, length=uring.POLL_MULTISHOT)
    for _ in range(5):
        client.sendall(b"x")
        _, result, flags = polls.complete()
        assert result & POLLIN and flags & uring.CQE_MORE


def test_uring_multishot_poll_sees_each_arrival(net):
    assert_multishot_poll_sees_each_arrival(*net.pair())


def test_uring_multishot_poll_sees_each_arrival_beside_epoll(net):
    client, server = net.pair()
    with epoll() as poller:
        poller.register(server, EPOLLIN)
        assert_multishot_poll_sees_each_arrival(client, server)


def test_uring_zerocopy_send_completes_and_notifies(net):
    (client, server), ring, data = net.pair(), Ring(), pattern(10_000)
    ring.submit(Op.SEND_ZC, client.fileno(), syscalls.buffer(data))
    assert ring.complete()[1:] == (len(data), uring.CQE_MORE)
    assert read_exactly(server, len(data)) == data
    assert ring.complete().flags == uring.CQE_NOTIFICATION


def test_uring_asks_for_the_unread_count(net):
    client, server = net.pair()
    client.sendall(b"abc")
    await_unread(server, 3)
    assert Ring().run(Op.URING_CMD, server.fileno(), offset=SIOCINQ_COMMAND) == 3
