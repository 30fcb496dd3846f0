"""The base class of layers and models. Its members, calls and state dicts have a file each."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from operator import methodcaller
from typing import Any, Self

import rushlight
from rushlight.__future__ import (
    get_overwrite_module_params_on_conversion,
    get_swap_module_params_on_conversion,
)
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import no_grad
from rushlight.engine.graph.leaves import clear_grads
from rushlight.engine.ops.shape.copying import parse_to
from rushlight.nn.modules._calling import (
    Calling,
    _forward_unimplemented,
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
    register_module_backward_hook,
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from rushlight.nn.modules._members import REGISTRATION_HOOKS
from rushlight.nn.modules._saving import (
    _EXTRA_STATE_KEY_SUFFIX,
    Saving,
    _IncompatibleKeys,
    _WrappedHook,
)
from rushlight.nn.parameter import Parameter
from rushlight.utils.swapping import swap_tensors

__all__ = [
    "_EXTRA_STATE_KEY_SUFFIX",
    "Module",
    "_IncompatibleKeys",
    "_WrappedHook",
    "_forward_unimplemented",
    "_global_backward_hooks",
    "_global_backward_pre_hooks",
    "_global_forward_hooks",
    "_global_forward_pre_hooks",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

_global_buffer_registration_hooks = REGISTRATION_HOOKS["_buffers"]
_global_module_registration_hooks = REGISTRATION_HOOKS["_modules"]
_global_parameter_registration_hooks = REGISTRATION_HOOKS["_parameters"]
_WrappedHook.__module__ = _IncompatibleKeys.__module__ = __name__  # where pickles look for them


def _blank_state() -> dict[str, Any]:
    """Exactly PyTorch's attributes, because a pickled module is its `vars()`."""
    return {
        "training": True,
        "_parameters": {},
        "_buffers": {},
        "_non_persistent_buffers_set": set(),
        "_backward_pre_hooks": OrderedDict(),
        "_backward_hooks": OrderedDict(),
        "_is_full_backward_hook": None,
        "_forward_hooks": OrderedDict(),
        "_forward_hooks_with_kwargs": OrderedDict(),
        "_forward_hooks_always_called": OrderedDict(),
        "_forward_pre_hooks": OrderedDict(),
        "_forward_pre_hooks_with_kwargs": OrderedDict(),
        "_state_dict_hooks": OrderedDict(),
        "_state_dict_pre_hooks": OrderedDict(),
        "_load_state_dict_pre_hooks": OrderedDict(),
        "_load_state_dict_post_hooks": OrderedDict(),
        "_modules": {},
    }


def _addindent(text: str, spaces: int) -> str:
    """Indent every line but the first."""
    return text.replace("\n", "\n" + " " * spaces)


def _on(kind: str, device: Any) -> Any:
    return rushlight.device(kind, device) if isinstance(device, int) else device or kind


def _converted(parameter: Any, fn: Callable[[Tensor], Tensor]) -> Any:
    """The parameter after `fn` of it and of its gradient, in the way that `__future__` chooses."""
    grad, swaps = parameter._grad, get_swap_module_params_on_conversion()
    if not (swaps or get_overwrite_module_params_on_conversion()):
        for tensor in (parameter, grad):
            if tensor is not None and (converted := fn(tensor)) is not tensor:
                tensor.data = converted
        return parameter
    new = Parameter(fn(parameter), parameter.requires_grad)
    if grad is not None:
        new_grad = fn(grad).detach().requires_grad_(grad.requires_grad)
        if swaps:
            swap_tensors(grad, new_grad)
        new.grad = grad if swaps else new_grad
    if swaps:
        swap_tensors(parameter, new)
    return parameter if swaps else new


