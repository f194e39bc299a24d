"""Just enough of io_uring to submit socket operations."""

import ctypes
import mmap
import select
import struct
from collections import namedtuple
from enum import IntEnum

from lib import syscalls
from lib.sockets import ready
from lib.utils import TIMEOUT

ENTRIES = 16
SQES_OFFSET = 0x10000000
SETUP_NO_SQARRAY = 1 << 16
SQE = struct.Struct("=BBHiQQIIQH22x")
CQE = struct.Struct("=QiI")
U32 = struct.Struct("=I")
# From io_uring_params: the submission tail, and the completion head, tail, size and entries.
RING_OFFSETS = struct.Struct("=4xI36xI32xII12xI16x")

SQE_BUFFER_SELECT = 1 << 5
ACCEPT_MULTISHOT, RECV_MULTISHOT, POLL_MULTISHOT = 1, 2, 1
CQE_MORE, CQE_SOCK_NONEMPTY, CQE_NOTIFICATION = 2, 4, 8
CQE_BUFFER_SHIFT = 16

Completion = namedtuple("Completion", "tag result flags")


class Op(IntEnum):
    POLL_ADD = 6
    ACCEPT = 13
    ASYNC_CANCEL = 14
    CONNECT = 16
    READ = 22
    WRITE = 23
    SEND = 26
    RECV = 27
    PROVIDE_BUFFERS = 31
    SHUTDOWN = 34
    SOCKET = 45
    URING_CMD = 46
    SEND_ZC = 47


class Ring:
    def __init__(self):
        params = syscalls.buffer(struct.pack("=8xI108x", SETUP_NO_SQARRAY))
        self.fd = syscalls.syscall("io_uring_setup", ENTRIES, params)
        layout = RING_OFFSETS.unpack(params.raw)
        self.cq_entries, self.sq_tail, self.cq_head, self.cq_tail, self.cqes = layout
        self.rings = mmap.mmap(self.fd, self.cqes + self.cq_entries * CQE.size)
        self.sqes = mmap.mmap(self.fd, ENTRIES * SQE.size, offset=SQES_OFFSET)
        # The kernel may use a buffer long after its submission.
        self.buffers = []

    def load(self, offset):
        return U32.unpack_from(self.rings, offset)[0]

    def submit(self, op, fd, memory=None, *, tag=0, **fields):
        """`fields` are flags, ioprio, offset, address, length, op_flags and group."""
        if memory is not None:
            self.buffers.append(memory)
            fields = {"address": ctypes.addressof(memory), "length": len(memory)} | fields
        flags, ioprio, offset, address, length, op_flags, group = (
            fields.pop(name, 0)
            for name in ("flags", "ioprio", "offset", "address", "length", "op_flags", "group")
        )
        assert not fields, fields
        tail = self.load(self.sq_tail)
        entry = (op, flags, ioprio, fd, offset, address, length, op_flags, tag, group)
        SQE.pack_into(self.sqes, tail % ENTRIES * SQE.size, *entry)
        U32.pack_into(self.rings, self.sq_tail, tail + 1)
        assert syscalls.syscall("io_uring_enter", self.fd, 1, 0, 0, 0, 0) == 1

    def has_completion(self, seconds):
        return bool(ready(self.fd, select.POLLIN, seconds))

    def complete(self):
        assert self.has_completion(TIMEOUT), "no completion"
        head = self.load(self.cq_head)
        assert head != self.load(self.cq_tail)
        entry = CQE.unpack_from(self.rings, self.cqes + head % self.cq_entries * CQE.size)
        U32.pack_into(self.rings, self.cq_head, head + 1)
        return Completion(*entry)

    def run(self, op, fd, memory=None, **fields):
        self.submit(op, fd, memory, **fields)
        return self.complete().result
