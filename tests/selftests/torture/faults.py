#!/usr/bin/env python3
"""Faults under load: each stream arrives whole or ends in an error, and nothing hangs.

Each case has namespaces of its own, so that the soak can run several at once.
"""

import contextlib
import functools
import mmap
import os
import signal
import socket
import time
from collections import Counter
from select import POLLIN, POLLOUT

from lib import syscalls, sysctls, torture
from lib.cases import needs, other_than, variants
from lib.churn import churn
from lib.harness import in_child
from lib.host_pair import SERVER, one_host, two_hosts
from lib.integrity import read_checked, stop_and_check, stream_bytes
from lib.links import drop_everything, remove_address, remove_device, reshape, shape, take_port_down
from lib.smc_info import (
    NO_RETURN,
    Mode,
    Reason,
    assert_declined,
    assert_returned,
    info,
    return_to_tcp,
)
from lib.sockets import errno_of, ready, smc_transport
from lib.streams import at_once, exchange
from lib.sysctls import ip
from lib.topology import ETHERNET_MTU, JUMBO_MTU, Service
from lib.torture import TIMEOUT, seeded_rng, size
from lib.traffic import LARGEST, WRITE_SIZES, Load
from lib.transport import assert_carried_by
from lib.utils import abort, eventually, fill

PAUSE_SECONDS = 0.01
WITH_AND_WITHOUT_RETURN = variants({"with_return": (True,), "without_return": (False,)})


def jumbo_hosts(net):
    """Gives hosts for a case with many rounds. Jumbo frames save soft-RoCE 3 packets in 4."""
    return two_hosts(net, mtu=size(ETHERNET_MTU, JUMBO_MTU))


def loaded(hosts, count=2):
    """Starts a load. Its first connection creates the group, so the others use both links."""
    ends = hosts.ends(1)
    hosts.await_both_links()
    load = Load(ends + hosts.ends(count - 1), pause=PAUSE_SECONDS)
    load.await_progress(timeout=TIMEOUT)
    return load


def assert_loses_nothing(load):
    load.await_progress(timeout=TIMEOUT)
    assert stop_and_check(load) == 0


@contextlib.contextmanager
def hosts_that(net, *, can_return):
    with two_hosts(net) as hosts:
        with hosts.server:
            sysctls.write("ece_mask", 0xFFFF if can_return else NO_RETURN)
        yield hosts


def assert_all_return(load, *reasons):
    for stream in load.streams:
        assert_returned(stream.sock, *reasons, timeout=TIMEOUT)
    assert_loses_nothing(load)


def check_after_the_last_link(load, can_return):
    """Asserts that every stream goes on over TCP, or else that each ends in an error."""
    if can_return:
        assert_all_return(load, Reason.RETURN_LINK_LOST, Reason.RETURN_BY_PEER)
    else:
        load.errors(TIMEOUT)
        assert stop_and_check(load) == len(load.streams)


def assert_recovers(hosts):
    """Waits for a working SMC connection. The first may only find that the peer lost its group."""

    def is_smc():
        service = Service(hosts.net, hosts.client, hosts.server, SERVER)
        with service.listener, contextlib.suppress(OSError):
            client, server = service.connect()
            with client, server:
                exchange([client, server], 50_003)
                return info(client).mode != Mode.TCP
        return False

    eventually(is_smc, timeout=TIMEOUT)


def converse_despite_loss(hosts, rng):
    """A new buffer's registration queues behind the load's repeated packets, and may be late."""
    service = Service(hosts.net, hosts.client, hosts.server, SERVER)
    with service.listener:
        ends = service.connect()
    decliner, peer = sorted(ends, key=lambda end: info(end).reason == Reason.PEER_DECLINED)
    has_fallen_back = info(decliner).mode == Mode.TCP
    if has_fallen_back:
        assert_declined(decliner, peer, Reason.REGISTRATION)
    else:
        for end in ends:
            assert_carried_by(end, smc_transport())
    exchange(ends, rng.randrange(1, 100_000))
    for end in rng.sample(ends, 2):
        end.close()
    return "TCP" if has_fallen_back else "SMC"


