"""The benchmark's tables, in Markdown that also reads well in a terminal."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from lab.bench_results import (
    APART,
    LEFT_ON,
    MEMORY,
    MODULES,
    OTHER_STACKS,
    PAIRS,
    PROGRAMS,
    REMOTE,
    SERVERS,
    SHAPES,
    SIZED_SHAPES,
    SIZES,
    TIMED,
    TRANSPORT_TITLES,
    Results,
    ratio,
)
from lab.common import LabError

Rows = Iterator[list[str]]
MICROSECOND = 1000
STACKS = [*MODULES.values(), *OTHER_STACKS.values()]
COMPARISON = ["Transport", "Workload", *STACKS, "smc_rs / C"]
HEADLINE_SHAPES = {
    "reply_4096": "A request, and a reply of 4 KiB",
    "to_epoll_64": "A stream of 64-byte writes",
    "stream_1048576": "A stream of 1 MiB writes",
    "sendfile_65536": "`sendfile`, 64 KiB at a time",
    "connection_4096": "A connection for each request",
    f"{APART}connection_4096": "The same, between containers",
    "queue_4000": "An `accept` from a long queue",
}
HEADLINE_SERVERS = {
    "redis": "Redis",
    "nginx_sendfile": "nginx, a file of 64 KiB",
    "nginx_close": "nginx, without keep-alive",
}


def figure(samples: list[float], unit: int = 1) -> str:
    """The median, ± half the range."""
    if not samples:
        return ""
    middle = statistics.median(samples)
    text = f"{middle / unit:,.{0 if middle / unit >= 1000 else 1}f}"
    if len(samples) == 1 or not middle:
        return text
    return f"{text} ±{(max(samples) - min(samples)) / 2 / middle:.0%}"


def share_text(share: float | None) -> str:
    return "" if share is None else f"{share:.2f}"


def shapes(results: Results) -> Rows:
    yield ["Workload", "smc_rs", *OTHER_STACKS.values(), "smc_rs / TCP", "smc_rs / Unix"]
    for _, name in cases(results, "shapes", SHAPES):
        figures = [figure(results.samples("shapes", it, name)) for it in ("rs d", *OTHER_STACKS)]
        shares = [results.share("shapes", "rs d", other, name) for other in OTHER_STACKS]
        yield [f"`{name}`", *figures, *map(share_text, shares)]


def sizes(results: Results) -> Rows:
    yield ["Workload", *(f"{size:,}" for size in SIZES)]
    for shape in SIZED_SHAPES:
        shares = [results.share_of_best("sizes", f"{shape}_{size}") for size in SIZES]
        if any(shares):
            yield [f"`{shape}`", *map(share_text, shares)]


def beside_tcp(results: Results, part: str, name: str) -> list[str]:
    figures = [figure(results.samples(part, stack, name)) for stack in ("rs d", "tcp")]
    return [*figures, share_text(results.share(part, "rs d", "tcp", name))]


def against_tcp(results: Results, part: str, workloads: tuple[str, ...]) -> Rows:
    yield ["Workload", "smc_rs", "TCP", "smc_rs / TCP"]
    for _, name in cases(results, part, workloads):
        yield [f"`{name}`", *beside_tcp(results, part, name)]


def requests(results: Results) -> Rows:
    yield ["Workload", "smc_rs", "TCP", "ratio", "Between containers: smc_rs", "TCP", "ratio"]
    for name in SERVERS:
        cells = [
            it for place in ("", APART) for it in beside_tcp(results, "requests", place + name)
        ]
        if any(cells):
            yield [f"`{name}`", *cells]


def beside_others(results: Results, part: str, transport: str, name: str, unit: int) -> list[str]:
    stacks = [*(f"{module} {transport}" for module in MODULES), *OTHER_STACKS]
    figures = [figure(results.samples(part, stack, name), unit) for stack in stacks]
    return [TRANSPORT_TITLES[transport], f"`{name}`", *figures]


def transports(results: Results, part: str, workload: str) -> list[str]:
    """Those on which it was measured; the first if only without SMC."""

    def has(stack: str) -> bool:
        return f"{part}/{stack}/{workload}" in results.series

    found = [it for it in TRANSPORT_TITLES if any(has(f"{module} {it}") for module in MODULES)]
    return found or (["d"] if any(map(has, OTHER_STACKS)) else [])


def cases(results: Results, part: str, workloads: tuple[str, ...]) -> list[tuple[str, str]]:
    every = [(transport, name) for transport in TRANSPORT_TITLES for name in workloads]
    return [(it, name) for it, name in every if it in transports(results, part, name)]


def against_c(results: Results, part: str, workloads: tuple[str, ...]) -> Rows:
    yield COMPARISON
    for transport, name in cases(results, part, workloads):
        share = results.share(part, f"rs {transport}", f"c {transport}", name)
        unit = MICROSECOND if part == "time" else 1
        yield [*beside_others(results, part, transport, name, unit), share_text(share)]


def scale(results: Results) -> Rows:
    growth = ["at 10,000", "ratio"]
    costs = ["Connect at 1,000", *growth, "Message at 1,000", *growth]
    yield ["Transport", "Stack", "Fallen back", *costs, "KiB each"]
    stacks = [
        (f"{module} {transport}", TRANSPORT_TITLES[transport], title)
        for transport in TRANSPORT_TITLES
        for module, title in MODULES.items()
    ]
    for stack, *titles in [*stacks, *((name, "", title) for name, title in OTHER_STACKS.items())]:
        if f"scale/{stack}/kib_10000" not in results.series:
            continue
        fallen_back = results.median("scale", stack, "fallen_back_10000")
        row = [*titles, "" if stack in OTHER_STACKS else f"{fallen_back:,.0f}"]
        for name in ("connect", "message"):
            few, many = (results.median("scale", stack, f"{name}_{n}") for n in (1000, 10000))
            # Once some have fallen back, the mean is partly TCP's.
            later = ["", ""] if fallen_back else [f"{many:,.0f}", share_text(ratio(many, few))]
            row += [f"{few:,.0f}", *later]
        yield [*row, "" if fallen_back else figure(results.samples("scale", stack, "kib_10000"))]


def programs(results: Results) -> Rows:
    yield [*COMPARISON, "smc_rs / TCP"]
    for transport, name in cases(results, "programs", PROGRAMS):
        others = f"c {transport}", "tcp"
        shares = [results.share("programs", f"rs {transport}", other, name) for other in others]
        row = beside_others(results, "programs", transport, name, MICROSECOND)
        yield [*row, *map(share_text, shares)]


def peers(results: Results) -> Rows:
    pairs = {"rs-c": "smc_rs to C", "c-rs": "C to smc_rs", "rs-rs": "smc_rs to smc_rs"}
    yield [
        "Workload",
        "C to C",
        *(it for title in pairs.values() for it in (title, "ratio")),
        "TCP",
    ]
    for name in REMOTE:
        times = {pair: figure(results.samples("peers", pair, name), MICROSECOND) for pair in PAIRS}
        row = [f"`{name}`", times["c-c"]]
        for pair in pairs:
            row += [times[pair], share_text(results.share("peers", pair, "c-c", name))]
        if any(times.values()):
            yield [*row, times["tcp-tcp"]]


def markdown(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    is_text = [title in ("Transport", "Workload", "Stack") for title in rows[0]]
    columns = list(zip(widths, is_text, strict=True))
    rule = ["-" * width if text else "-" * (width - 1) + ":" for width, text in columns]

    def line(row: list[str]) -> str:
        cells = zip(row, columns, strict=True)
        padded = (it.ljust(width) if text else it.rjust(width) for it, (width, text) in cells)
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [rows[0], rule, *rows[1:]]))


def tables(results: Results) -> dict[str, str]:
    """By title. Those with no figures are left out."""
    every = {
        "Guest instructions for each operation of a shape": shapes(results),
        "smc_rs as a share of the better of the two, by size in bytes": sizes(results),
        "Guest instructions for each request": requests(results),
        "KiB for each of 100,000 connections": against_tcp(results, "idle", ("idle_kib",)),
        "Guest instructions for each operation": against_c(results, "icount", TIMED),
        "KiB for each quiet connection": against_c(results, "memory", MEMORY),
        "Guest instructions among 1,000 and 10,000 connections": scale(results),
        "Guest instructions on the stock kernel": against_tcp(results, "left_on", LEFT_ON),
        "Microseconds for each operation": against_c(results, "time", TIMED),
        "Microseconds for each round trip in blocking reads": against_c(
            results, "time", ("blocking", "busy_poll")
        ),
        "Microseconds for each request": programs(results),
        "Microseconds between two guests, from client to server": peers(results),
    }
    filled = {title: list(rows) for title, rows in every.items()}
    return {title: markdown(rows) for title, rows in filled.items() if len(rows) > 1}


def headline(results: Results) -> dict[str, str]:
    """The README's table, by its title."""
    rows = [["Workload", "Against TCP", "Against a Unix socket"]]
    for part, titles in (
        ("shapes", HEADLINE_SHAPES),
        ("requests", HEADLINE_SERVERS),
        ("idle", {"idle_kib": "Memory of an idle connection"}),
    ):
        for name, title in titles.items():
            shares = [results.share(part, "rs d", other, name) for other in OTHER_STACKS]
            rows.append([title, *map(share_text, shares)])
    return {"Cost as a share of the other socket's, where lower is better": markdown(rows)}


def publish(tables: dict[str, str], page: Path) -> None:
    """On the page, each table follows a line that has its title and a colon."""
    text = page.read_text()
    for title, table in tables.items():
        place = re.search(rf"^{re.escape(title)}:\n(\n(\|.*\n)+)?", text, re.MULTILINE)
        if not place:
            raise LabError(f'{page} has no line "{title}:"')
        text = f"{text[: place.start()]}{title}:\n\n{table}\n{text[place.end() :]}"
    page.write_text(text)
