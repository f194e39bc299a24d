#!/usr/bin/env python3
"""`smcctl unload` removes the module unnoticed by the programs, or names what is in the way."""

import ctypes
import os
import select
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from lib import sysctls
from lib.blocking_calls import Blocked
from lib.cases import needs, other_than, variants
from lib.harness import main
from lib.module import is_loaded, load, succeeds
from lib.smc_info import (
    NO_RETURN,
    Reason,
    assert_reason,
    assert_works_over_tcp,
    connected,
)
from lib.smcctl import NOBODY, assert_refused, attempt, listing, smcctl
from lib.sockets import Net, read_exactly, read_to_end, smc_transport
from lib.streams import at_once, exchange
from lib.transport import assert_carried_by
from lib.utils import TOO_MUCH, await_unread, fill, pattern, set_timeout, unread
from smcctl_reports import assert_names_me, failure, me, named_namespace

# Python would hide an `EINTR`, by making the call again.
LIBC = ctypes.CDLL(None, use_errno=True)
TCP_IS_MPTCP = 43
UNCONNECTED_CLIENT = """
import socket, sys
sock = socket.socket()
print("made", flush=True)
sock.connect((sys.argv[1], int(input())))
sock.sendall(sock.recv(5).upper())
"""


def c_call(function, *arguments):
    result = function(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def c_recv(sock, length):
    buffer = ctypes.create_string_buffer(length)
    count = c_call(LIBC.recv, sock.fileno(), buffer, ctypes.c_size_t(length), 0)
    return buffer.raw[:count]


def unload():
    assert not succeeds("rmmod", "smc_rs"), "no socket holds the module"
    assert listing("unload") == {"was_loaded": True, "loaded": False, "pending": []}
    assert not is_loaded()


def assert_serves_tcp(listener):
    client = socket.create_connection(listener.getsockname())
    assert_works_over_tcp(client, listener.accept()[0])


def adopted_listener(net, protocol=0):
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, protocol)
    listener.bind((net.host, 0))
    smcctl("enable", listener.getsockname()[1])
    listener.listen()
    return listener


@variants({"forever": (0,), "with_a_timeout": (600,)})
def test_idle_recv_sleeps_on(net, seconds):
    load()
    client, server = net.pair()
    set_timeout(server, socket.SO_RCVTIMEO, seconds)
    reader = Blocked(c_recv, server, 100)
    unload()
    reader.await_sleep()
    client.sendall(b"after")
    assert reader.result() == b"after"
    assert_works_over_tcp(client, server)


def test_accept_sleeps_on(net):
    load()
    listener = net.listener()
    net.pair(listener)
    acceptor = Blocked(c_call, LIBC.accept, listener.fileno(), None, None)
    unload()
    acceptor.await_sleep()
    client = socket.create_connection(listener.getsockname())
    assert_works_over_tcp(client, socket.socket(fileno=acceptor.result()))


@variants({"level": (0,), "edge": (select.EPOLLET,)})
def test_epoll_server_serves_on(net, mode):
    load()
    listener, poller = adopted_listener(net), select.epoll()
    client = socket.create_connection(listener.getsockname())
    server, _ = listener.accept()
    net.prove(client, server)
    for sock in (listener, server):
        poller.register(sock, select.EPOLLIN | select.EPOLLRDHUP | mode)
    event = ctypes.create_string_buffer(12)
    waiter = Blocked(c_call, LIBC.epoll_wait, poller.fileno(), event, 1, -1)
    unload()
    waiter.await_sleep()
    client.sendall(b"request")
    assert waiter.result() == 1 and int.from_bytes(event.raw[:4], sys.byteorder) == select.EPOLLIN
    assert server.recv(100) == b"request"
    newcomer = socket.create_connection(listener.getsockname())
    assert poller.poll(5) == [(listener.fileno(), select.EPOLLIN)]
    assert_works_over_tcp(newcomer, listener.accept()[0])
    client.close()
    assert poller.poll(5) == [(server.fileno(), select.EPOLLIN | select.EPOLLRDHUP)]


def test_unread_and_unsent_bytes_are_kept(net):
    load()
    (client, server), (writer, reader) = net.pair(), net.pair()
    data = pattern(10_000)
    client.sendall(data)
    client.shutdown(socket.SHUT_WR)
    await_unread(server, len(data))
    assert read_exactly(server, 1000) == data[:1000]
    sent = fill(writer)
    unload()
    assert unread(server) == len(data) - 1000 and read_to_end(server) == data[1000:]
    server.sendall(b"answer")
    assert read_exactly(client, 6) == b"answer"
    assert read_exactly(reader, len(sent)) == sent
    writer.setblocking(True)
    assert_works_over_tcp(writer, reader)


def test_closed_writer_sends_on(net):
    load()
    writer, reader = net.pair()
    sent = fill(writer)
    writer.close()
    unload()
    assert read_to_end(reader) == sent


def test_streams_flow_on(net):
    load()
    ends = [end for _ in range(2) for end in net.pair()]

    def stream_until_unloaded():
        while is_loaded():
            exchange(ends, 300_007)
        exchange(ends, 300_007)

    at_once([stream_until_unloaded, unload])
    assert_works_over_tcp(*ends[:2])


def test_unconnected_socket_under_run_connects_later(net):
    load()
    words = ["smcctl", "run", "--require", sys.executable, "-c", UNCONNECTED_CLIENT, net.host]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdout.readline() == b"made\n"
        unload()
        listener = socket.create_server((net.host, 0))
        os.write(program.stdin.fileno(), b"%d\n" % listener.getsockname()[1])
        server, _ = listener.accept()
        server.sendall(b"hello")
        assert read_to_end(server) == b"HELLO"
    assert program.returncode == 0