def test_loss_with_reordering(net):
    rng = seeded_rng("loss")

    def spoil(port):
        seed = str(rng.getrandbits(31))
        return reshape(port, "loss", "1%", "delay", "2ms", "reorder", "98%", "seed", seed)

    with two_hosts(net) as hosts:
        hosts.inject(shape)
        load = loaded(hosts)
        before = hosts.links()
        repair = hosts.inject(spoil)
        outcomes = Counter(converse_despite_loss(hosts, rng) for _ in range(size(4, 40)))
        print(f"# {dict(outcomes)}", flush=True)
        assert outcomes["SMC"] > outcomes["TCP"]
        load.await_progress(timeout=TIMEOUT)
        assert hosts.links() == before, "a link was given up"
        repair()
        assert_loses_nothing(load)


def block_roce(port):
    """Drops RoCE's UDP on arrival, so that the sender learns nothing."""
    rule = f"pref 1 iif {port.interface} ipproto udp blackhole"
    ip(f"rule add {rule}")
    return lambda: ip(f"rule delete {rule}")


@needs(transport="r")
@WITH_AND_WITHOUT_RETURN
def test_roce_blocked_while_tcp_flows(net, can_return):
    with hosts_that(net, can_return=can_return) as hosts:
        for host in (hosts.client, hosts.server):
            host.ip("rule add pref 2 table local", "rule delete pref 0")
        load = loaded(hosts)
        repair = hosts.inject(
            block_roce, seeded_rng("blocked").choice([hosts.cards, hosts.cards[1::2]])
        )
        check_after_the_last_link(load, can_return)
        for host in (hosts.client, hosts.server):
            host.await_links()
        client, server = Service(net, hosts.client, hosts.server, SERVER).connect()
        assert_declined(server, client, Reason.LINK_TIMEOUT)
        repair()
        assert_recovers(hosts)


@needs(transport="r")
def test_roce_one_link_fails_at_a_random_moment(net):
    rng = seeded_rng("one link")
    with two_hosts(net) as hosts:
        load = loaded(hosts, 3)
        for _ in range(size(2, 12)):
            time.sleep(rng.random())
            fault = rng.choice([remove_device, take_port_down, remove_address])
            repair = hosts.inject(fault, [rng.choice(hosts.cards)])
            load.await_progress(timeout=TIMEOUT)
            repair()
            hosts.await_both_links()
        assert_loses_nothing(load)


@needs(transport="r")
@WITH_AND_WITHOUT_RETURN
def test_roce_devices_removed_amid_handshakes(net, can_return):
    rng = seeded_rng("removal")
    with hosts_that(net, can_return=can_return) as hosts:
        for _ in range(size(2, 12)):
            load, cards = loaded(hosts), hosts.cards[rng.randrange(2) :: 2]

            def remove(cards=cards):
                time.sleep(rng.random() / 2)
                return hosts.inject(remove_device, cards)

            def converse():
                for _ in range(10):
                    with hosts.listener() as listener:
                        speak_and_close(
                            hosts, listener, 0, 5000, socket.socket.close, may_be_lost=True
                        )

            repair, _ = at_once([remove, converse])
            check_after_the_last_link(load, can_return)
            repair()
            assert_recovers(hosts)


@needs(transport="r")
@WITH_AND_WITHOUT_RETURN
def test_roce_peer_falls_silent_and_comes_back_without_its_groups(net, can_return):
    with hosts_that(net, can_return=can_return) as hosts:
        hosts.inject(shape)
        load, cards = loaded(hosts), hosts.cards[seeded_rng("silence").randrange(2) :: 2]
        switch_on = hosts.inject(drop_everything)
        hosts.inject(remove_device, cards)()
        switch_on()
        assert_recovers(hosts)
        check_after_the_last_link(load, can_return)


