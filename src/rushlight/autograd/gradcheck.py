"""Checks gradients against finite differences."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import rushlight
from rushlight.autograd import forward_ad
from rushlight.core import dtypes
from rushlight.core.devices import strided
from rushlight.core.tensor import Tensor
from rushlight.engine.backend.arrays import from_array
from rushlight.engine.graph.backward import grad
from rushlight.engine.graph.grad_mode import enable_grad
from rushlight.overrides import is_tensor_like as is_tensor_like

Array = np.ndarray[Any, Any]


class GradcheckError(RuntimeError):
    """A gradient is wrong."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, (tuple, list)) else (values,)


def _is_tracked(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _coordinates(tensor: Tensor) -> Array:
    """A copy of the values as a real vector, in which a complex number takes two places."""
    wide = dtypes.complex128 if tensor.dtype.is_complex else dtypes.float64
    return (
        np.array(tensor.detach().to("cpu", wide).numpy(force=True), order="C")
        .ravel()
        .view(np.float64)
    )


def _count(tensor: Tensor) -> int:
    return tensor.numel() * (2 if tensor.dtype.is_complex else 1)


def _from_coordinates(vector: Array, like: Tensor) -> Tensor:
    values = vector.view(np.complex128) if like.dtype.is_complex else vector
    return from_array(values.reshape(like.shape).copy()).to(like.device, like.dtype)


def _numerical(evaluate: Callable[[], Array], input: Tensor, rows: int, eps: float) -> Array:
    """The Jacobian by central differences. The input is moved in place, so closures see it too."""
    centre, data = _coordinates(input), input.data
    original, jacobian = data.clone(), np.empty((rows, centre.size))
    try:
        for at in range(centre.size):
            sides = []
            for step in (eps, -eps):
                moved = centre.copy()
                moved[at] += step
                data.copy_(_from_coordinates(moved, input))
                sides.append(evaluate())
            jacobian[:, at] = (sides[0] - sides[1]) / (2 * eps)
    finally:
        data.copy_(original)
    return jacobian


def _analytical(output: Tensor, inputs: Sequence[Tensor]) -> list[Array]:
    """The Jacobian for each input, a backward pass for each row."""
    rows = _count(output)
    jacobians = [np.zeros((rows, _count(input))) for input in inputs]
    for row in range(rows if output.requires_grad else 0):
        seed = _from_coordinates(np.eye(1, rows, row)[0], output)
        grads = grad(output, inputs, seed, retain_graph=True, allow_unused=True)
        for jacobian, each in zip(jacobians, grads, strict=True):
            if each is not None:
                jacobian[row] = _coordinates(each)
    return jacobians


def _compare(
    func: Callable[..., Any],
    inputs: tuple[Any, ...],
    eps: float,
    atol: float,
    rtol: float,
    nondet_tol: float,
) -> None:
    tracked = {at: each for at, each in enumerate(inputs) if _is_tracked(each)}
    results = _differentiable(func(*inputs))
    # Outputs without a gradient are passed over, unless that would leave nothing to check.
    results = {at: each for at, each in results.items() if each.requires_grad} or results
    if not results:
        return

    def evaluate() -> Array:
        current = _differentiable(func(*inputs))
        return np.concatenate([_coordinates(current[at]) for at in results])

    ends = np.cumsum([_count(each) for each in results.values()])
    first, second = (
        [_analytical(output, list(tracked.values())) for output in results.values()] for _ in "12"
    )
    for column, (input_at, input) in enumerate(tracked.items()):
        blocks = np.split(_numerical(evaluate, input, ends[-1], eps), ends[:-1])
        for row, (output_at, numerical) in enumerate(zip(results, blocks, strict=True)):
            analytical = first[row][column]
            where = f"output {output_at} with respect to input {input_at}"
            if not np.allclose(analytical, second[row][column], 0, nondet_tol, equal_nan=True):
                raise GradcheckError(f"Backward is not reentrant: two runs differ for {where}")
            if not np.allclose(analytical, numerical, rtol, atol):
                raise GradcheckError(
                    f"Jacobian mismatch for {where},\nnumerical:\n{numerical}\n"
                    f"analytical:\n{analytical}"
                )


def _differentiable(results: Any) -> dict[int, Tensor]:
    numbered = enumerate(_as_tuple(results))
    return {
        at: each for at, each in numbered if isinstance(each, Tensor) and each.dtype.differentiable
    }


def _tangents(
    func: Callable[..., Any], inputs: tuple[Any, ...], at: int, direction: Tensor
) -> list[Tensor]:
    """The outputs' tangents, where one input moves in a direction."""
    with forward_ad.dual_level():
        given = [each.detach().requires_grad_() if _is_tracked(each) else each for each in inputs]
        given[at] = forward_ad.make_dual(given[at], direction)
        pairs = map(forward_ad.unpack_dual, _differentiable(func(*given)).values())
        return [
            primal.new_zeros(primal.shape) if tangent is None else tangent.detach()
            for primal, tangent in pairs
        ]


def _compare_forward(
    func: Callable[..., Any], inputs: tuple[Any, ...], eps: float, atol: float, rtol: float
) -> None:
    """The Jacobian for each input, a forward pass for each column."""
    results = _differentiable(func(*inputs))
    ends = np.cumsum([_count(each) for each in results.values()])

    def joined(tensors: Iterable[Tensor]) -> Array:
        return np.concatenate([*map(_coordinates, tensors)])

    def evaluate() -> Array:
        return joined(_differentiable(func(*inputs)).values())

    for input_at, input in enumerate(inputs):
        if not (results and _is_tracked(input)):
            continue
        measured = _numerical(evaluate, input, ends[-1], eps)
        exact = np.empty_like(measured)
        for column in range(count := _count(input)):
            direction = _from_coordinates(np.eye(1, count, column)[0], input)
            exact[:, column] = joined(_tangents(func, inputs, input_at, direction))
        blocks = (np.split(each, ends[:-1]) for each in (measured, exact))
        for output_at, numerical, analytical in zip(results, *blocks, strict=True):
            if not np.allclose(analytical, numerical, rtol, atol):
                raise GradcheckError(
                    f"Jacobian computed with forward mode mismatch for output {output_at} with "
                    f"respect to input {input_at},\nnumerical:\n{numerical}\n"
                    f"analytical:\n{analytical}"
                )


def _compare_batched(
    function: Callable[[Tensor], Sequence[Tensor]], like: Tensor, what: str, option: str
) -> None:
    """`vmap` of a function that takes a gradient or a tangent must equal the loop."""
    generator = np.random.default_rng(0)
    given = [_from_coordinates(generator.standard_normal(_count(like)), like) for _ in range(2)]
    looped = [rushlight.stack(column) for column in zip(*map(function, given), strict=True)]
    try:
        mapped = rushlight.func.vmap(function)(rushlight.stack(given)) if looped else ()
    except RuntimeError as error:
        raise GradcheckError(
            f"While computing batched {what}, got: {error}\nPass {option}=False if the function "
            "need not work under vmap"
        ) from error
    for ours, wanted in zip(mapped, looped, strict=True):
        if not ours.allclose(wanted, equal_nan=True):
            raise GradcheckError(f"The batched {what} are\n{ours}\nbut a loop gives\n{wanted}")


def _compare_batched_gradients(func: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
    tracked = [*filter(_is_tracked, inputs)]

    def gradients(output: Tensor, seed: Tensor) -> list[Tensor]:
        grads = grad(output, tracked, seed, retain_graph=True, allow_unused=True)
        return [each for each in grads if each is not None]

    for at, output in _differentiable(func(*inputs)).items():
        if output.requires_grad:
            what = f"gradients of output {at}"
            _compare_batched(partial(gradients, output), output, what, "check_batched_grad")


def _compare_batched_tangents(func: Callable[..., Any], inputs: tuple[Any, ...]) -> None:
    for at, input in enumerate(inputs):
        if _is_tracked(input):
            tangents, what = partial(_tangents, func, inputs, at), f"tangents for input {at}"
            _compare_batched(tangents, input, what, "check_batched_forward_grad")


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the gradients of `func(*inputs)` match finite differences.

    The whole Jacobian is compared, even in `fast_mode`. The engine never passes a rule an undefined
    or mistyped gradient, so those two checks always hold.
    """
    if not (check_forward_ad or check_backward_ad):
        raise AssertionError("gradcheck: check_forward_ad or check_backward_ad must be True")
    if check_batched_grad and not check_backward_ad:
        raise AssertionError("gradcheck: check_batched_grad needs check_backward_ad")
    if check_batched_forward_grad and not check_forward_ad:
        raise AssertionError("gradcheck: check_batched_forward_grad needs check_forward_ad")
    inputs = _as_tuple(inputs)
    if not any(map(_is_tracked, inputs)):
        raise ValueError("gradcheck: at least one input must require gradients")
    for at, input in enumerate(inputs):
        if not _is_tracked(input):
            continue
        if masked or input.layout is not strided:
            raise NotImplementedError("gradcheck: masked and sparse inputs are not supported")
        if input._spec.repeats_elements:
            raise RuntimeError(f"gradcheck: input {at} has a stride of 0; clone() it")
        if input.dtype not in (dtypes.float64, dtypes.complex128):
            problem = f"gradcheck: input {at} is {input.dtype}, too coarse for finite differences"
            warnings.warn(problem, stacklevel=2)
    try:
        with enable_grad(), np.errstate(all="ignore"):
            if check_backward_ad:
                _compare(func, inputs, eps, atol, rtol, nondet_tol)
            if check_forward_ad:
                _compare_forward(func, inputs, eps, atol, rtol)
            if check_batched_forward_grad:
                _compare_batched_tangents(func, inputs)
            if check_batched_grad:
                _compare_batched_gradients(func, inputs)
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` of the gradients of `func`, with the same options."""
    inputs = _as_tuple(inputs)

    def outputs(*args: Any) -> list[Tensor]:
        return [each for each in _as_tuple(func(*args)) if _is_tracked(each)]

    def random_like(output: Tensor) -> Tensor:
        seed = _from_coordinates(generator.uniform(-1, 1, _count(output)), output)
        if gen_non_contig_grad_outputs:
            seed = seed.unsqueeze(-1).expand(*seed.shape, 2).contiguous().select(-1, 0)
        return seed.detach().requires_grad_()

    def gradients(*args: Any) -> tuple[Any, ...]:
        own, seeds = args[: len(inputs)], args[len(inputs) :]
        tracked = filter(_is_tracked, own)
        return grad(outputs(*own), tracked, seeds, create_graph=True, allow_unused=True)

    if grad_outputs is None:
        generator = np.random.default_rng(0)
        grad_outputs = [random_like(output) for output in outputs(*inputs)]
    return gradcheck(
        gradients,
        inputs + _as_tuple(grad_outputs),
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        **options,
    )


class _Callable(ModuleType):
    """Programs use `autograd.gradcheck` both as a function and as a module."""

    __call__ = staticmethod(gradcheck)


sys.modules[__name__].__class__ = _Callable
