"""The base class of optimizers: parameter groups, state and hooks."""

from __future__ import annotations

import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import wraps
from types import MethodType
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.capture import calls
from rushlight.engine.graph.leaves import clear_grads
from rushlight.engine.graph.nodes import RemovableHandle

Group = dict[str, Any]
StateDict = dict[str, Any]
ParamsT = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]
Hook = Callable[..., Any]

_HOOK_TABLES = [
    f"_optimizer_{event}_{moment}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for moment in ("pre", "post")
]
_global_optimizer_pre_hooks: dict[int, Hook] = OrderedDict()
_global_optimizer_post_hooks: dict[int, Hook] = OrderedDict()


class _RequiredParameter:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _RequiredParameter()  # as a default: every group must give this option itself


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` before every optimizer's step."""
    return RemovableHandle(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` after every optimizer's step."""
    return RemovableHandle(_global_optimizer_post_hooks, hook)


def _step_between_hooks(step: Hook, optimizer: Any, args: Any, kwargs: Any) -> Any:
    own = vars(optimizer)
    before = own.get("_optimizer_step_pre_hooks", {})
    for hook in (*_global_optimizer_pre_hooks.values(), *before.values()):
        if (changed := hook(optimizer, args, kwargs)) is not None:
            if not isinstance(changed, tuple) or len(changed) != 2:
                raise RuntimeError(f"a step pre-hook returns None or (args, kwargs), not {changed}")
            args, kwargs = changed
    own["_inside_step"] = True  # so that `super().step()` does not run the hooks again
    try:
        result = step(*args, **kwargs)
    finally:
        del own["_inside_step"]
    after = own.get("_optimizer_step_post_hooks", {})
    for hook in (*after.values(), *_global_optimizer_post_hooks.values()):
        hook(optimizer, args, kwargs)
    return result


def _with_hooks(step: Hook) -> Hook:
    @wraps(step)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        own = self.__dict__  # wrappers of other optimizers may never call `Optimizer.__init__`
        if (
            own.get("_optimizer_step_pre_hooks")
            or own.get("_optimizer_step_post_hooks")
            or _global_optimizer_pre_hooks
            or _global_optimizer_post_hooks
        ) and "_inside_step" not in own:
            return _step_between_hooks(step, self, (self, *args), kwargs)
        if calls.diverting and not (args or kwargs):
            return calls.call_part(self, MethodType(step, self), args, kwargs)
        return step(self, *args, **kwargs)

    hooked.hooked = True  # type: ignore[attr-defined]
    return hooked


def _fitted(value: Any, param: Tensor, key: Any = None) -> Any:
    """Loaded state with its tensors on the parameter's device and in its dtype; counts stay."""
    if isinstance(value, Tensor):
        if key == "step":
            return value
        return value.to(param.device, param.dtype if param.is_floating_point() else value.dtype)
    if isinstance(value, dict):
        return {name: _fitted(each, param, name) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_fitted(each, param) for each in value)
    return value


