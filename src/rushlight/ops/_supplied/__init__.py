"""Defines the operators that rushlight supplies in place of a library's C++ code."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.interception.records import OPS, Function
from rushlight.ops._operators import EXPLICIT, KERNELS, OpOverload
from rushlight.ops._schemas import Schema


def define(namespace: str, schema: str, kernel: Function, key: str = EXPLICIT) -> str:
    """Add an operator with one kernel, and return its full name."""
    name = OpOverload(Schema(namespace, schema)).name()
    KERNELS[name][key] = kernel
    OPS[name].is_composite = False  # autocast and modes don't see inside native code
    return name


def supply(namespace: str, file: str, *schemas: str, on_cpu: bool = False) -> None:
    """Add operators whose kernels are their namesakes in a file, which is imported on first use.

    on_cpu: whether they only run there, so that a GPU's tensors must make the round trip.
    """
    for schema in schemas:
        kernel = _deferred(f"rushlight.{file}", schema.partition("(")[0].lstrip("_"))
        name = define(namespace, schema, kernel, "CPU" if on_cpu else EXPLICIT)
        if on_cpu:
            KERNELS[name]["CUDA"] = _by_way_of_cpu(kernel, is_writing="!" in schema)


def _deferred(module: str, name: str) -> Function:
    find = cache(lambda: getattr(import_module(module), name))
    return lambda *args: find()(*args)


def _by_way_of_cpu(kernel: Function, is_writing: bool) -> Function:
    def call(*args: Any) -> Any:
        devices = {each.device for each in args if isinstance(each, Tensor)}
        if len(devices) > 1:
            raise RuntimeError(f"expected all tensors on one device, but found {devices}")
        copies = [each.cpu() if isinstance(each, Tensor) else each for each in args]
        result = kernel(*copies)
        originals = {id(copy): given for given, copy in zip(args, copies, strict=True)}

        def returned(each: Tensor) -> Tensor:
            return originals[id(each)].copy_(each) if is_writing else each.to(args[0].device)

        return tuple(map(returned, result)) if isinstance(result, tuple) else returned(result)

    return call
