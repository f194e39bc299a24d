#!/usr/bin/env python3
"""The cases of faults.py, several at once and each time with another seed, for $SOAK_SECONDS.

A failure prints its case's seed. `SEED=N faults.py NAME` repeats that case alone.
"""

import itertools
import os
import time
from collections import Counter

import faults
from lib import harness, torture
from lib.cases import collect

SECONDS = int(os.environ.get("SOAK_SECONDS", "30"))
LANES = 3


def run_lane(net, lane, deadline):
    cases = {it.name: it for it in collect([vars(faults)]) if not it.needs.unmet(net.stack)}
    rng, done = torture.seeded_rng("lane", lane), Counter()
    rounds = (rng.sample(sorted(cases), len(cases)) for _ in itertools.count())
    # Many short cases mix better than a few long ones.
    torture.IS_FULL_SIZE = False
    for name in itertools.chain.from_iterable(rounds):
        torture.SEED = rng.getrandbits(31)
        assert torture.passes(cases[name], net, 900), f"SEED={torture.SEED} faults.py test_{name}"
        done[name] += 1
        if time.monotonic() > deadline:
            break
    print(f"# lane {lane}: {done.total()} cases of {len(done)} kinds", flush=True)


def test_soak(net):
    deadline = time.monotonic() + SECONDS
    lanes = [harness.in_child(lambda n=n: run_lane(net, n, deadline)) for n in range(LANES)]
    assert not any([os.waitpid(lane, 0)[1] for lane in lanes])


if __name__ == "__main__":
    torture.main(globals(), seconds=SECONDS + 1000)
