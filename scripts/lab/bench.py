"""Measures smc_rs beside the C module, TCP and Unix sockets, and prints all that has been kept."""

import argparse
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

from lab import bench_chart, bench_report
from lab.bench_results import (
    EVERY_SIZE,
    LEFT_ON,
    MEMORY,
    MODULES,
    OTHER_STACKS,
    PAIRS,
    PROGRAMS,
    REMOTE,
    REQUESTS,
    SHAPES,
    TIMED,
    Results,
)
from lab.common import CHECKOUT, LabError, guest_output, positive, run_program, say, some_of
from lab.guest_setup import TRANSPORTS


@dataclass(frozen=True)
class Part:
    workloads: tuple[str, ...]
    transports: tuple[str, ...]
    # None for wall time, whose rounds the user sets.
    passes: int | None = None
    # The default is the one that both modules run on.
    kernel: str = "fast"
    stacks: tuple[str, ...] = (*MODULES, *OTHER_STACKS)
    program: str = "bench-workloads"


def on_stock(workloads: tuple[str, ...], passes: int, *others: str) -> Part:
    return Part(workloads, ("d",), passes, "stock", ("rs", *others), "bench-stock")


PARTS = {
    "shapes": on_stock(SHAPES, 3, "tcp", "unix"),
    "sizes": on_stock(EVERY_SIZE, 1, "tcp", "unix"),
    "requests": on_stock(REQUESTS, 1, "tcp"),
    "idle": on_stock(("idle_kib",), 1, "tcp"),
    "icount": Part(TIMED, ("d", "dibs", "r"), passes=3),
    "memory": Part(MEMORY, ("d", "dibs", "r"), passes=1),
    "scale": Part(("crowd",), ("d", "r"), passes=1),
    "left_on": Part(LEFT_ON, ("d",), passes=1, kernel="stock", stacks=("rs", "tcp")),
    "time": Part((*TIMED, "busy_poll"), ("d", "r")),
    "programs": Part(PROGRAMS, ("d",)),
    "peers": Part(REMOTE, ("r",)),
}
WORKLOADS = dict.fromkeys(name for part in PARTS.values() for name in part.workloads)
# A lone round trip is mostly the host's waking of idle guest CPUs, which varies widely.
ROUNDS = 15
# It measures nothing.
REPORT = "report"


@dataclass(frozen=True)
class Boot:
    part: str
    transport: str
    stacks: list[str]
    workloads: list[str]
    rounds: int
    options: list[str]

    def run(self) -> dict[str, dict[str, list[float]]]:
        """The samples, by stack and workload."""
        start, lists = time.monotonic(), (",".join(self.stacks), ",".join(self.workloads))
        command = [PARTS[self.part].program, self.part, str(self.rounds), *lists]
        samples: dict[str, dict[str, list[float]]] = {}
        options = ["--kernel", PARTS[self.part].kernel, "--transport", self.transport]
        output = guest_output([*options, *self.options], command)
        for line in output.splitlines():
            match line.split():
                case [stack, workload, value] if stack in self.stacks:
                    key = f"{stack} {self.transport}" if stack in MODULES else stack
                    samples.setdefault(key, {}).setdefault(workload, []).append(float(value))
                case _:
                    say(line)
        say(f"{self.part} on {self.transport} for {lists[0]}: {time.monotonic() - start:.0f} s")
        return samples


def counted_boots(name: str, transports: list[str], args: argparse.Namespace) -> Iterator[Boot]:
    """A fresh boot for each stack, and for each figure of memory."""
    part = PARTS[name]
    chosen = [workload for workload in part.workloads if workload in args.workloads]
    # The C module's local path is the DIBS loopback.
    stacks = [(stack, transport) for transport in transports for stack in MODULES]
    stacks = [("c", "d") if stack == ("c", "dibs") else stack for stack in stacks]
    for stack, transport in dict.fromkeys([*stacks, *((other, "d") for other in OTHER_STACKS)]):
        options = ["--icount", "--module", stack if stack in MODULES else "none"]
        for workloads in [[workload] for workload in chosen] if name == "memory" else [chosen]:
            # It has no target on SMC-R, where its 2 GiB take 30 billion instructions.
            is_too_slow = (workloads, transport) == (["rested_kib"], "r")
            if stack in args.stacks and stack in part.stacks and workloads and not is_too_slow:
                yield Boot(name, transport, [stack], workloads, part.passes or 1, options)


