"""The medians of a run, as a Markdown table and as an SVG bar chart."""

import math
import statistics
from dataclasses import dataclass, field
from html import escape

from trial import Metric


@dataclass
class Cell:
    """What one broker gave for one metric."""

    values: list[float] = field(default_factory=list)
    note: str = ""
    failed: bool = False

    @property
    def median(self) -> float:
        """NaN if any round failed, since the rounds that were left would flatter the broker."""
        return statistics.median(self.values) if self.values and not self.failed else math.nan

    def __str__(self) -> str:
        if self.failed:
            return "failed"
        return f"{figure(self.median)} ({self.note})" if self.note and self.median > 0 else figure(self.median)


@dataclass
class Row:
    metric: Metric
    cells: list[Cell]
    """Leveret's, then the other broker's if there is one."""

    @property
    def times_better(self) -> float:
        if len(self.cells) < 2 or not all(cell.median > 0 for cell in self.cells):
            return math.nan
        ratio = self.cells[0].median / self.cells[1].median
        return 1 / ratio if self.metric.lower_is_better else ratio


def figure(value: float) -> str:
    """Three significant digits."""
    return "" if math.isnan(value) else f"{float(f'{value:.3g}'):,.10g}"


def table(rows: list[Row], names: list[str]) -> str:
    compared = len(names) > 1
    head = ["Scenario", "Unit", *names] + ["Times better"] * compared
    lines = [head, ["---", "---"] + ["---:"] * (len(head) - 2)]
    for row in rows:
        lines.append([row.metric.label, row.metric.unit, *map(str, row.cells)] + [figure(row.times_better)] * compared)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(rows: list[Row], other: str) -> str:
    """A bar for each ratio, from the line where the brokers are level, on a logarithmic scale."""
    bars = [(row.metric.label, row.times_better) for row in rows if row.times_better > 0]
    powers = [math.log10(ratio) for _, ratio in bars]
    lowest, highest = math.floor(min([0, *powers])), math.ceil(max([1, *powers]))
    left, span, top, step = 440, 400, 48, 26
    width, bottom = left + span + 60, top + step * len(bars)

    def x_of(power: float) -> float:
        return round(left + span * (power - lowest) / (highest - lowest), 1)

    def text(x: float, y: float, anchor: str, content: str) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(content)}</text>'

    title = f"Leveret: times better than {other} (logarithmic scale)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 32}" role="img">',
        '<g font-family="sans-serif" font-size="13" fill="#222">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<g font-size="16">{text(width / 2, 26, "middle", title)}</g>',
    ]
    for power in range(lowest, highest + 1):
        parts.append(f'<path d="M{x_of(power)} {top}V{bottom}" stroke="{"#ddd" if power else "#222"}"/>')
        parts.append(text(x_of(power), bottom + 18, "middle", figure(10**power)))
    for place, (label, ratio) in enumerate(bars):
        y = top + step * place
        start, end = sorted((x_of(0), x_of(math.log10(ratio))))
        colour = "#2a7ab0" if ratio >= 1 else "#c8553d"
        parts.append(f'<rect x="{start}" y="{y + 4}" width="{end - start:.1f}" height="{step - 8}" fill="{colour}"/>')
        parts += [text(left - 10, y + 17, "end", label), text(end + 6, y + 17, "start", figure(ratio))]
    return "\n".join([*parts, "</g></svg>", ""])
