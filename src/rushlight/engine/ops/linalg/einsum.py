"""Einstein summation, as a chain of batched matrix products."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NoReturn

from rushlight.core.plans import planner
from rushlight.core.shapes import Shape
from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import function
from rushlight.engine.graph.recording import copied, pinned, snapshots
from rushlight.engine.ops.linalg.matmul import matmul
from rushlight.engine.ops.shape.views import permute, reshape

Labels = list[str]  # a letter a dimension; those under an ellipsis are numbered from its end
Step = Callable[[Tensor], Tensor]
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def _expanded(term: str, covered: int) -> Labels:
    before, _, after = term.partition("...")
    return [*before, *map(str, reversed(range(covered))), *after]


def parse(equation: str, shapes: Sequence[Shape]) -> tuple[list[Labels], Labels, dict[str, int]]:
    def refuse(problem: str) -> NoReturn:
        raise RuntimeError(f"einsum: {problem}, in {equation!r} with shapes {[*map(list, shapes)]}")

    left, arrow, right = equation.replace(" ", "").partition("->")
    terms, inputs, widest = left.split(","), [], 0
    if not all(set(term.replace("...", "", 1)) <= set(_LETTERS) for term in (*terms, right)):
        refuse("a term may hold only letters and one ellipsis")
    if len(terms) != len(shapes):
        refuse(f"there are {len(terms)} terms for {len(shapes)} operands")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        covered = len(shape) - len(term.replace("...", ""))
        if covered < 0 or (covered and "..." not in term):
            refuse(f"{term!r} does not fit {len(shape)} dimensions")
        widest = max(widest, covered)
        inputs.append(_expanded(term, covered))
        own = dict(zip(inputs[-1], shape, strict=True))
        for label, size in zip(inputs[-1], shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            if size != own[label] or size not in (1, sizes[label]):
                refuse(f"the sizes for subscript {label if label.isalpha() else '...'} disagree")
    if not arrow:
        counts = Counter(left)
        right = "..." + "".join(letter for letter in _LETTERS if counts[letter] == 1)
    output = _expanded(right, widest if "..." in right else 0)
    if len(set(output)) < len(output) or not set(output) <= sizes.keys():
        refuse("each output subscript must appear once, and in some input")
    return inputs, output, sizes


def _simplify(labels: Labels, shape: Shape, needed: set[str]) -> tuple[list[Step], Labels]:
    """Drop dimensions of size 1, take diagonals, and sum what no other term mentions."""
    steps: list[Step] = []
    if 1 in shape:
        steps.append(lambda tensor: tensor.squeeze())
        labels = [label for label, size in zip(labels, shape, strict=True) if size != 1]
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second = [at for at, label in enumerate(labels) if label == repeated[0]][:2]
        steps.append(lambda tensor, dims=(first, second): tensor.diagonal(0, *dims))  # type: ignore[misc]
        labels = [label for at, label in enumerate(labels) if at not in (first, second)] + repeated[
            :1
        ]
    if summed := tuple(at for at, label in enumerate(labels) if label not in needed):
        steps.append(lambda tensor: tensor.sum(summed))
    return steps, [label for label in labels if label in needed]


def _arrangement(labels: Labels, groups: Sequence[Labels], sizes: dict[str, int]) -> Step:
    """Reorder a tensor's dimensions, and join them into one a group."""
    order = [labels.index(label) for group in groups for label in group]
    shape = [math.prod(sizes[label] for label in group) for group in groups]
    permutes, reshapes = order != sorted(order), any(len(group) != 1 for group in groups)

    def arrange(tensor: Tensor) -> Tensor:
        tensor = permute(tensor, *order) if permutes else tensor
        return reshape(tensor, *shape) if reshapes else tensor

    return arrange


