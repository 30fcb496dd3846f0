"""Assertions about tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import rushlight
from rushlight.core import dtypes
from rushlight.core.tensor import Tensor, number_kind
from rushlight.lazy import np

__all__ = ["assert_close"]

_TOLERANCES = {  # rtol and atol; other dtypes must be equal
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.complex64: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
    dtypes.complex128: (1e-7, 1e-7),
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
    a, b = ((each.to_dense() if each.is_sparse else each).to("cpu", common) for each in (a, b))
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
        if check_stride and not (a.is_sparse or b.is_sparse):
            facts["stride"] = a.stride(), b.stride()
        problem = next(
            (f"the {name} is {x}, not {y}" for name, (x, y) in facts.items() if x != y), None
        ) or _mismatch(a, b, rtol, atol, equal_nan)
        if problem:
            problem = f"{path}: {problem}" if path else problem
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)
