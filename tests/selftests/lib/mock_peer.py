"""A scripted CLC peer: a plain TCP socket behind the mirror, and the messages that it sends."""

import errno
import select
import socket
import struct
import time

from lib.mirror import FAR, NEAR
from lib.sockets import read_exactly, ready

SMCR = bytes.fromhex("e2d4c3d9")
SMCD = bytes.fromhex("e2d4c3c4")
PROPOSAL, ACCEPT, CONFIRM, DECLINE = 1, 2, 3, 4
HEADER = struct.Struct("!4sBHB")
PEER_ID, GID, MAC = b"mockpeer", bytes.fromhex("fe80") + bytes(13) + b"\1", b"\2" * 6
DIAGNOSIS = 0x12345678
# A handshake's limit, as `hurry` sets it.
WAIT_SECONDS = 4
# How late a timer may fire in an emulated guest.
SLACK_SECONDS = 3
# These are below the ports that the kernel hands out.
MOCK_PORTS = range(12_000, 32_000)


def message(kind, version, body):
    return HEADER.pack(SMCR, kind, HEADER.size + len(body) + 4, version << 4) + body + SMCR


def decline(version=2):
    return message(
        DECLINE, version, PEER_ID + struct.pack("!I", DIAGNOSIS) + bytes(16 * version - 12)
    )


def rdma_proposal(subnet):
    """Offers only SMC-R version 1, from `subnet`/24."""
    prefix = socket.inet_aton(subnet) + bytes([24, 0, 0, 0])
    return message(PROPOSAL, 1, PEER_ID + GID + MAC + bytes(2) + prefix)


def roce_v2_proposal(subnet):
    """Offers what `rdma_proposal` does, and says as smc_rs does that the port has only RoCEv2."""
    short = rdma_proposal(subnet)[HEADER.size : -len(SMCR)]
    port, prefix = short[: len(PEER_ID + GID + MAC)], short[len(PEER_ID + GID + MAC) + 2 :]
    area = bytes(12) + b"\x02\x52\x53" + b"\x02" + bytes(24)
    return message(PROPOSAL, 1, port + len(area).to_bytes(2) + area + prefix)


def rdma_accept_confirm(kind):
    """An Accept or a Confirm for SMC-R version 1."""
    buffer = struct.pack("!3sIBIBxQx3s", b"\0\0\1", 1, 1, 1, 0x05, 0x1000, b"\0\0\1")
    return message(kind, 1, PEER_ID + GID + MAC + buffer)


def patched(data, at, replacement):
    return data[:at] + replacement + data[at + len(replacement) :]


def malformed_messages():
    good = decline()
    return {
        "text": b"GET / HTTP/1.0\r\n\r\n",
        "eye catcher": patched(good, 3, b"\0"),
        "unknown type": patched(good, 4, b"\x09"),
        "length below the header's": patched(good, 5, b"\0\4"),
        "length of another version": patched(good, 7, b"\x10"),
        "version 0": patched(good, 7, b"\0"),
    }


def receive(mock, kind):
    header = read_exactly(mock, HEADER.size)
    eye_catcher, found, length, _ = HEADER.unpack(header)
    whole = header + read_exactly(mock, length - HEADER.size)
    assert eye_catcher in (SMCR, SMCD) and found == kind and whole.endswith(eye_catcher), (
        whole.hex()
    )
    return whole


def receive_decline(mock):
    """Reads a Decline, and returns its diagnosis."""
    return struct.unpack_from("!I", receive(mock, DECLINE), HEADER.size + len(PEER_ID))[0]


def dribble(mock, data):
    for byte in data:
        mock.send(bytes([byte]))
        time.sleep(0.01)


def assert_dropped(mock, seconds=SLACK_SECONDS):
    """The other side ends the connection, and sends nothing more before that."""
    assert ready(mock, select.POLLIN, seconds), "the connection is still open"
    try:
        assert mock.recv(100) == b""
    except ConnectionResetError:
        pass


def shorten_timeout(sock):
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, WAIT_SECONDS * 1000)
    return sock


def without_delay(mock):
    mock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return mock


def unused_port():
    """Returns a port that no recent mock has had. The module remembers a failed peer by its port.

    The count is a file's length, so that all programs in the guest share it.
    """
    with open("/run/mock-ports", "ab", buffering=0) as counter:
        counter.write(b".")
        return MOCK_PORTS[counter.tell() % len(MOCK_PORTS)]


def mock_listener():
    return socket.create_server((NEAR, unused_port()))


def listener_for_mocks(net, backlog=16):
    listener = net.new()
    listener.bind(("0.0.0.0", unused_port()))
    listener.listen(backlog)
    return listener


def mock_client(listener, source=FAR):
    return without_delay(socket.create_connection((source, listener.getsockname()[1])))


def stalled_client(listener):
    """Returns a mock client that has sent only the start of a message."""
    mock = mock_client(listener)
    mock.sendall(SMCR)
    return mock


class MockServer:
    """A mock that has read the Proposal of `client`, whose non-blocking connect is under way."""

    def __init__(self, net, client=None):
        self.client = client or net.new()
        self.client.setblocking(False)
        self.started = time.monotonic()
        with mock_listener() as listener:
            error = self.client.connect_ex((FAR, listener.getsockname()[1]))
            assert error == errno.EINPROGRESS, error
            self.mock = without_delay(listener.accept()[0])
        self.proposal = receive(self.mock, PROPOSAL)

    def connect_result(self, seconds=SLACK_SECONDS):
        assert ready(self.client, select.POLLOUT, seconds), "connect has not ended"
        self.client.setblocking(True)
        return self.client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


def accepted_mock_client(net, listener):
    """A mock that sent a real client's Proposal, and the Accept that it got."""
    source = MockServer(net)
    source.mock.sendall(decline())
    assert source.connect_result() == 0
    mock = mock_client(listener)
    mock.sendall(source.proposal)
    return mock, receive(mock, ACCEPT)
