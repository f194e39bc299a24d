#!/usr/bin/env python3
"""One guest drains its connections or unloads the module, under load, and the other keeps its own.

Runs in both guests, under `scripts/vm --peer`.
"""

from every_state import EveryState
from lib import module
from lib.cases import needs, variants
from lib.harness import main
from lib.peer_guest import IS_SERVER, Session, reload_module
from lib.smc_info import Reason, assert_returned
from lib.smcctl import smcctl
from lib.two_links import DEVICES

BY_EITHER = {"by_the_server": (IS_SERVER,), "by_the_client": (not IS_SERVER,)}


def loaded_session(net, port):
    reload_module(port + 9)
    session = Session(net, port)
    connections = EveryState(session)
    session.await_links(*DEVICES)
    return session, connections


def drain(net, acts, *reasons):
    session, connections = loaded_session(net, 7420)
    if acts:
        smcctl("drain")
    for sock in connections.open:
        # The command has waited for this guest's ends.
        assert_returned(sock, *reasons, timeout=0 if acts else 20)
    connections.assert_go_on_over_tcp(session)
    session.stream(session.connect(2))


@variants(BY_EITHER)
def test_drain(net, acts):
    drain(net, acts, Reason.RETURN_DRAINED if acts else Reason.RETURN_BY_PEER)


def test_drain_by_both_at_once(net):
    drain(net, True, Reason.RETURN_DRAINED, Reason.RETURN_BY_PEER)


@variants(BY_EITHER)
def test_unload(net, acts):
    session, connections = loaded_session(net, 7430)
    if acts:
        smcctl("unload")
        assert not module.is_loaded()
    session.swap()
    for sock in () if acts else connections.open:
        assert_returned(sock, Reason.RETURN_BY_PEER)
    connections.load.await_progress()
    module.load()
    connections.assert_go_on_over_tcp(session)
    again = Session(net, 7435)
    again.stream(again.connect(2))


if __name__ == "__main__":
    main(globals(), needs=needs(feature="peer"))
