"""Runs the fuzz targets in tests/host/fuzz one at a time, and reports what each has covered."""

import argparse
import json
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from lab import build
from lab.common import (
    CACHE,
    CHECKOUT,
    LabError,
    locked,
    positive,
    run_program,
    say,
    some_of,
    table,
    tied_to_us,
)

CARGO_FUZZ_VERSION = "0.12.0"
TOOL = CACHE / f"cargo-fuzz-{CARGO_FUZZ_VERSION}"
CRATE = build.TESTS / "host/fuzz"
WORK = build.OUTPUT / "fuzz"
# Each target, and the part of the module whose lines it should reach.
TARGETS = {
    "clc": "clc",
    "llc": "llc",
    "cdc": "cdc",
    "stream": "cdc",
    "extensions": "cdc",
    "returns": "cdc",
    "markers": "cdc",
}
# An input takes milliseconds, but the time-out is in wall time, of which a busy host gives little.
FUZZER_OPTIONS = ["-max_len=4096", "-len_control=20", "-timeout=300", "-print_final_stats=1"]


@dataclass(frozen=True)
class Run:
    cpu_seconds: float
    executions: int
    edges: int


def install_tool() -> None:
    with locked(CACHE / "cargo-fuzz.lock"):
        if not (TOOL / "bin/cargo-fuzz").exists():
            say("building cargo-fuzz (about 1 min)")
            version = ["--locked", "--debug", "--version", CARGO_FUZZ_VERSION]
            build.quietly("cargo", "install", "cargo-fuzz", *version, "--root", TOOL)


def built(target: str, kind: str, *variables: str) -> Path:
    """The protocol has no unsafe code, so a sanitizer would only cost time."""
    where = ["--fuzz-dir", str(CRATE), "--target-dir", str(WORK / kind)]
    tool = TOOL / "bin/cargo-fuzz"
    build.quietly(
        "env", "-C", CRATE.parent, *variables, tool, "build", "--sanitizer=none", *where, target
    )
    return next((WORK / kind).glob(f"*/release/{target}"))


def corpus(target: str) -> Path:
    directory = WORK / "corpus" / target
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def fuzz(target: str, program: Path, seconds: int) -> Run:
    """libFuzzer's own limit is in wall time, so this one counts the CPU's."""
    log, findings = WORK / f"{target}.log", f"-artifact_prefix={WORK}/{target}-"
    command = ["nice", "-n", "19", str(program), *FUZZER_OPTIONS, findings, str(corpus(target))]
    with log.open("w") as output, subprocess.Popen(tied_to_us(command), stderr=output) as fuzzer:
        used = 0.0
        try:
            while used < seconds and fuzzer.poll() is None:
                used = cpu_seconds(fuzzer.pid)
                time.sleep(1)
        finally:
            fuzzer.send_signal(signal.SIGINT)
    text = log.read_text(errors="replace")
    if "run interrupted" not in text:
        ending = "\n".join(line for line in text.splitlines()[-60:] if not line.startswith("#"))
        raise LabError(f"{target} failed after {used:.0f} s:\n{ending}")
    executions = re.findall(r"number_of_executed_units: (\d+)", text)[-1]
    return Run(used, int(executions), int(re.findall(r" cov: (\d+)", text)[-1]))


def lines_covered(target: str, program: Path) -> str:
    """Runs the corpus again, in a build that counts lines."""
    raw, profile = WORK / f"{target}.profraw", WORK / f"{target}.profdata"
    build.quietly("env", f"LLVM_PROFILE_FILE={raw}", program, "-runs=0", corpus(target))
    build.quietly("llvm-profdata", "merge", raw, "-o", profile)
    data = [str(program), f"--instr-profile={profile}"]
    export = json.loads(subprocess.check_output(["llvm-cov", "export", "--summary-only", *data]))
    part = CHECKOUT / TARGETS[target]
    files = [
        file["summary"]["lines"]
        for file in export["data"][0]["files"]
        if Path(file["filename"]).resolve().is_relative_to(part)
    ]
    listing = build.quietly("llvm-cov", "show", *data, "--ignore-filename-regex=/registry/|rustc")
    (WORK / f"{target}.lines").write_text(listing)
    covered, count = (sum(lines[key] for lines in files) for key in ("covered", "count"))
    return f"{covered:,} of {count:,} in {part.name}/"


def main() -> int:
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("--only", type=some_of(TARGETS), default=TARGETS)
    parser.add_argument("--seconds", type=positive, default=600, help="of CPU time for each")
    args = parser.parse_args()
    os.environ.update(CARGO_HOME=str(CACHE / "cargo"), CXX="clang++")
    install_tool()
    say("building the targets (about 3 min the first time)")
    programs = {
        target: (
            built(target, "fuzzing"),
            built(target, "coverage", "RUSTFLAGS=-Cinstrument-coverage"),
        )
        for target in args.only
    }
    rows = [["Target", "CPU seconds", "Executions", "Edges", "Lines"]]
    for target, (fuzzer, line_counter) in programs.items():
        say(f"fuzzing {target} for {args.seconds} s of CPU time; its log is {WORK}/{target}.log")
        run = fuzz(target, fuzzer, args.seconds)
        figures = [f"{figure:,.0f}" for figure in (run.cpu_seconds, run.executions, run.edges)]
        rows.append([target, *figures, lines_covered(target, line_counter)])
        say("{} found nothing: {} s, {} executions, {} edges, lines {}".format(*rows[-1]))
    print(table(rows))
    return 0


if __name__ == "__main__":
    run_program(main)
