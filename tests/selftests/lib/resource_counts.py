"""Counts what the module holds in the whole guest: sockets, link groups and buffers."""

import re
import time
from pathlib import Path

from lib.links import memory_regions, queue_pairs
from lib.netlink import GENERAL, number
from lib.smc_netlink import D_GROUPS, OURS, R_GROUPS, STATS, nests
from lib.utils import module_uses

CONNECTIONS_IN = {R_GROUPS: 6, D_GROUPS: 5}
IN_USE, CACHED = 1, 2
# A closed connection waits a minute for its peer to close, and then keeps its ring for another.
TIMEOUT = 60 + 60 + 15


def groups():
    """Counts SMC-R groups only. An idle SMC-D group stays for ten minutes whatever happens."""
    return {
        "SMC-R groups": len(nests(R_GROUPS)),
        "queue pairs": len(queue_pairs()),
    }


def snapshot():
    (memory,) = (reply[OURS] for reply in GENERAL.dump(STATS))
    tcp = re.search(r"^TCP: .* alloc (\d+)", Path("/proc/net/sockstat").read_text(), re.MULTILINE)
    return groups() | {
        "SMC sockets": module_uses(),
        "TCP sockets": int(tcp[1]),
        "connections": sum(
            number(group[field]) for kind, field in CONNECTIONS_IN.items() for group in nests(kind)
        ),
        "bytes in use": number(memory[IN_USE]),
        "bytes cached": number(memory[CACHED]),
        "memory regions": memory_regions(),
    }


def await_return_to(start):
    deadline = time.monotonic() + TIMEOUT
    while True:
        now = snapshot()
        excess = {name: (count, now[name]) for name, count in start.items() if now[name] > count}
        if not excess:
            return
        assert time.monotonic() < deadline, f"at the start and now: {excess}"
        time.sleep(1)
