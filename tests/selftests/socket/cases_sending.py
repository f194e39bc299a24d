"""Sending: blocking, flags, signals, cork, vectors, files, and bad buffers."""

import errno
import mmap
import os
import random
import signal
import socket
import struct
from select import POLLERR, POLLIN
from socket import IPPROTO_TCP, MSG_DONTWAIT, MSG_MORE, SOL_SOCKET

from lib import syscalls
from lib.blocking_calls import Blocked
from lib.harness import in_child
from lib.sockets import errno_of, read_exactly, read_to_end, ready
from lib.utils import (
    TOO_MUCH,
    abort,
    fill,
    lasting_at_least,
    pattern,
    set_timeout,
)

SO_ZEROCOPY, MSG_ZEROCOPY, ORIGIN_ZEROCOPY = 60, 0x4000000, 5
# Half of the 200 ms for which tcp(7) says that corked output waits.
CORK_SECONDS = 0.1


def fill_completely(sock):
    """Writes until the socket takes no byte, which is later than it stops being writable."""
    sent = bytearray(fill(sock))
    sock.setblocking(True)
    set_timeout(sock, socket.SO_SNDTIMEO, 0.3)
    while not errno_of(lambda: sent.extend(bytes(sock.send(bytes(1 << 20))))):
        pass
    set_timeout(sock, socket.SO_SNDTIMEO, 0)
    return bytes(sent)


def raises_sigpipe(call, *args):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    assert errno_of(call, *args) == errno.EPIPE
    return signal.sigtimedwait([signal.SIGPIPE], 0) is not None


def test_bulk_both_ways_in_odd_sizes(net):
    ends = net.pair()
    data = [random.Random(seed).randbytes(8 << 20) for seed in (1, 2)]

    def write(sock, payload):
        rng, view = random.Random(3), memoryview(payload)
        while view:
            view = view[sock.send(view[: rng.choice([1, 63, 4097, 70001, 1 << 20])]) :]

    writers = [in_child(lambda i=i: write(ends[i], data[i])) for i in (0, 1)]

    def check(i):
        assert read_exactly(ends[i], 8 << 20) == data[1 - i]

    reader = in_child(lambda: check(0))
    check(1)
    assert [os.waitpid(pid, 0)[1] for pid in [*writers, reader]] == [0, 0, 0]


def test_blocking_send_takes_everything(net):
    client, server = net.pair()
    reader = in_child(lambda: read_exactly(server, TOO_MUCH))
    assert client.send(bytes(TOO_MUCH)) == TOO_MUCH
    assert os.waitpid(reader, 0)[1] == 0


def test_send_dontwait_takes_a_part_and_then_nothing(net):
    client, server = net.pair()
    data = bytes(TOO_MUCH)
    counts = [client.send(data, MSG_DONTWAIT)]
    assert 0 < counts[0] < TOO_MUCH
    while not (error := errno_of(lambda: counts.append(client.send(data, MSG_DONTWAIT)))):
        pass
    assert error == errno.EAGAIN
    client.close()
    assert len(read_to_end(server)) == sum(counts)


def test_empty_send_is_no_end_of_stream(net):
    client, server = net.pair()
    assert client.send(b"") == 0 and client.sendmsg([]) == 0
    client.sendall(b"x")
    assert server.recv(2) == b"x"
    client.shutdown(socket.SHUT_WR)
    assert errno_of(client.send, b"") == errno.EPIPE


def test_sendto_ignores_the_address(net):
    client, server = net.pair()
    assert client.sendto(b"here", (net.host, 9)) == 4
    assert read_exactly(server, 4) == b"here"


def test_send_after_shutdown_raises_sigpipe_unless_nosignal(net):
    client, _server = net.pair()
    client.shutdown(socket.SHUT_WR)
    assert raises_sigpipe(client.send, b"x")
    assert raises_sigpipe(os.write, client.fileno(), b"x")
    assert not raises_sigpipe(client.send, b"x", socket.MSG_NOSIGNAL)


