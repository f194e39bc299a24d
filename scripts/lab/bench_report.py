"""The benchmark's tables, in Markdown that also reads well in a terminal."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from lab.bench_results import (
    LEFT_ON,
    MEMORY,
    MODULES,
    OTHER_PORT,
    OTHER_PORT_TARGET,
    OTHER_STACKS,
    PEER_TARGET,
    PROGRAMS,
    REMOTE,
    SCALE_TARGET,
    TARGETS,
    TIMED,
    TRANSPORT_TITLES,
    WALL_TIME_TARGET,
    Results,
    ratio,
)
from lab.common import LabError

Rows = Iterator[list[str]]
MICROSECOND = 1000
STACKS = [*MODULES.values(), *OTHER_STACKS.values()]
COMPARISON = ["Transport", "Workload", *STACKS, "smc_rs / C", "Target", "Met"]


def figure(samples: list[float], unit: int = 1) -> str:
    """The median, ± half the range."""
    if not samples:
        return ""
    middle = statistics.median(samples)
    text = f"{middle / unit:,.{0 if middle / unit >= 1000 else 1}f}"
    if len(samples) == 1 or not middle:
        return text
    return f"{text} ±{(max(samples) - min(samples)) / 2 / middle:.0%}"


def share_text(share: float | None, target: float | None = None) -> str:
    """With more digits where rounding would hide a miss."""
    if share is None:
        return ""
    return f"{share:.{4 if target and round(share, 2) <= target < share else 2}f}"


def verdict(shares: list[float | None], target: float | None) -> list[str]:
    known = [share for share in shares if share is not None]
    if target is None:
        return ["", ""]
    is_missed = any(share > target for share in known)
    return [f"{target:.2f}", "no" if is_missed else "yes" if known == shares else ""]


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
        unit, target = 1, TARGETS.get(transport, {}).get(name)
        if part == "time":
            unit, target = MICROSECOND, WALL_TIME_TARGET if target else None
        share = results.share(part, f"rs {transport}", f"c {transport}", name)
        row = beside_others(results, part, transport, name, unit)
        yield [*row, share_text(share, target), *verdict([share], target)]


def scale(results: Results) -> Rows:
    growth = ["at 10,000", "ratio"]
    costs = ["Connect at 1,000", *growth, "Message at 1,000", *growth]
    yield ["Transport", "Stack", "Fallen back", *costs, "KiB each", "Target", "Met"]
    stacks = [
        (f"{module} {transport}", TRANSPORT_TITLES[transport], title)
        for transport in TRANSPORT_TITLES
        for module, title in MODULES.items()
    ]
    for stack, *titles in [*stacks, *((name, "", title) for name, title in OTHER_STACKS.items())]:
        if f"scale/{stack}/kib_10000" not in results.series:
            continue
        fallen_back = results.median("scale", stack, "fallen_back_10000")
        row, shares = [*titles, "" if stack in OTHER_STACKS else f"{fallen_back:,.0f}"], []
        for name in ("connect", "message"):
            few, many = (results.median("scale", stack, f"{name}_{n}") for n in (1000, 10000))
            # Once some have fallen back, the mean is partly TCP's.
            shares.append(None if fallen_back else ratio(many, few))
            later = "" if fallen_back else f"{many:,.0f}"
            row += [f"{few:,.0f}", later, share_text(shares[-1], SCALE_TARGET)]
        row.append("" if fallen_back else figure(results.samples("scale", stack, "kib_10000")))
        target, met = verdict(shares, SCALE_TARGET if stack in ("rs d", "rs r") else None)
        yield [*row, target, "no" if target and fallen_back else met]


def left_on(results: Results) -> Rows:
    yield ["Workload", "smc_rs", "TCP", "smc_rs / TCP", "Target", "Met"]
    for _, name in cases(results, "left_on", LEFT_ON):
        figures = [figure(results.samples("left_on", stack, name)) for stack in ("rs d", "tcp")]
        share = results.share("left_on", "rs d", "tcp", name)
        target = OTHER_PORT_TARGET if name in OTHER_PORT else None
        yield [f"`{name}`", *figures, share_text(share, target), *verdict([share], target)]


def programs(results: Results) -> Rows:
    yield ["Transport", "Workload", *STACKS, "smc_rs / C", "smc_rs / TCP", "Target", "Met"]
    for transport, name in cases(results, "programs", PROGRAMS):
        others, target = (f"c {transport}", "tcp"), WALL_TIME_TARGET if transport == "d" else None
        shares = [results.share("programs", f"rs {transport}", other, name) for other in others]
        row = beside_others(results, "programs", transport, name, MICROSECOND)
        yield [*row, *(share_text(share, target) for share in shares), *verdict(shares, target)]


def busy_poll(results: Results) -> Rows:
    yield ["Transport", "Workload", *STACKS, "smc_rs / C"]
    for transport, name in cases(results, "time", ("blocking", "busy_poll")):
        share = results.share("time", f"rs {transport}", f"c {transport}", name)
        yield [*beside_others(results, "time", transport, name, MICROSECOND), share_text(share)]


def peers(results: Results) -> Rows:
    mixed = ["smc_rs to C", "ratio", "C to smc_rs", "ratio"]
    yield ["Workload", "C to C", *mixed, "Target", "Met", "smc_rs to smc_rs", "ratio", "TCP"]
    for name in REMOTE:
        cells, shares = {}, {}
        for pair in ("c-c", "rs-c", "c-rs", "rs-rs", "tcp-tcp"):
            shares[pair] = results.share("peers", pair, "c-c", name)
            samples = results.samples("peers", pair, name)
            cells[pair] = [figure(samples, MICROSECOND), share_text(shares[pair], PEER_TARGET)]
        if any(text for text, _ in cells.values()):
            met = verdict([shares["rs-c"], shares["c-rs"]], PEER_TARGET)
            row = [f"`{name}`", cells["c-c"][0], *cells["rs-c"], *cells["c-rs"], *met]
            yield [*row, *cells["rs-rs"], cells["tcp-tcp"][0]]


def markdown(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    is_text = [title in ("Transport", "Workload", "Stack", "Met") for title in rows[0]]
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
        "Guest instructions for each operation": against_c(results, "icount", TIMED),
        "KiB for each quiet connection": against_c(results, "memory", MEMORY),
        "Guest instructions among 1,000 and 10,000 connections": scale(results),
        "Guest instructions on the stock kernel": left_on(results),
        "Microseconds for each operation": against_c(results, "time", TIMED),
        "Microseconds for each round trip in blocking reads": busy_poll(results),
        "Microseconds for each request": programs(results),
        "Microseconds between two guests, from client to server": peers(results),
    }
    filled = {title: list(rows) for title, rows in every.items()}
    return {title: markdown(rows) for title, rows in filled.items() if len(rows) > 1}


def publish(tables: dict[str, str], page: Path) -> None:
    """On the page, each table follows a line that has its title and a colon."""
    text = page.read_text()
    for title, table in tables.items():
        place = re.search(rf"^{re.escape(title)}:\n(\n(\|.*\n)+)?", text, re.MULTILINE)
        if not place:
            raise LabError(f'{page} has no line "{title}:"')
        text = f"{text[: place.start()]}{title}:\n\n{table}\n{text[place.end() :]}"
    page.write_text(text)