def timed_boots(name: str, transports: list[str], args: argparse.Namespace) -> Iterator[Boot]:
    """One boot for each transport, in which the stacks take turns."""
    workloads = [workload for workload in PARTS[name].workloads if workload in args.workloads]
    for transport in transports if workloads else []:
        options = ["--module", "none"]
        if name == "peers":
            stacks = [pair for pair in PAIRS if set(pair.split("-")) <= set(args.stacks)]
            options += ["--peer", "none"]
        else:
            stacks = [*MODULES, *(OTHER_STACKS if transport == "d" else [])]
            stacks = [stack for stack in stacks if stack in args.stacks]
        if stacks:
            yield Boot(name, transport, stacks, workloads, args.rounds, options)


def plan(args: argparse.Namespace) -> list[Boot]:
    boots: list[Boot] = []
    for name, part in PARTS.items():
        transports: list[str] = args.transport or list(part.transports)
        if name in ("programs", "peers"):
            transports = [it for it in transports if (it == "r") == (name == "peers")]
        if part.kernel == "stock":
            transports = [it for it in transports if it == "d"]
        if name in args.measure and transports:
            boots += (counted_boots if part.passes else timed_boots)(name, transports, args)
    if not boots and args.measure != [REPORT]:
        raise LabError("those measures, transports, stacks and workloads have nothing in common")
    return boots


def measure(boots: list[Boot], jobs: int, results: Results) -> list[LabError]:
    """Returns the failures. One doesn't cost the other boots' figures."""
    failures = []

    def run(boot: Boot) -> None:
        try:
            results.keep(boot.part, boot.run())
        except LabError as error:
            say(str(error))
            failures.append(error)

    # Counts of instructions and pages don't depend on the host's load.
    with ThreadPool(jobs) as pool:
        pool.map(run, [boot for boot in boots if PARTS[boot.part].passes], chunksize=1)
    for boot in boots:
        if not PARTS[boot.part].passes:
            run(boot)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    option, stacks = parser.add_argument, (*MODULES, *OTHER_STACKS)
    option("--measure", type=some_of([*PARTS, REPORT]), default=PARTS)
    option("--transport", type=some_of(TRANSPORTS))
    option("--stacks", type=some_of(stacks), default=stacks)
    option("--workloads", type=some_of(WORKLOADS), default=WORKLOADS)
    option("--rounds", type=positive, default=ROUNDS, help="for wall time")
    option("--jobs", type=positive, default=os.process_cpu_count(), help="guests that count")
    option("--publish", action="store_true", help="keep the figures in docs/, not in build/")
    args = parser.parse_args()

    results = Results(CHECKOUT / ("docs" if args.publish else "build") / "performance.json")
    boots = plan(args)
    say(f"boots to run: {len(boots)}")
    failures = measure(boots, args.jobs, results)

    tables = bench_report.tables(results)
    if not tables:
        raise LabError(f"there are no figures in {results.path}")
    print("\n\n".join(f"{title}\n\n{text}" for title, text in tables.items()))
    if args.publish:
        bench_report.publish(tables, results.path.with_suffix(".md"))
        bench_report.publish(bench_report.headline(results), CHECKOUT / "README.md")
    if chart := bench_chart.draw(results):
        results.path.with_suffix(".svg").write_text(chart)
    say(f"kept in {results.path.with_suffix('.*')}")
    if stale := results.stale():
        say(f"measured before the module last changed: {', '.join(stale)}")
    if failures:
        raise LabError(
            f"{len(failures)} of {len(boots)} boots failed; older figures stand for them"
        )
    return 0


if __name__ == "__main__":
    run_program(main)