def test_send_reports_a_reset_once_and_then_raises_sigpipe(net):
    client, server = net.pair()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    abort(server)
    assert ready(client, POLLERR) & POLLERR
    assert errno_of(client.send, b"x") == errno.ECONNRESET
    assert not signal.sigpending()
    assert raises_sigpipe(client.send, b"x")


def test_send_timeout_gives_the_count_and_then_eagain(net):
    client, server = net.pair()
    set_timeout(client, socket.SO_SNDTIMEO, 0.1)
    data, counts = bytes(TOO_MUCH), []
    with lasting_at_least(0.09):
        counts.append(client.send(data))
    assert 0 < counts[0] < TOO_MUCH
    while not (error := errno_of(lambda: counts.append(client.send(data)))):
        pass
    assert error == errno.EAGAIN
    client.close()
    assert len(read_to_end(server)) == sum(counts)


def test_signal_ends_a_partial_send_with_its_count(net):
    client, server = net.pair()
    sending = Blocked(syscalls.send, client, bytes(TOO_MUCH))
    assert ready(server, POLLIN)
    sending.interrupt(restart=True)
    taken = sending.result()
    assert 0 < taken < TOO_MUCH
    client.close()
    assert len(read_to_end(server)) == taken


def test_signal_interrupts_or_restarts_a_send_that_took_nothing(net):
    client, server = net.pair()
    sent = fill_completely(client)
    sending = Blocked(syscalls.send, client, b"1")
    sending.interrupt(restart=False)
    assert sending.errno() == errno.EINTR
    sending = Blocked(syscalls.send, client, b"2")
    sending.interrupt(restart=True)
    sending.await_sleep()
    assert read_exactly(server, len(sent) + 1) == sent + b"2"
    assert sending.result() == 1


def test_reset_wakes_a_blocked_send(net):
    client, server = net.pair()
    sending = Blocked(client.sendall, bytes(TOO_MUCH))
    assert ready(server, POLLIN)
    server.close()
    assert sending.errno() == errno.ECONNRESET


def test_shutdown_wakes_a_blocked_send(net):
    client, server = net.pair()
    sending = Blocked(client.send, bytes(TOO_MUCH))
    assert ready(server, POLLIN)
    client.shutdown(socket.SHUT_WR)
    taken = sending.result()
    assert 0 < taken < TOO_MUCH and len(read_to_end(server)) == taken


def test_blocked_send_leaves_the_socket_free_to_receive(net):
    client, server = net.pair()
    Blocked(client.send, bytes(TOO_MUCH))
    server.sendall(b"through")
    assert read_exactly(client, 7) == b"through"


def test_cork_is_flushed_by_uncork_and_by_time(net):
    client, server = net.pair()
    client.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
    client.sendall(b"a")
    client.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 0)
    assert server.recv(1) == b"a"
    client.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
    client.sendall(b"b")
    assert ready(server, POLLIN) and server.recv(1) == b"b"


def test_cork_holds_small_writes_until_its_timer(net):
    client, server = net.pair()
    client.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
    assert client.getsockopt(IPPROTO_TCP, socket.TCP_CORK) == 1
    with lasting_at_least(CORK_SECONDS):
        client.sendall(b"held")
        assert ready(server, POLLIN)
    assert server.recv(9) == b"held"


def test_cork_is_flushed_by_shutdown_and_by_close(net):
    client, server = net.pair()
    for sock in (client, server):
        sock.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
        sock.sendall(b"tail")
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(server) == b"tail"
    server.close()
    assert read_to_end(client) == b"tail"


def test_cork_passes_a_large_write(net):
    client, server = net.pair()
    client.setsockopt(IPPROTO_TCP, socket.TCP_CORK, 1)
    data = pattern(1_000_003)
    in_child(lambda: client.sendall(data))
    assert read_exactly(server, len(data)) == data


