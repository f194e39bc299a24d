"""A connection in a process of its own, which streams both ways while cases go on beside it."""

import socket
from pathlib import Path

from lib.harness import in_child
from lib.kernel_log import print_last_lines
from lib.smc_info import info
from lib.traffic import Load

PROGRESS, STOP, DONE = b"p", b"s", b"d"
# On the debug kernel, the shorter pause would give soft-RoCE work for a whole CPU.
PAUSE_SECONDS = 0.4 if Path("/proc/lockdep").exists() else 0.05


def report_errors_at_once(load):
    """Prints the cause of a stream's error at once, since the kernel's log may lose it later."""

    def report(job):
        if job.exception():
            print(f"# the background stream got {job.exception()!r}")
            print(f"# {[info(stream.sock) for stream in load.streams]}")
            print_last_lines()

    for job in load.senders + load.receivers:
        job.add_done_callback(report)


class BackgroundStream:
    """The stream's process, which any process that is forked later can query."""

    def __init__(self, net, timeout):
        self.control, theirs = socket.socketpair()

        def serve():
            self.control.close()
            with net.listener() as listener:
                ends = net.pair(listener)
            load = Load(ends, pause=PAUSE_SECONDS)
            report_errors_at_once(load)
            theirs.send(DONE)
            while (request := theirs.recv(1)) == PROGRESS:
                load.await_progress(timeout=timeout)
                theirs.send(DONE)
            sent, received = load.stop()
            assert sent == received[::-1], (sent, received)
            net.check_client(ends[0])
            for end in ends:
                end.close()
            if request == STOP:
                theirs.send(DONE)

        in_child(serve)
        theirs.close()
        self.await_answer()

    def await_answer(self):
        assert self.control.recv(1) == DONE, "the background stream has failed"

    def assert_makes_progress(self):
        self.control.send(PROGRESS)
        self.await_answer()

    def assert_ends_whole(self):
        self.control.send(STOP)
        self.await_answer()
