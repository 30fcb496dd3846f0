"""The adaptive softmax of Grave and others (2017), for large vocabularies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.nn.modules.container import ModuleList, Sequential
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.module import Module


class _ASMoutput(NamedTuple):
    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Scores the classes below the first cutoff directly, and later ones by ever narrower clusters."""

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        bounds = [*cutoffs, n_classes]
        if len(bounds) < 2 or any(a >= b or b != int(b) for a, b in pairwise([0, *bounds])):
            raise ValueError(
                f"cutoffs must be rising integers from 1 to {n_classes - 1}: {cutoffs}"
            )
        self.in_features, self.n_classes, self.cutoffs = in_features, n_classes, bounds
        self.div_value, self.head_bias = div_value, head_bias
        self.shortlist_size, self.n_clusters = bounds[0], len(bounds) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (start, stop) in enumerate(pairwise(bounds), 1):
            sizes = in_features, int(in_features // div_value**depth), stop - start
            layers = (Linear(a, b, False, device, dtype) for a, b in pairwise(sizes))
            self.tail.append(Sequential(*layers))

    def reset_parameters(self) -> None:
        for layer in self.modules():
            if isinstance(layer, Linear):
                layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        """The log-probability of each target, and minus their mean."""
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise RuntimeError(f"{self._get_name()}: {input_._spec} does not match {target_._spec}")
        rows, targets = input_.reshape(-1, input_.size(-1)), target_.reshape(-1, 1)
        if ((targets < 0) | (targets >= self.n_classes)).any():
            raise RuntimeError(
                f"{self._get_name()}: a target is not below {self.n_classes} and >= 0"
            )
        in_head, within = targets.clone(), rows.new_zeros(targets.shape)
        for cluster, (start, stop) in enumerate(pairwise(self.cutoffs)):
            members = ((targets >= start) & (targets < stop)).nonzero()[:, 0]
            if len(members):
                in_head[members] = self.shortlist_size + cluster
                scores = self.tail[cluster](rows[members]).log_softmax(1)
                within[members] = scores.gather(1, targets[members] - start)
        output = (within + self.head(rows).log_softmax(1).gather(1, in_head)).view(target_.shape)
        return _ASMoutput(output, -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        direct, *clusters = (
            self.head(input).log_softmax(1).split([self.shortlist_size] + [1] * self.n_clusters, 1)
        )
        pairs = zip(clusters, self.tail, strict=True)
        return rushlight.cat([direct, *(p + tail(input).log_softmax(1) for p, tail in pairs)], 1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row."""
        return self.log_prob(input).argmax(1)
