"""Layers whose weights are int8, and which round their input at each call."""

from __future__ import annotations

from typing import Any

import rushlight
from rushlight._quantized_tensor import QuantizedTensor, per_channel_affine, per_tensor_affine
from rushlight.ao._qconfig import check_dtype, default_dynamic_qconfig, quantized
from rushlight.core.tensor import Tensor
from rushlight.engine.ops.layers.quantized import pack, quantized_linear, unpack
from rushlight.nn.modules.module import Module

__all__ = ["Linear"]


class _Entries(Module):
    """A module whose state dict holds something other than parameters and buffers."""

    _keys: tuple[str, ...]
    _entries: Any  # gives a value for each key
    _load_entries: Any  # takes them

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key, value in zip(self._keys, self._entries(), strict=True):
            destination[prefix + key] = value

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys, strangers = [prefix + key for key in self._keys], list[str]()
        reports = missing_keys, strangers, error_msgs
        super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, *reports)
        unexpected_keys += [key for key in strangers if key not in keys]
        if absent := [key for key in keys if key not in state_dict]:
            missing_keys += absent
            return
        try:
            self._load_entries(*[state_dict[key] for key in keys])
        except (RuntimeError, TypeError, ValueError) as error:
            error_msgs.append(f'"{keys[-1]}" could not be loaded: {error}.')


class LinearPackedParams(_Entries):
    """The weight, held only as the kernels read it, and the bias. Files hold it unpacked."""

    _version, _keys = 3, ("dtype", "_packed_params")
    dtype = rushlight.qint8

    def __init__(self, weight: QuantizedTensor, bias: Tensor | None) -> None:
        super().__init__()
        self.shape = weight.shape
        self.set_weight_bias(weight, bias)

    def set_weight_bias(self, weight: QuantizedTensor, bias: Tensor | None) -> None:
        if not isinstance(weight, QuantizedTensor):
            raise TypeError(f"the weight must be a quantized tensor, not {type(weight).__name__}")
        if weight.shape != self.shape:
            raise ValueError(f"the weight has shape {weight.shape}, and the layer {self.shape}")
        if bias is not None and not (isinstance(bias, Tensor) and bias.shape == self.shape[:1]):
            raise ValueError(f"the bias must be None or a tensor of shape {self.shape[:1]}")
        _, scale, zero_point, *axis = weight._quantizer
        if any(axis) or rushlight.as_tensor(zero_point).any():
            raise NotImplementedError("a quantized weight's zero points and axis must be 0")
        scales = rushlight.as_tensor(scale, dtype=rushlight.float32, device=weight.device)
        self._packed = pack(weight._levels, scales.detach())
        self._bias = None if bias is None else bias.detach().to(rushlight.float32, copy=True)
        self._scale = None if axis else scale

    def _weight_bias(self) -> tuple[QuantizedTensor, Tensor | None]:
        levels = unpack(self._packed)
        if self._scale is not None:
            return QuantizedTensor(levels, per_tensor_affine, self._scale, 0), self._bias
        scales = self._packed.scales.double()
        zero_points = scales.new_zeros(len(scales), dtype=rushlight.int64)
        return QuantizedTensor(levels, per_channel_affine, scales, zero_points, 0), self._bias

    def _entries(self) -> tuple[Any, ...]:
        return self.dtype, self._weight_bias()

    def _load_entries(self, dtype: Any, weight_bias: Any) -> None:
        check_dtype(dtype)
        self.set_weight_bias(*weight_bias)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        kept = {key: state[key] for key in state if key not in ("_packed", "_bias", "_scale")}
        return kept | {"_packed_params": self._weight_bias()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({key: state[key] for key in state if key != "_packed_params"})
        self.set_weight_bias(*state["_packed_params"])

    def __repr__(self) -> str:
        return repr(self._weight_bias())


class Linear(_Entries):
    """`nn.Linear` for inference on the CPU, with int8 weights. It takes and gives float32."""

    _version, _keys = 4, ("scale", "zero_point")
    scale, zero_point = 1.0, 0  # PyTorch saves these, though a float result has no use for them

    def __init__(
        self, in_features: int, out_features: int, bias_: bool = True, dtype: Any = rushlight.qint8
    ) -> None:
        super().__init__()
        check_dtype(dtype)
        self.in_features, self.out_features = in_features, out_features
        levels = rushlight.zeros(out_features, in_features, dtype=rushlight.int8, device="cpu")
        bias = levels.new_zeros(out_features) if bias_ else None
        weight = QuantizedTensor(levels, per_tensor_affine, 1.0, 0)
        self._packed_params = LinearPackedParams(weight, bias)

    @classmethod
    def from_float(cls, mod: Any) -> Linear:
        """From an `nn.Linear`, by its `qconfig` if it has one."""
        weight, qconfig = mod.weight, getattr(mod, "qconfig", None) or default_dynamic_qconfig
        made = cls(weight.size(1), weight.size(0))
        made.set_weight_bias(quantized(weight, qconfig), mod.bias)
        return made

    def forward(self, x: Tensor) -> Tensor:
        params = self._packed_params
        return quantized_linear(x, params._bias, *params._packed)

    def weight(self) -> QuantizedTensor:
        """A copy of the weight, unpacked."""
        return self._weight_bias()[0]

    def bias(self) -> Tensor | None:
        return self._packed_params._bias

    def set_weight_bias(self, w: QuantizedTensor, b: Tensor | None) -> None:
        self._packed_params.set_weight_bias(w, b)

    def _weight_bias(self) -> tuple[QuantizedTensor, Tensor | None]:
        return self._packed_params._weight_bias()

    def _entries(self) -> tuple[Any, ...]:
        return rushlight.tensor(self.scale), rushlight.tensor(self.zero_point)

    def _load_entries(self, scale: Any, zero_point: Any) -> None:
        self.scale, self.zero_point = float(scale), int(zero_point)

    def _get_name(self) -> str:
        return "DynamicQuantizedLinear"

    def extra_repr(self) -> str:
        scheme = per_channel_affine if self._packed_params._scale is None else per_tensor_affine
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, dtype={rushlight.qint8}, qscheme={scheme}"

    def _child_reprs(self) -> list[str]:
        return []
