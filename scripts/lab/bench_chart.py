"""Draws the benchmark's chart: smc_rs's costs as a share of TCP's, a Unix socket's and C's."""

from collections.abc import Iterator
from dataclasses import dataclass

from lab.bench_results import APART, REQUESTS, SHAPES, TIMED, Results

# In pixels.
MARGIN, LABEL, PANEL, TOP, ROW, BAR = 16, 150, 335, 96, 30, 11
# The length of a bar for an equal cost. A longer one is cut at LONGEST times that.
WHOLE, LONGEST = 90, 1.5
INK = "#24292f"
BASELINES = {"TCP": "#0b62c4", "Unix socket": "#b4bac1", "C module": "#1a7f37"}


@dataclass(frozen=True)
class Row:
    workload: str
    # By the name of the baseline.
    shares: dict[str, float]


def row(title: str, shares: dict[str, float | None]) -> Row:
    return Row(title, {name: share for name, share in shares.items() if share is not None})


def on_stock(results: Results, part: str, workloads: tuple[str, ...]) -> Iterator[Row]:
    for name in workloads:
        tcp, unix = (results.share(part, "rs d", other, name) for other in ("tcp", "unix"))
        title = f"{name.removeprefix(APART)}, veth" if name.startswith(APART) else name
        yield row(title, {"TCP": tcp, "Unix socket": unix})


def on_the_same_device(results: Results) -> Iterator[Row]:
    for transport, title in ("dibs", "DIBS"), ("r", "SMC-R"):
        for name in TIMED:
            share = results.share("icount", f"rs {transport}", f"c {transport}", name)
            yield row(f"{name}, {title}", {"C module": share})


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
        for line, (baseline, share) in enumerate(row.shares.items()):
            yield from bar(x, y + line * (BAR + 1), share, BASELINES[baseline])
    yield box(x + WHOLE, TOP - 6, 1, len(rows) * ROW, INK)
    yield text(x + WHOLE, TOP + len(rows) * ROW + 8, "equal", ' text-anchor="middle"')


def legend() -> Iterator[str]:
    yield text(MARGIN, 24, "smc_rs's guest instructions, as a share of", ' font-weight="bold"')
    yield text(MARGIN, 40, "Shorter is better")
    for number, (name, colour) in enumerate(BASELINES.items()):
        yield box(320 + 100 * number, 14, BAR, BAR, colour)
        yield text(336 + 100 * number, 24, name)


def draw(results: Results) -> str | None:
    """SVG, or None if there is nothing to compare."""
    stock = "The local device, on Debian's kernel"
    every = {
        ("Shapes of traffic", stock): on_stock(results, "shapes", SHAPES),
        ("Programs, for each request", stock): on_stock(results, "requests", REQUESTS),
        ("Both modules on the same device", "The lab's kernel"): on_the_same_device(results),
    }
    panels = {titles: [it for it in rows if it.shares] for titles, rows in every.items()}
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
