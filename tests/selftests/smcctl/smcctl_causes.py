#!/usr/bin/env python3
"""smcctl names the cause of each fallback that one guest can provoke.

`memory_limit` needs CASE_SECONDS=120. The last case removes the DIBS loopback device, so this must
be the last program of its boot.
"""

import resource
import socket
import subprocess

from lib.cases import needs
from lib.dibs import no_pages_for_dmbs, remove_every_device
from lib.harness import main
from lib.mirror import FAR, mirror
from lib.mock_peer import mock_listener
from lib.smc_info import Mode, assert_works_over_tcp, connected, info
from lib.smcctl import (
    assert_doctor_names,
    assert_ss_names,
    attempt,
    doctor,
    entry_of,
    fallbacks,
    handshake,
    listing,
)
from lib.transport import assert_carried_by

LOOPBACK_BUFFERS = 5000


def test_nothing_is_in_the_way(net):
    listener = net.listener()
    finding = handshake(*listener.getsockname())
    assert finding["verdict"] == "ok" and finding["text"].endswith("over SMC-D"), finding
    server, _ = listener.accept()
    assert_carried_by(server, "d")
    assert server.recv(1) == b""
    port = listener.getsockname()[1]
    for typed in (f" {net.host}:{port} ", f"redis://{net.host}:{port}/0"):
        assert attempt("doctor", typed).returncode == 0
    listener = net.new(socket.AF_INET6)
    listener.bind(("::1", 0))
    listener.listen()
    assert handshake("[::1]", listener.getsockname()[1])["verdict"] == "ok"


def test_nobody_listens(net):
    with net.bound() as silent:
        assert_doctor_names(*silent.getsockname(), "Connection refused", "start the server")


def test_plain_tcp_peer(net):
    def plain_peers():
        return sum(one["count"] for one in listing("stats")["plain_peers"])

    words, listener = "the peer does not offer SMC", socket.create_server((net.host, 0))
    before = plain_peers()
    client, server = connected(net, listener)
    assert_works_over_tcp(client, server)
    assert_ss_names(client, words)
    assert (plain_peers(), fallbacks(words)) == (before + 1, 0)
    assert any(words in one["text"] and "smcctl run" in one["fix"] for one in doctor())
    assert_doctor_names(*listener.getsockname(), words, "smcctl run")
    report = attempt("doctor", "{}:{}".format(*listener.getsockname())).stdout
    assert f"fell back to TCP: {words} (0x03010000)\n" in report and " fix: " in report, report


@needs(kernel="debug")
def test_no_memory(net):
    listener = net.listener()
    with no_pages_for_dmbs():
        client, server = connected(net, listener)
        assert_doctor_names(*listener.getsockname(), "peer declined: out of memory", "on the peer")
    assert_works_over_tcp(client, server)
    for sock in (client, server):
        assert_ss_names(sock, "out of memory")
    assert [entry_of(sock)["reason"]["from_peer"] for sock in (client, server)] == [True, False]


@needs(kernel="fast")
def test_memory_limit_of_the_device(net):
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * LOOPBACK_BUFFERS,) * 2)
    words, listener = "the ISM device has no buffer left", net.listener()
    pairs = [connected(net, listener)]
    while info(pairs[-1][0]).mode == Mode.D:
        pairs.append(connected(net, listener))
    assert len(pairs) > 0.9 * LOOPBACK_BUFFERS / 2, len(pairs)
    assert_works_over_tcp(*pairs[-1])
    assert_ss_names(pairs[-1][1], words)
    assert_doctor_names(*listener.getsockname(), words, "close connections")


def test_peer_that_only_echoes_the_option(net):
    with mirror(), mock_listener() as listener:
        assert_doctor_names(
            FAR, listener.getsockname()[1], "failed: the handshake timed out", "proxy"
        )


def test_no_device(net):
    remove_every_device()
    words, listener = "no ISM or RDMA device", net.listener()
    client, server = connected(net, listener)
    assert_works_over_tcp(client, server)
    assert_ss_names(client, words)
    assert [one["check"] for one in doctor() if one["verdict"] == "problem"] == ["devices"]
    finding = assert_doctor_names(*listener.getsockname(), words, "rdma link add")
    subprocess.check_call(finding["fix"].split("`")[1].split())
    assert handshake(*listener.getsockname())["text"].endswith("over SMC-R")


if __name__ == "__main__":
    main(globals(), needs=needs(transport="dibs"))
