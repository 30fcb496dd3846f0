"""`_foreach_add` and its kin, which apply an op to each tensor of a list. Optimizers use them.

The package's table of lazy names says which there are. Each is made here when it is first named.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import rushlight
from rushlight.core.tensor import Tensor

Function = Callable[..., Any]

# The keywords by which operands may be given, in the order of their positions.
_OPERANDS = (
    "self tensor1 tensor2 tensors1 other mat2 src exponent scalar scalars value weight weights"
).split()


def _norm(input: Tensor, ord: float = 2, dtype: Any = None) -> Tensor:
    return rushlight.linalg.vector_norm(input, ord, dtype=dtype)


def _powsum(input: Tensor, ord: float = 2, dtype: Any = None) -> Tensor:
    return input.to(dtype or input.dtype).abs().pow(ord).sum()


def _with_value(method: Function) -> Function:
    return lambda input, first, second, value=1: method(input, first, second, value=value)


def _op(name: str) -> Function:
    """What is applied to each tensor."""
    name = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")  # they take numbers
    if name.startswith("addc"):
        return _with_value(getattr(Tensor, name))
    special: dict[str, Function] = {"norm": _norm, "powsum": _powsum, "pow": rushlight.pow}
    return special.get(name) or getattr(Tensor, name)


def _columns(name: str, operands: Sequence[Any]) -> list[Sequence[Any]]:
    """Each operand as a list. A number, or a tensor that holds one, serves for every item."""
    lengths = {len(each) for each in operands if isinstance(each, list | tuple)}
    if not lengths:
        raise TypeError(f"{name} expects a list of tensors")
    if len(lengths) > 1 or 0 in lengths:
        raise RuntimeError(f"{name}: the lists must be as long, and not empty: {sorted(lengths)}")
    (length,) = lengths
    columns: list[Sequence[Any]] = []
    for position, each in enumerate(operands):
        if isinstance(each, list | tuple):
            columns.append(each)
        elif not isinstance(each, Tensor) or each.ndim == 0:
            columns.append([each] * length)
        elif position == 3 and each.shape == (length,):  # the factors of addcmul or addcdiv
            columns.append(each.tolist())
        else:
            raise RuntimeError(f"{name}: a tensor for all items must be 0-d, not {each._spec}")
    return columns


@cache
def __getattr__(name: str) -> Function:
    if not name.startswith("_foreach_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    op = _op(name.removeprefix("_foreach_"))

    def apply(*args: Any, **options: Any) -> Any:
        operands = [*args, *(options.pop(key) for key in _OPERANDS if key in options)]
        rows = zip(*_columns(name, operands), strict=True)
        results = tuple([op(*row, **options) for row in rows])
        return operands[0] if name.endswith("_") else results

    apply.__name__ = apply.__qualname__ = name
    apply.__module__ = "rushlight"
    return apply
