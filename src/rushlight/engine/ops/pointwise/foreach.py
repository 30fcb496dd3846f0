"""The `_foreach_` functions, which hand-written optimizers and moving averages call on lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import Function, function

_WITH_IN_PLACE_FORMS = (
    "abs add addcdiv addcmul clamp_max clamp_min div exp lerp log maximum minimum mul neg pow "
    "reciprocal rsqrt sigmoid sign sqrt sub tanh"
)
_METHODS = {"maximum_": "clamp_min_", "minimum_": "clamp_max_"}
_METHODS |= {name[:-1]: method[:-1] for name, method in _METHODS.items()}


def _looping(name: str) -> Function:
    method = _METHODS.get(name, name)

    def on_each(tensors: Sequence[Tensor], *operands: Any, **options: Any) -> Any:
        """The method of the same name on each tensor. A list of operands has one for each."""
        if not isinstance(tensors, (list, tuple)):
            raise TypeError(f"_foreach_{name}: expected a list, not {type(tensors).__name__}")
        count = len(tensors)
        columns = [each if isinstance(each, (list, tuple)) else [each] * count for each in operands]
        if not count or any(len(column) != count for column in columns):
            lengths = [count, *map(len, columns)]
            raise RuntimeError(f"_foreach_{name}: lists need one positive length, not {lengths}")
        results = []
        for tensor, *row in zip(tensors, *columns, strict=True):
            if name.startswith("addc") and len(row) == 3:
                options["value"] = row.pop()
            results.append(getattr(tensor, method)(*row, **options))
        return tensors if name.endswith("_") else tuple(results)

    return on_each


for _name in _WITH_IN_PLACE_FORMS.split():
    function(name=f"_foreach_{_name}")(_looping(_name))
    function(name=f"_foreach_{_name}_")(_looping(f"{_name}_"))
for _name in ("copy_", "max", "norm", "zero_"):
    function(name=f"_foreach_{_name}")(_looping(_name))
