"""The commands of SMC_GEN_NETLINK other than those for user EIDs."""

import os

from lib.netlink import GENERAL, GENERIC, NLM_F_DUMP, each_attribute, number

SYSTEM, R_GROUPS, R_LINKS, D_GROUPS, D_DEVICES, R_DEVICES, STATS, FALLBACKS = range(1, 9)
SEID, ENABLE_SEID, DISABLE_SEID, LIMIT, ENABLE_LIMIT, DISABLE_LIMIT = range(13, 19)
OURS, RETURNED = 256, 258
OVER_RDMA = os.environ["SMC_TRANSPORT"] == "r"
TRANSPORT = 2 if OVER_RDMA else 1
CLIENT_ERRORS, SERVER_ERRORS = (3,), (4,)


def nests(command, body=b""):
    """Returns each reply's nested attribute, which has the same number as the command."""
    return [reply[command] for reply in GENERAL.dump(command, body) if command in reply]


def flat(nest, path=()):
    """Returns each value of a nested attribute, by its path of attribute numbers."""
    found = {}
    for kind, value in nest.items():
        found |= flat(value, (*path, kind)) if isinstance(value, dict) else {(*path, kind): value}
    return found


def statistics():
    (nest,) = nests(STATS)
    return {path: number(value) for path, value in flat(nest).items()}


def fallbacks():
    """The counts by (is a server's, reason), and by "servers" and "clients"."""
    found = {}
    for nest in nests(FALLBACKS):
        found[number(nest[1]), number(nest[4])] = number(nest[5])
        if 2 in nest:
            found |= {"servers": number(nest[2]), "clients": number(nest[3])}
    return found


def returned():
    """Counts the namespace's ends that have returned to TCP, by reason."""
    return {
        number(nest[1]): number(nest[2])
        for _, payload in GENERAL.request(STATS, flags=NLM_F_DUMP)
        for kind, nest in each_attribute(payload[GENERIC.size :])
        if kind == RETURNED
    }


def growth(before, after):
    return {
        key: after[key] - before.get(key, 0) for key in after if after[key] != before.get(key, 0)
    }


def memory():
    (reply,) = GENERAL.dump(STATS)
    return number(reply[OURS][1]), number(reply[OURS][2])
