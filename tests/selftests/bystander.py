"""A connection in a process of its own, which streams both ways while cases go on beside it."""

import socket
from pathlib import Path

from harness import in_child
from load import Load
from outcome import info

PROGRESS, STOP, DONE = b"p", b"s", b"d"
# On the debug kernel, the shorter pause would give soft-RoCE work for a whole CPU.
PAUSE_SECONDS = 0.4 if Path("/proc/lockdep").exists() else 0.05


def await_progress(load, patience):
    """The harm may be long past, so a failure prints all that the connection still knows."""
    try:
        load.await_progress(patience=patience)
    except (AssertionError, OSError):
        for stream, *jobs in zip(load.streams, load.senders, load.receivers, strict=True):
            ends = [job.exception() if job.done() else "goes on" for job in jobs]
            print(f"# {info(stream.sock)}; {stream.sent} sent, {stream.received} received; {ends}")
        raise


class Bystander:
    """Any process that is forked later can ask after it."""

    def __init__(self, net, patience):
        self.line, theirs = socket.socketpair()

        def serve():
            self.line.close()
            with net.listener() as listener:
                ends = net.pair(listener)
            load = Load(ends, pause=PAUSE_SECONDS)
            theirs.send(DONE)
            while (request := theirs.recv(1)) == PROGRESS:
                await_progress(load, patience)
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
