"""Socket calls that Python lacks, or would restart after a signal, or would check beforehand."""

import ctypes
import mmap
import os
import socket
import struct

LIBC = ctypes.CDLL(None, use_errno=True)
LIBC.syscall.restype = ctypes.c_long
MACHINES = ("x86_64", "aarch64")
NUMBERS = {
    "mprotect": (10, 226),
    "connect": (42, 203),
    "sendto": (44, 206),
    "recvfrom": (45, 207),
    "setsockopt": (54, 208),
    "futex": (202, 98),
    "accept4": (288, 242),
    "recvmmsg": (299, 243),
    "sendmmsg": (307, 269),
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
}
SYSCALLS = {name: each[MACHINES.index(os.uname().machine)] for name, each in NUMBERS.items()}
MMSGHDR = struct.Struct("PIPNPNi4xI4x")


def syscall(name, *args):
    """Arguments are integers or ctypes buffers."""
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result = LIBC.syscall(ctypes.c_long(SYSCALLS[name]), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def buffer(content):
    """Returns a ctypes buffer with the given bytes, or of the given length."""
    if isinstance(content, int):
        return ctypes.create_string_buffer(content)
    return ctypes.create_string_buffer(content, len(content))


def sockaddr(address):
    host, port = address
    family = struct.pack("H", socket.AF_INET)
    return buffer(family + struct.pack("!H4s8x", port, socket.inet_aton(host)))


def connect(sock, address):
    syscall("connect", sock.fileno(), sockaddr(address), 16)


def set_option(sock, level, name, value):
    """Python's `setsockopt` keeps the GIL, so no other thread would run while the call waits."""
    syscall("setsockopt", sock.fileno(), level, name, buffer(struct.pack("i", value)), 4)


def disconnect(sock):
    syscall("connect", sock.fileno(), buffer(struct.pack("H14x", socket.AF_UNSPEC)), 16)


def accept(listener, flags=0):
    return socket.socket(fileno=syscall("accept4", listener.fileno(), 0, 0, flags))


def send_from(sock, memory, length, flags=0):
    return syscall("sendto", sock.fileno(), memory, length, flags, 0, 0)


def recv_into(sock, memory, length, flags=0):
    return syscall("recvfrom", sock.fileno(), memory, length, flags, 0, 0)


def send(sock, data):
    return send_from(sock, buffer(data), len(data))


def recv(sock, length, flags=0):
    memory = buffer(length)
    count = recv_into(sock, memory, length, flags)
    return memory.raw[:count]


def transfer_messages(name, sock, buffers):
    """sendmmsg or recvmmsg, with one buffer to a message. Returns the messages' lengths."""
    vectors = [buffer(struct.pack("PN", ctypes.addressof(one), len(one))) for one in buffers]
    headers = buffer(
        b"".join(MMSGHDR.pack(0, 0, ctypes.addressof(vector), 1, 0, 0, 0, 0) for vector in vectors)
    )
    count = syscall(name, sock.fileno(), headers, len(buffers), 0, 0)
    return [header[-1] for header in MMSGHDR.iter_unpack(headers.raw)][:count]


def before_a_hole(content):
    """Memory with `content`, of whole pages, followed by a page that can't be touched."""
    pages = mmap.mmap(-1, len(content) + mmap.PAGESIZE)
    pages.write(content)
    memory = (ctypes.c_char * len(content)).from_buffer(pages)
    syscall("mprotect", ctypes.addressof(memory) + len(content), mmap.PAGESIZE, 0)
    return memory
