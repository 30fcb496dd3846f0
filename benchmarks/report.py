"""Writes the tables and the chart of docs/performance.md from the benchmarks' `--json` output."""

import argparse
import json
import textwrap
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt
from run import duration

DOCS = Path(__file__).parents[1] / "docs"
IN_FULL = ("Start-up", "DQN", "Training steps", "Inference", "Huge lists")


def summary(groups):
    yield "| Group | Rows | Geometric mean | Worst row | Best row |\n|---|--:|--:|--:|--:|"
    for group, rows in groups.items():
        ratios = [row["ratio"] for row in rows]
        figures = geometric_mean(ratios), min(ratios), max(ratios)
        shown = " | ".join(f"{each:.{2 if each < 2 else 1}f}×" for each in figures)
        yield f"| {group} | {len(rows)} | {shown} |"


def details(rows, memory=False):
    yield "| Row | PyTorch | rushlight | Ratio |" + " Extra MB, PyTorch and rushlight |" * memory
    yield "|---|--:|--:|--:|" + "--:|" * memory
    for row in rows:
        both = row["torch"], row["rushlight"]
        title = (
            f"{row['group']}: {' '.join(row['row'].split())}"
            if memory
            else f"`{' '.join(row['row'].split())}`"
        )
        cells = [
            title.replace("|", "\\|"),
            *(duration(each["seconds"]).strip() for each in both),
            f"{row['ratio']:.2f}×",
        ]
        if memory:
            shown = row["group"] in ("Training steps", "Huge lists")
            cells.append(", ".join(f"{each['peak'] / 1e6:.0f}" for each in both) * shown)
        yield f"| {' | '.join(cells)} |"


def swept(sweeps):
    yield "| Sweep | Calls | Geometric mean | Under 1× | Worst |\n|---|--:|--:|--:|--:|"
    for sweep, rows in sweeps.items():
        groups = {}
        for row in rows:
            name = f"`{sweep}`" + f": {row['group']}" * (sweep == "shapes")
            groups.setdefault(name, []).append(row["ratio"])
        for name, ratios in groups.items():
            figures = f"{geometric_mean(ratios):.1f}× | {sum(each < 1 for each in ratios)}"
            yield f"| {name} | {len(ratios)} | {figures} | {min(ratios):.2f}× |"


def swept_losses(sweeps):
    for sweep, rows in sweeps.items():
        losing = sorted((row for row in rows if row["ratio"] < 0.9), key=lambda row: row["ratio"])
        listed = ", ".join(f"`{row['row']}` ({row['form']}) {row['ratio']:.2f}×" for row in losing)
        yield from textwrap.wrap(f"- `{sweep}`: {listed or 'none'}", 100, subsequent_indent="  ")


def draw(groups):
    names = sorted(groups, key=lambda group: geometric_mean(row["ratio"] for row in groups[group]))
    figure, axes = plt.subplots(figsize=(8, 0.25 * len(names) + 1), layout="constrained")
    for at, group in enumerate(names):
        ratios = [row["ratio"] for row in groups[group]]
        dots = axes.scatter(ratios, [at] * len(ratios), 12, "#8fb3d9", alpha=0.7, linewidths=0)
        mean = axes.scatter(geometric_mean(ratios), at, 45, "#c2410c", marker="D")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xscale="log",
        xlabel="times as fast as PyTorch 2.13",
        yticks=range(len(names)),
        yticklabels=names,
    )
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.margins(y=0.02)
    axes.grid(axis="x", alpha=0.25)
    axes.legend([dots, mean], ["a row", "geometric mean"], loc="lower right")
    figure.savefig(DOCS / "performance.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("sweeps", type=Path, nargs="+")
    options = parser.parse_args()
    rows, groups, sweeps = json.loads(options.results.read_text()), {}, {}
    for found in (json.loads(path.read_text()) for path in options.sweeps):
        sweeps[found["sweep"]] = [row for row in found["rows"] if row["group"] != "FFT and LAPACK"]
    for row in sorted(rows, key=lambda row: row["group"]):
        groups.setdefault(row["group"], []).append(row)
    tables = {
        "programs": details([row for group in IN_FULL for row in groups[group]], memory=True),
        "groups": summary(groups),
        "sweeps": swept(sweeps),
        "swept losses": swept_losses(sweeps),
        "losses": details(
            sorted((row for row in rows if row["ratio"] < 1), key=lambda row: row["ratio"])
        ),
    }
    page = DOCS / "performance.md"
    text = page.read_text()
    for name, lines in tables.items():
        start, end = text.index(f"<!-- {name} -->"), text.index(f"<!-- end of {name} -->")
        text = "\n".join([text[:start] + f"<!-- {name} -->", *lines, text[end:]])
    page.write_text(text)
    draw(groups)


if __name__ == "__main__":
    main()
