#!/usr/bin/env python3
"""An SMC-R peer that breaks the protocol loses its connection, or at most its link group.

The peer's RoCE packets are made by hand.
"""

import contextlib
import errno
import functools
import socket
import struct
from select import POLLERR, POLLIN, POLLOUT

from lib import roce, torture
from lib.cases import needs
from lib.mirror import FAR, mirror
from lib.mock_peer import (
    PROPOSAL,
    MockServer,
    assert_dropped,
    mock_client,
    mock_listener,
    patched,
    receive,
    receive_decline,
)
from lib.rdma_peer import (
    BUNDLES,
    CDC_TYPE,
    CONFIRM_RKEY,
    DELETE_LINK,
    DELETE_RKEY,
    DONE_WRITING,
    EVERY_EXTENSION,
    FAR_GID,
    FIRST_CONTACT,
    MESSAGE_SIZE,
    OUR_ADDRESS,
    REQUEST_ADD_LINK,
    TEST_LINK,
    Buffer,
    Peer,
)
from lib.roce import TARGET
from lib.smc_info import (
    NO_RETURN,
    Info,
    Mode,
    Reason,
    assert_returned,
    assert_works_over_tcp,
    extensions,
    info,
)
from lib.sockets import errno_of, read_exactly, ready
from lib.torture import TIMEOUT, seeded_rng, size
from lib.utils import eventually
from markers import marker, receive_marker

BAD_CURSOR, BAD_TOKEN, PEER_FAILED = 0x7F040000, 0x09990001, 0x7F130000
STRANGER = FAR[:-1] + "3"
WHOLE_GROUP, CARRIED_AT = 0x40, 26
ROLES = [{"serves": False}, {"serves": True}, {"version": 2}]
SECRET = b"for another program " * 200


def beside_an_honest_peer(case):
    """Gives the case a factory of peers, and an honest peer that must stay unaffected."""

    @functools.wraps(case)
    def run(net):
        with roce.port_on_the_mirror():
            new_peer = functools.partial(Peer, net, roce.Adapter(TAP))
            honest = new_peer().open()
            honest.prove()
            case(new_peer, honest)
            honest.prove()

    return run


def assert_cut(stream):
    """Asserts that every read gives an error, and never an end of stream."""
    assert ready(stream.sock, POLLERR, TIMEOUT) & POLLERR
    for _ in range(2):
        assert errno_of(stream.sock.recv, 1) == errno.ECONNABORTED


def end_group(peer):
    peer.link.send(peer.llc(DELETE_LINK, WHOLE_GROUP))


@beside_an_honest_peer
def test_link_outlasts_an_add_link_that_is_answered_before_it_is_acknowledged(new_peer, _):
    peer = new_peer(version=2)
    stream = peer.open()
    eventually(lambda: peer.rejected_links > 0, timeout=TIMEOUT)
    stream.prove()
    request = peer.llc(REQUEST_ADD_LINK, body=bytes(20) + b"\1\0\0\0" + FAR_GID)
    peer.link.answers_to_lose = 2
    for wanted in (peer.rejected_links + 1, peer.rejected_links + 2):
        peer.link.send(request)
        eventually(lambda count=wanted: peer.rejected_links >= count, timeout=TIMEOUT)
    stream.prove()


@beside_an_honest_peer
def test_bad_cursor_costs_its_connection(new_peer, _):
    def after_the_end(stream):
        stream.announce(flags=DONE_WRITING)
        stream.announce(producer=(0, 6), flags=DONE_WRITING)

    lies = [
        lambda it: it.announce(producer=(0, it.theirs.size)),
        lambda it: it.announce(producer=(0, 0xFFFF_FFFF)),
        lambda it: it.announce(producer=(1, 6)),
        lambda it: it.announce(producer=(0x8000, 5)),
        lambda it: it.announce(producer=(0, 4)),
        lambda it: it.announce(consumer=(0, 1)),
        lambda it: it.announce(consumer=(0xFFFF, 0xFFFF_FFFF)),
        after_the_end,
    ]
    for role in ROLES:
        peer = new_peer(**role)
        sibling = peer.open()
        for lie in lies:
            stream = peer.open()
            stream.send(b"whole")
            lie(stream)
            assert ready(stream.sock, POLLERR, TIMEOUT) & POLLERR
            assert info(stream.sock) == Info(Mode.R, BAD_CURSOR)
            assert read_exactly(stream.sock, 5) == b"whole"
            assert errno_of(stream.sock.recv, 1) == (0 if lie is after_the_end else errno.EPROTO)
            sibling.prove()


