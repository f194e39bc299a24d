"""The benchmark's names and targets, and the file that keeps its samples from run to run."""

import json
import re
import statistics
import threading
from pathlib import Path
from typing import TypedDict

from lab.common import CHECKOUT, digest

MODULES = {"rs": "smc_rs", "c": "C"}
OTHER_STACKS = {"tcp": "TCP", "unix": "Unix"}
# Between two guests: the client's stack and the server's.
PAIRS = ("c-c", "rs-c", "c-rs", "rs-rs", "tcp-tcp")
TRANSPORT_TITLES = {"d": "SMC-D", "dibs": "DIBS", "r": "SMC-R"}

TIMED = ("round_trip", "round_trip_x64", "write_64", "write_64k", "connection")
MEMORY = ("idle_kib", "rested_kib")
PROGRAMS = ("redis_1", "redis_50", "nginx")
REMOTE = ("round_trip", "send_64k", "receive_64k", "connection")
# On the stock kernel, against TCP.
OTHER_PORT = ("other_round_trip", "other_connection")
LEFT_ON = (*OTHER_PORT, "accept_deep", "close_deep", "declined_write")

# The most that smc_rs may cost, as a share of the C module's cost.
TARGETS = {
    "d": dict(zip(TIMED + MEMORY, (0.90, 0.75, 0.50, 0.80, 0.70, 0.25, 0.25), strict=True)),
    "r": dict(zip(TIMED + MEMORY[:1], (0.70, 0.60, 0.80, 1.00, 0.60, 0.40), strict=True)),
}
WALL_TIME_TARGET = 1.00
PEER_TARGET = 1.05
# The most that an operation may cost among 10,000 connections, as a share of that among 1,000.
SCALE_TARGET = 1.20
# The most that TCP may cost beside an enabled port, as a share of its cost without the module.
OTHER_PORT_TARGET = 1.03


class Series(TypedDict):
    samples: list[float]
    # Names the module's sources at the time, if the stack has smc_rs.
    sources: str


def module_sources() -> str:
    elsewhere = {"build", "tests", "tools"}
    tops = [path for path in CHECKOUT.iterdir() if path.name not in elsewhere]
    files = [
        file for top in tops for file in (top, *top.rglob("*")) if file.suffix in (".rs", ".c")
    ]
    return digest(repr([file.read_text() for file in sorted(files)]))


class Results:
    """Series are named "PART/STACK/WORKLOAD", where a stack is like "rs d", "tcp" or "rs-c"."""

    def __init__(self, path: Path) -> None:
        self.path, self.sources, self.lock = path, module_sources(), threading.Lock()
        self.series = self.read()

    def read(self) -> dict[str, Series]:
        series: dict[str, Series] = json.loads(self.path.read_text()) if self.path.exists() else {}
        return series

    def keep(self, part: str, samples: dict[str, dict[str, list[float]]]) -> None:
        with self.lock:
            self.series = self.read()
            for stack, by_workload in samples.items():
                sources = self.sources if "rs" in re.split("[ -]", stack) else ""
                for workload, values in by_workload.items():
                    rounded = [round(value, 1) for value in values]
                    self.series[f"{part}/{stack}/{workload}"] = Series(
                        samples=rounded, sources=sources
                    )
            lines = [f'"{name}": {json.dumps(self.series[name])}' for name in sorted(self.series)]
            self.path.parent.mkdir(exist_ok=True)
            draft = self.path.with_suffix(".part")
            draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            draft.replace(self.path)

    def samples(self, part: str, stack: str, workload: str) -> list[float]:
        if series := self.series.get(f"{part}/{stack}/{workload}"):
            return series["samples"]
        # The C module's local path is the DIBS loopback.
        return self.samples(part, "c d", workload) if stack == "c dibs" else []

    def median(self, part: str, stack: str, workload: str) -> float | None:
        samples = self.samples(part, stack, workload)
        return statistics.median(samples) if samples else None

    def share(self, part: str, stack: str, baseline: str, workload: str) -> float | None:
        return ratio(self.median(part, stack, workload), self.median(part, baseline, workload))

    def stale(self) -> list[str]:
        old = [name for name, it in self.series.items() if it["sources"] not in ("", self.sources)]
        return sorted({name.rpartition("/")[0] for name in old})


def ratio(cost: float | None, baseline: float | None) -> float | None:
    return cost / baseline if cost is not None and baseline else None
