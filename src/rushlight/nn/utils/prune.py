"""Zeroes chosen elements of a parameter.

The parameter becomes `<name>_orig`, beside a buffer `<name>_mask`. Before each forward pass, a hook
sets `<name>` to their product.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from numbers import Integral, Real
from typing import Any, TypeVar

import rushlight
from rushlight.core.shapes import wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.nn.modules.module import Module

_Module = TypeVar("_Module", bound=Module)


def _validate_pruning_amount_init(amount: Any) -> None:
    if not isinstance(amount, Real):
        raise TypeError(f"prune: amount is an int or a float, not {type(amount).__name__}")
    if float(amount) < 0 or (float(amount) > 1 and not isinstance(amount, Integral)):
        raise ValueError(f"prune: amount is a count or a fraction between 0 and 1, not {amount}")


def _compute_nparams_toprune(amount: Any, tensor_size: int) -> int:
    return int(amount if isinstance(amount, Integral) else round(amount * tensor_size))


def _validate_pruning_amount(amount: Any, tensor_size: int) -> None:
    if isinstance(amount, Integral) and int(amount) > tensor_size:
        raise ValueError(f"prune: can't take {amount} where there are {tensor_size}")


def _count(amount: float, size: int) -> int:
    _validate_pruning_amount(amount, size)
    return _compute_nparams_toprune(amount, size)


def _scores_of(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise AssertionError(
            f"prune: importance_scores has the shape {list(importance_scores.shape)}, "
            f"and the tensor {list(tensor.shape)}"
        )
    return tensor if importance_scores is None else importance_scores


def _other_dims(tensor: Tensor, dim: int) -> list[int]:
    if tensor.ndim < 2:
        raise ValueError(f"structured pruning needs 2 dimensions or more, not {list(tensor.shape)}")
    dim = wrap_dim("prune", dim, tensor.ndim)
    return [other for other in range(tensor.ndim) if other != dim]


def _hook_key(module: Module, name: str) -> int | None:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, BasePruningMethod) and hook._tensor_name == name:
            return key
    return None


class BasePruningMethod(ABC):
    """A subclass defines `compute_mask`, and sets `PRUNING_TYPE` to say what it is shown of a
    tensor that has been pruned before: the remaining elements if "unstructured", the remaining
    slices along its `dim` if "structured", or everything if "global"."""

    PRUNING_TYPE: str
    _tensor_name: str

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` with further zeros, chosen by the importance scores `t`."""

    def apply_mask(self, module: Module) -> Tensor:
        """The module's original tensor times its mask."""
        original = getattr(module, f"{self._tensor_name}_orig")
        return getattr(module, f"{self._tensor_name}_mask").to(original.dtype) * original

    @classmethod
    def apply(
        cls,
        module: Module,
        name: str,
        *args: Any,
        importance_scores: Tensor | None = None,
        **kwargs: Any,
    ) -> BasePruningMethod:
        """Prune a parameter by `cls(*args, **kwargs)`, on top of any earlier pruning."""
        method = cls(*args, **kwargs)
        method._tensor_name = name
        tensor, key = getattr(module, name), _hook_key(module, name)
        scores = _scores_of(tensor, importance_scores)
        if key is None:
            mask = method.compute_mask(scores, default_mask=rushlight.ones_like(tensor))
            module.register_parameter(f"{name}_orig", tensor)
            del module._parameters[name]
        else:
            mask = _on_remainder(method, scores, getattr(module, f"{name}_mask").detach())
            earlier: Any = module._forward_pre_hooks.pop(key)
            if not isinstance(earlier, PruningContainer):
                earlier = PruningContainer(earlier)
            earlier.add_pruning_method(method)
            method = earlier
        module.register_buffer(f"{name}_mask", mask)
        method(module, ())
        module.register_forward_pre_hook(method)
        return method

    def prune(
        self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None
    ) -> Tensor:
        """A pruned copy of any tensor."""
        mask = rushlight.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores_of(t, importance_scores), default_mask=mask)

    def remove(self, module: Module) -> None:
        """Make the pruned values the parameter's own, under its first name."""
        name, pruned = self._tensor_name, self.apply_mask(module)
        parameter: Any = module._parameters.pop(f"{name}_orig")
        parameter.data = pruned.detach()
        del module._buffers[f"{name}_mask"]
        vars(module).pop(name, None)
        setattr(module, name, parameter)


def _on_remainder(method: Any, scores: Tensor, mask: Tensor) -> Tensor:
    """The mask after `method` has pruned the part that is left."""
    part: Any
    if method.PRUNING_TYPE == "unstructured":
        part = mask == 1
    elif method.PRUNING_TYPE == "structured":
        is_left = mask.sum(_other_dims(mask, method.dim)) != 0
        part = (*[slice(None)] * (method.dim % mask.ndim), is_left)
    elif method.PRUNING_TYPE == "global":
        part = ...
    else:
        raise ValueError(f"prune: unknown PRUNING_TYPE {method.PRUNING_TYPE!r}")
    combined = mask.to(scores.dtype, copy=True, memory_format=rushlight.contiguous_format)
    combined[part] = method.compute_mask(scores[part], default_mask=mask[part]).to(scores.dtype)
    return combined


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        if args:
            self._tensor_name = args[0]._tensor_name
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        """Append a method for the same tensor."""
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"expected a BasePruningMethod, not {type(method).__name__}")
        if method._tensor_name != self._tensor_name:
            raise ValueError(
                f"this container prunes {self._tensor_name!r}, not {method._tensor_name!r}"
            )
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: Any) -> Any:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """Applies the last method; `default_mask` holds the work of the others."""
        return _on_remainder(self._pruning_methods[-1], t, default_mask)


