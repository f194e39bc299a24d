"""The messages with which a mock peer returns a connection to TCP."""

import struct

from lib.mock_peer import SMCR
from lib.sockets import read_exactly

RETURNING = 0x0200
MARKER, MARKER_TYPE = struct.Struct("!4sBHBQ4s"), 0x52
RESUME, ABANDON = 1, 2


def marker(offset, kind=RESUME):
    return MARKER.pack(SMCR, MARKER_TYPE, MARKER.size, kind, offset, SMCR)


def receive_marker(mock):
    """Reads the module's marker, and returns the offset from which its stream goes on."""
    found = read_exactly(mock, MARKER.size)
    offset = MARKER.unpack(found)[4]
    assert found == marker(offset), found.hex()
    return offset
