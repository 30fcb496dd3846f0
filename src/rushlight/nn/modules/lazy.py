"""Layers that learn the number of their inputs from the first call, or from a state dict."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.nn.modules import batchnorm, conv, instancenorm
from rushlight.nn.modules.linear import Linear
from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy


class LazyModuleMixin(Module):
    """Calls `initialize_parameters` with the first inputs, then turns into `cls_to_become`."""

    cls_to_become: type[Module] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(
            self._infer_parameters, with_kwargs=True
        )

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialise the placeholders to suit `forward`'s arguments, and give them values."""
        raise NotImplementedError(f"{self._get_name()} does not define initialize_parameters")

    def _placeholders(self) -> dict[str, Any]:
        members = self._parameters | self._buffers
        return {name: member for name, member in members.items() if is_lazy(member)}

    def has_uninitialized_params(self) -> bool:
        """Whether any of the module's own tensors still lacks a shape."""
        return bool(self._placeholders())

    def _lazy_load_hook(self, entries: dict[str, Any], prefix: str, *others: Any) -> None:
        for name, placeholder in self._placeholders().items():
            given = entries.get(prefix + name)
            if isinstance(given, Tensor) and not is_lazy(given):
                placeholder.materialize(given.shape)

    def _infer_parameters(self, module: Module, args: Any, kwargs: Any = None) -> None:
        self.initialize_parameters(*args, **kwargs or {})
        if self.has_uninitialized_params():
            raise RuntimeError(f"{self._get_name()} left {[*self._placeholders()]} uninitialised")
        for handle in ("_initialize_hook", "_load_hook"):
            vars(self).pop(handle).remove()
        if self.cls_to_become is not None:
            self.__class__ = self.cls_to_become  # type: ignore[assignment]


class _LazyLayer(LazyModuleMixin):
    """Built as the ordinary layer with no inputs, whose tensors then give way to placeholders."""

    _inputs: str  # the attribute that counts them

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for members, cls in (
            (self._parameters, UninitializedParameter),
            (self._buffers, UninitializedBuffer),
        ):
            for name, tensor in members.items():
                if tensor is not None and tensor.ndim:
                    members[name] = cls(device=tensor.device, dtype=tensor.dtype)

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__ and len(cls.__bases__) == 2:
            cls.cls_to_become = cls.__bases__[1]

    def _count(self, input: Tensor) -> int:
        raise NotImplementedError

    def _shape(self, name: str, inputs: int) -> tuple[int, ...]:
        return (inputs,)

    def reset_parameters(self) -> None:
        if getattr(self, self._inputs) and not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        count, placeholders = self._count(input), self._placeholders()
        for name, placeholder in placeholders.items():
            placeholder.materialize(self._shape(name, count))
        setattr(self, self._inputs, count)
        if placeholders:
            self.reset_parameters()


class _LazyLinear(_LazyLayer):
    _inputs = "in_features"

    def _count(self, input: Tensor) -> int:
        return input.shape[-1]

    def _shape(self, name: str, inputs: int) -> tuple[int, ...]:
        return (self.out_features,) if name == "bias" else (self.out_features, inputs)


class _LazyConv(_LazyLayer):
    _inputs = "in_channels"

    def _count(self, input: Tensor) -> int:
        rank, name = len(self.kernel_size), self._get_name()
        if input.ndim - rank not in (1, 2):
            raise RuntimeError(f"{name}: {input._spec} is not {rank}-D channels or a batch of them")
        if input.shape[-rank - 1] % self.groups:
            raise ValueError(
                f"{name}: the channels of {input._spec} don't form {self.groups} groups"
            )
        return input.shape[-rank - 1]

    def _shape(self, name: str, inputs: int) -> tuple[int, ...]:
        outputs = self.out_channels
        first, second = (inputs, outputs) if self.transposed else (outputs, inputs)
        return (outputs,) if name == "bias" else (first, second // self.groups, *self.kernel_size)


class _LazyNorm(_LazyLayer):
    _inputs = "num_features"

    def _count(self, input: Tensor) -> int:
        return input.shape[1]


class _LazyInstanceNorm(_LazyNorm):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)


class LazyLinear(_LazyLinear, Linear):
    """`Linear` without `in_features`."""


class LazyConv1d(_LazyConv, conv.Conv1d):
    """`Conv1d` without `in_channels`."""


class LazyConv2d(_LazyConv, conv.Conv2d):
    """`Conv2d` without `in_channels`."""


class LazyConv3d(_LazyConv, conv.Conv3d):
    """`Conv3d` without `in_channels`."""


class LazyConvTranspose1d(_LazyConv, conv.ConvTranspose1d):
    """`ConvTranspose1d` without `in_channels`."""


class LazyConvTranspose2d(_LazyConv, conv.ConvTranspose2d):
    """`ConvTranspose2d` without `in_channels`."""


class LazyConvTranspose3d(_LazyConv, conv.ConvTranspose3d):
    """`ConvTranspose3d` without `in_channels`."""


class LazyBatchNorm1d(_LazyNorm, batchnorm.BatchNorm1d):
    """`BatchNorm1d` without `num_features`."""


class LazyBatchNorm2d(_LazyNorm, batchnorm.BatchNorm2d):
    """`BatchNorm2d` without `num_features`."""


class LazyBatchNorm3d(_LazyNorm, batchnorm.BatchNorm3d):
    """`BatchNorm3d` without `num_features`."""


class LazyInstanceNorm1d(_LazyInstanceNorm, instancenorm.InstanceNorm1d):
    """`InstanceNorm1d` without `num_features`."""


class LazyInstanceNorm2d(_LazyInstanceNorm, instancenorm.InstanceNorm2d):
    """`InstanceNorm2d` without `num_features`."""


class LazyInstanceNorm3d(_LazyInstanceNorm, instancenorm.InstanceNorm3d):
    """`InstanceNorm3d` without `num_features`."""
