"""Calls a module with other tensors in place of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.nn.modules.module import Module

__all__ = ["functional_call"]


def _with_ties(own: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Every name of a tied tensor gets the replacement that one of its names was given."""
    chosen: dict[Tensor, Tensor] = {}
    for name in given.keys() & own.keys():
        if chosen.setdefault(own[name], given[name]) is not given[name]:
            raise ValueError(f"functional_call: '{name}' is tied, but was given several values")
    return {name: chosen[each] for name, each in own.items() if each in chosen} | dict(given)


def _slot(module: Module, path: str) -> tuple[dict[str, Any], str]:
    parent, _, name = path.rpartition(".")
    owner = module.get_submodule(parent)
    tables = (owner._parameters, owner._buffers)
    return next((table for table in tables if name in table), vars(owner)), name


@contextmanager
def _reparametrize_module(
    module: Module,
    parameters_and_buffers: Mapping[str, Tensor],
    tie_weights: bool = False,
    strict: bool = False,
) -> Iterator[None]:
    """A block in which the named parameters and buffers are replaced."""
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own.update(module.named_buffers(remove_duplicate=False))
    given = _with_ties(own, parameters_and_buffers) if tie_weights else parameters_and_buffers
    if strict and given.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - given.keys()), sorted(given.keys() - own.keys())
        raise RuntimeError(f"functional_call: missing keys {missing}, unexpected keys {unexpected}")
    for path, value in given.items():
        if value is not None and not isinstance(value, Tensor):
            raise TypeError(
                f"functional_call: '{path}' must be a tensor, not {type(value).__name__}"
            )
    slots = [_slot(module, path) for path in given]
    before = [{name: table[name]} if name in table else {} for table, name in slots]
    try:
        for (table, name), value in zip(slots, given.values(), strict=True):
            table[name] = value
        yield
    finally:
        for (table, name), entry in zip(slots, before, strict=True):
            table.update(entry)
            if not entry:
                table.pop(name, None)


def functional_call(
    module: Module,
    parameters_and_buffers: Mapping[str, Tensor],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with the named parameters and buffers replaced for the call."""
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    with _reparametrize_module(module, parameters_and_buffers, tie_weights, strict):
        return module(*args, **(kwargs or {}))
