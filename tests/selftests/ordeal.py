"""What the programs of `make torture` share: a seed, a size, a bystander and a final count.

$SEED decides every random choice. With $FULL_SIZE each case does all its rounds; otherwise it does
as few as `make test` has time for.
"""

import os
import random
from pathlib import Path

import census
import harness
from bystander import Bystander
from general_family import OVER_RDMA
from kernel_log import print_last_lines

SEED = int(os.environ.get("SEED", "1"))
IS_FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
ON_LOCAL_DEVICE = os.environ["SMC_TRANSPORT"] == "d"
# What hasn't happened by then counts as a hang.
PATIENCE = 60
# After this many seconds, 10 by default, the kernel reports an interface that is still held.
UNREGISTER_TIMEOUT = Path("/proc/sys/net/core/netdev_unregister_timeout_secs")


def size(short, full):
    return full if IS_FULL_SIZE else short


def chance(*purpose):
    """Each purpose has its own numbers, so a case repeats without those before it."""
    return random.Random(repr((SEED, *purpose)))


def cases_of(namespace):
    """Those named `test_roce_...` apply only to SMC-R, and `test_ism_...` only to SMC-D."""
    foreign = "test_ism_" if OVER_RDMA else "test_roce_"
    return {
        name: case
        for name, case in namespace.items()
        if name.startswith("test_") and not name.startswith(foreign)
    }


def explained(case):
    def run_case(net):
        try:
            case(net)
        except BaseException:
            print_last_lines()
            raise

    return run_case


def run(cases):
    print(f"# SEED={SEED}", flush=True)
    harness.CASE_SECONDS = max(harness.CASE_SECONDS, size(300, 7200))
    harness.main({name: explained(case) for name, case in cases.items()})


def main(namespace):
    """A bystander's stream must outlast each case, and in the end nothing may be left of them."""
    # Emulated and under KASAN, the RDMA core holds a deleted namespace's interfaces for 8 to 12 s,
    # of which all its clients together take less than one.
    UNREGISTER_TIMEOUT.write_text(str(PATIENCE))
    start = census.take()
    bystander = Bystander(harness.Net("af_smc", os.environ["SMC_HOST"]), PATIENCE)
    start |= census.groups()

    def watched(case):
        def run_case(net):
            case(net)
            bystander.assert_goes_on()

        return run_case

    def last(_):
        bystander.assert_ends_whole()
        census.await_return_to(start)

    cases = {name: watched(case) for name, case in cases_of(namespace).items()}
    run(cases | {"test_bystander_lost_nothing_and_all_is_given_back": last})
