"""Lays out a tensor's text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.promotion import scalar_dtype
from rushlight.core.tensor import Tensor, make

DEFAULTS: dict[str, float] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
options = SimpleNamespace(**DEFAULTS, sci_mode=None)

_GAP = ...  # stands for the entries that a summary leaves out


class _Style:
    """One notation and one width for all the real numbers of a tensor."""

    def __init__(self, numbers: Sequence[Any], floating: bool) -> None:
        self.pattern, self.point = "", ""
        if floating:
            numbers = [number for number in numbers if number and math.isfinite(number)]
            whole = all(number.is_integer() for number in numbers)
            scientific = options.sci_mode
            if scientific is None and numbers:
                low, high = min(map(abs, numbers)), max(map(abs, numbers))
                scientific = high / low > 1000 or high > 1e8 or low < 1e-4
            if whole and not (scientific and numbers):
                self.pattern, self.point = ".0f", "."
            else:
                self.pattern = f".{options.precision}{'e' if scientific else 'f'}"
        self.width = max(map(len, map(self.bare, numbers)), default=1)

    def bare(self, number: Any) -> str:
        text = format(number, self.pattern)
        return text + self.point if self.point and math.isfinite(number) else text

    def padded(self, number: Any) -> str:
        return self.bare(number).rjust(self.width)


class _ComplexStyle:
    def __init__(self, numbers: Sequence[complex]) -> None:
        self.real = _Style([number.real for number in numbers], True)
        self.imag = _Style([number.imag for number in numbers], True)
        self.width = self.real.width + self.imag.width + 1

    def padded(self, number: complex) -> str:
        imag = self.imag.bare(number.imag)
        return f"{self.real.padded(number.real)}{'' if imag[0] == '-' else '+'}{imag}j"


def _summary(tensor: Tensor) -> Any:
    """Nested lists of the entries at each dimension's edges. Only those are read."""
    spec, edge = tensor._spec, options.edgeitems
    if not spec.ndim:
        return tensor.item()
    size, inner = spec.shape[0], spec.permuted(range(1, spec.ndim))
    places: Any = (
        range(size) if size <= 2 * edge else [*range(edge), _GAP, *range(size - edge, size)]
    )
    storage, offset, stride = tensor._storage, tensor._offset, spec.strides[0]
    return [
        at if at is _GAP else _summary(make(inner, storage, offset + at * stride)) for at in places
    ]


def _numbers(entries: Any) -> Iterator[Any]:
    if isinstance(entries, list):
        for entry in entries:
            yield from _numbers(entry)
    elif entries is not _GAP:
        yield entries


def _block(entries: Any, ndim: int, indent: int, style: _Style | _ComplexStyle) -> str:
    if entries is _GAP:
        return "..."
    if not ndim:
        return style.padded(entries)
    if ndim > 1:
        lines = [_block(entry, ndim - 1, indent + 1, style) for entry in entries]
    else:
        gap = " ..." if options.edgeitems else "..."
        cells = [gap if entry is _GAP else style.padded(entry) for entry in entries]
        room = max((options.linewidth - indent) / (style.width + 2), 1)
        step = int(min(room, len(cells)))
        lines = [", ".join(cells[at : at + step]) for at in range(0, len(cells), step)]
    separator = "," + "\n" * max(ndim - 1, 1) + " " * (indent + 1)
    return f"[{separator.join(lines)}]"


def elements(tensor: Tensor, indent: int) -> str:
    """A strided tensor's elements, for text whose first bracket stands in column `indent`."""
    spec = tensor._spec
    if spec.device is devices.META:
        return "..."
    if not spec.numel:
        return "[]"
    entries = _summary(tensor) if spec.numel > options.threshold else tensor.tolist()
    numbers = list(_numbers(entries))
    if spec.dtype.is_complex:
        return _block(entries, spec.ndim, indent, _ComplexStyle(numbers))
    return _block(entries, spec.ndim, indent, _Style(numbers, spec.dtype.is_floating_point))


def prefix_of(tensor: Tensor) -> str:
    cls = type(tensor)
    return "tensor(" if cls is Tensor or "_is_param" in vars(cls) else f"{cls.__name__}("


def is_implied(dtype: dtypes.dtype) -> bool:
    """Whether the look of the numbers tells their dtype."""
    return dtype in map(scalar_dtype, (bool, int, float, complex))


def history_of(tensor: Tensor) -> list[str]:
    """The suffix that tells of a tensor's place in the graph, if it has one."""
    if tensor.grad_fn is not None:
        return [f"grad_fn=<{type(tensor.grad_fn).__name__}>"]
    return ["requires_grad=True"] if tensor.requires_grad else []


def closed(text: str, suffixes: Sequence[str], indent: int, own_line: bool = False) -> str:
    """Append the suffixes where they fit, the first on its own line if asked, and close."""
    column = len(text) - text.rfind("\n") + 1
    for suffix in suffixes:
        column += len(suffix) + 2
        if own_line or column > options.linewidth:
            text += f",\n{' ' * indent}{suffix}"
            column, own_line = indent + len(suffix), False
        else:
            text += f", {suffix}"
    return text + ")"


def text_of(tensor: Tensor, contents: str | None = None) -> str:
    spec, prefix = tensor._spec, prefix_of(tensor)
    suffixes = []
    if spec.device is not devices.defaults.device or spec.device.type == "cuda":
        suffixes.append(f"device='{spec.device}'")
    blank = spec.device is devices.META or not spec.numel
    if spec.device is devices.META or (spec.ndim != 1 if blank else not options.edgeitems):
        suffixes.append(f"size={spec.shape}")
    if spec.dtype is not dtypes.get_default_dtype() and (blank or not is_implied(spec.dtype)):
        suffixes.append(f"dtype={spec.dtype}")
    if contents is None:
        contents = elements(make(spec, tensor._storage, tensor._offset), len(prefix))
    text = closed(prefix + contents, suffixes + history_of(tensor), len(prefix))
    return f"Parameter({text})" if tensor._is_param and prefix != "tensor(" else text
