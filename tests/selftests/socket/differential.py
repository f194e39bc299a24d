#!/usr/bin/env python3
"""Seeded random socket calls on a TCP pair and a pair under test, which must never differ.

Compares each call's bytes and errno and then, once both pairs have settled, their readiness, wake-
ups, states and queues. A failure prints its seed, and the shortest sequence found that still fails.
With --return, the pair under test returns to TCP at a random step of each sequence.
"""

import argparse
from collections import Counter

from lib.harness import (
    OPTIONS,
    main,
    run_each_without_limit,
)
from lib.ktap import comment
from lib.lockstep import Lockstep, Pair
from lib.random_calls import sequence, with_return
from lib.sockets import Net

# Every failing trial waits this long, and the result is confirmed with the full timeout.
SHRINKING_TIMEOUT = 0.5


class Comparison:
    def __init__(self, net, timeout):
        self.timeout, self.proofs = timeout, Counter()
        self.listeners = [(one, one.listener()) for one in (Net("tcp", net.host), net)]

    def connect(self):
        return [Pair(net, listener) for net, listener in self.listeners]

    def failure(self, steps, timeout):
        """Returns None, or the steps up to the first difference and their trace."""
        lockstep = Lockstep(self.connect, timeout)
        index = lockstep.run(steps)
        self.proofs += lockstep.proofs
        return None if index is None else (steps[: index + 1], lockstep.trace)

    def shrunk(self, steps):
        """Leaves out ever smaller runs of steps, until no single step can go."""
        size = len(steps) // 2
        while size:
            start, length = 0, len(steps)
            while start < len(steps):
                shorter = steps[:start] + steps[start + size :]
                if failure := self.failure(shorter, SHRINKING_TIMEOUT):
                    steps = failure[0]
                else:
                    start += size
            size = min(size if len(steps) < length else size // 2, len(steps) // 2)
        return steps

    def agrees(self, seed, length):
        steps = sequence(seed, length)
        failure = self.failure(with_return(steps, seed) if OPTIONS.returns else steps, self.timeout)
        if failure:
            flag = " --return" if OPTIONS.returns else ""
            print(f"# differs with --seed {seed} --count 1 --length {length}{flag}", flush=True)
            _, trace = self.failure(self.shrunk(failure[0]), self.timeout) or failure
            print("\n".join(f"#   {line}" for line in trace), flush=True)
        return not failure


def test_random_sequences_agree(net):
    assert net.over_smc or not OPTIONS.returns, "only an SMC connection can return"
    comment(f"{OPTIONS.count} sequences of {OPTIONS.length} calls from seed {OPTIONS.seed}")
    comparison, failures = Comparison(net, OPTIONS.timeout), 0
    for seed in range(OPTIONS.seed, OPTIONS.seed + OPTIONS.count):
        failures += not comparison.agrees(seed, OPTIONS.length)
        if failures == OPTIONS.failures:
            break
    assert not failures
    if OPTIONS.returns:
        comment(", ".join(f"{count} {name}" for name, count in comparison.proofs.items()))
        assert comparison.proofs["returns"] == OPTIONS.count


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def add_options(parser):
    parser.add_argument("--count", type=positive, default=100, help="sequences")
    parser.add_argument("--length", type=positive, default=50, help="calls in a sequence")
    parser.add_argument("--seed", type=int, default=1, help="of the first sequence")
    parser.add_argument("--return", dest="returns", action="store_true", help="to TCP, once each")
    parser.add_argument("--failures", type=positive, default=1, help="stop after so many")
    parser.add_argument("--timeout", type=positive, default=10, help="seconds to settle")


if __name__ == "__main__":
    main(globals(), add_options=add_options, run=run_each_without_limit)
