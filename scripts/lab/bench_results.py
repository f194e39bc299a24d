"""The benchmark's names, and the file that keeps its samples from run to run."""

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
TRANSPORT_TITLES = {"d": "Local", "dibs": "DIBS", "r": "SMC-R"}

TIMED = ("round_trip", "round_trip_x64", "write_64", "write_64k", "connection")
MEMORY = ("idle_kib", "rested_kib")
PROGRAMS = ("redis_1", "redis_50", "nginx")
REMOTE = ("round_trip", "send_64k", "receive_64k", "connection")

# The rest are measured on the stock kernel, against TCP.
LEFT_ON = ("other_round_trip", "other_connection", "accept_deep", "close_deep", "declined_write")
APART = "containers_"
SHAPES = (
    *(f"stream_{size}" for size in (64, 2049, 4096, 16384, 1048576)),
    *("to_epoll_64", "nodelay_64", "reply_4096", "reply_65536"),
    *("sendfile_4096", "sendfile_65536", "spliced_65536"),
    *("connection_4096", f"{APART}connection_4096", "queue_4000"),
)
SIZED_SHAPES = ("stream", "to_epoll", "nodelay", "reply", "sendfile", "spliced", "connection")
SIZES = (1, 300, 1500, 4097, 8193, 30000, 200000, 4194304)
EVERY_SIZE = tuple(f"{shape}_{size}" for shape in SIZED_SHAPES for size in SIZES)
SERVERS = ("redis", "nginx_sendfile", "nginx_close", "haproxy_splice", "pgbench")
REQUESTS = tuple(f"{place}{name}" for place in ("", APART) for name in SERVERS)

# Two series whose ranges overlap have a ratio only if both ranges are narrower than this.
NARROW = 0.05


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
        """The ratio of the medians, unless the spread of the samples doesn't support one."""
        ours, theirs = (self.samples(part, it, workload) for it in (stack, baseline))
        if not ours or not theirs:
            return None
        are_apart = max(ours) < min(theirs) or max(theirs) < min(ours)
        are_narrow = all(max(it) - min(it) <= NARROW * min(it) for it in (ours, theirs))
        if not are_apart and not are_narrow:
            return None
        return ratio(statistics.median(ours), statistics.median(theirs))

    def share_of_best(self, part: str, workload: str) -> float | None:
        """Against the better of TCP and a Unix socket. Only TCP makes a connection as SMC does."""
        baselines = ["tcp"] if workload.startswith("connection") else list(OTHER_STACKS)
        shares = (self.share(part, "rs d", it, workload) for it in baselines)
        return max((it for it in shares if it is not None), default=None)

    def stale(self) -> list[str]:
        old = [name for name, it in self.series.items() if it["sources"] not in ("", self.sources)]
        return sorted({name.rpartition("/")[0] for name in old})


def ratio(cost: float | None, baseline: float | None) -> float | None:
    return cost / baseline if cost is not None and baseline else None
