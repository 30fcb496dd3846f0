"""Batches of sequences of unequal lengths: padded to one length, or packed step by step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import rushlight
from rushlight.core.tensor import Tensor

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def _converter(name: str) -> Any:
    def convert(self: PackedSequence, *args: Any, **kwargs: Any) -> PackedSequence:
        return self._holding(getattr(self.data, name)(*args, **kwargs))

    convert.__doc__ = f"The same sequences, with `{name}` applied to the data."
    return convert


class PackedSequence(_Fields):
    """The first step of every sequence, longest first; then the second of those that have one…"""

    def __new__(
        cls,
        data: Any,
        batch_sizes: Any = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            data, batch_sizes = data
        if isinstance(batch_sizes, Tensor) and batch_sizes.device.type != "cpu":
            raise ValueError(
                f"PackedSequence: batch_sizes must be on the CPU, not {batch_sizes.device}"
            )
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def _holding(self, data: Tensor) -> Self:
        if data is self.data:
            return self
        orders = (None if each is None else each.to(data.device) for each in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    to, cpu, cuda, pin_memory = map(_converter, ("to", "cpu", "cuda", "pin_memory"))
    double, float, half = map(_converter, ("double", "float", "half"))
    long, int, short, char, byte = map(_converter, ("long", "int", "short", "char", "byte"))

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda

    def is_pinned(self) -> bool:
        return self.data.is_pinned()


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The permutation that undoes this one."""
    return None if permutation is None else permutation.argsort()


def _present(batch_sizes: Tensor) -> Tensor:
    """Whether each sequence, longest first, has each step: `[steps, batch]`."""
    return rushlight.arange(int(batch_sizes[0]), device="cpu") < batch_sizes.unsqueeze(1)


def _places(
    present: Tensor, order: Tensor | None, width: int, steps: int, batch_first: bool
) -> Tensor:
    """The row of a flattened padded tensor that each packed row stands for."""
    step, column = present.nonzero().unbind(1)
    if order is not None:
        column = order.cpu().index_select(0, column)
    return column * steps + step if batch_first else step * width + column


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack `[steps, batch, …]`. Unless `enforce_sorted` is False, the longest must come first."""
    where = lengths.device if isinstance(lengths, Tensor) else "cpu"
    name, lengths = "pack_padded_sequence", rushlight.as_tensor(lengths, rushlight.int64, where)
    if lengths.ndim != 1 or lengths.device.type != "cpu":
        raise RuntimeError(f"{name}: lengths must be a vector on the CPU, but is {lengths._spec}")
    steps, batch = input.size(int(batch_first)), input.size(1 - batch_first)
    if not input.numel() or len(lengths) != batch:
        raise RuntimeError(f"{name}: can't pack {input._spec} with {len(lengths)} lengths")
    ordered, order = lengths.sort(descending=True)
    if enforce_sorted and not ordered.equal(lengths):
        raise RuntimeError(
            f"{name}: the lengths must be in decreasing order, or pass enforce_sorted=False"
        )
    longest, shortest = int(ordered[0]), int(ordered[-1])
    if shortest < 1 or longest > steps:
        raise RuntimeError(
            f"{name}: lengths must be from 1 to {steps}, but run from {shortest} to {longest}"
        )
    present = rushlight.arange(longest, device="cpu").unsqueeze(1) < ordered
    sorted_indices = None if enforce_sorted else order.to(input.device)
    places = _places(present, sorted_indices, batch, steps, batch_first).to(input.device)
    return PackedSequence(
        input.flatten(0, 1).index_select(0, places), present.sum(1), sorted_indices
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded tensor and the lengths, in the order from before packing."""
    data, batch_sizes, order, original = sequence
    present = _present(batch_sizes)
    longest, batch = present.shape
    steps = longest if total_length is None else total_length
    if steps < longest:
        raise ValueError(
            f"pad_packed_sequence: total_length={steps}, but a sequence has {longest} steps"
        )
    by_sequence = batch_first and order is not None  # PyTorch's layout
    places = _places(present, order, batch, steps, by_sequence).to(data.device)
    padded = data.new_full((steps * batch, *data.shape[1:]), padding_value).index_copy_(
        0, places, data
    )
    padded = padded.unflatten(0, (batch, steps) if by_sequence else (steps, batch))
    if batch_first and not by_sequence:
        padded = padded.transpose(0, 1)
    lengths = present.sum(0)
    return padded, lengths if original is None else lengths[original.cpu()]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors whose first dimensions differ, filling the gaps with `padding_value`."""
    if not isinstance(sequences, Iterable):
        raise RuntimeError(f"pad_sequence: expected tensors, but got {type(sequences).__name__}")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"pad_sequence: padding_side is 'left' or 'right', not {padding_side!r}")
    tensors = list(sequences)
    if not tensors:
        raise RuntimeError("pad_sequence: there are no sequences")
    if not all(isinstance(each, Tensor) for each in tensors):
        raise TypeError("pad_sequence: every sequence must be a tensor")
    lengths = [each.size(0) for each in tensors]
    steps = max(lengths)
    sizes = (len(tensors), steps) if batch_first else (steps, len(tensors))
    padded = tensors[0].new_full((*sizes, *tensors[0].shape[1:]), float(padding_value))
    rows = padded.flatten(0, 1)  # a slice of these has a spec that depends on its length alone
    across, along = (steps, 1) if batch_first else (1, len(tensors))
    for number, (each, length) in enumerate(zip(tensors, lengths, strict=True)):
        start = number * across + (steps - length if padding_side == "left" else 0) * along
        rows[start : start + length * along : along].copy_(each)
    return padded


def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    """Each sequence of a padded tensor, cut to its length."""
    pairs = zip(padded_sequences.unbind(1 - batch_first), lengths, strict=True)
    return [
        each[: int(length)].clone(memory_format=rushlight.contiguous_format)
        for each, length in pairs
    ]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of tensors."""
    lengths = [each.size(0) for each in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The list of tensors that was packed."""
    return unpad_sequence(
        *pad_packed_sequence(packed_sequences, batch_first=True), batch_first=True
    )