class Identity(BasePruningMethod):
    """Prunes nothing."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class _Unstructured(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        _validate_pruning_amount_init(amount)
        self.amount = amount

    @abstractmethod
    def _dropped(self, t: Tensor, count: int) -> Tensor:
        """The flat indices of the elements to prune."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        mask = default_mask.clone(memory_format=rushlight.contiguous_format)
        if count := _count(self.amount, t.numel()):
            mask.view(-1)[self._dropped(t.detach(), count)] = 0
        return mask


class RandomUnstructured(_Unstructured):
    """Prunes random elements. An int `amount` is their number, and a float their fraction."""

    def _dropped(self, t: Tensor, count: int) -> Tensor:
        return rushlight.rand_like(t).flatten().topk(count).indices


class L1Unstructured(_Unstructured):
    """Prunes the `amount` of elements that are nearest to zero."""

    def _dropped(self, t: Tensor, count: int) -> Tensor:
        return t.abs().flatten().topk(count, largest=False).indices

    @classmethod
    def apply(  # type: ignore[override]
        cls, module: Module, name: str, amount: float, importance_scores: Tensor | None = None
    ) -> BasePruningMethod:
        return super().apply(module, name, amount=amount, importance_scores=importance_scores)


class _Structured(BasePruningMethod):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        _validate_pruning_amount_init(amount)
        self.amount, self.dim = amount, dim

    @abstractmethod
    def _merits(self, t: Tensor, others: list[int]) -> Tensor:
        """A number for each slice; the highest are kept."""

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        others, size = _other_dims(t, self.dim), t.shape[self.dim]
        if not (count := _count(self.amount, size)):
            return default_mask
        kept = self._merits(t.detach(), others).topk(size - count).indices.to(t.device)
        mask = rushlight.zeros_like(t).index_fill_(self.dim, kept, 1)
        return mask.mul_(default_mask.to(mask.dtype))


class RandomStructured(_Structured):
    """Prunes an `amount` of random slices along `dim`."""

    def _merits(self, t: Tensor, others: list[int]) -> Tensor:
        return rushlight.rand(t.shape[self.dim])


class LnStructured(_Structured):
    """Prunes the `amount` of slices along `dim` whose `n`-norms are smallest."""

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _merits(self, t: Tensor, others: list[int]) -> Tensor:
        return t.norm(self.n, others)

    @classmethod
    def apply(  # type: ignore[override]
        cls,
        module: Module,
        name: str,
        amount: float,
        n: Any,
        dim: int,
        importance_scores: Tensor | None = None,
    ) -> BasePruningMethod:
        options = {"amount": amount, "n": n, "dim": dim}
        return super().apply(module, name, importance_scores=importance_scores, **options)


class CustomFromMask(BasePruningMethod):
    """Prunes where `mask` is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(
                f"prune: the mask has the shape {list(self.mask.shape)}, "
                f"and the tensor {list(default_mask.shape)}"
            )
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: _Module, name: str) -> _Module:
    """Give a parameter a mask of ones, so that a pruned model's state dict can be loaded."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: _Module, name: str, amount: float) -> _Module:
    """Prune a number, or a fraction, of a parameter's remaining elements at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(
    module: _Module, name: str, amount: float, importance_scores: Tensor | None = None
) -> _Module:
    """Prune the remaining elements whose values, or scores, are nearest to zero."""
    L1Unstructured.apply(module, name, amount, importance_scores)
    return module


def random_structured(module: _Module, name: str, amount: float, dim: int) -> _Module:
    """Prune a number, or a fraction, of the remaining slices along `dim` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _Module,
    name: str,
    amount: float,
    n: Any,
    dim: int,
    importance_scores: Tensor | None = None,
) -> _Module:
    """Prune the remaining slices along `dim` whose values, or scores, have the least `n`-norm."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores)
    return module


def custom_from_mask(module: _Module, name: str, mask: Tensor) -> _Module:
    """Prune a parameter where `mask` is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: dict[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prune several parameters as if they were one tensor, by `pruning_method(**kwargs)`."""
    given = {} if importance_scores is None else importance_scores
    if not isinstance(given, dict):
        raise TypeError(f"importance_scores must be a dict, not {type(given).__name__}")
    method, places = pruning_method(**kwargs), list(parameters)
    if method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured can't use a {method.PRUNING_TYPE} method")
    scores, masks = [], []
    for module, name in places:
        tensor = getattr(module, name)
        scores.append(_scores_of(tensor, given.get((module, name))).detach().flatten())
        masks.append(getattr(module, f"{name}_mask", rushlight.ones_like(tensor)).flatten())
    whole = _on_remainder(method, rushlight.cat(scores), rushlight.cat(masks))
    parts = whole.split([len(mask) for mask in masks])
    for (module, name), part in zip(places, parts, strict=True):
        custom_from_mask(module, name, part.view_as(getattr(module, name)))


def remove(module: _Module, name: str) -> _Module:
    """Keep a parameter's pruned values, and drop its mask and its hook."""
    key = _hook_key(module, name)
    if key is None:
        raise ValueError(f"prune.remove: {name!r} of {module._get_name()} has not been pruned")
    method: Any = module._forward_pre_hooks.pop(key)
    method.remove(module)
    return module


def is_pruned(module: Module) -> bool:
    """Whether any parameter in the module, or below it, is pruned."""
    hooks = (hook for each in module.modules() for hook in each._forward_pre_hooks.values())
    return any(isinstance(hook, BasePruningMethod) for hook in hooks)
