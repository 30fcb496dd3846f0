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
MACHINE = "machine"


def selected(pattern):
    for path in sorted(Path(__file__).with_name("rows").glob("*.py")):
        for row in runpy.run_path(str(path))["ROWS"]:
            if re.search(pattern, f"{path.stem}/{row.group}/{row.title}"):
                yield row


def work(options):
    warnings.simplefilter("ignore")
    library = importlib.import_module(
        "rushlight" if options.library == MACHINE else options.library
    )
    if options.threads:
        library.set_num_threads(options.threads)
    chosen = [row for row in selected(options.pattern) if row.group == options.group]
    if options.row is not None:
        chosen = [chosen[options.row]]
    if options.library == MACHINE:
        from machine import shortest_time

        print(json.dumps([{"seconds": shortest_time(row)} for row in chosen]))
    else:
        print(json.dumps([measure(row, library, options.seconds) for row in chosen]))


def in_process(*arguments):
    command = [sys.executable, *sys.argv, *arguments]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def best_of_rounds(group, rows, rounds):
    """Each library's best run of each row, then the machine's."""
    with_limits = any(row.bytes or row.flops for row in rows)
    apart = any(row.warm_up for row in rows)
    parts = [("--row", str(at)) for at in range(len(rows))] if apart else [()]
    runs = {library: [] for library in (*LIBRARIES, *[MACHINE] * with_limits)}
    for _ in range(rounds):
        for library, found in runs.items():
            arguments = "--library", library, "--group", group
            found.append([run for part in parts for run in in_process(*arguments, *part)])
    return [
        [min(tries, key=lambda run: run["seconds"] or 0) for tries in zip(*found, strict=True)]
        for found in runs.values()
    ]


def duration(seconds):
    scale, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (0, "µs")) if seconds >= pair[0])
    return f"{seconds / (scale or 1e-6):7.2f} {unit:2}"


def report(group, rows, theirs, ours, limits=None):
    """Prints a group's table, and returns its rows as plain data."""
    print(f"\n{group:64} {'PyTorch':>10} {'rushlight':>10} {'ratio':>7} of limit  extra MB")
    results = []
    shortest = [limit["seconds"] for limit in limits] if limits else [None] * len(rows)
    for row, a, b, limit in zip(rows, theirs, ours, shortest, strict=True):
        digests = a.pop("digest"), b.pop("digest")
        agrees = len(digests[0]) == len(digests[1]) and np.allclose(*digests, row.tolerance, 1e-6)
        ratio = a["seconds"] / b["seconds"]
        peaks = (
            f"{a['peak'] / 1e6:.0f} / {b['peak'] / 1e6:.0f}"
            if max(a["peak"], b["peak"]) > 2e7
            else ""
        )
        times = f"{duration(a['seconds'])} {duration(b['seconds'])}"
        share = limit and limit / b["seconds"]
        notes = (
            f"{f'{share:.0%}' if share else '':>8}  {peaks}{'' if agrees else ' RESULTS DIFFER'}"
        )
        print(f"  {row.title:62.62} {times} {ratio:6.2f}× {notes}".rstrip())
        results.append(
            {
                "group": group,
                "row": row.title,
                "torch": a,
                "rushlight": b,
                "ratio": ratio,
                "share_of_limit": share,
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
        "--seconds", type=float, default=0.2, help="time spent on a row in a process"
    )
    parser.add_argument("--threads", type=int, help="default: each library's own choice")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    parser.add_argument("--group", help=argparse.SUPPRESS)
    parser.add_argument("--row", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.library:
        return work(options)
    groups, results = {}, []
    for row in selected(options.pattern):
        groups.setdefault(row.group, []).append(row)
    for group, rows in groups.items():
        results += report(group, rows, *best_of_rounds(group, rows, options.rounds))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return not results or not all(result["agrees"] for result in results)


if __name__ == "__main__":
    sys.exit(main())
