#!/usr/bin/env python3
"""During an upgrade, smcctl meets the released module, which can't return connections."""

from pathlib import Path

from lib.cases import needs
from lib.harness import main
from lib.smcctl import assert_refused, handshake, listing
from smcctl_reports import assert_names_me, failure


def test_listings_leave_out_what_it_lacks(net):
    listener = net.listener()
    _pair = net.pair(listener)
    stats = listing("stats")
    assert [stats[key] for key in ("open_connections", "returned", "aborted")] == [None] * 3
    assert listing("status")["connections"] == {"SMC-D": 2, "SMC-R": 0, "TCP": 0}
    assert handshake(*listener.getsockname())["verdict"] == "ok"


def test_unload_names_who_holds_it_and_then_removes_it(net):
    listener = net.listener()
    pair = net.pair(listener)
    assert_refused(["drain"], 1, "too old")
    report = failure(["unload"], "too old to give sockets back, and has 3 sockets")
    assert_names_me(report["pending"], [listener, *pair], "old_module")
    net.prove(*pair)
    for sock in (listener, *pair):
        sock.close()
    assert listing("unload") == {"was_loaded": True, "loaded": False, "pending": []}
    assert not Path("/sys/module/smc_rs").exists()


if __name__ == "__main__":
    main(globals(), needs=needs(module="released", transport="d"))
