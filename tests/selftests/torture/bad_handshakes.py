#!/usr/bin/env python3
"""A handshake message that is spoilt on its way costs that connection and no other.

Two mocks relay between a real client and a real server. Most cases run beside a sibling: a pair
that the same relay has joined, and which therefore shares their link group.
"""

import contextlib
import errno
import functools
import os
import socket
import time
from collections import Counter
from pathlib import Path
from select import POLLIN, POLLOUT, select

from lib import torture
from lib.cases import needs, other_than
from lib.integrity import read_checked
from lib.mirror import mirror
from lib.mock_peer import (
    ACCEPT,
    CONFIRM,
    DIAGNOSIS,
    HEADER,
    PROPOSAL,
    SMCD,
    SMCR,
    MockServer,
    assert_dropped,
    decline,
    listener_for_mocks,
    mock_client,
    patched,
    receive,
    receive_decline,
)
from lib.roce import port_on_the_mirror
from lib.smc_info import Mode, Reason, assert_reason, assert_works_over_tcp, info
from lib.smc_netlink import OVER_RDMA
from lib.sockets import errno_of, ready, smc_transport
from lib.streams import exchange
from lib.syscalls import disconnect
from lib.torture import ON_LOCAL_DEVICE, TIMEOUT, seeded_rng, size
from lib.transport import assert_carried_by
from lib.utils import abort, sysctl

KINDS = [PROPOSAL, ACCEPT, CONFIRM]
LENGTH_AT, FLAGS_AT, OUT_OF_SYNC = 5, 7, 0x08
# The indices of the first eye catcher, the type and the last eye catcher.
FRAME = [range(4), [4], range(-4, 0)]
TOKEN, ELEMENT, SIZE = slice(16, 24), 24, 25


class Relay:
    """A relayed handshake that has stopped before `message`, of `kind`, is sent to `onward`."""

    def __init__(self, net, kind=PROPOSAL):
        self.listener, self.near = listener_for_mocks(net), MockServer(net)
        self.client, self.server = self.near.client, None
        self.to_client, self.to_server = self.near.mock, mock_client(self.listener)
        self.kind, self.message = PROPOSAL, self.near.proposal
        self.messages = {PROPOSAL: self.message}
        while self.kind < kind:
            self.onward.sendall(self.message)
            self.take_answer()

    @property
    def onward(self):
        return self.to_client if self.kind == ACCEPT else self.to_server

    def take_answer(self):
        self.message = receive(self.onward, self.kind + 1)
        self.kind += 1
        self.messages[self.kind] = self.message

    def finish(self, send=socket.socket.sendall):
        send(self.onward, self.message)
        while self.kind < CONFIRM:
            self.take_answer()
            send(self.onward, self.message)
        assert self.near.connect_result(TIMEOUT) == 0
        self.server = self.listener.accept()[0]
        return self

    def prove(self):
        exchange([self.client, self.server], 5003)
        for end in (self.client, self.server):
            assert_carried_by(end, smc_transport())

    def assert_refused(self):
        """The end that got the message has dropped the connection."""
        assert_dropped(self.onward, TIMEOUT)
        assert not ready(self.listener, POLLIN, 0)
        if self.kind == ACCEPT:
            assert self.near.connect_result() == errno.EPROTO
            assert_reason(self.client, Reason.CLC_MALFORMED)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for sock in (self.to_client, self.to_server):
            abort(sock)
        for sock in filter(None, (self.client, self.server, self.listener)):
            sock.close()


def beside_a_sibling(case):
    @functools.wraps(case)
    def run(net):
        with port_on_the_mirror() if OVER_RDMA else contextlib.nullcontext():
            with Relay(net).finish() as sibling:
                sibling.prove()
                case(net, sibling)
                sibling.prove()
                with Relay(net).finish() as later:
                    later.prove()

    return run


@beside_a_sibling
def test_dribbled(net, _):
    rng = seeded_rng("dribble")

    def dribble(mock, message):
        while message:
            message = message[mock.send(message[: rng.choice([1, 1, 2, 7])]) :]
            time.sleep(0.002)

    for _ in range(size(1, 10)):
        with Relay(net).finish(dribble) as relay:
            relay.prove()


