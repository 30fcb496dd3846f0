"""Forward rules for reductions, scans and softmax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.forward.declaring import TRANSPOSE, Call, linear, rule
from rushlight.engine.transforms.forward.transposing import gradients, transposed

linear("sum mean cumsum")


def _dim_of(args: Sequence[Any], kwargs: dict[str, Any], at: int = 0) -> Any:
    return args[at] if len(args) > at else kwargs.get("dim")


@rule("softmax log_softmax special.softmax special.log_softmax")
def _softmax(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    if (dim := _dim_of(args, kwargs)) is None:
        return TRANSPOSE
    result = call.run()
    tangent = call.tangent(input).to(result._spec.dtype)
    if call.entry.op.name.endswith("log_softmax"):
        return call.give(result, tangent - (tangent * result.exp()).sum(dim, keepdim=True))
    return call.give(result, (tangent - (tangent * result).sum(dim, keepdim=True)) * result)


def _weighting(names: str, at: int) -> None:
    """Each element goes into one real result, so a gradient holds all the derivatives.

    at: where `dim` is among the arguments after the first.
    """

    @rule(names)
    def apply(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        dim = _dim_of(args, kwargs, at)
        if dim is None or isinstance(dim, bool) or input._spec.dtype.is_complex:
            return TRANSPOSE
        if len(call.operands()) > 1:
            return TRANSPOSE

        def push(results: list[Tensor], variables: Any, tangents: Any, create_graph: bool) -> Any:
            shape = results[0]._spec.shape
            (slopes,) = gradients(results, variables, [results[0].new_ones(shape)], create_graph)
            return [None if slopes is None else (tangents[0] * slopes).sum(dim).reshape(shape)]

        return transposed(call, push)


_weighting("amax amin logsumexp special.logsumexp prod var std nansum nanmean", 0)
_weighting("norm linalg.norm linalg.vector_norm", 1)


def _picking(names: str, at: int, default: int | None) -> None:
    """These give values and their indices along `dim`."""

    @rule(names)
    def apply(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        dim = _dim_of(args, kwargs, at)
        dim = default if dim is None else dim
        if type(dim) is not int or not input._spec.ndim:
            return TRANSPOSE
        result, tangent = call.run(), call.tangent(input)
        values, indices = result
        if values._spec.ndim == input._spec.ndim:
            call.give(values, tangent.gather(dim, indices))
        else:
            call.give(values, tangent.gather(dim, indices.unsqueeze(dim)).squeeze(dim))
        return result


_picking("max min median nanmedian cummax cummin", 0, None)
_picking("sort mode", 0, -1)
_picking("topk kthvalue", 1, -1)
