#!/usr/bin/env python3
"""SMC-D on a device that can't map the peer's buffer: all of like_tcp.py, and move_data's count.

It removes the DIBS loopback device, so it needs a boot of its own.
"""

from pathlib import Path

import like_tcp
from lib.cases import needs
from lib.dibs import use_only_ism
from lib.harness import main
from lib.streams import exchange
from lib.transport import assert_carried_by


def counter(name):
    return int(Path("/sys/module/fake_ism/parameters", name).read_text())


def test_move_data_carries_every_byte(net):
    length = 2_000_003
    ends = [*net.pair(), *net.pair()]
    moved, refused = counter("moved_bytes"), counter("refused_moves")
    exchange(ends, length)
    assert counter("moved_bytes") - moved >= len(ends) * length
    assert counter("refused_moves") == refused
    for sock in ends:
        assert_carried_by(sock, "d")


if __name__ == "__main__":
    main(globals(), *like_tcp.SUBJECTS, needs=needs(transport="dibs"), setup=use_only_ism)
