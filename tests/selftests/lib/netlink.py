"""Netlink requests, with their raw replies."""

import os
import socket
import struct

NETLINK_SOCK_DIAG, NETLINK_GENERIC = 4, 16
NLM_F_REQUEST, NLM_F_MULTI, NLM_F_ACK, NLM_F_DUMP = 1, 2, 4, 0x300
NLMSG_ERROR, NLMSG_DONE = 2, 3
NLA_F_NESTED = 0x8000
GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME = 16, 3, 1, 2

MESSAGE = struct.Struct("=IHHII")
GENERIC = struct.Struct("=BBxx")
ATTRIBUTE = struct.Struct("=HH")


def attribute(kind, value):
    return ATTRIBUTE.pack(ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)


def each_attribute(data):
    """Gives each kind and value. A value is bytes, or a dictionary for a nest."""
    while data:
        length, kind = ATTRIBUTE.unpack_from(data)
        value, data = data[ATTRIBUTE.size : length], data[length + -length % 4 :]
        yield kind & ~NLA_F_NESTED, attributes(value) if kind & NLA_F_NESTED else value


def attributes(data):
    return dict(each_attribute(data))


def number(value):
    return int.from_bytes(value, "little")


def exchange(protocol, kind, body, flags):
    """Returns the (flags, payload) of each reply, or raises the kernel's error."""
    replies = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as link:
        link.send(MESSAGE.pack(MESSAGE.size + len(body), kind, NLM_F_REQUEST | flags, 1, 0) + body)
        data = b""
        while True:
            data = data or link.recv(1 << 16)
            length, reply_kind, reply_flags, sequence, _ = MESSAGE.unpack_from(data)
            payload, data = data[MESSAGE.size : length], data[length + -length % 4 :]
            assert sequence == 1
            if reply_kind in (NLMSG_ERROR, NLMSG_DONE):
                if error := -int.from_bytes(payload[:4], "little", signed=True):
                    raise OSError(error, os.strerror(error))
                return replies
            assert reply_kind == kind
            replies.append((reply_flags, payload))


class Family:
    """A generic netlink family. Its number changes with each load, and so isn't kept."""

    def __init__(self, name):
        self.name = name

    def description(self):
        name = attribute(CTRL_ATTR_FAMILY_NAME, self.name.encode() + b"\0")
        body = GENERIC.pack(CTRL_CMD_GETFAMILY, 1) + name
        ((_, reply),) = exchange(NETLINK_GENERIC, GENL_ID_CTRL, body, NLM_F_ACK)
        return attributes(reply[GENERIC.size :])

    def request(self, command, body=b"", flags=NLM_F_ACK):
        family = number(self.description()[CTRL_ATTR_FAMILY_ID])
        return exchange(NETLINK_GENERIC, family, GENERIC.pack(command, 1) + body, flags)

    def dump(self, command, body=b""):
        """Returns the attributes of each reply."""
        replies = self.request(command, body, NLM_F_DUMP)
        return [attributes(payload[GENERIC.size :]) for _, payload in replies]


GENERAL, PNET = Family("SMC_GEN_NETLINK"), Family("SMC_PNETID")
