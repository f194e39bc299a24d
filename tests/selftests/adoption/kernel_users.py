#!/usr/bin/env python3
"""The kernel's own users take a program's socket as they take TCP's."""

import errno
import fcntl
import os
import socket
import struct
import tempfile
from contextlib import contextmanager
from pathlib import Path

from lib import bpf
from lib.cases import STOCK, needs
from lib.harness import main
from lib.smc_info import Mode, info
from lib.sockets import read_exactly
from lib.testbed import LOOPBACK, Namespace, connected, fallen_back, listening, sh
from lib.transport import SOL_SMC

SMC_RS_ADOPT = 257
AF_KCM, SIOCKCMATTACH = 41, 0x89E0
MESSAGE = b"sixteen bytes..."
LAST_FRAGMENT, RPC_VERSION, NFS_PROGRAM, NFS_VERSION = 1 << 31, 2, 100003, 4


@contextmanager
def nfsd_on(listener):
    """Starts nfsd as rpc.nfsd does. It serves only version 4, which needs no port mapper."""
    files = Path(tempfile.mkdtemp())
    sh(f"mount -t nfsd none {files}")
    try:
        (files / "versions").write_text("-3 +4\n")
        (files / "portlist").write_text(f"{listener.fileno()}\n")
        listener.close()
        (files / "threads").write_text("1\n")
        yield
    finally:
        (files / "threads").write_text("0\n")
        sh(f"umount {files}")


def assert_nfsd_serves():
    with nfsd_on(listening()):
        for xid in range(1, 4):
            with socket.create_connection(LOOPBACK) as client:
                call = xid, 0, RPC_VERSION, NFS_PROGRAM, NFS_VERSION
                client.sendall(struct.pack("!6I20x", LAST_FRAGMENT | 40, *call))
                accepted = struct.pack("!3I16x", LAST_FRAGMENT | 24, xid, 1)
                assert read_exactly(client, len(accepted)) == accepted


def test_nfsd_on_an_enabled_port(net):
    with Namespace(net):
        assert_nfsd_serves()


def test_nfsd_on_another_port(net):
    with Namespace(net, "6379"):
        assert_nfsd_serves()


def test_nfsd_under_run(net):
    with Namespace(net, ""):
        if net.stack != "tcp":
            net.new().setsockopt(SOL_SMC, SMC_RS_ADOPT, 1)
        assert_nfsd_serves()


def multiplexed(sock):
    """Like iSCSI, KCM takes over the sock's `sk_user_data` and its callbacks."""
    multiplexor = socket.socket(AF_KCM, socket.SOCK_DGRAM)
    framing = bpf.load(bpf.SOCKET_FILTER, bpf.move(0, len(MESSAGE)) + bpf.EXIT)
    fcntl.ioctl(multiplexor, SIOCKCMATTACH, struct.pack("ii", sock.fileno(), framing))
    return multiplexor


def assert_passes_messages(multiplexor, peer):
    peer.sendall(2 * MESSAGE)
    assert [os.read(multiplexor.fileno(), 100) for _ in range(2)] == [MESSAGE, MESSAGE]
    multiplexor.send(MESSAGE)
    assert read_exactly(peer, len(MESSAGE)) == MESSAGE


def test_kcm_on_either_end_after_a_fallback(net):
    with Namespace(net):
        listener = listening()
        for order in (1, -1):
            sock, peer = fallen_back(socket.socket(), listener)[::order]
            with multiplexed(sock) as multiplexor:
                assert_passes_messages(multiplexor, peer)
                assert net.stack == "tcp" or (info(sock).mode == Mode.TCP and info(sock).reason)


def test_kcm_outlives_the_program_s_descriptor(net):
    with Namespace(net):
        sock, peer = fallen_back(socket.socket(), listening())
        multiplexor = multiplexed(sock)
    sock.close()
    assert_passes_messages(multiplexor, peer)
    multiplexor.close()
    assert peer.recv(1) == b""


def test_kcm_on_a_live_stream_works_or_is_refused(net):
    with Namespace(net):
        sock, peer = connected(net, socket.socket(), listening())
        try:
            multiplexor = multiplexed(sock)
        except OSError as error:
            assert net.stack != "tcp" and error.errno in (errno.EALREADY, errno.EOPNOTSUPP)
            net.prove(sock, peer)
        else:
            assert_passes_messages(multiplexor, peer)


if __name__ == "__main__":
    main(globals(), needs=needs(kernel=STOCK), setup=lambda: sh("modprobe -a nfsd kcm"))
