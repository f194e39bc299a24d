#!/usr/bin/env python3
"""The connections of a device that goes away return to TCP, or else end with an error.

Later ones stay TCP. It removes rxe0, so it needs a boot of its own.
"""

import errno
import os
import socket
import subprocess
from pathlib import Path

from lib import sysctls
from lib.blocking_calls import Blocked
from lib.cases import BUILT, needs, variants
from lib.harness import main
from lib.kernel_log import KernelLog
from lib.links import rdma
from lib.smc_info import (
    NO_RETURN,
    Info,
    Mode,
    Reason,
    assert_declined,
    assert_returned,
    assert_works_over_tcp,
    connected,
    info,
)
from lib.sockets import errno_of, read_exactly, read_to_end

LINK_LOST = 0x7F050000
PEEK_ALL = socket.MSG_PEEK | socket.MSG_WAITALL
MASKS = {"with_return": (0xFFFF,), "without_return": (NO_RETURN,)}


def assert_removal_is_survived(net, mode, remove, ece_mask):
    with sysctls.changed(ece_mask=ece_mask):
        listener = net.listener()
        pairs = [connected(net, listener) for _ in range(3)]
    (writer, reader), (waker, sleeper), (closer, late) = pairs
    assert {info(sock) for sock in (reader, sleeper, late)} == {Info(mode)}
    writer.sendall(b"kept")
    closer.sendall(b"whole")
    closer.close()
    assert reader.recv(4, PEEK_ALL) == b"kept" and late.recv(6, PEEK_ALL) == b"whole"
    sleeping = Blocked(sleeper.recv, 1)

    subprocess.check_call(remove)
    if ece_mask == NO_RETURN:
        # Both ends lose the device, and each also resets the other's TCP connection.
        assert sleeping.errno() in (errno.ECONNABORTED, errno.ECONNRESET)
        assert read_exactly(reader, 4) == b"kept"
        assert errno_of(reader.recv, 1) in (errno.ECONNABORTED, errno.ECONNRESET)
        assert Info(mode, LINK_LOST) in (info(reader), info(writer))
    else:
        for sock in (writer, reader, waker, sleeper):
            assert_returned(sock, Reason.RETURN_LINK_LOST, Reason.RETURN_BY_PEER)
        assert Reason.RETURN_LINK_LOST in (info(reader).reason, info(writer).reason)
        waker.sendall(b"!")
        assert sleeping.result() == b"!"
        assert read_exactly(reader, 4) == b"kept"
        assert_works_over_tcp(writer, reader)
    assert read_to_end(late) == b"whole"
    assert_declined(*connected(net, listener), Reason.NO_DEVICE)


@variants(MASKS)
def test_rdma_device_removed(net, ece_mask):
    if not Path("/sys/class/infiniband/rxe0").exists():
        rdma("link", "add", "rxe0", "type", "rxe", "netdev", "lo")
    log = KernelLog()
    assert_removal_is_survived(net, Mode.R, ["rdma", "link", "delete", "rxe0"], ece_mask)
    log.expect("is down: its port or address has gone")


@variants(MASKS)
def test_ism_device_removed(net, ece_mask):
    subprocess.check_call(["insmod", f"{os.environ['SMC_TEST_MODULES']}/fake_ism.ko"])
    assert_removal_is_survived(net, Mode.D, ["rmmod", "fake_ism"], ece_mask)


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r", kernel=BUILT))
