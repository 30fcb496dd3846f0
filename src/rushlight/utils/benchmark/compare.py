"""Tables of measurements."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import Enum
from itertools import groupby
from typing import Any

from rushlight.utils.benchmark.measurement import (
    Measurement,
    select_unit,
    trim_sigfig,
    unit_to_english,
)

Cells = list[Measurement | None]
_BAR = "  |  "
_GREEN, _BLUE, _RED, _PALE_RED = (
    "\033[92m\033[1m",
    "\033[34m\033[1m",
    "\033[31m\033[1m",
    "\033[2m\033[91m",
)
_PLAIN = "\033[0m"


class Colorize(Enum):
    """With which others a time is compared to choose its colour."""

    NONE = "none"
    COLUMNWISE = "columnwise"
    ROWWISE = "rowwise"


def _colored(text: str, own: Measurement, rivals: Cells) -> str:
    seconds, best = own.median, min(each.median for each in rivals if each)
    if seconds <= max(best * 1.01, best + 1e-7):
        color = _GREEN
    elif seconds <= best * 1.1:
        color = _BLUE
    elif seconds >= best * 2:
        color = _RED if seconds >= best * 5 else _PALE_RED
    else:
        return text
    return color + text + _PLAIN


def _row_titles(rows: list[Measurement]) -> list[str]:
    """With several environments, each is named at the start of its rows."""
    environments = {str(each.env) for each in rows}
    width = 4 + (max(map(len, environments)) if len(environments) > 1 else 0)
    titles, previous = [], None
    for each in rows:
        section = each.num_threads, each.env
        shown = f"({each.env})" if len(environments) > 1 and section != previous else ""
        titles.append(f"  {shown:{width}}{each.as_row_name}")
        previous = section
    return titles


class Compare:
    """A table for each label, with a row for each sub-label and a column for each description."""

    def __init__(self, results: Iterable[Measurement]) -> None:
        self._results: list[Measurement] = []
        self._trims, self._highlights, self._colorize = False, False, Colorize.NONE
        self.extend_results(results)

    def extend_results(self, results: Iterable[Measurement]) -> None:
        """Add measurements."""
        listed = list(results)
        for each in listed:
            if not isinstance(each, Measurement):
                raise ValueError(f"Compare takes Measurements, not {type(each).__name__}")
        self._results += listed

    def trim_significant_figures(self) -> None:
        """Show only the digits that are sure."""
        self._trims = True

    def colorize(self, rowwise: bool = False) -> None:
        """Colour each time by how it compares with the best of its column, or of its row."""
        self._colorize = Colorize.ROWWISE if rowwise else Colorize.COLUMNWISE

    def highlight_warnings(self) -> None:
        """Mark the times that vary much."""
        self._highlights = True

    def print(self) -> None:
        """Print the tables."""
        print(self)

    def __str__(self) -> str:
        by_label: dict[str | None, list[Measurement]] = {}
        for each in Measurement.merge(self._results):
            by_label.setdefault(each.label, []).append(each)
        return "\n".join(map(self._table, by_label.values()))

    def _column(self, cells: Cells, scale: float) -> list[str]:
        present = [each for each in cells if each]
        digits = [math.ceil(math.log10(each.median / scale)) for each in present]
        decimals = 1
        if self._trims:
            pairs = zip(present, digits, strict=True)
            decimals = max(min(each.significant_figures - whole for each, whole in pairs), 0)
        width = max(digits) + (decimals + 1 if decimals else 0)
        marks = self._highlights and any(each.has_warnings for each in present)

        def shown(cell: Measurement) -> str:
            value = cell.median / scale
            value = trim_sigfig(value, cell.significant_figures) if self._trims else value
            mark = f" (! {cell.iqr / cell.median:.0%})" if cell.has_warnings else ""
            return f"{value:{width}.{decimals}f}{mark.rjust(7) if marks else ''}"

        return [shown(cell) if cell else "" for cell in cells]

    def _table(self, results: list[Measurement]) -> str:
        unit, scale = select_unit(min(each.median for each in results))
        headings = list(dict.fromkeys(each.description for each in results))
        by_row: dict[Any, dict[str | None, Measurement]] = {}
        for each in sorted(results, key=lambda each: (each.num_threads, each.env or "")):
            by_row.setdefault((each.num_threads, each.env, each.as_row_name), {})[
                each.description
            ] = each
        grid = [[row.get(heading) for heading in headings] for row in by_row.values()]
        firsts = [next(iter(row.values())) for row in by_row.values()]
        titles = _row_titles(firsts)
        columns = [self._column(list(cells), scale) for cells in zip(*grid, strict=True)]
        names = [heading or "" for heading in headings]
        widths = [max(map(len, [name, *texts])) for name, texts in zip(names, columns, strict=True)]
        title_width = max(map(len, titles))

        lines = [_BAR.join([" " * title_width, *map(str.center, names, widths)])]
        width = len(lines[0])
        for threads, members in groupby(range(len(grid)), lambda at: firsts[at].num_threads):
            lines.append(f"{threads} threads: ".ljust(width, "-"))
            section = list(members)
            for at in section:
                texts = [titles[at].ljust(title_width)]
                for column, cell in enumerate(grid[at]):
                    text = columns[column][at].center(widths[column])
                    if cell and self._colorize is Colorize.ROWWISE:
                        text = _colored(text, cell, grid[at])
                    elif cell and self._colorize is Colorize.COLUMNWISE:
                        text = _colored(text, cell, [grid[other][column] for other in section])
                    texts.append(text)
                lines.append(_BAR.join(texts))

        label = f" {results[0].label or ''} ".center(width - 2, "-")
        lines = [f"[{label}]", *lines, "", f"Times are in {unit_to_english(unit)}s ({unit})."]
        if self._highlights and any(each.has_warnings for each in results):
            lines.append("(! N%) marks a time whose interquartile range is N% of its median.")
        return "\n".join(lines) + "\n"
