#!/usr/bin/env python3
"""SMC-R on soft-RoCE that poses as another adapter."""

import os
import subprocess
from pathlib import Path

from lib.cases import BUILT, needs
from lib.harness import in_child, main
from lib.streams import exchange
from lib.transport import assert_carried_by
from lib.utils import eventually

COUNTERS = Path("/sys/module/pose_as_bnxt/parameters")


def reload_around(*command):
    eventually(Path("/sys/module/smc_rs/refcnt").read_text, "0\n")
    for step in (["rmmod", "smc_rs"], command, ["smc-load"]):
        subprocess.check_call(step)


def test_driver_that_spoils_inline_sends_is_given_none(net):
    def stream():
        ends = [*net.pair(), *net.pair()]
        for length in (1, 200, 100_003):
            exchange(ends, length)
        for end in ends:
            assert_carried_by(end, "r")

    reload_around("insmod", f"{os.environ['SMC_TEST_MODULES']}/pose_as_bnxt.ko")
    try:
        assert os.waitpid(in_child(stream), 0)[1] == 0
        assert int((COUNTERS / "inlined").read_text()) == 0
        assert int((COUNTERS / "mapped").read_text()) > 0
    finally:
        reload_around("rmmod", "pose_as_bnxt")


if __name__ == "__main__":
    main(globals(), needs=needs(transport="r", kernel=BUILT))
