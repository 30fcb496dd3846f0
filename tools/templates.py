"""Runs a script, then lists the planners that kept planning, and why templates did not serve them.

python tools/templates.py script.py [arguments]
"""

import runpy
import sys
import time
import traceback
from collections import Counter, defaultdict

from rushlight.core.plans import Planner
from rushlight.engine.runtime.templates import learning, symbols

seconds, plans, templates = Counter(), Counter(), Counter()
reasons = defaultdict(Counter)
pins = []
depth = 0


def name_of(planner):
    function = planner.function
    return f"{function.__module__.removeprefix('rushlight.engine.')}.{function.__qualname__}"


def place(frames):
    """The innermost line that is the planner's own."""
    frame = next(each for each in reversed(frames) if "templates" not in each.filename)
    return f"{frame.filename.rpartition('rushlight/')[2]}:{frame.lineno}"


def pinned(number, usual=symbols.pinned):
    if type(symbols.plain(number)) is symbols.Symbol:
        pins.append(place(traceback.extract_stack()))
    return usual(number)


def make(planner, key, usual=Planner.make):
    global depth
    start, depth = time.thread_time(), depth + 1
    try:
        return usual(planner, key)
    finally:
        depth -= 1
        if not depth:
            seconds[name_of(planner)] += time.thread_time() - start
            plans[name_of(planner)] += 1


def template_of(planner, *rest, usual=learning.template_of):
    start, name = time.thread_time(), name_of(planner)
    pins.clear()
    try:
        template = usual(planner, *rest)
        templates[name] += 1
        return template
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        reasons[name][f"{error!r} at {frame.name}"] += 1
        raise
    finally:
        seconds[name] += time.thread_time() - start
        reasons[name].update(f"a number is pinned at {each}" for each in pins)


if __name__ == "__main__":
    symbols.pinned, Planner.make, learning.template_of = pinned, make, template_of
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
    for name, spent in seconds.most_common(30):
        print(f"{spent * 1e3:7.1f} ms {plans[name]:6} plans {templates[name]:4} templates  {name}")
        for reason, count in reasons[name].most_common(4):
            print(f"{count:16} × {reason}")
