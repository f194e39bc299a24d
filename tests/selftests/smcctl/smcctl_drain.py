#!/usr/bin/env python3
"""`smcctl drain` returns the connections that it is asked to, and the metrics count them."""

import select
import socket
import subprocess

from lib import sysctls
from lib.cases import needs, other_than
from lib.harness import main
from lib.link_groups import end_groups
from lib.smc_info import NO_RETURN, Reason, assert_returned, assert_works_over_tcp, info
from lib.smcctl import NOBODY, assert_refused, entry_of, listing, smcctl
from lib.sockets import Net, read_exactly, ready, smc_transport
from lib.streams import exchange
from lib.topology import Host
from lib.utils import eventually, fill
from smcctl_reports import assert_names_me, failure, metrics, total

DRAINED = Reason.RETURN_DRAINED, Reason.RETURN_BY_PEER
TRANSPORT = {"d": "SMC-D", "r": "SMC-R"}[smc_transport()]
REDIS_PORT = 6379
DROP_TCP = "table cut { chain input { type filter hook input priority 0; tcp dport %d drop; }; }"


def port_of(server):
    return server.getsockname()[1]


def assert_drained(client, server):
    """The command has waited, so both ends are TCP at once."""
    for sock in (client, server):
        assert_returned(sock, *DRAINED, timeout=0)
    assert_works_over_tcp(client, server)


def test_every_connection_returns_and_new_ones_get_smc(net):
    listener = net.listener()
    pairs = [net.pair(listener) for _ in range(3)]
    assert smcctl("drain") == "6 sockets returned to TCP\n"
    for pair in pairs:
        assert_drained(*pair)
    entry = entry_of(pairs[0][0])
    assert entry["transport"] == "TCP" and entry["reason"]["text"].startswith("returned"), entry
    assert listing("drain") == {"returned": 0, "pending": []}
    exchange(net.pair(listener), 100_000)


def test_full_buffers_are_kept(net):
    client, server = net.pair()
    sent = fill(client)
    assert listing("drain") == {"returned": 2, "pending": []}
    client.setblocking(True)
    assert read_exactly(server, len(sent)) == sent
    assert_drained(client, server)


def test_only_the_given_ports_return(net):
    redis = net.new_server()
    redis.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    redis.bind((net.host, REDIS_PORT))
    redis.listen()
    named, by_server, by_client, bare, kept = net.pair(redis), *(net.pair() for _ in range(4))
    ports = ["--port", f"Redis, {port_of(by_server[1])}", "-p", port_of(by_client[0])]
    assert listing("drain", *ports)["returned"] == 6
    net.prove(*bare)
    assert listing("drain", port_of(bare[1]))["returned"] == 2
    for pair in (named, by_server, by_client, bare):
        assert_drained(*pair)
    net.prove(*kept)


@needs(transport=other_than("r"))
def test_only_this_namespace_returns(net):
    here, other = net.pair(), Host()
    with other:
        there = Net(net.stack, "127.0.0.1").pair()
        smcctl("drain")
    assert_drained(*there)
    net.prove(*here)


def test_peer_that_cannot_return_is_named_and_the_others_return(net):
    with sysctls.changed(ece_mask=NO_RETURN):
        old = net.pair()
    new = net.pair()
    report = failure(["drain"], "2 sockets did not return to TCP")
    assert report["returned"] == 2, report
    assert_names_me(report["pending"], old, "peer_cannot")
    assert_drained(*new)
    net.prove(*old)


@needs(transport="r")
def test_silent_peer_is_named_after_the_timeout_and_returns_later(net):
    client, server = net.pair()
    subprocess.run(["nft", "-f", "-"], input=DROP_TCP % port_of(server), text=True, check=True)
    try:
        report = failure(["drain", "--timeout", "0.5"], "did not return to TCP")
    finally:
        subprocess.check_call(["nft", "delete", "table", "cut"])
    (entry,) = (one for one in report["pending"] if one["local_port"] == port_of(server))
    assert_names_me([entry], [server], "returning")
    assert report["returned"] + len(report["pending"]) == 2, report
    smcctl("drain")
    assert_drained(client, server)


def test_it_needs_privilege(net):
    pair = net.pair()
    assert_refused(["drain"], 1, "needs root or CAP_NET_ADMIN", **NOBODY)
    net.prove(*pair)


def test_open_and_returned_connections_are_counted(net):
    eventually(lambda: total(metrics(), "smc_open_connections"), 0)
    before, _pairs = metrics(), [net.pair() for _ in range(2)]
    assert total(metrics(), "smc_open_connections", transport=TRANSPORT) == 4
    assert listing("stats")["open_connections"] == {"SMC-D": 0, "SMC-R": 0} | {TRANSPORT: 4}
    smcctl("drain")
    after = metrics()
    returned = "smc_returned_connections_total"
    assert total(after, returned) - total(before, returned) == 4
    assert total(after, "smc_open_connections") == 0
    for name in ("smc_aborted_connections_total", "smc_fallbacks_total"):
        assert after[name] == before[name], name
    assert sum(one["count"] for one in listing("stats")["returned"]) == total(after, returned)
    assert "0x7f200000  returned to TCP by an administrator\n" in smcctl("stats")


@needs(transport="r")
def test_lost_device_is_counted_as_a_return_or_an_abort(net):
    def grown(name, **labels):
        return total(metrics(), name, **labels) - total(before, name, **labels)

    end_groups()
    with sysctls.changed(ece_mask=NO_RETURN):
        old = net.pair()
    new, before = net.pair(), metrics()
    assert total(before, "smc_links", state="active") == 4
    assert total(before, "smc_link_groups", redundancy="single") == 4
    end_groups()
    for sock in new:
        assert_returned(sock)
    assert all(ready(sock, select.POLLERR) for sock in old)
    # The end that is aborted first may reset the other, which counts as any peer's reset does.
    lost = [info(sock).reason for sock in old].count(Reason.LINK_LOST)
    assert grown("smc_aborted_connections_total", code=f"{Reason.LINK_LOST:#x}") == lost > 0
    assert grown("smc_returned_connections_total") == 2
    assert total(metrics(), "smc_links") == 0
    assert [one["text"] for one in listing("stats")["aborted"]] == ["the link was lost"]
    assert "ABORTED" in smcctl("stats")


if __name__ == "__main__":
    main(globals())