@beside_an_honest_peer
def test_unknown_token_or_wrong_length_changes_nothing(new_peer, honest):
    rng = seeded_rng("tokens")
    for role in ROLES:
        peer = new_peer(**role)
        closed = peer.open()
        closed.close()
        stream = peer.open()
        ours = stream.theirs.token
        tokens = {0, 0xFFFF_FFFF, closed.theirs.token, honest.theirs.token}
        tokens |= {ours ^ 1 << bit for bit in range(32)} | {rng.getrandbits(32) for _ in range(20)}
        for token in sorted(tokens - {ours}):
            stream.announce(producer=(0, 100), token=token)
            peer.settle()
        forged = stream.cursors(producer=(0, 100))
        for length in (0, 43, 45, 255):
            peer.link.send(patched(forged, 1, bytes([length])))
        for length in (0, 1, 16, 43):
            peer.link.send(forged[:length])
        stream.prove()
        assert not ready(stream.sock, POLLIN, 0) and not ready(honest.sock, POLLIN, 0)


@beside_an_honest_peer
def test_forbidden_request_costs_that_peers_group(new_peer, honest):
    def write(address, key):
        return roce.WRITE_ONLY, TARGET.pack(address, key, 8) + b"intruder"

    requests = [
        lambda it: write(it.start, it.key ^ 1),
        lambda it: write(it.start, 0),
        lambda _: write(honest.theirs.start + honest.produced, honest.theirs.key),
        lambda it: write(it.address - 4, it.key),
        lambda it: write(it.address + 256 * it.size, it.key),
        lambda it: write(0xFFFF_8880_0010_0000, it.key),
        lambda it: write(2**64 - 4, it.key),
        lambda it: (roce.READ, TARGET.pack(it.start, it.key, 8)),
        lambda it: (roce.FETCH_AND_ADD, struct.pack("!QIQQ", it.start, it.key, 1, 0)),
    ]
    for request in requests:
        peer = new_peer()
        streams = [peer.open(), peer.open()]
        peer.link.post(*request(streams[0].theirs))
        peer.settle()
        assert peer.link.refusal and not peer.link.bytes_read
        for stream in streams:
            assert_cut(stream)
        peer.vanish()
    honest.produced += 8
    honest.announce()
    assert read_exactly(honest.sock, 8) == bytes(8)


@beside_an_honest_peer
def test_oversized_message_costs_that_peers_group(new_peer, _):
    for role in ROLES:
        peer = new_peer(**role)
        stream = peer.open()
        peer.link.send(stream.cursors(producer=(0, 100)).ljust(20_000, b"\xff"))
        assert_cut(stream)
        peer.vanish()


@beside_an_honest_peer
def test_buffer_that_is_not_there_costs_that_peers_group(new_peer, _):
    """The module finds out when the peer's adapter refuses its write."""
    for role in ROLES:
        for lie in [{"key": 0}, {"address": OUR_ADDRESS - 1}, {"element": 2}, {"element": 255}]:
            peer = new_peer(**role)
            stream = peer.open(**lie)
            stream.sock.sendall(b"lost")
            assert_cut(stream)
            assert peer.link.has_refused
            peer.vanish()


@beside_an_honest_peer
def test_impossible_buffer_costs_its_handshake(new_peer, _):
    server, client = new_peer(serves=True), new_peer()
    siblings = [server.open(), client.open()]
    for lie in [{"element": 0}, {"address": 2**64 - 1}, {"address": 2**64 - 2**20, "element": 255}]:
        mock = MockServer(server.net)
        mock.mock.sendall(server.grant(server.new_buffer()._replace(**lie)))
        assert receive_decline(mock.mock) == BAD_TOKEN
        assert mock.connect_result() == 0
        assert_works_over_tcp(mock.client, mock.mock)

        tcp, accept = client.propose()
        tcp.sendall(client.confirm(accept, client.new_buffer()._replace(**lie)))
        assert_dropped(tcp)
        for sibling in siblings:
            sibling.prove()
    assert not ready(client.listener, POLLIN, 0)


@beside_an_honest_peer
def test_former_peer_cannot_write_to_a_buffer_that_has_passed_on(new_peer, _):
    for ends_its_group in (False, True):
        former = new_peer()
        old = former.open()
        old.prove()
        old.close()
        if ends_its_group:
            witness = former.open()
            end_group(former)
            assert_cut(witness)
        heirs = [new_peer().open() for _ in range(3)]
        for heir in heirs:
            heir.send(SECRET)
            heir.peer.settle()
        for buffer in [old.theirs, heirs[0].theirs]:
            former.link.write(buffer.start, buffer.key, b"intruder")
        if not ends_its_group:
            former.settle()
            assert former.link.refusal == roce.ACCESS_ERROR
        for heir in heirs:
            # Its packets follow the intruder's.
            heir.send(b"!")
            assert read_exactly(heir.sock, len(SECRET) + 1) == SECRET + b"!"
        assert former.link.unacknowledged


