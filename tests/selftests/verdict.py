"""The rule for every fault: a stream arrives whole or ends in an error, and nothing hangs."""

import errno
from typing import NamedTuple

from load import LARGEST, PATTERN, PERIOD
from ordeal import PATIENCE

# What a writer gets when the socket's error has gone to another call.
LEFTOVERS = {0, errno.EPIPE, errno.ENOTCONN}


class Heard(NamedTuple):
    length: int
    error: int

    def assert_accounts_for(self, sent):
        assert self.error or self.length >= sent, f"a clean end after {self.length} of {sent} bytes"


def words(at, length):
    """Part of the one endless stream, which `hear_out` checks."""
    return PATTERN[at % PERIOD :][: min(length, LARGEST)]


def hear_out(sock):
    sock.settimeout(PATIENCE)
    length = 0
    try:
        while data := sock.recv(LARGEST):
            assert PATTERN.startswith(data, length % PERIOD), f"wrong bytes after {length}"
            length += len(data)
    except OSError as error:
        assert error.errno, f"a reader hangs after {length} bytes"
        return Heard(length, error.errno)
    return Heard(length, 0)


def judge(load):
    """Stops a load whose connections' ends are side by side. Returns how many ends had an error.

    As on TCP, a reset is reported to one call. If that was the writer's, the program has been told.
    """
    load.stopping.set()
    errors = load.errors(PATIENCE)
    for n, (writer, reader) in enumerate(errors):
        heard = Heard(load.streams[n].received, reader or (writer not in LEFTOVERS and writer))
        sent = load.streams[n ^ 1].sent
        heard.assert_accounts_for(sent)
        if not reader and heard.length < sent:
            print(f"# {errno.errorcode[writer]} went to the writer alone", flush=True)
    for stream in load.streams:
        stream.sock.close()
    return sum(map(any, errors))
