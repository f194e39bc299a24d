#!/usr/bin/env python3
"""A group's only link fails under load, and its connections return to TCP with every byte.

Runs in both guests, under `scripts/vm --peer`. The faults are those of failover.py.
"""

import errno
import socket

from every_state import EveryState
from failover import restore_routes
from lib import sysctls
from lib.cases import needs, variants
from lib.harness import main
from lib.links import (
    bytes_sent,
    drop_everything,
    links,
    remove_address,
    remove_device,
    reshape,
    shaped,
    take_port_down,
)
from lib.peer_guest import IS_SERVER, Session, reload_module
from lib.smc_info import Reason, assert_returned, info
from lib.traffic import Load
from lib.transport import assert_carried_by
from lib.two_links import PORTS
from lib.utils import eventually

# A silent link is given up after 11 s, and TCP may then wait as long again to retransmit.
RETURN_TIMEOUT = 60


def delay(port):
    """Holds packets back until the link has been given up, and then lets them through."""
    # Retransmissions fill a smaller queue, and TCP soon gives up if its own host drops its packets.
    room = ("limit", "1000000")
    reshape(port, "delay", "14s", *room)
    sent = bytes_sent(port.interface)

    def await_then_cure():
        try:
            eventually(lambda: bytes_sent(port.interface) > sent)
        finally:
            reshape(port, *room)

    return await_then_cure


FAULTS = {
    "device_removed": remove_device,
    "port_down": take_port_down,
    "address_removed": remove_address,
    "everything_dropped": drop_everything,
    "packets_delayed": delay,
}


def session_with_one_link(net, port):
    """The link is on the first cable, which TCP takes too."""
    reload_module(port + 9)
    sysctls.write("smcr_max_links_per_lgr", 1)
    return Session(net, port)


@variants(
    {
        f"{name}_at_the_{role}": (fault, role == "server")
        for name, fault in FAULTS.items()
        for role in ("server", "client")
    }
)
@shaped(PORTS[:1])
def test_nothing_is_lost_with(net, fault, on_server):
    session = session_with_one_link(net, 7400)
    connections, spare = EveryState(session), session.controls[1]
    session.await_links("rxe0", cable=1)

    if on_server == IS_SERVER:
        repair = fault(PORTS[0])
        eventually(links, [], RETURN_TIMEOUT)
        if fault is not remove_device:
            repair()
            restore_routes()
    for sock in connections.open:
        assert_returned(
            sock, Reason.RETURN_LINK_LOST, Reason.RETURN_BY_PEER, timeout=RETURN_TIMEOUT
        )
    reason = info(connections.idle).reason
    assert Reason.RETURN_LINK_LOST in (reason, spare.swap(reason))
    connections.assert_go_on_over_tcp(spare)
    if on_server == IS_SERVER and fault is remove_device:
        repair()


@shaped(PORTS[:1])
def test_dead_peer_is_given_up_when_tcp_would_give_it_up(net):
    """An idle connection outlasts the outage, as it would on TCP."""
    session = session_with_one_link(net, 7410)
    (idle,), (busy,), spare = session.connect(1), session.connect(1), session.controls[1]
    load = Load([busy])
    load.await_progress()
    for sock in (idle, busy):
        assert_carried_by(sock, "r")
    spare.swap()
    repair = drop_everything(PORTS[0])
    eventually(links, [], RETURN_TIMEOUT)
    assert not any(job.done() for job in load.senders + load.receivers)
    for sock in (idle, busy):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000)
    (errors,) = load.errors(RETURN_TIMEOUT)
    assert errno.ETIMEDOUT in errors, errors
    spare.swap()
    repair()
    assert_returned(idle, timeout=RETURN_TIMEOUT)
    idle.sendall(b"alive")
    assert idle.recv(5, socket.MSG_WAITALL) == b"alive"
    spare.swap()


if __name__ == "__main__":
    main(globals(), needs=needs(feature="peer"))
