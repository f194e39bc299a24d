"""Sockmaps, and the few small BPF programs that fill them and redirect through them."""

import ctypes
import os
import struct
from enum import IntEnum

from lib.sockets import errno_of
from lib.syscalls import LIBC, SYSCALLS, buffer

SYS_BPF, ATTRIBUTES_SIZE = SYSCALLS["bpf"], 128
MAP_CREATE, MAP_LOOKUP_ELEM, MAP_UPDATE_ELEM, PROG_LOAD, PROG_ATTACH, LINK_CREATE = (
    0,
    1,
    2,
    5,
    8,
    28,
)
MAP_TYPE_SOCKMAP, PSEUDO_MAP_FD, F_INGRESS, SK_PASS = 15, 1, 1, 1
SOCKET_FILTER, SOCK_OPS, SK_SKB, SK_MSG = 1, 13, 14, 16
CGROUP_SOCK_OPS, SK_MSG_VERDICT, SK_SKB_VERDICT = 3, 7, 38
SK_REDIRECT_MAP, SOCK_MAP_UPDATE, MSG_REDIRECT_MAP = 52, 53, 60
FRAME = 10


class Opened(IntEnum):
    """The sock_ops callbacks for a connection that has just been established."""

    ACTIVELY = 4
    PASSIVELY = 5


def call(command, layout, *fields):
    attributes = struct.pack(layout, *fields).ljust(ATTRIBUTES_SIZE, b"\0")
    result = LIBC.syscall(SYS_BPF, command, attributes, ATTRIBUTES_SIZE)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def instruction(code, target=0, source=0, offset=0, value=0):
    return struct.pack("BBhi", code, source << 4 | target, offset, value)


def move(register, value):
    return instruction(0xB7, register, value=value)


def load_map(register, fd):
    return instruction(0x18, register, PSEUDO_MAP_FD, value=fd) + instruction(0)


def helper(number):
    return instruction(0x85, value=number)


EXIT = instruction(0x95)


def load(kind, code):
    text, licence = buffer(code), buffer(b"GPL\0")
    addresses = ctypes.addressof(text), ctypes.addressof(licence)
    return call(PROG_LOAD, "IIQQ", kind, len(code) // 8, *addresses)


class Sockmap:
    """A sockmap, whose programs apply to the sockets that join later. It ends with the process."""

    def __init__(self, size=4):
        self.fd = call(MAP_CREATE, "4I", MAP_TYPE_SOCKMAP, 4, 8, size)

    def access(self, command, index, value):
        key, value = buffer(struct.pack("I", index)), buffer(struct.pack("Q", value))
        call(command, "IQQ", self.fd, ctypes.addressof(key), ctypes.addressof(value))

    def put(self, index, sock):
        self.access(MAP_UPDATE_ELEM, index, sock.fileno())

    def has(self, index):
        return not errno_of(self.access, MAP_LOOKUP_ELEM, index, 0)

    def collect(self, cgroup, opened, index):
        """A sock_ops program puts each socket of `cgroup` that is `opened` so at `index`."""
        update = instruction(0x62, FRAME, offset=-4, value=index) + load_map(2, self.fd)
        update += instruction(0xBF, 3, FRAME) + instruction(0x07, 3, value=-4)
        update += move(4, 0) + helper(SOCK_MAP_UPDATE)
        load_callback = instruction(0x61, 2, 1)
        skip_others = instruction(0x55, 2, offset=len(update) // 8, value=opened)
        program = load(SOCK_OPS, load_callback + skip_others + update + move(0, 1) + EXIT)
        call(LINK_CREATE, "3I", program, os.open(cgroup.path, os.O_RDONLY), CGROUP_SOCK_OPS)

    def redirect_received(self, to, index, flags=0):
        """What its sockets receive is sent by the one at `index` in `to`, or read from it."""
        code = load_map(2, to.fd) + move(3, index) + move(4, flags) + helper(SK_REDIRECT_MAP)
        call(PROG_ATTACH, "3I", self.fd, load(SK_SKB, code + EXIT), SK_SKB_VERDICT)

    def redirect_sent(self, to, index, flags=0):
        """What its sockets send is sent by the one at `index` in `to`, or read from it."""
        code = load_map(2, to.fd) + move(3, index) + move(4, flags) + helper(MSG_REDIRECT_MAP)
        call(PROG_ATTACH, "3I", self.fd, load(SK_MSG, code + EXIT), SK_MSG_VERDICT)