def test_msg_more_waits_for_the_next_write_or_a_timer(net):
    client, server = net.pair()
    client.send(b"head", MSG_MORE)
    client.send(b"body")
    assert read_exactly(server, 8) == b"headbody"
    client, server = net.pair()
    with lasting_at_least(CORK_SECONDS):
        client.send(b"alone", MSG_MORE)
        assert ready(server, POLLIN)
    assert server.recv(9) == b"alone"


def test_vectors_with_empty_and_many_pieces(net):
    client, server = net.pair()
    pieces = [pattern(n % 7, n) for n in range(1024)]
    data = b"".join(pieces)
    assert client.sendmsg(pieces) == os.writev(client.fileno(), pieces) == len(data)
    assert read_exactly(server, 2 * len(data)) == data * 2
    assert errno_of(client.sendmsg, [b"x"] * 1025) == errno.EMSGSIZE


def test_sendmmsg_sends_each_message(net):
    client, server = net.pair()
    messages = [syscalls.buffer(text) for text in (b"one", b"three", b"xy")]
    assert syscalls.transfer_messages("sendmmsg", client, messages) == [3, 5, 2]
    assert read_exactly(server, 10) == b"onethreexy"


def test_send_refuses_an_unknown_control_message(net):
    client, server = net.pair()
    assert errno_of(client.sendmsg, [b"no"], [(SOL_SOCKET, 999, bytes(4))]) == errno.EINVAL
    net.prove(client, server)


def test_several_writers_each_keep_their_order(net):
    client, server = net.pair()
    # The top two bits of a byte name its writer.
    alphabets = [bytes(range(64 * n, 64 * n + 64)) for n in range(4)]
    streams = [pattern(300_007, n).translate(alphabets[n] * 4) for n in range(4)]

    def write(stream):
        for start in range(0, len(stream), 9001):
            client.sendall(stream[start : start + 9001])

    for stream in streams:
        in_child(lambda stream=stream: write(stream))
    client.close()
    mixed = read_to_end(server)
    for alphabet, stream in zip(alphabets, streams, strict=True):
        assert mixed.translate(None, bytes(set(range(256)) - set(alphabet))) == stream


def test_send_from_a_bad_buffer_gives_efault(net):
    client, server = net.pair()
    client.sendall(b"before")
    assert errno_of(syscalls.send_from, client, 1, 100) == errno.EFAULT
    client.sendall(b"after")
    client.close()
    assert read_to_end(server) == b"beforeafter"


def test_send_from_a_partly_bad_buffer_delivers_what_it_counts(net):
    client, server = net.pair()
    data, counts = pattern(2 * mmap.PAGESIZE), []
    memory = syscalls.before_a_hole(data)
    error = errno_of(lambda: counts.append(syscalls.send_from(client, memory, len(data) + 100)))
    assert error == errno.EFAULT or (error == 0 and 0 < sum(counts) <= len(data))
    client.sendall(b"after")
    client.close()
    assert read_to_end(server) == data[: sum(counts)] + b"after"


def test_splice_from_a_pipe(net):
    client, server = net.pair()
    out, into = os.pipe()
    data = pattern(12_345)
    os.write(into, data)
    assert os.splice(out, client.fileno(), 345, flags=os.SPLICE_F_MORE) == 345
    assert os.splice(out, client.fileno(), 1 << 20) == 12_000
    assert read_exactly(server, len(data)) == data
    client.shutdown(socket.SHUT_WR)
    os.write(into, b"late")
    assert raises_sigpipe(os.splice, out, client.fileno(), 4)


def test_zerocopy_send_reports_its_completion(net):
    client, server = net.pair()
    client.setsockopt(SOL_SOCKET, SO_ZEROCOPY, 1)
    data = pattern(10_000)
    for number in range(2):
        assert client.send(data, MSG_ZEROCOPY) == len(data)
        assert read_exactly(server, len(data)) == data
        assert ready(client, POLLERR) == POLLERR
        ((_, _, notice),) = client.recvmsg(0, 256, socket.MSG_ERRQUEUE)[1]
        assert struct.unpack_from("IB3xII", notice) == (0, ORIGIN_ZEROCOPY, number, number)