@beside_an_honest_peer
def test_cursor_without_a_write_shows_no_old_bytes(new_peer, _):
    def assert_blank(stream):
        stream.produced = stream.theirs.size
        stream.announce()
        assert read_exactly(stream.sock, stream.produced) == bytes(stream.produced)

    def buffer_of(stream):
        return stream.theirs.key, stream.theirs.start

    peer, used = new_peer(), set()
    for _ in range(size(4, 20)):
        first = peer.open()
        first.send(SECRET)
        assert read_exactly(first.sock, len(SECRET)) == SECRET
        first.close()
        second = peer.open()
        used.add(buffer_of(first) == buffer_of(second))
        assert_blank(second)
        second.close()
        stranger = new_peer()
        assert_blank(stranger.open())
        end_group(stranger)
    assert True in used, "no buffer was used again, so nothing was shown"


def record(cursors, data, length=None):
    return patched(cursors, CARRIED_AT, (length or len(data)).to_bytes(2)) + data


@beside_an_honest_peer
def test_bad_bundle_costs_a_connection_or_if_it_is_torn_that_peers_group(new_peer, _):
    for length in (4, 6, 0xFFFF):
        peer = new_peer(version=2, extensions=BUNDLES)
        sound, wild, torn = (peer.open() for _ in range(3))
        assert extensions(sound.sock)[1] == BUNDLES
        peer.link.send(
            record(wild.cursors(producer=(7, 5)), b"never")
            # More bytes than the cursor has passed.
            + record(sound.cursors(producer=(0, 5)), b"old, then whole")
        )
        assert read_exactly(sound.sock, 5) == b"whole"
        assert errno_of(wild.sock.recv, 1) == errno.EPROTO
        peer.link.send(record(torn.cursors(producer=(0, 5)), b"never", length))
        if length < 5:
            # That record is whole, and the tear comes after it.
            assert read_exactly(torn.sock, 5) == b"\0neve"
        assert_cut(torn)
        peer.vanish()


@beside_an_honest_peer
def test_claim_to_have_lost_the_group_ends_it_only_if_that_is_true(new_peer, _):
    alive, dead = new_peer(), new_peer()
    kept, lost = alive.open(), dead.open()
    for peer in (alive, dead):
        peer.claim_to_have_lost_the_group(truly=peer is dead)
    assert_cut(lost)
    kept.prove()
    assert alive.propose()[1][7] & FIRST_CONTACT
    kept.close()
    eventually(lambda: alive.has_said_goodbye, timeout=TIMEOUT)


@beside_an_honest_peer
def test_stranger_with_a_peers_name_gets_no_place_in_its_group(_, honest):
    for source, is_stranger in [(FAR, False), (STRANGER, True)]:
        tcp, accept = honest.peer.propose(source)
        with tcp:
            assert bool(accept[7] & FIRST_CONTACT) == is_stranger
            assert (Buffer.of(accept).queue_pair != honest.theirs.queue_pair) == is_stranger


@beside_an_honest_peer
def test_server_with_anothers_name_gets_no_place_in_its_group(new_peer, _):
    victim = new_peer(serves=True)
    stream = victim.open()
    with mock_listener() as listener, victim.net.new() as client:
        client.setblocking(False)
        client.connect_ex((STRANGER, listener.getsockname()[1]))
        mock, _ = listener.accept()
        receive(mock, PROPOSAL)
        mock.sendall(victim.grant(victim.new_buffer()._replace(key=0)))
        assert receive_decline(mock) == Reason.OUT_OF_SYNC
        assert ready(client, POLLOUT, TIMEOUT)
        client.setblocking(True)
        assert_works_over_tcp(client, mock)
    stream.prove()
    victim.open().prove()


@beside_an_honest_peer
def test_client_whose_link_fails_turns_smc_off_only_for_itself(new_peer, _):
    def fail(peer, source):
        tcp, accept = peer.propose(source)
        tcp.sendall(peer.confirm(accept, peer.new_buffer()._replace(queue_pair=b"\xee" * 3)))
        assert receive_decline(tcp) == Reason.LINK_TIMEOUT
        peer.listener.accept()[0].close()
        again = mock_client(peer.listener, source)
        again.sendall(peer.proposal)
        assert receive_decline(again) == PEER_FAILED
        peer.listener.accept()[0].close()

    victim = new_peer()
    # All have one GID. The first has the victim's ID, and the second its address.
    fail(victim, STRANGER)
    fail(new_peer(), FAR)
    victim.open().prove()


