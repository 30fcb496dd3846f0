"""`view_copy`, `permute_copy` and their kin: what a view shows, in contiguous memory of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.devices import contiguous_format
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS, METHODS, deliver, function
from rushlight.engine.ops.shape.slice_scatter import slice_of

_VIEWS = (
    "as_strided detach diagonal expand permute select squeeze t transpose unfold unsqueeze view "
    "view_as_complex view_as_real"
)


def _publish(name: str, view: Callable[..., Tensor]) -> None:
    def copy(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return view(input, *args, **kwargs).clone(memory_format=contiguous_format)

    copy.__doc__ = f"A contiguous copy of what `{name}` shows."
    function(name=f"{name}_copy", out=True)(copy)


def _publish_pieces(name: str) -> None:
    def copy(input: Tensor, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        pieces = METHODS[name](input, *args, **kwargs)
        if out is None:
            return tuple(each.clone(memory_format=contiguous_format) for each in pieces)
        deliver(f"{name}_copy", pieces, out)
        return None

    copy.__doc__ = f"Contiguous copies of what `{name}` shows. With `out`, it returns None."
    function(name=f"{name}_copy")(copy)


for _name in ("split", "split_with_sizes", "unbind"):
    _publish_pieces(_name)
for _name in _VIEWS.split():
    _publish(_name, METHODS.get(_name) or FUNCTIONS[_name])
_publish("alias", lambda input: input)
_publish("slice", slice_of)