def _contraction(
    a: Labels, b: Labels, needed: set[str], sizes: dict[str, int]
) -> tuple[Any, Labels]:
    batch = [label for label in a if label in b and label in needed]
    depth = [label for label in a if label in b and label not in needed]
    rows, columns = (
        [label for label in own if label not in other] for own, other in ((a, b), (b, a))
    )
    stacks = [[label] for label in batch]
    left = _arrangement(a, [*stacks, rows, depth], sizes)
    right = _arrangement(b, [*stacks, depth, columns], sizes)
    multiply = matmul if depth else Tensor.__mul__
    shape = [sizes[label] for label in batch + rows + columns]
    # PyTorch joins the summed dimensions in alphabetical order, which otherwise takes a copy.
    keep = pinned if depth == sorted(depth) else copied

    def contract(x: Tensor, y: Tensor) -> Tensor:
        if x._node is not None or y._node is not None:
            x, y = snapshots(x, y, keep=keep)
        product = multiply(left(x), right(y))
        return product if len(rows) == len(columns) == 1 else product.reshape(shape)

    return contract, batch + rows + columns


@planner
def _plan(equation: str, *shapes: Shape) -> Callable[..., Tensor]:
    inputs, output, sizes = parse(equation, shapes)
    terms = [
        [label for label, size in zip(labels, shape, strict=True) if size != 1]
        for labels, shape in zip(inputs, shapes, strict=True)
    ]

    def needed_besides(*skipped: int) -> set[str]:
        return set(output).union(*(term for at, term in enumerate(terms) if at not in skipped))

    sums_alone = any(set(term) - needed_besides(at) for at, term in enumerate(terms))
    preparations = []
    for at, (labels, shape) in enumerate(zip(inputs, shapes, strict=True)):
        steps, terms[at] = _simplify(labels, shape, needed_besides(at))
        preparations.append(steps)

    def result_size(pair: tuple[int, int]) -> int:
        kept = {*terms[pair[0]], *terms[pair[1]]} & needed_besides(*pair)
        return math.prod(sizes[label] for label in kept)

    contractions = []
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=result_size)
        contract, terms[i] = _contraction(terms[i], terms[j], needed_besides(i, j), sizes)
        del terms[j]
        contractions.append((i, j, contract))
    finish = _arrangement(terms[0], [[label] * (label in terms[0]) for label in output], sizes)

    is_lone_sum = len(inputs) == 1 and len(output) < len(sizes)

    def run(*operands: Tensor) -> Tensor:
        tensors = list(operands)
        for at, steps in enumerate(preparations):
            for step in steps:
                tensors[at] = step(tensors[at])
        if sums_alone and not any(each._spec.dtype.differentiable for each in operands):
            tensors = [each.long() for each in tensors]  # as those that were summed already are
        for i, j, contract in contractions:
            tensors[i] = contract(tensors[i], tensors.pop(j))
        result = finish(tensors[0])
        return result.long() if is_lone_sum and not result._spec.dtype.differentiable else result

    return run


def _term(sublist: Sequence[Any]) -> str:
    if not all(label is Ellipsis or 0 <= label < len(_LETTERS) for label in sublist):
        raise ValueError(f"einsum: subscripts lie in [0, {len(_LETTERS)}), unlike {list(sublist)}")
    return "".join("..." if label is Ellipsis else _LETTERS[label] for label in sublist)


def read(args: Sequence[Any]) -> tuple[str, list[Any]]:
    """The equation and the operands, from any of the ways to pass them."""
    if len(args) < 2:
        raise ValueError(
            "einsum: expected an equation and operands, or operands and their subscripts"
        )
    equation, *operands = args
    if isinstance(equation, Tensor):
        paired = len(args) // 2 * 2
        equation = ",".join(map(_term, args[1:paired:2])) + "".join(
            f"->{_term(each)}" for each in args[paired:]
        )
        operands = list(args[:paired:2])
    elif len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = list(operands[0])
    return equation, operands


@function
def einsum(*args: Any) -> Tensor:
    """Sum products of elements as an equation says, such as `einsum("ij,jk->ik", a, b)`."""
    equation, operands = read(args)
    return _plan(equation, *[operand._spec.shape for operand in operands])(*operands)
