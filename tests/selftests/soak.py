#!/usr/bin/env python3
"""The cases of faults.py, several at once and each time with another seed, for $SOAK_SECONDS.

A failure prints its case's seed. `SEED=N faults.py NAME` repeats that case alone.
"""

import itertools
import os
import time
from collections import Counter

import faults
import harness
import ordeal

SECONDS = int(os.environ.get("SOAK_SECONDS", "30"))
LANES = 3
CASES = ordeal.cases_of(vars(faults))


def run_lane(net, lane, deadline):
    rng, done = ordeal.chance("lane", lane), Counter()
    rounds = (rng.sample(sorted(CASES), len(CASES)) for _ in itertools.count())
    # Many short cases mix better than a few long ones.
    ordeal.IS_FULL_SIZE, harness.CASE_SECONDS = False, 900
    for name in itertools.chain.from_iterable(rounds):
        ordeal.SEED = rng.getrandbits(31)
        assert harness.passes(ordeal.explained(CASES[name]), net), (
            f"SEED={ordeal.SEED} faults.py {name}"
        )
        done[name] += 1
        if time.monotonic() > deadline:
            break
    print(f"# lane {lane}: {done.total()} cases of {len(done)} kinds", flush=True)


def test_soak(net):
    deadline = time.monotonic() + SECONDS
    lanes = [harness.in_child(lambda n=n: run_lane(net, n, deadline)) for n in range(LANES)]
    assert not any([os.waitpid(lane, 0)[1] for lane in lanes])


if __name__ == "__main__":
    harness.CASE_SECONDS = SECONDS + 1000
    ordeal.main(globals())
