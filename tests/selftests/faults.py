#!/usr/bin/env python3
"""Faults under load: each stream arrives whole or ends in an error, and nothing hangs.

Each case has namespaces of its own, so that the soak can run several at once.
"""

import contextlib
import mmap
import os
import signal
import socket
import time
from collections import Counter
from select import POLLIN, POLLOUT

import ordeal
import raw
from carrier import assert_carried_by
from churn import churn
from harness import errno_of, in_child, ready, smc_transport
from links import drop_everything, remove_address, remove_device, reshape, shape, take_port_down
from load import LARGEST, WRITE_SIZES, Load
from ordeal import PATIENCE, chance, size
from outcome import Mode, Reason, assert_declined, info
from probes import abort, eventually, fill
from streams import at_once, exchange
from sysctls import ip
from topology import ETHERNET_MTU, JUMBO_MTU, Service
from two_hosts import SERVER, one_host, two_hosts
from verdict import hear_out, judge, words

PAUSE_SECONDS = 0.01


def brisk_hosts(net):
    """For a case with many rounds. Jumbo frames leave soft-RoCE a quarter of the packets."""
    return two_hosts(net, mtu=size(ETHERNET_MTU, JUMBO_MTU))


def loaded(hosts, count=2):
    """The first connection founds the group, so that the others spread over its links."""
    ends = hosts.ends(1)
    hosts.await_both_links()
    load = Load(ends + hosts.ends(count - 1), pause=PAUSE_SECONDS)
    load.await_progress(patience=PATIENCE)
    return load


def assert_loses_nothing(load):
    load.await_progress(patience=PATIENCE)
    assert judge(load) == 0


def assert_recovers(hosts):
    """A first connection may only find out that the peer has lost its group."""

    def is_smc():
        service = Service(hosts.net, hosts.client, hosts.server, SERVER)
        with service.listener, contextlib.suppress(OSError):
            client, server = service.connect()
            with client, server:
                exchange([client, server], 50_003)
                return info(client).mode != Mode.TCP
        return False

    eventually(is_smc, patience=PATIENCE)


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
    rng = chance("loss")

    def spoil(port):
        seed = str(rng.getrandbits(31))
        return reshape(port, "loss", "1%", "delay", "2ms", "reorder", "98%", "seed", seed)

    with two_hosts(net) as hosts:
        hosts.strike(shape)
        load = loaded(hosts)
        before = hosts.links()
        cure = hosts.strike(spoil)
        outcomes = Counter(converse_despite_loss(hosts, rng) for _ in range(size(4, 40)))
        print(f"# {dict(outcomes)}", flush=True)
        assert outcomes["SMC"] > outcomes["TCP"]
        load.await_progress(patience=PATIENCE)
        assert hosts.links() == before, "a link was given up"
        cure()
        assert_loses_nothing(load)


def block_roce(port):
    """Its UDP is dropped on arrival, so the sender learns nothing."""
    rule = f"pref 1 iif {port.interface} ipproto udp blackhole"
    ip(f"rule add {rule}")
    return lambda: ip(f"rule delete {rule}")


def test_roce_blocked_while_tcp_flows(net):
    with two_hosts(net) as hosts:
        for host in (hosts.client, hosts.server):
            host.ip("rule add pref 2 table local", "rule delete pref 0")
        load = loaded(hosts)
        cure = hosts.strike(block_roce, chance("blocked").choice([hosts.cards, hosts.cards[1::2]]))
        load.errors(PATIENCE)
        assert judge(load) == len(load.streams)
        for host in (hosts.client, hosts.server):
            host.await_links()
        client, server = Service(net, hosts.client, hosts.server, SERVER).connect()
        assert_declined(server, client, Reason.LINK_TIMEOUT)
        cure()
        assert_recovers(hosts)


def test_roce_one_link_fails_at_a_random_moment(net):
    rng = chance("one link")
    with two_hosts(net) as hosts:
        load = loaded(hosts, 3)
        for _ in range(size(2, 12)):
            time.sleep(rng.random())
            fault = rng.choice([remove_device, take_port_down, remove_address])
            cure = hosts.strike(fault, [rng.choice(hosts.cards)])
            load.await_progress(patience=PATIENCE)
            cure()
            hosts.await_both_links()
        assert_loses_nothing(load)


def test_roce_devices_removed_amid_handshakes(net):
    rng = chance("removal")
    with two_hosts(net) as hosts:
        for _ in range(size(2, 12)):
            load, cards = loaded(hosts), hosts.cards[rng.randrange(2) :: 2]

            def remove(cards=cards):
                time.sleep(rng.random() / 2)
                return hosts.strike(remove_device, cards)

            def converse():
                for _ in range(10):
                    with hosts.listener() as listener:
                        speak_and_close(hosts, listener, 0, 5000, socket.socket.close)

            cure, _ = at_once([remove, converse])
            load.errors(PATIENCE)
            assert judge(load) == len(load.streams)
            cure()
            assert_recovers(hosts)


def test_roce_peer_falls_silent_and_returns_without_its_groups(net):
    with two_hosts(net) as hosts:
        hosts.strike(shape)
        load, cards = loaded(hosts), hosts.cards[chance("silence").randrange(2) :: 2]
        switch_on = hosts.strike(drop_everything)
        hosts.strike(remove_device, cards)()
        switch_on()
        assert_recovers(hosts)
        assert judge(load) == len(load.streams)