class Module(Calling, Saving):
    """A function with parameters. Assign them, and submodules, as attributes; define `forward`."""

    training: bool
    dump_patches = False
    call_super_init = False  # whether `__init__` goes on to the classes mixed in after this one

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            given = [*map(repr, args), *(f"{name}=" for name in kwargs)]
            raise TypeError(f"{self._get_name()}.__init__() got unexpected {', '.join(given)}")
        self.__dict__.update(_blank_state())
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__.copy()
        if hasattr(forward := state.get("forward"), "_compile_handle"):  # a copy is not compiled
            state["forward"] = forward = forward.__wrapped__  # type: ignore[union-attr]
            if getattr(forward, "__func__", None) is type(self).forward:
                del state["forward"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(_blank_state() | self.__dict__ | state)

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and below."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, not {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze all the parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or fill them with zeros."""
        clear_grads(self.parameters(), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters keep their identity, so optimizers and ties hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for name, parameter in self._parameters.items():
                if parameter is not None:
                    self._parameters[name] = _converted(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool = False,
        memory_format: Any = None,
    ) -> Self:
        """Move all tensors, cast the floating-point ones, and lay out those of 4 or 5 dimensions."""
        device, dtype, flags = parse_to(args, device, dtype)
        if len(flags) > 1 or not all(isinstance(flag, bool) for flag in flags):
            raise TypeError(f"to: expected a device, a dtype and non_blocking, but got {args}")
        if dtype is not None and not dtype.differentiable:
            raise TypeError(f"Module.to takes a floating point or complex dtype, not {dtype}")

        def convert(tensor: Tensor) -> Tensor:
            return tensor.to(
                device=device,
                dtype=dtype if tensor.dtype.differentiable else None,
                memory_format=memory_format if tensor.ndim in (4, 5) else None,
            )

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give all tensors uninitialised memory on a device."""
        return self._apply(lambda each: rushlight.empty_like(each, device=device), recurse=recurse)

    def cpu(self) -> Self:
        """Move all tensors to main memory."""
        return self._apply(lambda each: each.cpu())

    def cuda(self, device: Any = None) -> Self:
        """Move all tensors to a CUDA device."""
        return self._apply(lambda each: each.to(_on("cuda", device)))

    def xpu(self, device: Any = None) -> Self:
        """Move all tensors to an XPU device."""
        return self._apply(lambda each: each.to(_on("xpu", device)))

    def share_memory(self) -> Self:
        """Move all tensors to memory that other processes can map."""
        return self._apply(methodcaller("share_memory_"))

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile this module's `forward` in place, with the options of `rushlight.compile`."""
        forward = self.forward
        if hasattr(forward, "_compile_handle"):
            forward = forward.__wrapped__  # type: ignore[attr-defined]
        self.__dict__["forward"] = rushlight.compile(forward, *args, **kwargs)

    def _cast(self, dtype: Any) -> Self:
        return self._apply(lambda each: each.to(dtype) if each.is_floating_point() else each)

    def extra_repr(self) -> str:
        """What `repr` shows between the parentheses, before any children."""
        return ""

    def __repr__(self) -> str:
        extra = self.extra_repr()
        own = extra.split("\n") if extra else []
        children = self._child_reprs()
        if len(own) <= 1 and not children:
            return f"{self._get_name()}({extra})"
        return _addindent("\n".join([f"{self._get_name()}(", *own, *children]), 2) + "\n)"

    def _child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    # Last, because these names hide builtins.

    def type(self, dst_type: Any) -> Self:
        """Cast all tensors, integer ones too."""
        return self._apply(lambda each: each.type(dst_type))

    def float(self) -> Self:
        """Cast the floating-point tensors to float32."""
        return self._cast(rushlight.float32)

    def double(self) -> Self:
        """Cast the floating-point tensors to float64."""
        return self._cast(rushlight.float64)

    def half(self) -> Self:
        """Cast the floating-point tensors to float16."""
        return self._cast(rushlight.float16)

    def bfloat16(self) -> Self:
        """Cast the floating-point tensors to bfloat16."""
        return self._cast(rushlight.bfloat16)
