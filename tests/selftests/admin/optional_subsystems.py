#!/usr/bin/env python3
"""A kernel without DIBS or InfiniBand loses only that transport, and the doctor says so.

A stock kernel has no DIBS. The run's extra `without_infiniband` is the module as built for a kernel
without InfiniBand.
"""

import os
import subprocess
from pathlib import Path

from lib.cases import STOCK, needs
from lib.harness import main
from lib.smcctl import doctor
from lib.streams import exchange


def kernel_notes():
    findings = doctor()
    assert all(one["verdict"] != "problem" for one in findings), findings
    return [one["text"] for one in findings if (one["check"], one["verdict"]) == ("kernel", "note")]


def test_without_dibs(net):
    (note,) = kernel_notes()
    assert "no DIBS" in note
    exchange(net.pair(), 200_003)


def test_without_infiniband(net):
    subprocess.check_call(["rmmod", "smc_rs", "ib_core"])
    subprocess.check_call(["insmod", Path(os.environ["SMC_WITHOUT_INFINIBAND"], "smc_rs.ko")])
    assert "no InfiniBand" in kernel_notes()[1]
    assert not any("rdma link add" in (one["fix"] or "") for one in doctor())
    with net.listener() as listener:
        client, server = net.pair(listener)
    with client, server:
        exchange([client, server], 200_003)
    subprocess.check_call(["rmmod", "smc_rs"])


if __name__ == "__main__":
    main(globals(), needs=needs(kernel=STOCK))
