"""Times rushlight and PyTorch in alternating processes, checks that they agree, and prints ratios."""

import argparse
import importlib
import json
import re
import runpy
import statistics
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from row import measure

LIBRARIES = ("torch", "rushlight")


def selected(pattern):
    for path in sorted(Path(__file__).with_name("rows").glob("*.py")):
        for row in runpy.run_path(str(path))["ROWS"]:
            if re.search(pattern, f"{path.stem}/{row.group}/{row.title}"):
                yield row


def work(options):
    warnings.simplefilter("ignore")
    library = importlib.import_module(options.library)
    if options.threads:
        library.set_num_threads(options.threads)
    chosen = [row for row in selected(options.pattern) if row.group == options.group]
    print(json.dumps([measure(row, library, options.seconds) for row in chosen]))


def best_of_rounds(group, rounds):
    runs = {library: [] for library in LIBRARIES}
    for _ in range(rounds):
        for library in LIBRARIES:
            command = [sys.executable, *sys.argv, "--library", library, "--group", group]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            runs[library].append(json.loads(output.splitlines()[-1]))
    return [
        [min(tries, key=lambda run: run["seconds"]) for tries in zip(*runs[library], strict=True)]
        for library in LIBRARIES
    ]


def duration(seconds):
    scale, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (0, "µs")) if seconds >= pair[0])
    return f"{seconds / (scale or 1e-6):7.2f} {unit:2}"


def report(group, rows, theirs, ours):
    """Prints a group's table, and returns its rows as plain data."""
    print(f"\n{group:64} {'PyTorch':>10} {'rushlight':>10} {'ratio':>7}  extra MB")
    results = []
    for row, a, b in zip(rows, theirs, ours, strict=True):
        digests = a.pop("digest"), b.pop("digest")
        agrees = len(digests[0]) == len(digests[1]) and np.allclose(*digests, row.tolerance, 1e-6)
        ratio = a["seconds"] / b["seconds"]
        peaks = (
            f"{a['peak'] / 1e6:.0f} / {b['peak'] / 1e6:.0f}"
            if max(a["peak"], b["peak"]) > 2e7
            else ""
        )
        times = f"{duration(a['seconds'])} {duration(b['seconds'])}"
        print(
            f"  {row.title:62.62} {times} {ratio:6.2f}×  {peaks}{'' if agrees else ' RESULTS DIFFER'}"
        )
        results.append(
            {
                "group": group,
                "row": row.title,
                "torch": a,
                "rushlight": b,
                "ratio": ratio,
                "agrees": agrees,
            }
        )
    mean = statistics.geometric_mean(result["ratio"] for result in results)
    print(f"  {'geometric mean':84} {mean:6.2f}×", flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="regular expression on file/group/row"
    )
    parser.add_argument(
        "--rounds", type=int, default=2, help="processes for each library and group"
    )
    parser.add_argument(
        "--seconds", type=float, default=0.1, help="time spent on a row in a process"
    )
    parser.add_argument("--threads", type=int, help="default: each library's own choice")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    parser.add_argument("--group", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.library:
        return work(options)
    groups, results = {}, []
    for row in selected(options.pattern):
        groups.setdefault(row.group, []).append(row)
    for group, rows in groups.items():
        results += report(group, rows, *best_of_rounds(group, options.rounds))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return not results or not all(result["agrees"] for result in results)


if __name__ == "__main__":
    sys.exit(main())
