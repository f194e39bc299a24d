"""Runs the tests of bad peers, faults and limits at their full size, and then the soak."""

import argparse
import secrets
from dataclasses import replace

from lab import plans, runs, test
from lab.common import LabError, names, positive, run_program, say
from lab.results import Tally
from lab.runs import Run

SOAK_CPUS = 4
# Each case has its own limit; this one is for a guest that has stopped answering.
GUEST_SECONDS = 4 * 3600


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make torture", description=__doc__)
    option = parser.add_argument
    option("--seed", type=int, default=secrets.randbelow(1 << 31), help="repeats a run's choices")
    option("--minutes", type=positive, default=30, help="of the soak, on each transport (30)")
    option("--only", type=names, default=[], help="parts of the runs' names")
    option("--short", action="store_true", help="as few rounds as `make test` does")
    option("--fast", action="store_true", help="do without the debug kernel")
    return parser.parse_args()


def is_soak(run: Run) -> bool:
    return "soak.py" in run.programs


def harshened(run: Run, args: argparse.Namespace) -> Run:
    seconds = 60 * args.minutes
    variables = [f"SEED={args.seed}", f"SOAK_SECONDS={seconds}"]
    variables += [] if args.short else ["FULL_SIZE=1"]
    options = ["--timeout", str(GUEST_SECONDS + seconds)]
    options += ["--cpus", str(SOAK_CPUS)] if is_soak(run) else []
    tests = [" ".join([*variables, test]) for test in run.tests]
    return replace(run, options=run.options + options, tests=tests)


def on_fast_kernel(run: Run, lister: plans.Lister) -> Run:
    """Leaves out the programs whose every case needs the debug kernel."""
    run = replace(run, options=["fast" if option == "debug" else option for option in run.options])
    setup = plans.setups(run)[0]
    return replace(run, tests=[it for it in run.tests if lister.plan(setup, it).cases])


def main() -> int:
    args = parse()
    (own, parts), others = runs.load_torture(), runs.load()
    borrowed = test.named(parts, [run.name for run in others])
    known = own + [run for run in others if run.name in borrowed]
    wanted = test.named(args.only, [run.name for run in known])
    selected = [harshened(run, args) for run in known if run.name in wanted]
    if args.fast:
        with plans.lister() as lister:
            selected = [on_fast_kernel(run, lister) for run in selected]
    if not (selected := [run for run in selected if run.tests]):
        raise LabError("those runs need the debug kernel")

    say(f"SEED={args.seed}")
    test.LOGS.mkdir(parents=True, exist_ok=True)
    total = Tally()
    test.run_by_kernel([run for run in selected if not is_soak(run)], total)
    test.run_by_kernel([run for run in selected if is_soak(run)], total)
    say(f"SEED={args.seed} repeats this run's choices")
    return test.conclude(total)


if __name__ == "__main__":
    run_program(main)
