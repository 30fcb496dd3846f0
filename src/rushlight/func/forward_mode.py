"""Transforms that push tangents forward."""

from __future__ import annotations

from collections.abc import Sequence
from functools import wraps
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.graph.grad_mode import inference_mode, mode, no_grad
from rushlight.engine.transforms.batching import layer as batching
from rushlight.engine.transforms.batching.batched import (
    add_level,
    levels_of,
    remove_level,
    value_of,
)
from rushlight.engine.transforms.forward.layer import Level
from rushlight.func.reverse_mode import (
    Function,
    Positions,
    Rebuild,
    basis,
    flattened,
    jacrev,
    positions_of,
)
from rushlight.utils._pytree import tree_structure


def check_tensors(name: str, role: str, values: Sequence[Any]) -> None:
    if not values:
        raise RuntimeError(f"{name}: the {role} must hold at least one tensor")
    for each in values:
        if not isinstance(each, Tensor):
            raise RuntimeError(f"{name}: the {role} must be tensors, not {type(each).__name__}")


def _pushed(
    name: str, func: Function, primals: Sequence[Tensor], tangents: Sequence[Tensor], has_aux: bool
) -> tuple[list[Tensor], list[Any], Rebuild, Any]:
    """The outputs of `func(duals)`, their tangents or None, their structure, and any `aux`."""
    if mode.inference:
        with inference_mode(False), no_grad():
            return _pushed(name, func, primals, tangents, has_aux)
    with Level() as level:
        result, aux = func([*map(level.make_dual, primals, tangents)]), None
        if has_aux:
            if not (isinstance(result, tuple) and len(result) == 2):
                raise RuntimeError(
                    f"{name}: with has_aux=True, the function must return a tuple: (output, aux)"
                )
            result, aux = result
        outputs, like_outputs = flattened(result)
        check_tensors(name, "function's outputs", outputs)
        found = [level.read(each) for each in outputs]
    return outputs, found, like_outputs, aux


def _separate(outputs: list[Tensor], found: list[Any], given: Sequence[Tensor]) -> list[Tensor]:
    """The tangents in memory of their own, since the caller may write to them."""
    results, taken = [], [value_of(each)._storage for each in given]
    for output, tangent in zip(outputs, found, strict=True):
        if tangent is None:
            tangent = _zeros_like(output)
        elif (value := value_of(tangent))._spec.repeats_elements or value._storage in taken:
            tangent = tangent.clone()
        else:
            taken.append(value._storage)
        results.append(tangent)
    return results


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, its derivative in the direction of the tangents, and any `aux`.

    strict: whether an output that doesn't depend on the primals is an error, or has zeros.
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: the primals must be a tuple, not {type(primals).__name__}")
    values, like_primals = flattened(primals)
    directions, like_tangents = flattened(tangents)
    is_flat = like_primals is like_tangents is tuple and len(primals) == len(tangents)
    if not is_flat and tree_structure(primals) != tree_structure(tangents):
        raise RuntimeError("jvp: the tangents must have the structure of the primals")
    check_tensors("jvp", "primals", values)
    check_tensors("jvp", "tangents", directions)
    outputs, found, like_outputs, aux = _pushed(
        "jvp", lambda duals: func(*like_primals(duals)), values, directions, has_aux
    )
    if strict and any(each is None for each in found):
        raise RuntimeError("jvp: strict=True, but an output is independent of the primals")
    results = like_outputs(outputs), like_outputs(_separate(outputs, found, directions))
    return (*results, aux) if has_aux else results


def _check_real(role: str, tensors: Sequence[Tensor]) -> None:
    for each in tensors:
        if each._spec.dtype.is_complex:
            raise RuntimeError(f"jacfwd: the {role} must be real, but one is {each._spec}")


def _blocks(columns: Tensor, primals: Sequence[Tensor]) -> list[Tensor]:
    """An output's Jacobian for each primal, from the columns for all their elements, which are last."""
    blocks, start = [], 0
    for primal in primals:
        spec = primal._spec
        block = columns if len(primals) == 1 else columns.narrow(-1, start, spec.numel)
        blocks.append(block if spec.ndim == 1 else block.reshape(block.shape[:-1] + spec.shape))
        start += spec.numel
    return blocks


def jacfwd(
    func: Function, argnums: Positions = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """A function that gives the Jacobian of `func`, by one forward pass for all its columns."""
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(
            f"jacfwd: randomness is 'error', 'same' or 'different', not {randomness!r}"
        )
    is_single = isinstance(argnums, int)

    @wraps(func, updated=())
    def differentiated(*args: Any) -> Any:
        places = positions_of(argnums, len(args))
        chosen = args[places[0]] if is_single else tuple([args[at] for at in places])
        primals, like_primals = flattened(chosen)
        check_tensors("jacfwd", "inputs", primals)
        _check_real("inputs", primals)

        def of_chosen(duals: Sequence[Tensor]) -> Any:
            own, given = like_primals(duals), [*args]
            for at, each in zip(places, (own,) if is_single else own, strict=True):
                given[at] = each
            return func(*given)

        count = sum([each._spec.numel for each in primals])
        directions = basis(primals, 0, count)
        with batching.Level(count, randomness) as level:
            tangents = [add_level(each, level) for each in directions]
            outputs, found, like_outputs, aux = _pushed(
                "jacfwd", of_chosen, primals, tangents, has_aux
            )
            columns = [
                remove_level(tangent if tangent is not None else _zeros_like(output), level, -1)
                for output, tangent in zip(outputs, found, strict=True)
            ]
            if has_aux:
                extras, like_aux = flattened(aux)
                aux = like_aux([_of_one_sample(each, level) for each in extras])
        _check_real("outputs", outputs)
        columns = _separate(outputs, columns, ())
        jacobian = like_outputs([like_primals(_blocks(each, primals)) for each in columns])
        return (jacobian, aux) if has_aux else jacobian

    return differentiated


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """A function that gives the second derivatives of `func`, as `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(func, argnums), argnums)


def _zeros_like(output: Tensor) -> Tensor:
    return output.new_zeros(output._spec.shape)


def _of_one_sample(value: Any, level: batching.Level) -> Any:
    """Only random numbers make a primal differ from column to column."""
    return remove_level(value, level)[0] if level in levels_of(value) else value
