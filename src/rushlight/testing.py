"""Assertions about tensors, and random tensors to test with."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.tensor import Tensor, number_kind
from rushlight.lazy import np

__all__ = ["assert_allclose", "assert_close", "make_tensor"]

_TOLERANCES = {  # rtol and atol; other dtypes must be equal
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.complex64: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
    dtypes.complex128: (1e-7, 1e-7),
}
_OLD_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-3),
    dtypes.float32: (1e-4, 1e-5),
    dtypes.float64: (1e-5, 1e-8),
}


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    both = actual, expected
    keys: Any
    if all(isinstance(each, Mapping) for each in both):
        keys, differ = list(expected), actual.keys() != expected.keys()
    elif all(isinstance(each, Sequence) and not isinstance(each, str) for each in both):
        keys, differ = range(len(expected)), len(actual) != len(expected)
    else:
        yield actual, expected, path
        return
    if differ:
        raise AssertionError(f"actual{path} and expected{path} differ in their keys or lengths")
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> list[Tensor]:
    both = actual, expected
    kinds: list[Any] = [number_kind(type(each)) for each in both]
    if all(kinds) and (kinds[0] is bool) == (kinds[1] is bool):
        return [
            rushlight.tensor(kind(each), dtype=kind, device="cpu")
            for kind, each in zip(kinds, both, strict=True)
        ]
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    if not (related if allow_subclasses else type(actual) is type(expected)) or not isinstance(
        actual, (Tensor, np.ndarray)
    ):
        raise TypeError(f"can't compare {type(actual).__name__} with {type(expected).__name__}")
    return [rushlight.as_tensor(each).detach() for each in both]


def _mismatch(a: Tensor, b: Tensor, rtol: Any, atol: Any, equal_nan: bool) -> str | None:
    if a.is_meta or b.is_meta:
        return None
    if rtol is None:
        usual = [_TOLERANCES.get(each.dtype, (0, 0)) for each in (a, b)]
        rtol, atol = map(max, *usual)
    common = rushlight.promote_types(a.dtype, b.dtype)
    a, b = (each.to_dense().to("cpu", common) for each in (a, b))
    equal = a == b
    wide = dtypes.complex128 if common.is_complex else dtypes.float64
    a, b = a.to(wide), b.to(wide)
    if rtol or atol or common.differentiable:
        equal = rushlight.isclose(a, b, rtol, atol, equal_nan)
    if equal.all():
        return None
    gaps = (a - b).abs().masked_fill(equal, -1)
    worst = tuple(map(int, np.unravel_index(int(gaps.argmax()), a.shape)))
    return (
        f"{int((~equal).sum())} of {a.numel()} elements are not close (rtol={rtol}, atol={atol}). "
        f"The widest gap is at {worst}: {a[worst].item()}, where {b[worst].item()} was expected"
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert `|actual - expected| <= atol + rtol * |expected|`, also inside containers."""
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    checks = {"shape": True, "device": check_device, "dtype": check_dtype, "layout": check_layout}
    for *pair, path in _pairs(actual, expected, ""):
        if pair[0] is None and pair[1] is None:
            continue
        a, b = _as_tensors(pair[0], pair[1], allow_subclasses)
        facts = {name: (getattr(a, name), getattr(b, name)) for name in checks if checks[name]}
        if check_stride and a.layout is b.layout is rushlight.strided:
            facts["stride"] = a.stride(), b.stride()
        problem = next(
            (f"the {name} is {x}, not {y}" for name, (x, y) in facts.items() if x != y), None
        ) or _mismatch(a, b, rtol, atol, equal_nan)
        if problem:
            problem = f"{path}: {problem}" if path else problem
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """An older and looser `assert_close`, which ignores dtypes."""
    warnings.warn("assert_allclose is deprecated; use assert_close", FutureWarning, stacklevel=2)
    actual = rushlight.as_tensor(actual)
    if not isinstance(expected, Tensor):
        expected = rushlight.tensor(expected, dtype=actual.dtype)
    if rtol is None and atol is None:
        usual = [_OLD_TOLERANCES.get(each.dtype, (0, 0)) for each in (actual, expected)]
        rtol, atol = map(max, *usual)
    assert_close(
        actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg
    )


def _range_in(dtype: dtypes.dtype, low: float | None, high: float | None) -> tuple[Any, Any]:
    """The bounds of `make_tensor`, with their defaults, and cut to what the dtype holds."""
    least: float
    end: float
    if dtype is dtypes.bool_:
        least, end = 0, 2
    elif dtype.differentiable:
        least, end = rushlight.finfo(dtype).min, rushlight.finfo(dtype).max
    else:
        least, end = rushlight.iinfo(dtype).min, min(rushlight.iinfo(dtype).max + 1, 2**63 - 1)
    low = max(-9, least) if low is None else low
    high = min(9 if dtype.differentiable else 10, end) if high is None else high
    is_ordered = low < high or (low == high and dtype.differentiable)
    if not is_ordered or high < least or low >= end:
        raise ValueError(f"make_tensor: {dtype} has no values from {low} up to {high}")
    return max(low, least), min(high, end)


def make_tensor(
    *shape: Any,
    dtype: dtypes.dtype,
    device: Any,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """Uniform random values from `low` up to `high`, which are about -9 and 9 unless given."""
    sizes = list(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor takes noncontiguous or memory_format, not both")
    if requires_grad and not dtype.differentiable:
        raise ValueError(f"make_tensor: a tensor of {dtype} can't require gradients")
    start, stop = _range_in(dtype, low, high)
    has_gaps = noncontiguous and math.prod(sizes) > 1
    if has_gaps:
        sizes[-1] *= 2
    result = rushlight.empty(sizes, dtype=dtype, device=device)
    reals = rushlight.view_as_real(result) if dtype.is_complex else result
    if not dtype.differentiable:
        result.random_(math.ceil(start), math.ceil(stop))
    elif stop - start < rushlight.finfo(dtype).max:
        reals.uniform_(start, stop)
    else:  # the width itself would overflow
        reals.uniform_(start / 2, stop / 2).mul_(2)
    if has_gaps:
        result = result[..., 1::2]
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    if exclude_zero:
        result.masked_fill_(result == 0, rushlight.finfo(dtype).tiny if dtype.differentiable else 1)
    return result.requires_grad_(requires_grad)
