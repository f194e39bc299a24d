"""What the benchmark's programs in a guest have in common."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

HOST, ROLE = os.environ["SMC_HOST"], os.environ.get("SMC_ROLE")
CARRIER = "SMC-R" if ROLE or os.environ["SMC_TRANSPORT"] == "r" else "SMC-D"
PATIENCE_SECONDS = 120
PORTS = iter(range(7000, 30000))

Figures = dict[str, float]


def output_of(*command: str | int) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def figures_of(*command: str | int) -> Figures:
    lines = output_of(*command).splitlines()
    return {name: float(value) for name, value in map(str.split, lines)}


def each_redis_request(run: list[str], *options: str | int) -> float:
    """Nanoseconds, as the mean of SET and GET. `run` launches the client."""
    rows = output_of(*run, "redis-benchmark", "--csv", "-t", "set,get", *options).splitlines()[-2:]
    return sum(1e9 / float(row.split('","')[1]) for row in rows) / len(rows)


def each_http_request(run: list[str], seconds: int, *options: str) -> float:
    """Nanoseconds, on 16 connections. `run` launches the client."""
    report = output_of(*run, "wrk", "-t", 1, "-c", 16, "-d", seconds, *options)
    if "Socket errors" in report or "Non-2xx" in report:
        sys.exit(report)
    return 1e9 / float(re.findall(r"Requests/sec: *([\d.]+)", report)[0])


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"timed out waiting for {what}")
        time.sleep(0.05)


@contextmanager
def serving(ready: Callable[[], bool], *command: str | int) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as server:
        try:
            wait_until("a server to start", lambda: server.poll() is not None or ready())
            yield
        finally:
            server.kill()


def listens(port: int, *inside: str) -> bool:
    return f":{port:04X} 00000000:0000 0A" in output_of(*inside, "cat", "/proc/net/tcp")


def connections_carried(*inside: str) -> int:
    """Since the module was loaded; 0 if any went another way. `inside` enters a namespace."""
    stats = json.loads(output_of(*inside, "smcctl", "stats", "--json"))
    counts: dict[str, int] = {
        name: max(counters["server_connections"], counters["client_connections"])
        for name, counters in stats["transports"].items()
    }
    if stats["fallbacks"] or sum(counts.values()) != counts[CARRIER]:
        print(f"# not all on {CARRIER}: {counts}, {stats['fallbacks']}", flush=True)
        return 0
    return counts[CARRIER]
