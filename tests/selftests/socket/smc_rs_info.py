#!/usr/bin/env python3
"""The SMC_RS_INFO socket option."""

import ctypes
import errno
import os
import socket
import struct
import subprocess

from lib.harness import main
from lib.smc_info import (
    ELASTIC_RINGS,
    LARGE_RINGS,
    RETURN,
    Info,
    Mode,
    Reason,
    connected,
    extensions,
    info,
)
from lib.sockets import errno_of
from lib.sysctls import changed, new_namespace, read, write
from lib.transport import SMC_RS_INFO, SOL_SMC
from lib.utils import eventually, module_uses

MODE = Mode.R if os.environ["SMC_TRANSPORT"] == "r" else Mode.D
INFO = struct.Struct("=5I")
VENDOR_ID, KEY_NOTICES, URGENT_ECHO, BUNDLES = 0x025253, 1, 2, 4
FOR_RDMA = KEY_NOTICES | BUNDLES | ELASTIC_RINGS | LARGE_RINGS
EXTENSIONS = URGENT_ECHO | RETURN | (FOR_RDMA if MODE == Mode.R else 0)
UNTOUCHED = b"\xa5"
ROOM = 64
libc = ctypes.CDLL(None, use_errno=True)


def get(sock, length, buffer):
    """Returns the errno, and the length that the kernel wrote back."""
    length = ctypes.c_int(length)
    failed = libc.getsockopt(sock.fileno(), SOL_SMC, SMC_RS_INFO, buffer, ctypes.byref(length))
    return ctypes.get_errno() if failed else 0, length.value


def reload_module():
    # On SMC-R a closed socket holds the module until its last bytes are acknowledged.
    eventually(module_uses, 0)
    subprocess.check_call("rmmod smc_rs && smc-load", shell=True)


def agreed_at_first_contact(net, mask):
    """Extensions hold for a link group, and only a new module has none."""
    reload_module()
    with changed(ece_mask=mask), net.listener() as listener:
        ends = [*net.pair(listener), *net.pair(listener)]
    found = {extensions(end) for end in ends}
    for end in ends:
        end.close()
    return found


def test_both_ends_name_their_transport(net):
    assert [info(end) for end in net.pair()] == [Info(MODE)] * 2


def test_both_ends_report_every_extension_by_default(net):
    assert read("ece_mask") == 0xFFFF
    assert [extensions(end) for end in net.pair()] == [(VENDOR_ID, EXTENSIONS)] * 2


def test_mask_takes_any_32_bits(_):
    with new_namespace():
        write("ece_mask", 0xFFFF_FFFF)
        assert read("ece_mask") == 0xFFFF_FFFF
        assert errno_of(write, "ece_mask", 1 << 32) == errno.EINVAL
    assert read("ece_mask") == 0xFFFF


def test_mask_limits_the_extensions(net):
    try:
        for mask in (0, 0xFFFF_0000 | KEY_NOTICES, URGENT_ECHO, RETURN):
            left = mask & EXTENSIONS
            found = agreed_at_first_contact(net, mask)
            assert found == {(VENDOR_ID if left else 0, left)}, (mask, found)
    finally:
        reload_module()


def test_socket_that_has_not_negotiated_is_tcp_for_no_reason(net):
    assert [info(sock) for sock in (net.new(), net.listener())] == [Info(Mode.TCP)] * 2


def test_any_length_gets_a_prefix_and_nothing_more(net):
    _, server = connected(net, client=socket.socket())
    whole = INFO.pack(Mode.TCP, Reason.PEER_NOT_SMC, 0, 0, 0)
    for length in [*range(INFO.size + 2), ROOM]:
        buffer = ctypes.create_string_buffer(UNTOUCHED * ROOM, ROOM)
        assert get(server, length, buffer) == (0, min(length, INFO.size)), length
        assert buffer.raw == whole[:length].ljust(ROOM, UNTOUCHED), length


def test_bad_arguments_are_refused(net):
    sock = net.new()
    assert get(sock, -1, ctypes.create_string_buffer(ROOM))[0] == errno.EINVAL
    assert get(sock, INFO.size, None)[0] == errno.EFAULT
    assert errno_of(sock.getsockopt, SOL_SMC, SMC_RS_INFO + 1000, INFO.size) != 0
    assert errno_of(sock.setsockopt, SOL_SMC, SMC_RS_INFO, bytes(INFO.size)) != 0


if __name__ == "__main__":
    main(globals())
