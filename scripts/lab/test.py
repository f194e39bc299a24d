"""Runs the host tests, then the guest runs of tests/runs.toml, and counts every case."""

import argparse
import itertools
import os
import re
import select
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from lab import build, guest_setup, kernels, plans, results, runs, variants
from lab.common import SOURCES, LabError, names, run_program, say, tied_to_us
from lab.results import Tally
from lab.runs import Run

PLANS, HOST, CLANG = "plans", "host", "clang-7.2"
GUESTS_AT_ONCE = 2
LOGS = build.OUTPUT / "logs"
PASSED_CASE = re.compile(r"\| # ok \d+ [^#]*$|^test .* \.\.\. ok$")


@dataclass(frozen=True)
class Job:
    name: str
    process: subprocess.Popen[bytes]
    log: Path
    started: float

    @classmethod
    def start(cls, name: str, command: list[str]) -> "Job":
        log = LOGS / f"{name}.log"
        # A new file, so that another `make test` that still writes the old one does no harm.
        log.unlink(missing_ok=True)
        with log.open("wb") as file:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.STDOUT
            )
        return cls(name, process, log, time.monotonic())

    def outcome(self) -> tuple[str, int]:
        exit_code = self.process.wait()
        return self.log.read_text(errors="replace"), exit_code

    def report(self, tally: Tally, total: Tally) -> None:
        if tally.failures:
            lines = self.outcome()[0].splitlines()
            print(*(line for line in lines if not PASSED_CASE.search(line)), sep="\n")
        verdict = f"{len(tally.failures)} FAILED" if tally.failures else "ok"
        cases, seconds = tally.passed + len(tally.failures), time.monotonic() - self.started
        print(f"{self.name}: {verdict} ({cases} cases, {seconds:.0f} s)", flush=True)
        total.add(tally, self.name)


def check_plans(total: Tally) -> None:
    say("checking that every case is in a run")
    tally = plans.check(runs.load() + runs.load_torture()[0])
    verdict = f"{len(tally.failures)} FAILED" if tally.failures else "ok"
    print(f"{PLANS}: {verdict}", flush=True)
    total.add(tally, PLANS)


def run_host_tests(total: Tally) -> None:
    say("running the host tests")
    job = Job.start(HOST, tied_to_us([str(SOURCES / "cargo"), "test", "--no-fail-fast"]))
    job.report(results.of_cargo(*job.outcome()), total)


def run_guests(selected: list[Run], total: Tally) -> None:
    say(f"running {len(selected)} guest runs, {GUESTS_AT_ONCE} guests at once")
    waiting = list(selected)
    running: dict[int, tuple[Run, Job]] = {}
    while waiting or running:
        free = GUESTS_AT_ONCE - sum(len(run.roles) for run, _ in running.values())
        if run := next((run for run in waiting if len(run.roles) <= free), None):
            waiting.remove(run)
            job = Job.start(run.name, run.command())
            running[os.pidfd_open(job.process.pid)] = run, job
        else:
            ended, *_ = select.select(list(running), [], [])[0]
            os.close(ended)
            run, job = running.pop(ended)
            job.report(run.tally(*job.outcome()), total)


def build_for(selected: list[Run]) -> None:
    """Up front, so that progress shows and a compiler error is printed once."""
    build.selftests().update()
    for architecture in {it for run in selected for it in run.architectures}:
        build.programs(architecture).update()
        build.smcctl(architecture).update()
    for run in selected:
        for setup in plans.setups(run):
            products = guest_setup.module_products(setup.kernel, setup.module, setup.adapter)
            for product in products.values():
                product.update()
        for product in run.extra_products.values():
            product.update()


def run_by_kernel(selected: list[Run], total: Tally) -> None:
    """Each kernel is built in the time that the guests before it leave unused."""
    stages: dict[str | None, list[Run]] = {kernel: [] for kernel in (None, *kernels.BUILT)}
    for run in selected:
        stages[max(run.built_kernels, key=kernels.BUILT.index, default=None)].append(run)
    order = [kernel for kernel, own in stages.items() if own]
    for kernel, following in itertools.zip_longest(order, order[1:]):
        build_for(stages[kernel])
        if not following:
            run_guests(stages[kernel], total)
            continue
        command = ["chrt", "--idle", "0", str(SOURCES / "python"), "build", "--kernel", following]
        # A failure shows when `build_for` tries again.
        builder = Job.start(f"{following}-build", tied_to_us(command))
        run_guests(stages[kernel], total)
        if builder.process.poll() is None:
            say(f"waiting for the {following} kernel's build (up to 20 min, once)")
        builder.process.wait()


def named(parts: list[str], known: list[str]) -> list[str]:
    """The names that have one of the `parts`, or all if there is none."""
    for part in parts:
        if not any(part in name for name in known):
            raise LabError(f"no run has {part} in its name; there are: {' '.join(known)}")
    return [name for name in known if not parts or any(part in name for part in parts)]


def conclude(total: Tally) -> int:
    for failure in total.failures:
        print(f"FAILED {failure}")
    print(total)
    return 1 if total.failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test", description=__doc__)
    parser.add_argument("--only", type=names, default=[], help="parts of the runs' names")
    parser.add_argument(
        "--all", action="store_true", help="also the slow runs and the built kernels"
    )
    parser.add_argument(
        "--enter-options", action="store_true", help="only print what `enter` needs for these runs"
    )
    args = parser.parse_args()
    offered = [run for run in runs.load() if args.all or not (run.slow or run.built_kernels)]
    on_host = [PLANS, HOST, *([CLANG] if args.all else [])]
    wanted = named(args.only, [*on_host, *(run.name for run in offered)])
    selected = [run for run in offered if run.name in wanted]
    if args.enter_options:
        print("--arm64" if any(kernels.ARM64 in run.architectures for run in selected) else "")
        return 0

    LOGS.mkdir(parents=True, exist_ok=True)
    total = Tally()
    if PLANS in wanted:
        check_plans(total)
    if HOST in wanted:
        run_host_tests(total)
    run_by_kernel(selected, total)
    if CLANG in wanted:
        variants.by_clang_for_oldest_series().update()
        print(f"{CLANG}: ok (compiled without a warning)")
        total.record(CLANG, passed=True)
    return conclude(total)


if __name__ == "__main__":
    run_program(main)