def test_returns_at_random_moments(net):
    """Either end of each connection asks, or both do."""
    rng = seeded_rng("returns")

    def ask(sock, delay):
        time.sleep(delay)
        return_to_tcp(sock)

    with two_hosts(net) as hosts:
        for _ in range(size(2, 20)):
            load, jobs = loaded(hosts), []
            for pair in zip(load.streams[::2], load.streams[1::2], strict=True):
                delay = rng.random() / 4
                askers = rng.sample(pair, rng.choice([1, 2]))
                jobs += [functools.partial(ask, it.sock, delay) for it in askers]
            at_once(jobs)
            assert_all_return(load, Reason.RETURN_OPTION, Reason.RETURN_BY_PEER)


def test_namespace_deleted_with_bytes_unsent(net):
    """What the namespace's last process wrote still arrives, and then nothing is left."""
    rng = seeded_rng("namespaces")
    for _ in range(size(2, 10)):
        with two_hosts(net) as hosts:
            side = rng.randrange(2)
            doomed, survivor = (hosts.client, hosts.server)[:: -1 if side else 1]
            ends = hosts.ends(3)
            (writer, reader, idle), (hearer, speaker, waiter) = ends[side::2], ends[1 - side :: 2]
            sent = write_until_full(writer)
            fill(speaker)
            for sock in (writer, reader, idle):
                sock.close()
            doomed.delete()
            read_checked(hearer).assert_accounts_for(sent)
            assert read_checked(speaker).error
            assert read_checked(waiter).length == 0
            for sock in (hearer, speaker, waiter):
                sock.close()
            with survivor:
                eventually(lambda: [name for _, name in socket.if_nameindex()], ["lo"], 2 * TIMEOUT)


def write_until_full(sock):
    sock.setblocking(False)
    sent = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            sent += sock.send(stream_bytes(sent, LARGEST))
    return sent


def kill_one(hosts, rng):
    """The victim is at either end, and writes or reads. Returns how it ended for the survivor."""
    accepts, writes = rng.random() < 0.5, rng.random() < 0.7
    listener, client = hosts.listener(), hosts.new_client()
    address, sent = listener.getsockname(), memoryview(mmap.mmap(-1, 8)).cast("Q")
    started, go = os.pipe()

    def victim():
        (client if accepts else listener).close()
        os.write(go, b"!")
        sock = listener.accept()[0] if accepts else client
        if not accepts:
            sock.connect(address)
        while writes:
            sent[0] += sock.send(stream_bytes(sent[0], rng.choice(WRITE_SIZES)))
        while sock.recv(rng.choice(WRITE_SIZES)):
            pass

    pid = in_child(victim)
    (listener if accepts else client).close()
    os.read(started, 1)
    os.close(started)
    os.close(go)
    delay = rng.random() ** 3 / 2

    def kill():
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL

    def survive():
        if accepts and errno_of(client.connect, address):
            return "never connected"
        if not accepts and not await_child(listener, lambda: not os.path.exists(f"/proc/{pid}")):
            # A client that has written had connected, however late the server's end follows.
            if not (sent[0] and ready(listener, POLLIN, TIMEOUT)):
                return "never connected"
        with client if accepts else listener.accept()[0] as sock:
            result = read_checked(sock) if writes else write_until_error(sock)
            if result and result.length:
                assert_carried_by(sock, smc_transport())
            return result

    _, result = at_once([kill, survive])
    client.close()
    listener.close()
    if sent[0]:
        # It had nothing unread, so on TCP too every byte would arrive.
        assert result != "never connected" and not result.error, result
        result.assert_accounts_for(sent[0])
        return "whole"
    return result if isinstance(result, str) else "cut"


def await_child(listener, has_left):
    """Returns whether a connection comes. The client may leave before it is made."""
    while not has_left():
        if ready(listener, POLLIN, 0.02):
            return True
    return bool(ready(listener, POLLIN, 0.5))


def write_until_error(sock):
    sock.settimeout(TIMEOUT)
    try:
        while True:
            sock.send(stream_bytes(0, LARGEST), socket.MSG_NOSIGNAL)
    except OSError as error:
        assert error.errno, "a writer hangs"


