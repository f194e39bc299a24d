#!/usr/bin/env python3
"""smcctl names what is in the way between two hosts. Runs in both, under `scripts/vm --peer`."""

import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from lib.cases import needs
from lib.harness import main
from lib.peer_guest import IS_SERVER, PEER, Session
from lib.smcctl import assert_doctor_names, assert_ss_names, handshake, listing, smcctl
from lib.streams import exchange
from lib.sysctls import ip
from lib.transport import assert_carried_by

# The client's and the server's. In one subnet they would do without an EID, by version 1.
FAR_ADDRESSES = ("198.51.100.1", "203.0.113.2")
# How long the module keeps to TCP once two first links have failed.
PAUSE_SECONDS = 20
HOST_NAME = "bad\x1b[2J\x07name"


def assert_falls_back(session, words, fix, later_words=None):
    session.swap()
    (sock,) = session.connect(1)
    exchange([sock], 10_000)
    assert_carried_by(sock, "tcp")
    assert_ss_names(sock, words)
    session.swap()
    if not IS_SERVER:
        assert_doctor_names(session.peer, session.port, later_words or words, fix)
    session.swap()


def assert_cured(session):
    session.swap()
    if not IS_SERVER:
        finding = handshake(session.peer, session.port)
        assert finding["verdict"] == "ok" and finding["text"].endswith("over SMC-R"), finding
    session.swap()


@contextmanager
def udp_is_dropped():
    """Routes UDP to a router that isn't there, so that the sender notices nothing."""
    nowhere = "192.0.2.99"
    ip(
        f"neighbour replace {nowhere} lladdr 02:00:00:00:00:99 dev eth0",
        f"route replace default via {nowhere} dev eth0 table 99",
        "rule add ipproto udp table 99",
    )
    try:
        yield
    finally:
        ip("rule delete ipproto udp table 99")


def test_blocked_roce_port(net):
    Path("/proc/sys/kernel/hostname").write_text(HOST_NAME)
    session = Session(net, 7100)
    with udp_is_dropped():
        words = "the link was not confirmed in time"
        # The doctor's connection finds the failure remembered, or else repeats it.
        assert_falls_back(session, words, "UDP port 4791", "fell back to TCP")
    time.sleep(PAUSE_SECONDS)
    assert_cured(session)


def test_links_and_the_peer_s_host_name(net):
    session = Session(net, 7110)
    (sock,) = session.connect(1)
    session.stream([sock])
    session.await_links("rxe0", "rxe1")
    link, other = sorted(listing("links"), key=lambda one: one["device"])
    assert (other["group"], other["device"]) == (link["group"], "rxe1"), other
    expected = {
        "transport": "SMC-R",
        "role": "server" if IS_SERVER else "client",
        "state": "active",
        "redundancy": "symmetric",
        "pnet_id": "LAB",
        "peer_gid": f"::ffff:{PEER}",
        "eid": "SMC-RS-LAB",
        "peer_host": r"bad\u{1b}[2J\u{7}name",
    }
    assert expected.items() <= link.items(), link
    assert expected["peer_host"] in smcctl("links")
    session.swap()


def test_eid_mismatch(net):
    own, peer = FAR_ADDRESSES[::-1] if IS_SERVER else FAR_ADDRESSES
    ip(f"address add {own}/24 dev eth0", f"route add {peer} via {PEER} dev eth0 src {own}")
    session = Session(net, 7120, peer)
    smcctl("ueid", "flush")
    smcctl("ueid", "add", "east" if IS_SERVER else "west")
    fix = "smcctl ueid add WEST"
    assert_falls_back(session, "the hosts have no EID in common", fix)
    if IS_SERVER:
        subprocess.check_call(fix.split())
    assert_cured(session)


if __name__ == "__main__":
    main(globals(), needs=needs(feature="peer"))
