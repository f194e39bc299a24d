#!/usr/bin/env python3
"""A guest sets up its PCI devices on one CPU, and then gives its tests all of them."""

import os
import re
import subprocess

from lib.harness import main


def test_no_second_cpu_runs_while_devices_are_mapped(_net):
    log = subprocess.check_output(["dmesg"], text=True)
    assert re.findall(r"smp: Brought up .* (\d+) CPUs?$", log, re.MULTILINE) == ["1"]


def test_every_cpu_is_ours(_net):
    assert len(os.sched_getaffinity(0)) == os.sysconf("SC_NPROCESSORS_CONF") > 1


if __name__ == "__main__":
    main(globals())