def test_untouched_sockets_work_later(net):
    load()
    client, listener = net.new(), Net("ipproto", net.host).new()
    unload()
    listener.bind((net.host, 0))
    listener.listen()
    assert_works_over_tcp(*connected(net, listener, client))


def test_fallen_back_socket_works_on(net):
    load()
    client, server = connected(net, socket.create_server((net.host, 0)))
    assert_reason(client, Reason.PEER_NOT_SMC)
    reader = Blocked(c_recv, client, 100)
    unload()
    reader.await_sleep()
    server.sendall(b"after")
    assert reader.result() == b"after"
    assert_works_over_tcp(client, server)


@needs(kernel=other_than("fast"))
def test_mptcp_listener_serves_on(net):
    load()
    listener = adopted_listener(net, socket.IPPROTO_MPTCP)
    pair = net.pair(listener)
    acceptor = Blocked(c_call, LIBC.accept, listener.fileno(), None, None)
    unload()
    assert_works_over_tcp(*pair)
    client = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_MPTCP)
    client.connect(listener.getsockname())
    server = socket.socket(fileno=acceptor.result())
    exchange([client, server], 100_000)
    assert all(sock.getsockopt(socket.IPPROTO_TCP, TCP_IS_MPTCP) for sock in (client, server))
    assert_serves_tcp(listener)


@needs(transport=other_than("r"))
def test_second_namespace_is_given_back_too(net):
    load()
    here = net.pair()
    with named_namespace("second") as entered, entered():
        inside = Net(net.stack, "127.0.0.1")
        listener = inside.listener()
        client, server = inside.pair(listener)
    # Now only its sockets keep the namespace.
    reader = Blocked(c_recv, server, 100)
    unload()
    client.sendall(b"after")
    assert reader.result() == b"after"
    for pair in (here, (client, server)):
        assert_works_over_tcp(*pair)


def test_after_a_reload_only_a_new_listener_has_smc(net):
    load()
    listener = adopted_listener(net)
    address, pair = listener.getsockname(), net.pair(listener)
    unload()
    load()
    smcctl("enable", address[1])
    (stale,) = listing("status")["need_restart"]
    assert (stale["local_port"], stale["processes"]) == (address[1], [me()]), stale
    assert_works_over_tcp(*pair)
    assert_serves_tcp(listener)
    net.pair(adopted_listener(net))
    smcctl("disable")


@needs(transport=other_than("r"))
def test_peer_that_cannot_return_is_named_and_nothing_changes(net):
    load()
    listener = net.listener()
    able = net.pair(listener)
    with named_namespace("old") as entered:
        with entered():
            sysctls.write("ece_mask", NO_RETURN)
            unable = Net(net.stack, "127.0.0.1").pair()
        report = failure(["unload"], "2 sockets can't return to TCP, so nothing was changed")
        text = attempt("unload").stdout
        inode = Path("/run/netns/old").stat().st_ino
    assert report["loaded"] and is_loaded()
    assert_names_me(report["pending"], unable, "peer_cannot", "old")
    assert {one["namespace_inode"] for one in report["pending"]} == {inode}
    addresses = ["{}:{}".format(*sock.getsockname()) for sock in unable]
    row = [
        "{command}/{pid}".format(**me()),
        "old",
        *addresses,
        *"the peer can't return to TCP".split(),
    ]
    assert row in map(str.split, text.splitlines()) and "`smcctl exclude add" in text, text
    net.prove(*able)
    net.pair(listener)
    exchange(unable, 100_000)
    for sock in unable:
        assert_carried_by(sock, smc_transport())
        sock.close()
    unload()
    assert_works_over_tcp(*able)


def test_half_done_send_is_named_after_the_timeout(net):
    load()
    client, server = net.pair()
    data = pattern(TOO_MUCH)
    writer = Blocked(client.send, data)
    report = failure(["unload", "--timeout", "3"], "1 socket could not be given back to TCP in 3 s")
    assert_names_me(report["pending"], [client], "in_call")
    assert read_exactly(server, len(data)) == data and writer.result() == len(data)
    smcctl("unload")
    assert not is_loaded()
    assert_works_over_tcp(client, server)


def test_unaccepted_client_is_named_after_the_timeout(net):
    load()
    listener = net.listener()
    client = net.connect(listener)
    client.sendall(b"early")
    report = failure(["unload", "--timeout", "2"], "could not be given back")
    assert client.getsockname()[1] in [one["peer_port"] for one in report["pending"]], report
    for one in report["pending"]:
        assert (one["cause"], one["processes"]) == ("not_accepted", [me()]), one
        assert one["local_port"] == listener.getsockname()[1], one
    server, _ = listener.accept()
    unload()
    assert read_exactly(server, 5) == b"early"
    assert_works_over_tcp(client, server)


def test_caller_who_cannot_remove_modules_changes_nothing(net):
    load()
    pair = net.pair()
    assert_refused(["unload"], 1, "needs root or CAP_SYS_MODULE", **NOBODY)
    for capability in ("sys_module", "net_admin"):
        words = ["setpriv", "--bounding-set", f"-{capability}", "smcctl", "unload"]
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.returncode == 1 and f"CAP_{capability.upper()}" in done.stderr, done
    net.prove(*pair)


def test_without_the_module_there_is_nothing_to_do(net):
    load()
    assert smcctl("unload").startswith("smc_rs is unloaded")
    assert smcctl("unload", **NOBODY) == "smc_rs is not loaded\n"
    assert listing("unload") == {"was_loaded": False, "loaded": False, "pending": []}
    assert listing("drain") == {"returned": 0, "pending": []}


@contextmanager
def loaded_afterwards():
    try:
        yield
    finally:
        load()


if __name__ == "__main__":
    main(globals(), setup=loaded_afterwards)
