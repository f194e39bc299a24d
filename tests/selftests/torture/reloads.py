#!/usr/bin/env python3
"""Rounds of load, traffic and unload. It leaves the module loaded."""

import os
import time

from faults import jumbo_hosts, write_until_full
from lib import torture
from lib.churn import misuse
from lib.harness import in_child, main
from lib.links import queue_pairs
from lib.module import is_loaded, load, succeeds
from lib.sockets import errno_of
from lib.streams import exchange
from lib.torture import seeded_rng, size
from lib.utils import eventually


def leave_work_behind(net, rng):
    """Closes sockets that have bytes unsent or a handshake under way, just before the unload."""
    with net.listener() as listener:
        ends = list(net.pair(listener))
        for end in rng.sample(ends, rng.randrange(3)):
            write_until_full(end)
        for _ in range(rng.randrange(4)):
            ends.append(net.new())
            ends[-1].setblocking(False)
            ends[-1].connect_ex(listener.getsockname())
        for end in rng.sample(ends, len(ends)):
            misuse(end, rng)


def make_sockets_until_it_has_gone(net):
    while not errno_of(lambda: net.new().close()):
        time.sleep(0.01)


def test_load_traffic_and_unload(net):
    """The hosts outlast every module, and their groups are up when each is unloaded."""
    rng = seeded_rng("reloads")
    with jumbo_hosts(net) as hosts:
        for _ in range(size(4, 100)):
            load()
            with net.listener() as listener:
                ends = [*net.pair(listener), *hosts.ends(2)]
            exchange(ends, rng.randrange(1, 150_000))
            for end in ends:
                end.close()
            rival = in_child(lambda: make_sockets_until_it_has_gone(net))
            leave_work_behind(net, rng)
            # It is refused only while the rival has a socket.
            eventually(lambda: succeeds("rmmod", "smc_rs"), timeout=torture.TIMEOUT)
            assert os.waitpid(rival, 0)[1] == 0
            assert not is_loaded() and not queue_pairs()
    load()


if __name__ == "__main__":
    main(globals(), run=torture.run_each)
