"""Counts test cases in the output of cargo and of kselftest. Only a stated pass is a pass."""

import re
from dataclasses import dataclass, field

CARGO_CASE = re.compile(r"^test (.+) \.\.\. (\w+)", re.MULTILINE)
# run_kselftest.sh puts "# " before a program's own lines, and then gives its verdict on it.
CASE = re.compile(r"^# (ok|not ok) \d+ *(.*)$", re.MULTILINE)
PLAN = re.compile(r"^# 1\.\.(\d+)$", re.MULTILINE)
VERDICT = re.compile(r"^(ok|not ok) \d+ selftests: .*$", re.MULTILINE)
NOT_RUN = re.compile(r"# *(SKIP|XFAIL|TODO)", re.IGNORECASE)


@dataclass
class Tally:
    passed: int = 0
    failures: list[str] = field(default_factory=list)

    def record(self, name: str, *, passed: bool) -> None:
        if passed:
            self.passed += 1
        else:
            self.failures.append(name)

    def add(self, other: "Tally", context: str) -> None:
        self.passed += other.passed
        self.failures += [f"{context}: {failure}" for failure in other.failures]

    def __str__(self) -> str:
        return f"{self.passed} passed, {len(self.failures)} failed"


def of_cargo(output: str, exit_code: int) -> Tally:
    tally = Tally()
    for name, result in CARGO_CASE.findall(output):
        tally.record(name, passed=result == "ok")
    if not tally.failures and (exit_code or not tally.passed):
        tally.failures.append(f"cargo exited with {exit_code} after {tally.passed} cases")
    return tally


def of_kselftest(output: str) -> Tally:
    """The cases of one program. They must be as many as its KTAP plan says."""
    tally = Tally()
    cases = CASE.findall(output)
    for result, name in cases:
        tally.record(name, passed=result == "ok" and not NOT_RUN.search(name))
    plan, verdict = PLAN.search(output), VERDICT.search(output)
    if not cases or not plan or not verdict or int(plan[1]) != len(cases):
        tally.failures.append("results are missing")
    elif not tally.failures and (verdict[1] != "ok" or NOT_RUN.search(verdict[0])):
        tally.failures.append(verdict[0])
    return tally
