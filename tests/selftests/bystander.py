"""A connection in a process of its own, which streams both ways while cases go on beside it."""

import socket
from pathlib import Path

from harness import in_child
from kernel_log import print_last_lines
from load import Load
from outcome import info

PROGRESS, STOP, DONE = b"p", b"s", b"d"
# On the debug kernel, the shorter pause would give soft-RoCE work for a whole CPU.
PAUSE_SECONDS = 0.4 if Path("/proc/lockdep").exists() else 0.05


def report_harm_at_once(load):
    """By the end of a case, the kernel's log may have lost the cause."""

    def report(job):
        if job.exception():
            print(f"# the bystander got {job.exception()!r}")
            print(f"# {[info(stream.sock) for stream in load.streams]}")
            print_last_lines()

    for job in load.senders + load.receivers:
        job.add_done_callback(report)


class Bystander:
    """Any process that is forked later can ask after it."""

    def __init__(self, net, patience):
        self.line, theirs = socket.socketpair()

        def serve():
            self.line.close()
            with net.listener() as listener:
                ends = net.pair(listener)
            load = Load(ends, pause=PAUSE_SECONDS)
            report_harm_at_once(load)
            theirs.send(DONE)
            while (request := theirs.recv(1)) == PROGRESS:
                load.await_progress(patience=patience)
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
        assert self.line.recv(1) == DONE, "the bystander's stream has suffered"

    def assert_goes_on(self):
        self.line.send(PROGRESS)
        self.await_answer()

    def assert_ends_whole(self):
        self.line.send(STOP)
        self.await_answer()
