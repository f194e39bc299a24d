"""Draws the benchmark's chart: each cost as a share of the C module's."""

from collections.abc import Iterator
from dataclasses import dataclass

from lab.bench_results import PROGRAMS, TARGETS, TIMED, TRANSPORT_TITLES, Results

# In pixels.
MARGIN, LABEL, PANEL, TOP, ROW, BAR = 16, 100, 290, 96, 36, 12
# The length of the C module's bar. A longer one is cut at LONGEST times that.
WHOLE, LONGEST = 100, 1.4
INK, OURS, THEIRS = "#24292f", "#0b62c4", "#b4bac1"


@dataclass(frozen=True)
class Row:
    workload: str
    ours: float
    tcp: float | None
    target: float | None


def rows(results: Results, transport: str, cases: list[tuple[str, str]]) -> Iterator[Row]:
    for part, name in cases:
        ours = results.share(part, f"rs {transport}", f"c {transport}", name)
        # TCP on the loopback is no measure of a network's transport.
        tcp = results.share(part, "tcp", f"c {transport}", name) if transport == "d" else None
        if ours is not None:
            yield Row(name, ours, tcp, TARGETS[transport].get(name))


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{words}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def bar(x: int, y: int, share: float, colour: str) -> Iterator[str]:
    yield box(x, y, max(min(share, LONGEST), 0) * WHOLE, BAR, colour)
    if share > LONGEST:
        yield box(x + LONGEST * WHOLE - 10, y, 3, BAR, "white")
    yield text(x + LONGEST * WHOLE + 6, y + BAR - 2, f"{share:.2f}")


def panel(left: int, titles: tuple[str, str], rows: list[Row]) -> Iterator[str]:
    yield text(left, TOP - 32, titles[0], ' font-weight="bold"')
    yield text(left, TOP - 16, titles[1])
    x = left + LABEL
    for number, row in enumerate(rows):
        y = TOP + number * ROW
        yield text(x - 6, y + BAR - 2, row.workload, ' text-anchor="end"')
        yield from bar(x, y, row.ours, OURS)
        if row.tcp is not None:
            yield from bar(x, y + BAR + 2, row.tcp, THEIRS)
        if row.target:
            yield box(x + row.target * WHOLE - 1, y - 3, 2, BAR + 5, "#d1451b")
    yield box(x + WHOLE, TOP - 6, 1, len(rows) * ROW, INK)
    yield text(x + WHOLE, TOP + len(rows) * ROW + 8, "C module", ' text-anchor="middle"')


def legend() -> Iterator[str]:
    yield text(MARGIN, 24, "Cost as a share of the C module's", ' font-weight="bold"')
    yield text(MARGIN, 40, "Shorter is better")
    for number, (name, colour) in enumerate((("smc_rs", OURS), ("TCP", THEIRS))):
        yield box(300 + 80 * number, 14, BAR, BAR, colour)
        yield text(318 + 80 * number, 24, name)
    yield box(450, 12, 2, BAR + 4, "#d1451b")
    yield text(458, 24, "target")


def draw(results: Results) -> str | None:
    """SVG, or None if there is nothing to compare."""
    counted = [*(("icount", name) for name in TIMED), ("memory", "idle_kib")]
    panels = {
        (TRANSPORT_TITLES[it], "Guest instructions, and memory"): list(rows(results, it, counted))
        for it in TARGETS
    }
    timed = [("programs", name) for name in PROGRAMS]
    panels["Programs on SMC-D", "Wall time in an emulated guest"] = list(rows(results, "d", timed))
    panels = {titles: rows for titles, rows in panels.items() if rows}
    if not panels:
        return None
    width = 2 * MARGIN + PANEL * max(len(panels), 2)
    height = TOP + ROW * max(map(len, panels.values())) + 20
    shapes = [box(0, 0, width, height, "white"), *legend()]
    for number, (titles, its_rows) in enumerate(panels.items()):
        shapes += panel(MARGIN + PANEL * number, titles, its_rows)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    font = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *shapes, "</svg>\n"]
    )