def test_processes_killed_at_random(net, place=jumbo_hosts):
    rng = seeded_rng("kills", place.__name__)
    with place(net) as hosts:
        for end in hosts.ends(1):
            end.close()
        outcomes = Counter(kill_one(hosts, rng) for _ in range(size(25, 400)))
    print(f"# {dict(outcomes)}", flush=True)
    assert outcomes["whole"]


@needs(transport=other_than("r"))
def test_ism_processes_killed_at_random_in_one_namespace(net):
    test_processes_killed_at_random(net, one_host)


def half_close(sock):
    errno_of(sock.shutdown, socket.SHUT_WR)
    ready(sock, POLLIN, 0.01)
    sock.close()


ORDERLY_CLOSES = (socket.socket.close, half_close)


def disconnect(sock):
    syscalls.disconnect(sock)
    sock.close()


def write_if_it_can(sock, length):
    try:
        return sock.send(stream_bytes(0, length), socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
    except OSError:
        return 0


def speak_and_close(hosts, listener, delay, length, leave, *, may_be_lost=False):
    """The client leaves `delay` seconds after its SYN, or with none as soon as it has connected."""
    client = hosts.new_client()
    client.setblocking(False)
    client.connect_ex(listener.getsockname())
    if delay:
        time.sleep(delay)
    else:
        assert ready(client, POLLOUT, TIMEOUT)
    sent = write_if_it_can(client, length)
    was_smc = info(client).mode != Mode.TCP
    leave(client)
    # A connection that has to arrive gets all the time that it needs.
    must_arrive = sent and leave in ORDERLY_CLOSES and not may_be_lost
    if not ready(listener, POLLIN, TIMEOUT if must_arrive else 0.3):
        return "never accepted", sent
    with listener.accept()[0] as server:
        result = read_checked(server)
    result.assert_accounts_for(sent)
    assert result.length <= sent
    return "cut" if result.error else "whole" if sent and was_smc else "empty", sent


def serve_and_close(hosts, listener, delay, length, leave):
    """The server takes what there is after `delay` seconds, and stops listening."""
    with hosts.new_client() as client:
        client.setblocking(False)
        client.connect_ex(listener.getsockname())
        sent = 0
        if ready(listener, POLLIN, delay or TIMEOUT):
            server = listener.accept()[0]
            assert_carried_by(server, smc_transport())
            sent = write_if_it_can(server, length)
            leave(server)
        listener.close()
        # TCP may have lost the end of its own handshake, which only a segment would show.
        if not sent and ready(client, POLLOUT, TIMEOUT):
            write_if_it_can(client, 1)
        result = read_checked(client)
    result.assert_accounts_for(sent)
    assert result.length <= sent
    return "cut" if result.error else "whole" if sent else "empty", sent


def test_close_racing_the_handshake(net, place=jumbo_hosts):
    """The cables are slow, so that a close can fall between any two messages."""
    rng, outcomes = seeded_rng("races", place.__name__), Counter()
    with place(net) as hosts:
        hosts.inject(lambda port: shape(port, "delay", "3ms"))
        for _ in range(size(60, 1000)):
            delay, length = rng.choice([0, *[rng.random() / 25] * 3]), rng.choice(WRITE_SIZES)
            leave = rng.choice(
                [socket.socket.close, socket.socket.close, half_close, abort, disconnect]
            )
            with hosts.listener() as listener:
                race = rng.choice([speak_and_close, serve_and_close])
                outcome, sent = race(hosts, listener, delay, length, leave)
            if sent and leave in ORDERLY_CLOSES:
                assert outcome == "whole", (outcome, race, delay, length, leave)
            outcomes[outcome] += 1
        assert_recovers(hosts)
    print(f"# {dict(outcomes)}", flush=True)
    assert outcomes["whole"] and outcomes["cut"]


@needs(transport=other_than("r"))
def test_ism_close_racing_the_handshake_in_one_namespace(net):
    test_close_racing_the_handshake(net, one_host)


def test_every_call_at_every_moment_of_a_handshake(net):
    for number in range(size(1, 10)):
        churn(net, seeded_rng("churn", number).getrandbits(32))


if __name__ == "__main__":
    torture.main(globals())
