"""Collectives that combine tensors.

MPI moves the elements, and rushlight's kernels combine them in the order of the ranks. So every
rank gets the same bits, 16-bit floats work, and MIN and MAX keep NaN.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from enum import Enum
from typing import Any

import rushlight
from rushlight.core.devices import strided
from rushlight.core.dtypes import widened
from rushlight.core.tensor import Tensor
from rushlight.distributed.collectives import check_list, launch
from rushlight.distributed.groups import ProcessGroup, joined, member
from rushlight.distributed.transfers import (
    block_like,
    check,
    counted,
    deliver,
    exchange,
    greet,
    incoming,
    outgoing,
    share_bytes,
)
from rushlight.distributed.work import Steps, Work

__all__ = [
    "ReduceOp", "all_reduce", "reduce", "reduce_scatter", "reduce_scatter_single",
    "reduce_scatter_tensor",
]  # fmt: skip

_SMALL = 1 << 16  # bytes that a rank may receive, to save the second round of messages


class ReduceOp(Enum):
    """How the ranks' elements are combined."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # the class of its members in PyTorch


# The function of each op, and the kinds of dtype that it takes.
_FUNCTIONS = {
    ReduceOp.SUM: ("add", "buifc"),
    ReduceOp.AVG: ("add", "uifc"),
    ReduceOp.PRODUCT: ("mul", "buif"),
    ReduceOp.MIN: ("minimum", "buif"),
    ReduceOp.MAX: ("maximum", "buif"),
    ReduceOp.BAND: ("bitwise_and", "bui"),
    ReduceOp.BOR: ("bitwise_or", "bui"),
    ReduceOp.BXOR: ("bitwise_xor", "bui"),
}


def _title(name: str, op: ReduceOp, *tensors: Tensor) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, not {op!r}")
    dtype = tensors[0]._spec.dtype
    if dtype.kind not in _FUNCTIONS[op][1]:
        error = ValueError if dtype.is_complex else RuntimeError
        raise error(f"{name}: {op} does not apply to {dtype}")
    return f"{name}({op.name}) of {', '.join(map(counted, tensors))}"


def _combine(op: ReduceOp, parts: list[Tensor], result: Tensor) -> None:
    """`result` may be one of the parts. 16-bit floats are rounded once, at the end."""
    function, dtype = getattr(rushlight, _FUNCTIONS[op][0]), result._spec.dtype
    total = parts[0].to(widened(dtype))
    for at, part in enumerate(parts[1:], 2):
        is_final = at == len(parts) and total._spec.dtype is dtype
        total = function(total, part, out=result) if is_final else function(total, part)
    if op is ReduceOp.AVG:
        rounding = None if dtype.differentiable else "trunc"
        rushlight.div(total, len(parts), rounding_mode=rounding, out=result)
    elif total is not result:
        result.copy_(total)


def _combine_shares(
    group: ProcessGroup, op: ReduceOp, shares: Sequence[Tensor], result: Tensor
) -> Steps[None]:
    """Send each rank its share, and combine all the versions of this rank's."""
    own = shares[group.own]
    heard = {peer: block_like(own) for peer in group.others}
    yield exchange(group.comm, {peer: shares[peer] for peer in heard}, heard)
    _combine(op, [heard.get(rank, own) for rank in range(len(shares))], result)


def reduce_block(
    group: ProcessGroup, op: ReduceOp, block: Tensor, root: int | None = None
) -> Steps[None]:
    """Combine the ranks' blocks in place, on all ranks or on `root` alone."""
    size, count, takes = group.size(), block._spec.numel, root in (None, group.own)
    if block._spec.nbytes * (size - 1) <= _SMALL:
        result = block if takes else block_like(block)
        yield from _combine_shares(group, op, [block] * size, result)
        return
    shares = [block[count * rank // size : count * (rank + 1) // size] for rank in range(size)]
    result = shares[group.own] if takes else block_like(shares[group.own])
    yield from _combine_shares(group, op, shares, result)
    sends = {peer: result for peer in group.others if root in (None, peer)}
    yield exchange(group.comm, sends, {peer: shares[peer] for peer in group.others if takes})


def sparse_sum(group: ProcessGroup, tensor: Tensor) -> Steps[Tensor]:
    """The sum of the ranks' sparse tensors."""
    title = f"all_reduce(SUM) of sparse {tensor._spec}"
    heard = yield from share_bytes(group, title, pickle.dumps(tensor.detach().coalesce().cpu()))
    first, *others = map(pickle.loads, heard)
    return sum(others, first).coalesce().to(tensor.device)


def _reduce_sparse(group: ProcessGroup, tensor: Tensor) -> Steps[None]:
    total = yield from sparse_sum(group, tensor)
    with rushlight.no_grad():
        tensor.copy_(total)


def _reduce(
    group: ProcessGroup, title: str, op: ReduceOp, tensor: Tensor, root: int | None
) -> Steps[None]:
    yield from greet(group, title)
    block = outgoing(tensor)
    yield from reduce_block(group, op, block, root)
    if root in (None, group.own):
        deliver(tensor, block)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Replace every rank's tensor by the combination of them all."""
    if (group := joined("all_reduce", group)) is None:
        return None
    if isinstance(tensor, Tensor) and tensor._spec.layout is not strided and op is ReduceOp.SUM:
        return launch("all_reduce", group, _reduce_sparse(group, tensor), [tensor], async_op)
    check("all_reduce", [tensor], written=True)
    steps = _reduce(group, _title("all_reduce", op, tensor), op, tensor, None)
    return launch("all_reduce", group, steps, [tensor], async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Replace the tensor of rank `dst` by the combination of all. The others stay as they are."""
    if (group := joined("reduce", group)) is None:
        return None
    root = member("reduce", group, dst, group_dst)
    check("reduce", [tensor], written=root == group.own)
    title = f"{_title('reduce', op, tensor)} to rank {group.ranks[root]}"
    return launch("reduce", group, _reduce(group, title, op, tensor, root), [tensor], async_op)


def _reduce_scatter(
    group: ProcessGroup, title: str, op: ReduceOp, output: Tensor, inputs: Tensor | list[Tensor]
) -> Steps[None]:
    yield from greet(group, title)
    if isinstance(inputs, Tensor):
        shares = list(outgoing(inputs).view(group.size(), output._spec.numel))
    else:
        shares = [outgoing(each) for each in inputs]
    block = incoming(output)
    yield from _combine_shares(group, op, shares, block)
    deliver(output, block)


def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """Give rank i the combination of item i of every rank's list."""
    name = "reduce_scatter"
    if (group := joined(name, group)) is None:
        return None
    check(name, [output], written=True)
    check_list(name, group, input_list, output, [group.own])
    steps = _reduce_scatter(group, _title(name, op, *input_list), op, output, list(input_list))
    return launch(name, group, steps, [output], async_op)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """`reduce_scatter` of a tensor that holds the items one after another."""
    name = "reduce_scatter_tensor"
    if (group := joined(name, group)) is None:
        return None
    check(name, [output], written=True)
    check(name, [output, input])
    if input.numel() != output.numel() * group.size():
        raise RuntimeError(f"{name}: {input._spec} is not {group.size()} times {output._spec}")
    steps = _reduce_scatter(group, _title(name, op, output), op, output, input)
    return launch(name, group, steps, [output], async_op)


reduce_scatter_single = reduce_scatter_tensor
