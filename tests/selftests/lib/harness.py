"""Plans a program's cases, runs each in its own process under a time limit, and prints KTAP.

On SMC a case also fails when its connection quietly fell back to TCP. `--stack fallback` runs each
case twice, with a plain TCP socket as the server and then as the client. `--stack on_lo` binds
servers to that device, so that a local client can't find them and has to negotiate by messages.
"""

import argparse
import faulthandler
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import NoReturn

from lib import ktap
from lib.cases import PREFIX, Case, Need, Needs, collect
from lib.sockets import STACKS, Net, errno_of, ready

CASE_SECONDS = int(os.environ.get("CASE_SECONDS", "20"))
FALLBACK_STACKS = ["plain_server", "plain_client"]
NO_NEEDS = Needs()
# `main` parses the command line into this, for the cases of a program with options of its own.
OPTIONS = argparse.Namespace()


@dataclass(frozen=True)
class Entry:
    """A case on one stack."""

    title: str
    case: Case
    net: Net
    unmet: list[Need]

    def matches(self, part: str) -> bool:
        return part in PREFIX + self.case.name

    def why_left_out(self, parts: list[str]) -> str | None:
        if self.unmet:
            return f"needs {', and '.join(map(str, self.unmet))}"
        if parts and not any(map(self.matches, parts)):
            return "was not asked for"
        return None


def in_child(work: Callable[[], object]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            work()
        except BaseException as error:
            for frame in traceback.extract_tb(error.__traceback__)[1:]:
                print(f"# {frame.name}:{frame.lineno}: {frame.line}")
            print(f"# {error!r}", flush=True)
            os._exit(1)
        os._exit(0)
    return pid


def passes(case: Callable[[Net], object], net: Net, seconds: int | None = CASE_SECONDS) -> bool:
    """Runs a case in a process group of its own, which is killed afterwards."""

    def run() -> None:
        os.setpgid(0, 0)
        faulthandler.register(signal.SIGQUIT, chain=True)
        case(net)

    pid = in_child(run)
    with open(os.pidfd_open(pid)) as process:
        in_time = bool(select.select([process], [], [], seconds)[0])
        if not in_time:
            ktap.comment(f"no answer in {seconds} s")
            # The signal prints where each thread is stuck.
            os.kill(pid, signal.SIGQUIT)
            ready(process, select.POLLIN)
    errno_of(os.killpg, pid, signal.SIGKILL)
    return in_time and os.waitpid(pid, 0)[1] == 0


def run_each(plan: list[Entry]) -> Iterable[bool]:
    return (passes(entry.case, entry.net) for entry in plan)


def run_each_without_limit(plan: list[Entry]) -> Iterable[bool]:
    """For cases that are whole suites, and have time limits of their own inside."""
    return (passes(entry.case, entry.net, None) for entry in plan)


def parse_options(add_options: Callable[[argparse.ArgumentParser], object] | None) -> None:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--stack", choices=[*STACKS, "fallback"], default="af_smc")
    host = os.environ.get("SMC_HOST", "127.0.0.1")
    parser.add_argument("--host", default=host, help="a local IPv4 address")
    parser.add_argument("--list", action="store_true", help="print the plan, and run nothing")
    parser.add_argument("names", nargs="*", help="run only cases with one of these in their name")
    if add_options:
        add_options(parser)
    parser.parse_args(namespace=OPTIONS)


def entries_of(cases: list[Case], shared: Needs) -> list[Entry]:
    stacks = FALLBACK_STACKS if OPTIONS.stack == "fallback" else [OPTIONS.stack]
    return [
        Entry(
            f"{case.name} ({stack})" if len(stacks) > 1 else case.name,
            case,
            Net(stack, OPTIONS.host),
            (shared + case.needs).unmet(stack),
        )
        for stack in stacks
        for case in cases
    ]


def print_list(entries: list[Entry]) -> None:
    """Prints the plan, with a comment in place of each case that is not in it."""
    for entry in entries:
        reason = entry.why_left_out(OPTIONS.names)
        print(f"# {entry.title} {reason}" if reason else entry.title)


def plan_of(entries: list[Entry]) -> list[Entry]:
    """Exits with an error if a filter selects nothing, or the plan would be empty."""
    for part in OPTIONS.names or [""]:
        matching = [entry for entry in entries if entry.matches(part)]
        if not matching:
            sys.exit(f"no case has {part!r} in its name")
        if all(entry.unmet for entry in matching):
            sys.exit(f"nothing to run: {matching[0].title} {matching[0].why_left_out([])}")
    return [entry for entry in entries if not entry.why_left_out(OPTIONS.names)]


def report(plan: list[Entry], results: Iterable[bool]) -> bool:
    """Prints each result as it comes, and returns whether all have passed."""
    passed = failed = 0
    for number, (entry, ok) in enumerate(zip(plan, results, strict=True), 1):
        ktap.result(number, entry.title, ok)
        passed += ok
        failed += not ok
        if failed and "SMC_PEER" in os.environ:
            ktap.comment("the guests are out of step, so each later case would only time out")
            break
    ktap.comment(f"{passed} passed, {failed} failed")
    return not failed


def main(
    *namespaces: Mapping[str, object],
    needs: Needs = NO_NEEDS,
    setup: Callable[[], object] | None = None,
    add_options: Callable[[argparse.ArgumentParser], object] | None = None,
    run: Callable[[list[Entry]], Iterable[bool]] = run_each,
) -> NoReturn:
    """Runs the cases in `namespaces`, and exits.

    Every case has `needs`, besides its own. `setup` prepares the guest, and if it returns a context
    manager the cases run inside that. A program must change nothing before `setup` is called,
    because the host runs it with `--list`. `run` gives the result of each entry of the plan.
    """
    parse_options(add_options)
    entries = entries_of(collect(namespaces), needs)
    if OPTIONS.list:
        print_list(entries)
    plan = plan_of(entries)
    if OPTIONS.list:
        sys.exit(0)

    ktap.begin(len(plan))
    with ExitStack() as stack:
        if setup and isinstance(context := setup(), AbstractContextManager):
            stack.enter_context(context)
        sys.exit(0 if report(plan, run(plan)) else 1)
