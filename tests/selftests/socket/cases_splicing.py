"""`sendfile` and `splice`, which may pass references to pages in place of their bytes."""

import errno
import fcntl
import mmap
import os
import random
import socket
import tempfile
from socket import MSG_PEEK, MSG_WAITALL

from lib.blocking_calls import Blocked
from lib.harness import in_child
from lib.sockets import errno_of, read_exactly, read_to_end
from lib.utils import TOO_MUCH, await_unread, file_with, pattern, send_part


def test_sendfile_takes_an_offset_and_stops_at_the_end(net):
    client, server = net.pair()
    data = pattern(10_000)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        assert os.sendfile(client.fileno(), file.fileno(), 5, 100) == 100
        assert os.sendfile(client.fileno(), file.fileno(), 4000, 1 << 20) == 6000
        assert os.sendfile(client.fileno(), file.fileno(), 10_000, 1) == 0
    assert read_exactly(server, 6100) == data[5:105] + data[4000:]


def test_sendfile_without_blocking_counts_what_it_sent(net):
    client, server = net.pair()
    client.setblocking(False)
    counts = []
    with tempfile.TemporaryFile() as file:
        file.truncate(TOO_MUCH)

        def send():
            counts.append(os.sendfile(client.fileno(), file.fileno(), sum(counts), TOO_MUCH))
            assert counts[-1]

        while not (error := errno_of(send)):
            pass
    assert error == errno.EAGAIN and counts
    client.close()
    assert read_to_end(server) == bytes(sum(counts))


def test_sendfile_and_splice(net):
    client, server = net.pair()
    data = random.Random(4).randbytes(1 << 20)
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        sender = in_child(lambda: client.sendfile(file))
        out, into = os.pipe()
        got = bytearray()
        while len(got) < len(data):
            got += os.read(out, os.splice(server.fileno(), into, 65536))
    assert got == data and os.waitpid(sender, 0)[1] == 0


def test_splice_to_a_pipe_in_each_state(net):
    client, server = net.pair()
    out, into = os.pipe()
    server.setblocking(False)
    assert errno_of(os.splice, server.fileno(), into, 9) == errno.EAGAIN
    server.setblocking(True)
    splicing = Blocked(os.splice, server.fileno(), into, 3)
    client.sendall(b"abcde")
    assert splicing.result() == 3
    client.close()
    assert [os.splice(server.fileno(), into, 9) for _ in range(2)] == [2, 0]
    assert os.read(out, 9) == b"abcde"


def test_splice_to_a_full_pipe_loses_nothing(net):
    client, server = net.pair()
    client.sendall(b"waiting")
    await_unread(server, 7)
    _out, into = os.pipe2(os.O_NONBLOCK)
    os.write(into, bytes(1 << 20))
    assert errno_of(os.splice, server.fileno(), into, 9) == errno.EAGAIN
    assert server.recv(9) == b"waiting"


def test_spliced_bytes_outlast_later_traffic(net):
    first, later = pattern(5000, 1), pattern(600_011, 2)
    client, server = net.pair()
    client.sendall(first)
    await_unread(server, len(first))
    out, into = os.pipe()
    assert os.splice(server.fileno(), into, len(first)) == len(first)
    in_child(lambda: client.sendall(later))
    assert read_exactly(server, len(later)) == later
    assert os.read(out, 1 << 16) == first


def test_splice_relays_between_two_connections(net):
    (source, inbound), (outbound, sink) = net.pair(), net.pair()
    data = pattern(600_011)

    def relay():
        out, into = os.pipe()
        while count := os.splice(inbound.fileno(), into, 1 << 16):
            while count:
                count -= os.splice(out, outbound.fileno(), count)
        outbound.shutdown(socket.SHUT_WR)

    in_child(lambda: (source.sendall(data), source.shutdown(socket.SHUT_WR)))
    in_child(relay)
    assert read_to_end(sink) == data


def test_files_between_headers_arrive_in_order(net):
    client, server = net.pair()
    data, rng = pattern(200_000), random.Random(5)
    sizes = [1, 1023, 1024, 2049, 4096, 8193, 70_001]
    parts = [(rng.randrange(100_000), rng.choice(sizes), rng.random() < 0.7) for _ in range(80)]

    def send():
        with file_with(data) as file:
            for offset, size, is_file in parts:
                if is_file:
                    send_part(client, file, offset, size)
                else:
                    client.sendall(data[offset : offset + size])

    sender = in_child(send)
    expected = b"".join(data[offset : offset + size] for offset, size, _ in parts)
    got = bytearray()
    while len(got) < len(expected):
        peeked = server.recv(rng.choice(sizes), MSG_PEEK)
        assert peeked and server.recv(len(peeked), MSG_WAITALL) == peeked
        got += peeked
    assert got == expected and os.waitpid(sender, 0)[1] == 0


def test_sent_file_outlasts_its_truncation(net):
    client, server = net.pair()
    data = pattern(30_000)
    with file_with(data) as file:
        send_part(client, file, 0, len(data))
        file.truncate(0)
        file.seek(0)
        file.write(bytes(len(data)))
    client.close()
    assert read_to_end(server) == data


def test_splice_into_one_slot_at_a_time_loses_nothing(net):
    client, server = net.pair()
    data = pattern(30_000)
    with file_with(data) as file:
        send_part(client, file, 100, len(data) - 100)
    client.close()
    out, into = os.pipe()
    fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, mmap.PAGESIZE)
    got = bytearray()
    while count := os.splice(server.fileno(), into, 1 << 20):
        got += os.read(out, count)
    assert got == data[100:]


def test_bytes_in_a_pipe_outlast_a_stream_that_reuses_its_buffers(net):
    client, server = net.pair()
    out, into = os.pipe()
    held = bytearray()
    for seed, size in enumerate([100, 20_000] * 6):
        data = pattern(size, seed)
        client.sendall(data)
        await_unread(server, size)
        if seed >= 4:
            held += data[: os.splice(server.fileno(), into, 50)]
        assert read_exactly(server, size - 50 * (seed >= 4)) == data[50 * (seed >= 4) :]
    assert os.read(out, 1 << 16) == held


def test_bytes_in_a_pipe_outlast_their_connection_and_later_ones(net):
    listener, (out, into) = net.listener(), os.pipe()
    held = b""
    for seed, size in enumerate([100, 20_000] * 3):
        client, server = net.pair(listener)
        data = pattern(size, seed)
        client.sendall(data)
        await_unread(server, size)
        held += data[: os.splice(server.fileno(), into, 50)]
        assert read_exactly(server, size - 50) == data[50:]
        client.close()
        server.close()
    assert os.read(out, 1 << 16) == held