def test_namespace_deleted_with_bytes_unsent(net):
    """Its last process has gone. What that had written still arrives, and then nothing is left."""
    rng = chance("namespaces")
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
            hear_out(hearer).assert_accounts_for(sent)
            assert hear_out(speaker).error
            assert hear_out(waiter).length == 0
            for sock in (hearer, speaker, waiter):
                sock.close()
            with survivor:
                eventually(
                    lambda: [name for _, name in socket.if_nameindex()], ["lo"], 2 * PATIENCE
                )


def write_until_full(sock):
    sock.setblocking(False)
    sent = 0
    with contextlib.suppress(BlockingIOError):
        while True:
            sent += sock.send(words(sent, LARGEST))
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
            sent[0] += sock.send(words(sent[0], rng.choice(WRITE_SIZES)))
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
            return "never connected"
        with client if accepts else listener.accept()[0] as sock:
            heard = hear_out(sock) if writes else write_until_error(sock)
            if heard and heard.length:
                assert_carried_by(sock, smc_transport())
            return heard

    _, heard = at_once([kill, survive])
    client.close()
    listener.close()
    if sent[0]:
        # It had nothing unread, so on TCP too every byte would arrive.
        assert heard != "never connected" and not heard.error, heard
        heard.assert_accounts_for(sent[0])
        return "whole"
    return heard if isinstance(heard, str) else "cut"


def await_child(listener, has_left):
    """Whether a connection comes, from a client that may leave before it is made."""
    while not has_left():
        if ready(listener, POLLIN, 0.02):
            return True
    return bool(ready(listener, POLLIN, 0.5))


def write_until_error(sock):
    sock.settimeout(PATIENCE)
    try:
        while True:
            sock.send(words(0, LARGEST), socket.MSG_NOSIGNAL)
    except OSError as error:
        assert error.errno, "a writer hangs"


def test_processes_killed_at_random(net, place=brisk_hosts):
    rng = chance("kills", place.__name__)
    with place(net) as hosts:
        for end in hosts.ends(1):
            end.close()
        outcomes = Counter(kill_one(hosts, rng) for _ in range(size(25, 400)))
    print(f"# {dict(outcomes)}", flush=True)
    assert outcomes["whole"]


def test_ism_processes_killed_at_random_in_one_namespace(net):
    test_processes_killed_at_random(net, one_host)


def half_close(sock):
    errno_of(sock.shutdown, socket.SHUT_WR)
    ready(sock, POLLIN, 0.01)
    sock.close()


def disconnect(sock):
    raw.disconnect(sock)
    sock.close()


def write_if_it_can(sock, length):
    try:
        return sock.send(words(0, length), socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)
    except OSError:
        return 0


def speak_and_close(hosts, listener, delay, length, leave):
    """The client leaves `delay` seconds after its SYN, or with none as soon as it has connected."""
    client = hosts.new_client()
    client.setblocking(False)
    client.connect_ex(listener.getsockname())
    if delay:
        time.sleep(delay)
    else:
        assert ready(client, POLLOUT, PATIENCE)
    sent = write_if_it_can(client, length)
    was_smc = info(client).mode != Mode.TCP
    leave(client)
    if not ready(listener, POLLIN, 0.3):
        return "never accepted", sent
    with listener.accept()[0] as server:
        heard = hear_out(server)
    heard.assert_accounts_for(sent)
    assert heard.length <= sent
    return "cut" if heard.error else "whole" if sent and was_smc else "empty", sent


def serve_and_close(hosts, listener, delay, length, leave):
    """The server takes what there is after `delay` seconds, and stops listening."""
    with hosts.new_client() as client:
        client.setblocking(False)
        client.connect_ex(listener.getsockname())
        sent = 0
        if ready(listener, POLLIN, delay or PATIENCE):
            server = listener.accept()[0]
            assert_carried_by(server, smc_transport())
            sent = write_if_it_can(server, length)
            leave(server)
        listener.close()
        # TCP may have lost the end of its own handshake, which only a segment would show.
        if not sent and ready(client, POLLOUT, PATIENCE):
            write_if_it_can(client, 1)
        heard = hear_out(client)
    heard.assert_accounts_for(sent)
    assert heard.length <= sent
    return "cut" if heard.error else "whole" if sent else "empty", sent


def test_close_racing_the_handshake(net, place=brisk_hosts):
    """The cables are slow, so that a close can fall between any two messages."""
    rng, outcomes = chance("races", place.__name__), Counter()
    with place(net) as hosts:
        hosts.strike(lambda port: shape(port, "delay", "3ms"))
        for _ in range(size(60, 1000)):
            delay, length = rng.choice([0, *[rng.random() / 25] * 3]), rng.choice(WRITE_SIZES)
            leave = rng.choice(
                [socket.socket.close, socket.socket.close, half_close, abort, disconnect]
            )
            with hosts.listener() as listener:
                race = rng.choice([speak_and_close, serve_and_close])
                outcome, sent = race(hosts, listener, delay, length, leave)
            if sent and leave in (socket.socket.close, half_close):
                assert outcome == "whole", (outcome, race, delay, length, leave)
            outcomes[outcome] += 1
        assert_recovers(hosts)
    print(f"# {dict(outcomes)}", flush=True)
    assert outcomes["whole"] and outcomes["cut"]


def test_ism_close_racing_the_handshake_in_one_namespace(net):
    test_close_racing_the_handshake(net, one_host)


def test_every_call_at_every_moment_of_a_handshake(net):
    for number in range(size(1, 10)):
        churn(net, chance("churn", number).getrandbits(32))


if __name__ == "__main__":
    ordeal.main(globals())
