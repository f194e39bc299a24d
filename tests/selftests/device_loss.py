#!/usr/bin/env python3
"""A device that goes away ends its connections with an error, and later ones stay TCP.

It removes rxe0, so it needs a boot of its own, with `--transport r`.
"""

import errno
import os
import socket
import subprocess

from blocked import Blocked
from harness import errno_of, main, read_exactly, read_to_end
from kernel_log import KernelLog
from outcome import Info, Mode, Reason, assert_declined, connected, info

LINK_LOST = 0x7F050000
PEEK_ALL = socket.MSG_PEEK | socket.MSG_WAITALL


def assert_removal_is_survived(net, mode, remove):
    listener = net.listener()
    (writer, reader), (_, sleeper), (closer, late) = (connected(net, listener) for _ in range(3))
    assert {info(sock) for sock in (reader, sleeper, late)} == {Info(mode)}
    writer.sendall(b"kept")
    closer.sendall(b"whole")
    closer.close()
    assert reader.recv(4, PEEK_ALL) == b"kept" and late.recv(6, PEEK_ALL) == b"whole"
    sleeping = Blocked(sleeper.recv, 1)

    subprocess.check_call(remove)
    # Both ends lose the device, and each also resets the other's TCP connection.
    assert sleeping.errno() in (errno.ECONNABORTED, errno.ECONNRESET)
    assert read_exactly(reader, 4) == b"kept"
    assert errno_of(reader.recv, 1) in (errno.ECONNABORTED, errno.ECONNRESET)
    assert Info(mode, LINK_LOST) in (info(reader), info(writer))
    assert read_to_end(late) == b"whole"
    assert_declined(*connected(net, listener), Reason.NO_DEVICE)


def test_rdma_device_removed(net):
    log = KernelLog()
    assert_removal_is_survived(net, Mode.R, ["rdma", "link", "delete", "rxe0"])
    log.expect("is down: its port or address has gone")


def test_ism_device_removed(net):
    subprocess.check_call(["insmod", f"{os.environ['SMC_TEST_MODULES']}/fake_ism.ko"])
    assert_removal_is_survived(net, Mode.D, ["rmmod", "fake_ism"])


if __name__ == "__main__":
    main(globals())
