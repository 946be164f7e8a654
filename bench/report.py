"""The comparison as a table and a chart."""

from collections.abc import Collection, Iterable
from pathlib import Path
from statistics import median

import compare
import matplotlib.pyplot as plt

COLOURS = {
    "electd": "#0b6bcb",
    "etcd": "#8a8f98",
    "ZooKeeper": "#b8860b",
    "Kubernetes Lease": "#7a5195",
}
TIMED = [
    compare.HANDOVER,
    compare.RESIGN,
    compare.FROZEN,
    compare.KILLED,
    compare.APPLICATION_KILLED,
]
COMPARED = (*TIMED, compare.MEMORY, compare.CPU, compare.CALLS, compare.CALL_CPU)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def table(
    results: compare.Results, rows: Iterable[str] = (), systems: Collection[str] = COLOURS
) -> str:
    """Each cell is the median, then the worst run. A variant of electd gets a row of its own."""
    columns = [
        name for name in systems if name == "electd" or any(name in row for row in results.values())
    ]
    lines = ["| | " + " | ".join(columns) + " |", "|---" + "|--:" * len(columns) + "|"]
    for row in rows or results:
        worst = min if row.endswith("(per second)") else max
        cells = {
            name: f"{figure(median(values))} / {figure(worst(values))}"
            for name, values in results.get(row, {}).items()
        }
        if cells:
            lines.append(f"| {row} | " + " | ".join(cells.get(name, "") for name in columns) + " |")
        for variant in (name for name in cells if name not in systems):
            lines.append(f"| ↳ {variant} | {cells[variant]} |" + " |" * (len(columns) - 1))
    return "\n".join(lines) + "\n"


def chart(results: compare.Results, path: Path) -> None:
    rows = [row for row in TIMED if row in results]
    if not rows:
        return
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "electd", "font.size": 9})
    heights = [len(results[row]) for row in rows]
    size = (7.5, 0.24 * sum(heights) + 0.4 * len(rows) + 0.5)
    drawing, grid = plt.subplots(
        len(rows), sharex=True, squeeze=False, figsize=size, height_ratios=heights
    )
    for row, (axes,) in zip(rows, grid, strict=True):
        for position, (name, values) in enumerate(results[row].items()):
            colour, middle = COLOURS.get(name, COLOURS["electd"]), median(values)
            axes.plot([middle, max(values)], [position] * 2, color=colour, marker="|")
            axes.plot(middle, position, "o", color=colour)
            axes.text(max(values) * 1.2, position, figure(middle), va="center")
        axes.set(xscale="log", xlim=(0.3, 60_000), ylim=(len(results[row]) - 0.4, -0.6))
        axes.set_yticks(range(len(results[row])), list(results[row]))
        axes.set_title(row.removesuffix(" (ms)"), loc="left", fontweight="bold", fontsize=9)
        axes.grid(axis="x", color="#e5e5e5")
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
    grid[-1][0].set_xlabel(
        "milliseconds, log scale: the dot is the median, the line ends at the worst run"
    )
    drawing.tight_layout()
    drawing.savefig(path, metadata={"Date": None, "Creator": None})