def random_message(rng, peer, streams):
    """Returns a mostly well-formed message, with numbers that mean something to the group."""
    buffers = [buffer for it in streams for buffer in (it.ours, it.theirs)]
    pieces = [b"\0", b"\1", b"\2", b"\3", b"\xff", bytes(4), FAR_GID, rng.randbytes(4)]
    pieces += [number.to_bytes(4) for it in buffers for number in (it.key, it.token)]
    body = b"".join(rng.choices(pieces, k=40))
    if rng.random() < 0.25:
        head = bytes([CDC_TYPE, MESSAGE_SIZE]) + rng.randbytes(2)
        cursors = rng.choice([bytes(16), struct.pack("!QQ", rng.randrange(2000), 0), body[:16]])
        ring = bytes([rng.randrange(3), rng.randrange(13, 21), 1, rng.choice([0, 1, 0x81])])
        rest = rng.choice([body[::-1], bytes(4) + ring + buffers[0].key.to_bytes(4) + bytes(8)])
        found = head + rng.choice(streams).theirs.token.to_bytes(4) + cursors + rest
        if peer.version == 2 and rng.random() < 0.5:
            return record(found[:MESSAGE_SIZE], rng.randbytes(rng.randrange(400)))
    else:
        found = peer.llc(rng.randrange(11), rng.choice([0, 0x80, rng.randrange(256)]), body)
    if rng.random() < 0.1:
        found = patched(found, rng.randrange(4), rng.randbytes(1))
    tail = rng.choice([0, 0, 1, 28, 500, 3000]) if peer.version == 2 else 0
    return found[:MESSAGE_SIZE] + (body * tail)[:tail]


def has_lost_its_group(peer, witness):
    is_told = ready(witness.sock, POLLERR, 0) or ready(witness.tcp, POLLIN, 0)
    return peer.has_said_goodbye or peer.link.refusal or is_told


def await_fate(peer, witness):
    """Waits until the module has taken all that was sent, or has given the group up."""
    eventually(
        lambda: bool(peer.link.is_settled() or has_lost_its_group(peer, witness)), timeout=TIMEOUT
    )


@beside_an_honest_peer
def test_random_messages_cost_at_most_that_peers_group(new_peer, honest):
    roles = [*ROLES, *({"version": 2, "extensions": it} for it in (NO_RETURN, EVERY_EXTENSION))]
    for number in range(size(10, 200)):
        rng, role = seeded_rng("messages", number), roles[number % len(roles)]
        peer = new_peer(**role)
        witness, *streams = (peer.open() for _ in range(3))
        for _ in range(60):
            found = random_message(rng, peer, streams)
            if rng.random() < 0.02:
                buffer = streams[0].theirs
                target = TARGET.pack(buffer.start, buffer.key, MESSAGE_SIZE)
                opcode, head = rng.choice(
                    [
                        (roce.SEND_WITH_IMMEDIATE, rng.randbytes(4)),
                        (roce.SEND_AND_INVALIDATE, buffer.key.to_bytes(4)),
                        (roce.WRITE_WITH_IMMEDIATE, target + rng.randbytes(4)),
                    ]
                )
                peer.link.post(opcode, head + found[:MESSAGE_SIZE])
            else:
                peer.link.send(found)
            await_fate(peer, witness)
            with contextlib.suppress(OSError):
                rng.choice(streams).sock.send(b"x", socket.MSG_NOSIGNAL)
            if has_lost_its_group(peer, witness):
                break
        end_group(peer)
        if role.get("extensions") == EVERY_EXTENSION:
            assert receive_marker(witness.tcp) == 0
            witness.tcp.sendall(marker(0))
            assert_returned(witness.sock, Reason.RETURN_LINK_LOST, timeout=TIMEOUT)
            assert_works_over_tcp(witness.sock, witness.tcp)
        else:
            assert_cut(witness)
        peer.vanish()
    honest.prove()


@beside_an_honest_peer
def test_flood_of_keys_leaves_the_group_working(new_peer, _):
    peer = new_peer()
    stream = peer.open()
    for key in range(1 << 20, (1 << 20) + size(600, 5000)):
        peer.link.send(peer.llc(CONFIRM_RKEY, 0, struct.pack("!BIQ", 0, key, OUR_ADDRESS)))
        if key % 8 == 0:
            peer.settle()
    peer.link.send(peer.llc(DELETE_RKEY, 0, b"\x08\0\0\0" + b"\xee" * 32))
    stream.prove()


@beside_an_honest_peer
def test_requests_whose_replies_are_never_taken_cost_that_peers_group(new_peer, _):
    peer = new_peer()
    stream = peer.open()
    peer.link.is_deaf = True
    for _ in range(100):
        for _ in range(8):
            peer.link.send(peer.llc(TEST_LINK))
        await_fate(peer, stream)
        if has_lost_its_group(peer, stream):
            break
    assert_cut(stream)


@contextlib.contextmanager
def set_up():
    global TAP
    with mirror() as TAP:
        yield


if __name__ == "__main__":
    torture.main(globals(), needs=needs(transport="r"), setup=set_up)
