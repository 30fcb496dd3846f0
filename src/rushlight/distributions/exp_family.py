"""Distributions whose log density is linear in some natural parameters."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.distributions.distribution import Distribution
from rushlight.distributions.utils import _sum_rightmost
from rushlight.engine.graph.backward import grad


class ExponentialFamily(Distribution):
    """A subclass that defines `_natural_params`, `_log_normalizer` and `_mean_carrier_measure`
    gets its entropy, and the divergence between two of its kind, by differentiation."""

    _natural_params: Any
    _log_normalizer: Any
    _mean_carrier_measure: Any

    def _tangent_at(self, target: Any) -> Tensor:
        """The log normalizer's tangent at this distribution, read at other natural parameters."""
        own = [each if each.requires_grad else each.detach() for each in self._natural_params]
        with rushlight.inference_mode(False):
            own = [each.clone().requires_grad_() for each in own]
            height: Tensor = self._log_normalizer(*own)
            slopes = grad(height.sum(), own, create_graph=True)
        rank = height.ndim
        for start, end, slope in zip(own, target, slopes, strict=True):
            height = height + _sum_rightmost(slope * (end - start), slope.ndim - rank)
        return height

    def entropy(self) -> Tensor:
        if not hasattr(self, "_natural_params"):
            return super().entropy()
        return self._tangent_at([0] * len(self._natural_params)) - self._mean_carrier_measure
