#!/usr/bin/env python3
"""With SO_BUSY_POLL a reader spins instead of sleeping. It needs two CPUs."""

import errno
import os
import resource
import signal
import socket
import time

from lib.cases import needs, other_than
from lib.harness import in_child, main
from lib.sockets import errno_of

SO_BUSY_POLL = 46


def spinning_pair(net, seconds):
    client, server = net.pair()
    server.setsockopt(socket.SOL_SOCKET, SO_BUSY_POLL, int(seconds * 1e6))
    return client, server


def sleeps_for_a_late_byte(client, server):
    out, into = os.pipe()

    def write():
        os.sched_setaffinity(0, {1})
        # The reader's move to its CPU could otherwise outlast the delay.
        os.read(out, 1)
        time.sleep(0.2)
        client.sendall(b"x")

    writer = in_child(write)
    # A spinner yields to any task that wants its CPU.
    os.sched_setaffinity(0, {0})
    os.sched_setaffinity(writer, {1})
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    os.write(into, b".")
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    assert server.recv(1) == b"x"
    sleeps = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    assert os.waitpid(writer, 0)[1] == 0
    return sleeps


def test_a_reader_spins_until_its_byte_comes(net):
    assert sleeps_for_a_late_byte(*spinning_pair(net, 10)) == 0


def test_a_reader_sleeps_once_its_time_is_up(net):
    assert sleeps_for_a_late_byte(*spinning_pair(net, 0.00005)) != 0


def test_a_nonblocking_reader_does_not_spin(net):
    _client, server = spinning_pair(net, 1000)
    assert errno_of(server.recv, 1, socket.MSG_DONTWAIT) == errno.EAGAIN


def test_a_signal_ends_the_spin(net):
    def interrupt(*_):
        raise OSError(errno.ECANCELED, "the handler has run")

    _client, server = spinning_pair(net, 1000)
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    assert errno_of(server.recv, 1) == errno.ECANCELED


if __name__ == "__main__":
    main(globals(), needs=needs(feature=other_than("icount")))
