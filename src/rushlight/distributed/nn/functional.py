"""Collectives that have gradients. Each is linear, and its gradient is another of them.

Every rank must run the backward pass through a collective's result, as it is a collective too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import rushlight
from rushlight import distributed as dist
from rushlight.autograd.function import Function
from rushlight.core.devices import contiguous_format
from rushlight.core.tensor import Tensor
from rushlight.distributed.reductions import ReduceOp

__all__ = [
    "all_gather", "all_reduce", "all_to_all", "all_to_all_single", "broadcast", "gather", "reduce",
    "reduce_scatter", "scatter",
]  # fmt: skip

Step = Callable[..., Any]


class _Collective(Function):
    @staticmethod
    def forward(ctx: Any, run: Step, adjoint: Step, *tensors: Tensor) -> Any:
        ctx.adjoint = adjoint
        return run()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        results = ctx.adjoint(*grads)
        return None, None, *(results if isinstance(results, tuple) else [results])


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=contiguous_format)


def _blanks(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each.new_zeros(each.shape) for each in tensors]


def _share(op: ReduceOp, grad: Tensor, group: Any) -> Tensor:
    """The part of a reduction's gradient that goes to one rank's operand."""
    if op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise NotImplementedError(f"a collective has no gradient with {op}")
    return grad if op is ReduceOp.SUM else grad / dist.get_world_size(group)


def broadcast(tensor: Tensor, src: int, group: Any = None) -> Tensor:
    """The tensor of rank `src`."""

    def run() -> Tensor:
        dist.broadcast(result := _copy(tensor), src, group)
        return result

    def adjoint(grad: Tensor) -> Tensor:
        total = reduce(grad, src, group=group)
        return total if dist.get_rank() == src else rushlight.zeros_like(total)

    return _Collective.apply(run, adjoint, tensor)


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Any = None) -> Tensor:
    """On rank `dst`, the combination of all the ranks' tensors. Other ranks' results mean nothing."""

    def run() -> Tensor:
        dist.reduce(result := _copy(tensor), dst, op, group)
        return result

    def adjoint(grad: Tensor) -> Tensor:
        return broadcast(_share(op, grad, group), dst, group)

    return _Collective.apply(run, adjoint, tensor)


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None) -> Tensor:
    """The combination of all the ranks' tensors."""

    def run() -> Tensor:
        dist.all_reduce(result := _copy(tensor), op, group)
        return result

    def adjoint(grad: Tensor) -> Tensor:
        return all_reduce(_share(op, grad, group), group=group)

    return _Collective.apply(run, adjoint, tensor)


def all_gather(tensor: Tensor, group: Any = None) -> tuple[Tensor, ...]:
    """Every rank's tensor."""

    def run() -> tuple[Tensor, ...]:
        results = _blanks([tensor] * dist.get_world_size(group))
        dist.all_gather(results, tensor, group)
        return tuple(results)

    def adjoint(*grads: Tensor) -> Tensor:
        return reduce_scatter(_blanks(grads[:1])[0], grads, group=group)

    return _Collective.apply(run, adjoint, tensor)


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: Any = None
) -> Tensor:
    """On rank i, the combination of item i of every rank's list. It is written to `output` too."""

    def run() -> Tensor:
        dist.reduce_scatter(output, list(input_list), op, group)
        return output.detach()

    def adjoint(grad: Tensor) -> tuple[Tensor, ...]:
        return all_gather(_share(op, grad, group), group)

    return _Collective.apply(run, adjoint, *input_list)


def gather(tensor: Tensor, dst: int = 0, group: Any = None) -> tuple[Tensor, ...]:
    """On rank `dst`, every rank's tensor. Other ranks get zeros."""

    def run() -> tuple[Tensor, ...]:
        results = _blanks([tensor] * dist.get_world_size(group))
        dist.gather(tensor, results if dist.get_rank() == dst else None, dst, group)
        return tuple(results)

    return _Collective.apply(run, lambda *grads: scatter(grads, dst, group), tensor)


def scatter(tensors: Sequence[Tensor], src: int = 0, group: Any = None) -> Tensor:
    """On rank i, item i of the list of rank `src`. Other ranks' lists only give the shape."""

    def run() -> Tensor:
        (result,) = _blanks(tensors[:1])
        dist.scatter(result, list(tensors) if dist.get_rank() == src else None, src, group)
        return result

    return _Collective.apply(run, lambda grad: gather(grad, src, group), *tensors)


def all_to_all(
    output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor], group: Any = None
) -> tuple[Tensor, ...]:
    """On rank j, input j of every rank. They are written to the outputs too."""

    def run() -> tuple[Tensor, ...]:
        dist.all_to_all(list(output_tensor_list), list(input_tensor_list), group)
        return tuple(each.detach() for each in output_tensor_list)

    def adjoint(*grads: Tensor) -> tuple[Tensor, ...]:
        return all_to_all(_blanks(input_tensor_list), grads, group)

    return _Collective.apply(run, adjoint, *input_tensor_list)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
) -> Tensor:
    """`all_to_all` of two tensors split along their first dimension, evenly by default."""

    def run() -> Tensor:
        dist.all_to_all_single(output, input, output_split_sizes, input_split_sizes, group)
        return output.detach()

    def adjoint(grad: Tensor) -> Tensor:
        (result,) = _blanks([input])
        return all_to_all_single(result, grad, input_split_sizes, output_split_sizes, group)

    return _Collective.apply(run, adjoint, input)
