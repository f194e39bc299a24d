"""The rule for every fault: a stream arrives whole or ends in an error, and nothing hangs."""

import errno
from typing import NamedTuple

from lib.torture import TIMEOUT
from lib.traffic import LARGEST, PATTERN, PERIOD

# What a writer gets when the socket's error has gone to another call.
SECONDARY_ERRORS = {0, errno.EPIPE, errno.ENOTCONN}


class Received(NamedTuple):
    length: int
    error: int

    def assert_accounts_for(self, sent):
        assert self.error or self.length >= sent, f"a clean end after {self.length} of {sent} bytes"


def stream_bytes(at, length):
    """Returns a part of the one endless stream that `read_checked` expects."""
    return PATTERN[at % PERIOD :][: min(length, LARGEST)]


def read_checked(sock):
    sock.settimeout(TIMEOUT)
    length = 0
    try:
        while data := sock.recv(LARGEST):
            assert PATTERN.startswith(data, length % PERIOD), f"wrong bytes after {length}"
            length += len(data)
    except OSError as error:
        assert error.errno, f"a reader hangs after {length} bytes"
        return Received(length, error.errno)
    return Received(length, 0)


def stop_and_check(load):
    """Stops a load whose connections' ends are side by side. Returns how many ends had an error.

    As on TCP, a reset is reported to one call. If that was the writer's, the program has been told.
    """
    load.stopping.set()
    errors = load.errors(TIMEOUT)
    for n, (writer, reader) in enumerate(errors):
        result = Received(
            load.streams[n].received, reader or (writer not in SECONDARY_ERRORS and writer)
        )
        sent = load.streams[n ^ 1].sent
        result.assert_accounts_for(sent)
        if not reader and result.length < sent:
            print(f"# {errno.errorcode[writer]} went to the writer alone", flush=True)
    for stream in load.streams:
        stream.sock.close()
    return sum(map(any, errors))
