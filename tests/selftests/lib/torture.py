"""What the programs of `make torture` share: a seed, a size, a background stream and a leak check.

$SEED decides every random choice. With $FULL_SIZE each case does all its rounds; otherwise it does
as few as `make test` has time for.
"""

import os
import random
from functools import partial
from pathlib import Path

from lib import harness, ktap, resource_counts
from lib.background_stream import BackgroundStream
from lib.kernel_log import print_last_lines
from lib.sockets import Net

SEED = int(os.environ.get("SEED", "1"))
IS_FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
ON_LOCAL_DEVICE = os.environ["SMC_TRANSPORT"] == "d"
# A wait of this many seconds counts as a hang.
TIMEOUT = 60
# After this many seconds, 10 by default, the kernel reports an interface that is still held.
UNREGISTER_TIMEOUT = Path("/proc/sys/net/core/netdev_unregister_timeout_secs")


def size(short, full):
    return full if IS_FULL_SIZE else short


def seeded_rng(*purpose):
    """Each purpose has its own generator, so a case can be repeated without those before it."""
    return random.Random(repr((SEED, *purpose)))


def passes(case, net, seconds=harness.CASE_SECONDS):
    """Runs a case with a limit of at least `seconds`. A failure prints the module's last lines."""

    def run_case(net):
        try:
            case(net)
        except BaseException:
            print_last_lines()
            raise

    return harness.passes(run_case, net, max(seconds, size(300, 7200)))


def run_each(plan):
    """The `run` for a program that reloads the module, and so can have no background stream."""
    ktap.comment(f"SEED={SEED}")
    return (passes(entry.case, entry.net) for entry in plan)


class Monitor:
    """Keeps a background stream going beside the cases, and counts resources before and after."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.counts = self.stream = None

    def run_each(self, plan):
        ktap.comment(f"SEED={SEED}")
        # Emulated and under KASAN, the RDMA core holds a deleted namespace's interfaces for 8 to
        # 12 s, of which all its clients together take less than one.
        UNREGISTER_TIMEOUT.write_text(str(TIMEOUT))
        self.counts = resource_counts.snapshot()
        self.stream = BackgroundStream(Net("af_smc", os.environ["SMC_HOST"]), TIMEOUT)
        self.counts |= resource_counts.groups()
        return (passes(partial(self.run_case, it.case), it.net, self.seconds) for it in plan)

    def run_case(self, case, net):
        case(net)
        if case.function != self.finish:
            self.stream.assert_makes_progress()

    def finish(self, _):
        self.stream.assert_ends_whole()
        resource_counts.await_return_to(self.counts)


def main(namespace, *, seconds=harness.CASE_SECONDS, **options):
    """Calls `harness.main`, with a background stream that must outlast each case.

    A last case checks that stream's end, and that the cases have left nothing behind.
    """
    monitor = Monitor(seconds)
    last = {"test_background_stream_lost_nothing_and_all_is_given_back": monitor.finish}
    harness.main(namespace, last, run=monitor.run_each, **options)