@beside_a_sibling
def test_truncated(net, sibling):
    for kind, whole in sibling.messages.items():
        cuts = seeded_rng("cuts", kind).sample(range(1, len(whole)), size(6, 60))
        for cut in [HEADER.size, len(whole) - 1, *cuts]:
            with Relay(net, kind) as relay:
                relay.onward.sendall(relay.message[: min(cut, len(relay.message) - 1)])
                relay.onward.shutdown(socket.SHUT_WR)
                relay.assert_refused()


@beside_a_sibling
def test_oversized(net, _):
    """A version 2 Accept or Confirm may be longer than we know, but must end as it began."""
    for kind in KINDS:
        for length in (700, 4097, 0xFFFF):
            with Relay(net, kind) as relay:
                long = patched(relay.message, LENGTH_AT, length.to_bytes(2)).ljust(length, b"\xff")
                errno_of(relay.onward.sendall, long, socket.MSG_NOSIGNAL)
                relay.assert_refused()


@beside_a_sibling
def test_out_of_order(net, sibling):
    for other, message in sibling.messages.items():
        for kind in set(KINDS) - {other}:
            with Relay(net, kind) as relay:
                relay.onward.sendall(message)
                relay.assert_refused()


@beside_a_sibling
def test_repeated(net, _):
    """A message that is sent twice ends the connection, and its copy reaches no program."""
    with Relay(net) as relay:
        relay.onward.sendall(relay.message * 2)
        receive(relay.onward, ACCEPT)
        relay.assert_refused()
    for kind in (ACCEPT, CONFIRM):
        with Relay(net, kind) as relay:
            relay.onward.sendall(relay.message * 2)
            if kind == CONFIRM:
                assert ready(relay.listener, POLLIN, TIMEOUT)
                relay.server = relay.listener.accept()[0]
            assert read_checked(relay.server or relay.client) == (0, errno.EPROTO)


def assert_lie_is_harmless(net, kind, at, lie):
    with Relay(net, kind) as relay:
        relay.message = patched(relay.message, at, lie(relay.message))
        if ON_LOCAL_DEVICE and (kind, at) != (ACCEPT, TOKEN.start):
            # On the local device, only the Accept's token joins the two ends.
            return relay.finish().prove()
        relay.onward.sendall(relay.message)
        if kind == ACCEPT:
            assert receive_decline(relay.onward)
            assert relay.near.connect_result(TIMEOUT) == 0
            assert_works_over_tcp(relay.client, relay.onward)
        else:
            relay.assert_refused()


@needs(transport=other_than("r"))
@beside_a_sibling
def test_ism_buffer_in_use_takes_no_second_writer(net, sibling):
    for kind in (ACCEPT, CONFIRM):
        token = sibling.messages[kind][TOKEN]
        assert_lie_is_harmless(net, kind, TOKEN.start, lambda _, token=token: token)


@needs(transport=other_than("r"))
@beside_a_sibling
def test_ism_buffer_that_is_not_there(net, _):
    lies = [
        (TOKEN.start, lambda _: bytes(8)),
        (TOKEN.start, lambda _: b"\xff" * 8),
        (TOKEN.start, lambda it: (int.from_bytes(it[TOKEN]) ^ 1 << 62).to_bytes(8)),
        (ELEMENT, lambda _: b"\x01"),
        (ELEMENT, lambda _: b"\xff"),
        (SIZE, lambda _: b"\xf0"),
    ]
    for kind in (ACCEPT, CONFIRM):
        for at, lie in lies:
            assert_lie_is_harmless(net, kind, at, lie)


@needs(transport=other_than("r"))
@beside_a_sibling
def test_ism_stranger_cannot_end_the_group(net, _):
    """Anyone who has seen a Proposal can send it again, and then claim to have lost the group."""
    for kind in (ACCEPT, CONFIRM):
        with Relay(net, kind) as relay:
            relay.onward.sendall(patched(decline(), FLAGS_AT, bytes([0x20 | OUT_OF_SYNC])))
            if kind == CONFIRM:
                relay.server = relay.listener.accept()[0]
            assert relay.near.connect_result(TIMEOUT) == 0
            assert_reason(relay.server or relay.client, Reason.PEER_DECLINED, DIAGNOSIS)


