"""Writes the tables and the chart of docs/performance.md from the benchmarks' `--json` output."""

import argparse
import json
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


def details(rows, title="{row}", memory=False):
    yield "| Row | PyTorch | rushlight | Ratio |" + " Extra MB, PyTorch and rushlight |" * memory
    yield "|---|--:|--:|--:|" + "--:|" * memory
    for row in rows:
        both = row["torch"], row["rushlight"]
        cells = [
            " ".join(title.format(**row).split()).replace("|", "\\|"),
            *(duration(each["seconds"]).strip() for each in both),
            f"{row['ratio']:.2f}×",
        ]
        if memory:
            peaks = [each["peak"] / 1e6 for each in both]
            cells.append(", ".join(f"{each:.0f}" for each in peaks) * (max(peaks) > 20))
        yield f"| {' | '.join(cells)} |"


def is_loss(row):
    """A row within a tenth of PyTorch's time may win the next run, and a tiny call costs little."""
    return row["ratio"] < 0.9 and row["rushlight"]["seconds"] - row["torch"]["seconds"] > 1e-6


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
    parser.add_argument("sweeps", type=Path, nargs="*", help="without any, that table stays")
    options = parser.parse_args()
    rows, groups, sweeps = json.loads(options.results.read_text()), {}, {}
    for found in (json.loads(path.read_text()) for path in options.sweeps):
        sweeps[found["sweep"]] = [row for row in found["rows"] if row["group"] != "FFT and LAPACK"]
    for row in sorted(rows, key=lambda row: row["group"]):
        groups.setdefault(row["group"], []).append(row)
    programs = [row for group in IN_FULL for row in groups[group]]
    tables = {
        "programs": details(programs, "{group}: {row}", memory=True),
        "new sizes": details(groups["New sizes"]),
        "transforms": details(groups["Function transforms"], memory=True),
        "groups": summary(groups),
        "losses": details(sorted(filter(is_loss, rows), key=lambda row: row["ratio"]), "`{row}`"),
    }
    if sweeps:
        tables["sweeps"] = swept(sweeps)
    page = DOCS / "performance.md"
    text = page.read_text()
    for name, lines in tables.items():
        start, end = text.index(f"<!-- {name} -->"), text.index(f"<!-- end of {name} -->")
        text = "\n".join([text[:start] + f"<!-- {name} -->", *lines, text[end:]])
    page.write_text(text)
    draw(groups)


if __name__ == "__main__":
    main()
