"""Asks the test programs, on the host, which cases they would run in each run's guests."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lab import runs, vm
from lab.build import TESTS
from lab.common import LabError
from lab.guest_setup import Setup
from lab.results import Tally
from lab.runs import Run

NOBODY = 65534


@dataclass(frozen=True)
class Plan:
    cases: list[str]
    left_out: list[str]
    # Why the program would refuse to run, such as a filter that matches nothing.
    error: str | None


class Lister:
    """Runs the programs in a copy of tests/selftests with `--list`."""

    def __init__(self, tree: Path) -> None:
        self.tree = tree
        self.programs = {it.name: it for it in tree.glob("*/*.py") if os.access(it, os.X_OK)}

    def plan(self, setup: Setup, test: str) -> Plan:
        variables, program, arguments = runs.split(test)
        if program not in self.programs:
            raise LabError(f"there is no program named {program}")
        environment = setup.environment() | dict(it.split("=", 1) for it in variables)
        environment |= {f"SMC_{name.upper()}": "/nonexistent" for name in runs.EXTRAS}
        done = subprocess.run(
            [sys.executable, self.programs[program], "--list", *arguments],
            check=False,
            env=environment | {"PYTHONPATH": str(self.tree)},
            cwd=self.tree,
            # A program that sets its guest up too early must not be able to do that to the host.
            user=NOBODY if os.geteuid() == 0 else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        lines = done.stdout.splitlines()
        if not lines:
            raise LabError(f"`{test}` lists no case:\n{done.stderr.rstrip()}")
        return Plan(
            [line for line in lines if not line.startswith("#")],
            [line.split()[1] for line in lines if line.startswith("#")],
            done.stderr.strip() if done.returncode else None,
        )


@contextmanager
def lister() -> Iterator[Lister]:
    with tempfile.TemporaryDirectory() as directory:
        tree = Path(directory)
        shutil.copytree(TESTS / "selftests", tree, dirs_exist_ok=True)
        compileall.compile_dir(tree, quiet=1)
        subprocess.run(["chmod", "-R", "a+rX", tree], check=True)
        yield Lister(tree)


def setups(run: Run) -> list[Setup]:
    return vm.setups(vm.parse([*run.options, "--", "true"]))


def check(all_runs: list[Run]) -> Tally:
    """Every test of a run must have a plan, and every case must be in some plan."""
    problems: list[str] = []
    planned: set[tuple[str, str]] = set()
    left_out: set[tuple[str, str]] = set()
    with lister() as listing:
        for run in all_runs:
            for test, program in zip(run.tests, run.programs, strict=True):
                plan, *others = (listing.plan(setup, test) for setup in setups(run))
                if plan.error:
                    problems.append(f"{run.name}: {test}: {plan.error}")
                if any(other.cases != plan.cases for other in others):
                    problems.append(f"{run.name}: {test}: the two guests have different plans")
                # With several stacks, the stack's name follows the case's.
                planned |= {(program, case.split()[0]) for case in plan.cases}
                left_out |= {(program, case) for case in plan.left_out}
        unused = listing.programs.keys() - {name for run in all_runs for name in run.programs}
    problems += [f"{program} is in no run" for program in sorted(unused)]
    problems += [f"{program}: {case} is in no run" for program, case in sorted(left_out - planned)]
    return Tally(passed=0 if problems else 1, failures=problems)
