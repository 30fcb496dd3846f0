"""Times thousands of calls briefly, with both libraries in one process, to find where we lose."""

import argparse
import json
import re
import time
import timeit
import warnings
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import torch
from machine import shortest_time
from row import Row, settle
from run import duration
from sweeps import idioms, shapes, table

import rushlight

SWEEPS = {"ops": table.cases, "idioms": idioms.cases, "shapes": shapes.cases}
_TINY = 5e-6  # seconds; a longer call is timed for longer, and only once the threads have spread
_TURN = 16  # cases


def best_time(library, statement, names):
    timer = timeit.Timer(statement, globals=names)
    timer.timeit(1)
    best, seconds = timer.timeit(1), 6e-4
    if best > _TINY:
        settle(library)
        seconds = 5e-3
    number, deadline = max(min(int(1e-4 / best), 50), 1), time.perf_counter() + seconds
    while time.perf_counter() + best < deadline:
        best = min(best, timer.timeit(number) / number)
    return best


def measure(cases, rounds):
    """The libraries take short turns, as a virtual machine's speed changes within seconds."""
    found = [{} for _ in cases]
    starts = range(0, len(cases), _TURN)
    for _, start, library in product(range(rounds), starts, (torch, rushlight)):
        time.sleep(0.01)  # until the other's threads have stopped spinning
        for case, times in zip(cases[start : start + _TURN], found[start:], strict=False):
            try:
                seconds = best_time(library, *case.build(library))
            except Exception as error:
                times["error"] = f"{library.__name__}: {type(error).__name__}: {error}"
            else:
                times[library.__name__] = min(seconds, times.get(library.__name__, 1e9))
    return found


def share_of_limit(case, seconds):
    """By the case's multiply-adds, or as if it read each operand and wrote its result once."""
    if seconds < _TINY or case.form == "idiom":
        return None
    statement, names = case.build(rushlight)
    code = compile(statement.split("; ")[-1], "", "eval")
    read = sum(getattr(names.get(name), "nbytes", 0) for name in code.co_names)
    result = eval(code, names)
    parts = result if isinstance(result, (tuple, list)) else [result]
    given = [names.get(name) for name in code.co_names]
    written = sum(getattr(part, "nbytes", 0) for part in parts)
    if any(part is each for part in parts for each in given):
        read -= written
    if read + written < 1 << 17 and not case.flops:
        return None
    limits = [Row("", "", bytes=(read, written)), Row("", "", flops=case.flops)]
    return max(shortest_time(each) or 0 for each in limits) / seconds


def report(cases, found, under):
    results = []
    for case, times in zip(cases, found, strict=True):
        if "error" in times:
            print(f"{case.key}: {times['error']:.120}")
            continue
        theirs, ours = times["torch"], times["rushlight"]
        result = {"group": case.group, "row": case.title, "form": case.form, "ratio": theirs / ours}
        results.append(result | times)
        if theirs / ours < under:
            share = results[-1]["share_of_limit"] = share_of_limit(case, ours)
            shown = f"{duration(theirs)} {duration(ours)} {theirs / ours:5.2f}×"
            print(f"{case.key:60} {shown} {f'{share:.0%}' if share else '':>4}  {case.note:.50}")
    for field in ("form", "group"):
        print(f"\n{field:24} rows   mean  under 1×")
        for name in dict.fromkeys(each[field] for each in results):
            ratios = [each["ratio"] for each in results if each[field] == name]
            losses = sum(ratio < 1 for ratio in ratios)
            print(f"{name:24} {len(ratios):4} {geometric_mean(ratios):5.2f}× {losses:9}")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sweep", choices=SWEEPS)
    add("pattern", nargs="?", default="", help="regular expression on group/row/form")
    add("--elements", type=int, default=0, help="ops: enlarge the tiny samples to about so many")
    add("--dtype", help="ops: by default, the first that the table lists")
    add("--layout", choices=("contiguous", "reversed", "gapped"), default="contiguous", help="ops")
    add("--rounds", type=int, default=3, help="turns for each library")
    add("--under", type=float, default=1, help="list the rows with a lower ratio")
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = list(SWEEPS[options.sweep](re.compile(options.pattern).search, options))
    results = report(cases, measure(cases, options.rounds), options.under)
    if options.json:
        title = f"{options.sweep} --elements {options.elements}".removesuffix(" --elements 0")
        options.json.write_text(json.dumps({"sweep": title, "rows": results}, indent=1))


if __name__ == "__main__":
    main()