def test_random_bytes_changed(net):
    """No connect outlasts a reset, no broken frame leads to SMC, and honest peers still get it.

    There is no sibling, since a false key in the peer's name may cost that peer's link group.
    """
    rng, outcomes = seeded_rng("changes"), Counter()
    rounds = [(rng.choice(KINDS), None) for _ in range(size(40, 1000))]
    # Chance alone would seldom hit the few bytes whose change has a certain result.
    rounds += [(kind, rng.choice(part)) for kind in KINDS for part in FRAME]
    with port_on_the_mirror() if OVER_RDMA else contextlib.nullcontext():
        for kind, at in rounds:
            with Relay(net) as relay:
                is_frame_broken = relay_with_changes(relay, kind, at, rng)
                outcome = finish_spoilt(relay)
            assert not (is_frame_broken and outcome == "SMC"), (kind, relay.message.hex())
            outcomes[outcome] += 1
    print(f"# {dict(outcomes)}", flush=True)
    assert outcomes["SMC"], "no change got past the parsers"
    exchange(net.pair(), 5003)


def changed(message, at, rng):
    """Returns the message with another value at index `at`, or at random places if that is None."""
    places = [at] if at is not None else rng.sample(range(len(message)), rng.choice([1, 1, 3]))
    result = bytearray(message)
    for place in places:
        while result[place] == message[place]:
            result[place] = rng.choice([0, 1, 0x80, 0xFF, rng.randrange(256)])
    return bytes(result)


def is_framed_as(message, kind):
    return message[:4] in (SMCR, SMCD) and message[-4:] in (SMCR, SMCD) and message[4] == kind


def relay_with_changes(relay, spoilt, at, rng):
    """Passes each message on, and changes the one of kind `spoilt`, while the ends answer at once.

    Returns whether that broke the message's eye catchers or type.
    """
    message, is_frame_broken = relay.message, False
    for relay.kind in KINDS:
        if relay.kind == spoilt:
            relay.message = message = changed(message, at, rng)
            is_frame_broken = not is_framed_as(message, spoilt)
        try:
            relay.onward.sendall(message, socket.MSG_NOSIGNAL)
            if relay.kind == CONFIRM or not ready(relay.onward, POLLIN, 0.5):
                break
            if not (message := relay.onward.recv(4096)):
                break
        except OSError:
            break
    return is_frame_broken


def finish_spoilt(relay):
    """Lets both programs write and close. Returns what the server got: "SMC", "TCP" or "none"."""
    outcome = "none"
    if relay.kind == CONFIRM:
        # The server either offers the connection or drops it, unless it waits for more bytes.
        select([relay.listener, relay.to_server], [], [], 0.5)
    if ready(relay.listener, POLLIN, 0.02):
        relay.server = relay.listener.accept()[0]
        outcome = "TCP" if info(relay.server).mode == Mode.TCP else "SMC"
    if not ready(relay.client, POLLOUT, 0):
        # This sends a reset. A client that awaits CONFIRM LINK would outwait a FIN.
        errno_of(disconnect, relay.to_client)
        assert ready(relay.client, POLLOUT, TIMEOUT), "connect hangs"
    for end in filter(None, (relay.client, relay.server)):
        errno_of(end.send, bytes(70_000), socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
        # If it has no real peer, only TCP's reset can still end its wait for a reader.
        end.close()
    return outcome


def test_log_is_rate_limited(net):
    listener, log = listener_for_mocks(net), os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    burst, seconds = int(Path("/proc/sys/net/core/message_burst").read_text()), 5
    with sysctl("net.core.message_cost", seconds):
        time.sleep(seconds)
        os.lseek(log, 0, os.SEEK_END)
        started = time.monotonic()
        for _ in range(20 * burst):
            with mock_client(listener) as mock:
                mock.sendall(SMCR + b"GET / HTTP/1.0")
                assert_dropped(mock, TIMEOUT)
        periods = 2 + (time.monotonic() - started) // seconds
    lines = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            lines += b"smc_rs" in os.read(log, 8192)
    assert 0 < lines <= min(periods, 19) * burst, lines


if __name__ == "__main__":
    torture.main(globals(), setup=mirror)
