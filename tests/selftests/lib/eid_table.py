"""The user EID commands of SMC_GEN_NETLINK, with their raw replies."""

from lib.netlink import GENERAL, NLM_F_DUMP, attribute

DUMP, ADD, REMOVE, FLUSH = 9, 10, 11, 12
ENTRY = 1
EID_LENGTH = 32

request = GENERAL.request


def entry(eid):
    return attribute(ENTRY, eid.ljust(EID_LENGTH) + b"\0")


def dump():
    return request(DUMP, flags=NLM_F_DUMP)
