"""What the lab's Python programs share."""

import argparse
import fcntl
import hashlib
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

SOURCES = Path(__file__).resolve().parent
CHECKOUT = SOURCES.parent.parent
CACHE = Path("/lab")


class LabError(Exception):
    """A failure whose message says all that the user needs."""


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def tied_to_us(command: list[str]) -> list[str]:
    """The command, set to die with the thread that starts it, however that ends."""
    return ["setpriv", "--pdeathsig", "KILL", *command]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def run_program(main: Callable[[], int]) -> NoReturn:
    """Exits with main's result. A signal unwinds the stack, so that clean-up runs."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main())
    except LabError as error:
        say(str(error))
        sys.exit(1)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)


def names(text: str) -> list[str]:
    """A list as make variables give it: separated by commas or spaces."""
    return text.replace(",", " ").split()


def some_of(choices: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if not names(text) or not set(names(text)) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}")
        return names(text)

    return parse


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def vm_command(options: list[str], command: list[str]) -> list[str]:
    return tied_to_us([str(SOURCES / "python"), "vm", *options, "--", *command])


def guest_output(options: list[str], command: list[str]) -> str:
    """What a command that must succeed prints in a new guest."""
    done = subprocess.run(
        vm_command(options, command),
        check=False,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        errors="replace",
    )
    if done.returncode:
        raise LabError(f"a guest with {' '.join(options)} failed:\n{done.stdout.rstrip()}")
    return done.stdout


def table(rows: list[list[str]], *, text_columns: int = 1) -> str:
    """The first row is the heading. Columns after the text columns are aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if n < text_columns else cell.rjust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in [rows[0], ["-" * width for width in widths], *rows[1:]]
    )
