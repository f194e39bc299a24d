"""Scenarios for like_c.py: the values that the sysctls have and take."""

import os

from lib.sockets import errno_of
from lib.sysctls import DIRECTORY, changed, new_namespace, read, write

NOBODY = 65534
TRIALS = {
    "autocorking_size": [0, 1, 2**32 - 1, 2**32, -1],
    "limit_smc_hs": [1, 0, 2],
    "rmem": [16383, 16384, 2**30 - 1, 2**30],
    "wmem": [16383, 16384, 2**30 - 1, 2**30],
    "smcr_buf_type": [1, 2, 3, 0],
    "smcr_max_conns_per_lgr": [15, 16, 255, 256],
    "smcr_max_links_per_lgr": [0, 1, 2, 3],
    "smcr_max_recv_wr": [1, 2, 2048, 2049],
    "smcr_max_send_wr": [1, 2, 2048, 2049],
    "smcr_testlink_time": [0, 1, 86400, 2**31 - 1],
}
OURS = {"adopt_ports", "ece_mask", "exclude_peers", "exclude_ports", "max_memory", "used_memory"}
OURS |= {"smcr_queue_pairs", "smcr_traffic_class"}
OTHER_DEFAULTS = {"smcr_max_recv_wr", "smcr_max_send_wr", "smcr_testlink_time"}


def test_sysctl_files_and_defaults(_):
    files = sorted(file for file in DIRECTORY.iterdir() if file.name not in OURS)
    yield [(file.name, file.stat().st_mode) for file in files]
    yield {name: read(name) for name in TRIALS if name not in OTHER_DEFAULTS}


def test_sysctl_ranges(_):
    with new_namespace():
        for name, values in TRIALS.items():
            write(name, values[1])
            for value in [*values, "text"]:
                yield name, value, errno_of(write, name, value), read(name)


def test_sysctl_values_are_a_namespaces_own(_):
    with changed(rmem=100_000):
        with new_namespace():
            yield read("rmem")
            write("rmem", 200_000)
        yield read("rmem")
    os.setuid(NOBODY)
    yield errno_of(write, "rmem", 100_000), read("rmem")