class Optimizer:
    """Updates groups of parameters. A subclass defines `step`, and keeps what it needs in `state`."""

    _optimizer_step_pre_hooks: OrderedDict[int, Hook]
    _optimizer_step_post_hooks: OrderedDict[int, Hook]
    _optimizer_state_dict_pre_hooks: OrderedDict[int, Hook]
    _optimizer_state_dict_post_hooks: OrderedDict[int, Hook]
    _optimizer_load_state_dict_pre_hooks: OrderedDict[int, Hook]
    _optimizer_load_state_dict_post_hooks: OrderedDict[int, Hook]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not getattr(cls.step, "hooked", False):
            cls.step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or of dicts, not a tensor")
        self.defaults = defaults
        self.state: defaultdict[Any, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        self._add_hook_tables()
        listed: list[Any] = list(params)
        if not listed:
            raise ValueError("optimizer got an empty parameter list")
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def _add_hook_tables(self) -> None:
        for table in _HOOK_TABLES:
            vars(self).setdefault(table, OrderedDict())

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._add_hook_tables()

    def __repr__(self) -> str:
        text = f"{type(self).__name__} ("
        for at, group in enumerate(self.param_groups):
            options = (f"    {key}: {group[key]}\n" for key in sorted(group) if key != "params")
            text += f"\nParameter Group {at}\n{''.join(options)}"
        return text + ")"

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. `closure` recomputes the gradients and returns the loss."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or fill them with zeros."""
        for group in self.param_groups:
            clear_grads(group["params"], set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        """Add `param_group["params"]`, with its other entries overriding the defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"a parameter group is a dict, not {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError(
                "parameters need an order that is the same in every run; a set has none"
            )
        entries = [given] if isinstance(given, Tensor) else list(given)
        names = [each[0] for each in entries if isinstance(each, tuple)]
        params = [each[1] if isinstance(each, tuple) else each for each in entries]
        self._check_new(params)
        was_named = "param_names" in self.param_groups[0] if self.param_groups else bool(names)
        if len(names) not in (0, len(params)) or was_named != bool(
            names or "param_names" in param_group
        ):
            raise ValueError("either all of an optimizer's parameters have names, or none")
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for name, default in self.defaults.items():
            if param_group.setdefault(name, default) is required:
                raise ValueError(f"the parameter group lacks the required option {name}")
        self.param_groups.append(param_group)

    def _check_new(self, params: list[Any]) -> None:
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer can only update tensors, not {type(param).__name__}")
            if not (param.is_leaf or param.retains_grad or self.defaults.get("differentiable")):
                raise ValueError("can't optimize a non-leaf Tensor")
        distinct = set(params)
        if len(distinct) < len(params):
            warnings.warn("a parameter group has duplicate parameters", stacklevel=4)
        if any(not distinct.isdisjoint(group["params"]) for group in self.param_groups):
            raise ValueError("a parameter can't be in more than one group")

    def state_dict(self) -> StateDict:
        """The state and the groups, with each parameter replaced by its number."""
        for hook in self._optimizer_state_dict_pre_hooks.values():
            hook(self)
        numbers: dict[Tensor, int] = {}
        groups, count = [], 0
        for group in self.param_groups:
            numbers = {param: at for at, param in enumerate(group["params"], count)} | numbers
            options = {key: value for key, value in group.items() if key != "params"}
            groups.append(options | {"params": [numbers[param] for param in group["params"]]})
            count += len(group["params"])
        state = {
            numbers[key] if isinstance(key, Tensor) else key: value
            for key, value in self.state.items()
        }
        return self._passed(
            self._optimizer_state_dict_post_hooks, {"state": state, "param_groups": groups}
        )

    def _passed(self, hooks: dict[int, Hook], state_dict: StateDict) -> StateDict:
        for hook in hooks.values():
            changed = hook(self, state_dict)
            state_dict = state_dict if changed is None else changed
        return state_dict

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take over the state and the options; parameters are matched by position."""
        state_dict = self._passed(self._optimizer_load_state_dict_pre_hooks, dict(state_dict))
        groups = deepcopy(state_dict["param_groups"])
        theirs, ours = ([len(g["params"]) for g in each] for each in (groups, self.param_groups))
        if theirs != ours:
            raise ValueError(
                f"the state dict's parameter groups have sizes {theirs}, and the optimizer's {ours}"
            )
        params: dict[Any, Tensor] = {}
        for loaded, own in zip(groups, self.param_groups, strict=True):
            params.update(zip(loaded["params"], own["params"], strict=True))
            loaded["params"] = own["params"]
            if "param_names" in own:
                loaded.setdefault("param_names", own["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[params.get(key, key)] = _fitted(value, params[key]) if key in params else value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before a step; it may return new ones."""
        return RemovableHandle(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after a step."""
        return RemovableHandle(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return _add(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`; it may return another."""
        return _add(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before loading; it may return another."""
        return _add(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return _add(self._optimizer_load_state_dict_post_hooks, hook, prepend)


def _add(hooks: OrderedDict[int, Hook], hook: Hook, prepend: bool) -> RemovableHandle:
    handle = RemovableHandle(hooks, hook)
    hooks.move_to_end(handle.id, last=not prepend)
    return handle
