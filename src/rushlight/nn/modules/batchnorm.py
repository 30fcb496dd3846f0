"""Batch normalisation."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight.core.tensor import Tensor
from rushlight.nn import functional as F
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.normalization import _Affine


class _NormBase(_Affine):
    """A normalisation of channels that may keep running statistics."""

    _version = 2
    _ranks: tuple[int, ...] = ()  # of the inputs that it takes
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._register(num_features, device, dtype, weight=affine, bias=affine and bias)
        for name, shape, kind in (
            ("running_mean", num_features, dtype),
            ("running_var", num_features, dtype),
            ("num_batches_tracked", (), rushlight.int64),
        ):
            kept = (
                rushlight.empty(shape, device=device, dtype=kind) if track_running_stats else None
            )
            self.register_buffer(name, kept)
        _NormBase.reset_running_stats(self)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Forget the batches seen so far, and set the scale to one and the shift to zero."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if not self._ranks:
            raise NotImplementedError(f"{type(self).__name__} must define _check_input_dim")
        if input.ndim not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{type(self).__name__}: expected {ranks} input, not {input._spec}")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        key = f"{prefix}num_batches_tracked"
        is_old = (local_metadata.get("version") or 1) < 2  # those have no count of batches
        if is_old and self.track_running_stats and key not in state_dict:
            own = self.num_batches_tracked
            state_dict[key] = rushlight.tensor(0) if own is None or own.is_meta else own
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"bias={self.bias is not None}, track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        training, momentum = self.training, self.momentum
        mean, variance = self.running_mean, self.running_var
        if not training:
            training = mean is None and variance is None
        elif not self.track_running_stats:
            mean = variance = None
        elif (count := self.num_batches_tracked) is not None:
            count.add_(1)
            if momentum is None:  # a plain average of all the batches
                momentum = 1 / float(count)
        return self._normalise(input, mean, variance, training, momentum or 0.0)

    def _normalise(
        self, input: Tensor, mean: Any, variance: Any, training: bool, momentum: float
    ) -> Tensor:
        weight, bias = self.weight, self.bias
        return F.batch_norm(input, mean, variance, weight, bias, training, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of [N, C] or [N, C, L] over the batch."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of [N, C, H, W] over the batch."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of [N, C, D, H, W] over the batch."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation that, in training, pools its statistics over a process group."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        options = eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(num_features, *options, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input, not {input._spec}")

    def _normalise(
        self, input: Tensor, mean: Any, variance: Any, training: bool, momentum: float
    ) -> Tensor:
        from rushlight import distributed

        group = self.process_group
        if self.training and distributed.is_initialized() and distributed.get_world_size(group) > 1:
            from rushlight.nn.parallel.batch_norm import batch_norm_across

            tensors = input, mean, variance, self.weight, self.bias
            return batch_norm_across(group, *tensors, momentum, self.eps)
        return super()._normalise(input, mean, variance, training, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module with each batch norm replaced by one of these, which takes over its tensors."""
        result = module
        if isinstance(module, _BatchNorm):
            options = module.eps, module.momentum, module.affine, module.track_running_stats
            result = cls(module.num_features, *options, process_group).train(module.training)
            for name in (*result._parameters, *result._buffers):
                setattr(result, name, getattr(module, name))
        for name, child in module.named_children():
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result
