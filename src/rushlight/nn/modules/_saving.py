"""The part of Module that writes and reads state dicts."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import ref

from rushlight.__future__ import get_swap_module_params_on_conversion
from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import no_grad
from rushlight.engine.graph.nodes import RemovableHandle
from rushlight.nn.modules._calling import Hook, Hooks
from rushlight.nn.modules._members import Members
from rushlight.nn.parameter import Parameter, is_lazy
from rushlight.utils.swapping import swap_tensors

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class _WrappedHook:
    """A hook that may be handed its module first, without keeping the module alive."""

    def __init__(self, hook: Hook, module: Any = None) -> None:
        self.__setstate__({"hook": hook, "with_module": module is not None, "module": module})

    def __call__(self, *args: Any) -> Any:
        return self.hook(self.module(), *args) if self.with_module else self.hook(*args)

    def __getstate__(self) -> dict[str, Any]:
        state = {"hook": self.hook, "with_module": self.with_module}
        return state | {"module": self.module()} if self.with_module else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook, self.with_module = state["hook"], state["with_module"]
        if self.with_module:
            self.module = ref(state["module"])


def _quoted(keys: list[str]) -> str:
    return ", ".join(f'"{key}"' for key in keys)


def _swap_in(own: Tensor, given: Tensor, assign: bool) -> None:
    loaded = own.module_load(given, assign=assign)
    if loaded is own or loaded is given:
        raise RuntimeError("module_load must return a new tensor, such as a detached one")
    if isinstance(own, Parameter):
        loaded = loaded if isinstance(loaded, Parameter) else Parameter(loaded, False)
        loaded.requires_grad_(own.requires_grad)
    swap_tensors(own, loaded)


class Saving(Members):
    _version = 1  # saved in a state dict's `_metadata`, so that a class can read its older forms
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any object in the state dict."""
        raise RuntimeError(f"{self._get_name()} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Receives what `get_extra_state` returned."""
        raise RuntimeError(f"{self._get_name()} does not define set_extra_state")

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module is written."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which edits in place."""
        hook._from_public_api = True  # type: ignore[attr-defined]
        return RemovableHandle(self._state_dict_hooks, hook)

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        return RemovableHandle(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook` with the module and then the arguments of `_load_from_state_dict`."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        wrapped = _WrappedHook(hook, self if with_module else None)
        return RemovableHandle(self._load_state_dict_pre_hooks, wrapped)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)`, which may edit the two lists."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

    def _saved_tensors(self) -> dict[str, Tensor]:
        skipped = self._non_persistent_buffers_set
        members = (*self._parameters.items(), *self._buffers.items())
        return {name: each for name, each in members if each is not None and name not in skipped}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._saved_tensors().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if type(self).get_extra_state is not Saving.get_extra_state:
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by path. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (changed := hook(self, destination, prefix, metadata)) is not None:
                if getattr(hook, "_from_public_api", False):
                    raise RuntimeError("a state dict's post-hook must return None")
                destination = changed
        return destination

    def _load_tensor(self, name: str, own: Tensor, key: str, given: Any, assign: bool) -> str:
        """Returns what went wrong, if anything."""
        if not isinstance(given, Tensor):
            return f'"{key}" must be a tensor, but the state dict has {type(given).__name__}.'
        if is_lazy(own) or is_lazy(given):
            return "" if is_lazy(own) else f'"{key}" is uninitialised in the state dict.'
        if own.ndim == 0 and given.shape == (1,):  # as old checkpoints hold scalars
            given = given[0]
        if given.shape != own.shape:
            return (
                f"size mismatch for {key}: the state dict has shape {given.shape}, "
                f"and the model has {own.shape}."
            )
        if own.is_meta and not given.is_meta and not assign:
            message = f"{key} is on the meta device, so copying does nothing; pass assign=True"
            warnings.warn(message, stacklevel=2)
        try:
            with no_grad():
                if get_swap_module_params_on_conversion():
                    _swap_in(own, given, assign)
                elif not assign:
                    own.copy_(given)
                elif isinstance(own, Parameter):
                    given = given if isinstance(given, Parameter) else Parameter(given, False)
                    setattr(self, name, given.requires_grad_(own.requires_grad))
                else:
                    setattr(self, name, given)
        except RuntimeError as error:
            return f'"{key}", of shape {own.shape}, could not be loaded: {error}.'
        return ""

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
        """Load this module's own entries, but not its children's."""
        reports = (missing_keys, unexpected_keys, error_msgs)
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state_dict, prefix, local_metadata, strict, *reports)
        assign = local_metadata.get("assign_to_params_buffers", False)
        tensors = self._saved_tensors()
        expected = list(tensors)
        if type(self).set_extra_state is not Saving.set_extra_state:
            expected.append(_EXTRA_STATE_KEY_SUFFIX)
        for name in expected:
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] if strict else []
            elif name not in tensors:
                self.set_extra_state(state_dict[key])
            elif problem := self._load_tensor(name, tensors[name], key, state_dict[key], assign):
                error_msgs.append(problem)
        for key in state_dict if strict else ():
            if key.startswith(prefix):
                name, dot, _ = key[len(prefix) :].partition(".")
                if name not in (self._modules if dot else expected):
                    unexpected_keys.append(key)

    def _load_tree(
        self,
        entries: dict[str, Any],
        prefix: str,
        metadata: Mapping[str, Any],
        assign: bool,
        keys: _IncompatibleKeys,
        errors: list[str],
    ) -> None:
        local = dict(metadata.get(prefix[:-1], {}))
        if assign:
            local["assign_to_params_buffers"] = True
        self._load_from_state_dict(entries, prefix, local, True, *keys, errors)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                below = {key: value for key, value in entries.items() if key.startswith(path)}
                child._load_tree(below, path, metadata, assign, keys, errors)
        for hook in self._load_state_dict_post_hooks.values():
            if hook(self, keys) is not None:
                raise AssertionError("a load_state_dict post-hook must edit in place, not return")

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> _IncompatibleKeys:
        """Copy the entries in or, with `assign`, adopt them. If `strict`, the keys must match."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"a state dict must be a mapping, not {type(state_dict).__name__}")
        entries: Any = OrderedDict(state_dict)  # hooks may edit it
        entries._metadata = getattr(state_dict, "_metadata", None) or {}
        keys = _IncompatibleKeys([], [])
        errors: list[str] = []
        self._load_tree(entries, "", entries._metadata, assign, keys, errors)
        for kind, found in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and found:
                errors.insert(0, f"{kind} key(s) in state_dict: {_quoted(found)}.")
        if errors:
            heading = f"Error(s) in loading state_dict for {self._get_name()}:"
            raise RuntimeError("\n\t".join([heading, *errors]))
        return keys
