"""A classifier's last layer and its loss, as one module."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.loss import _WeightedLoss


@dataclass
class LinearCrossEntropyOptions:
    """Asks `linear_cross_entropy` to hold the logits of only a few rows at a time.

    allow_retain_graph: always granted, as backward computes the logits again.
    batch_chunk_size: the number of rows. Otherwise `chunking_method` chooses: with
        "aspect_ratio:N" a chunk's logits are at most 1/N of the input's size; None is all rows.
    acc_policy, acc_dtype: every policy computes in float32, or in `acc_dtype` if that is wider.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: Any = None

    def __post_init__(self) -> None:
        size, method = self.batch_chunk_size, self.chunking_method
        valid = {
            "batch_chunk_size": size is None or (isinstance(size, int) and size > 0),
            "chunking_method": method is None
            or re.fullmatch(r"auto|aspect_ratio(:[1-9]\d*)?", method),
            "acc_policy": self.acc_policy in ("accurate", "auto", "balanced", "compact"),
            "acc_dtype": self.acc_dtype is None or self.acc_dtype.is_floating_point,
        }
        for name, is_valid in valid.items():
            if not is_valid:
                raise ValueError(
                    f"LinearCrossEntropyOptions: {name} can't be {getattr(self, name)!r}"
                )


class LinearCrossEntropyLoss(_WeightedLoss):
    """The cross-entropy of a Linear layer's logits, for one class or an `out_features` grid of them."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: LinearCrossEntropyOptions | None = None,
    ) -> None:
        name = type(self).__name__
        if weight is not None and weight.shape != (num_classes,):
            raise RuntimeError(
                f"{name}: there are {num_classes} classes, but weight is {weight._spec}"
            )
        if not 0 <= label_smoothing <= 1:
            raise RuntimeError(
                f"{name}: label_smoothing must be from 0 to 1, not {label_smoothing}"
            )
        super().__init__(weight, reduction=reduction)
        self.num_classes, self.out_features = num_classes, out_features
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.linear = Linear(
            in_features, num_classes * math.prod(out_features), bias, device, dtype
        )
        self.options = options

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        shape, bias = (self.num_classes, *self.out_features), self.linear.bias
        return F.linear_cross_entropy(
            input,
            self.linear.weight.unflatten(0, shape),
            target,
            linear_bias=None if bias is None else bias.unflatten(0, shape),
            weight=self.weight,
            reduction=self.reduction,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            options=self.options,
        )

    def extra_repr(self) -> str:
        shown = vars(self) | {"in_features": self.linear.in_features}
        shown["bias"] = self.linear.bias is not None
        names = "in_features num_classes out_features bias reduction ignore_index label_smoothing"
        return ", ".join(f"{name}={shown[name]}" for name in [*names.split(), "options"])
