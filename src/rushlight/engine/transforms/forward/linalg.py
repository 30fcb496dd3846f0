"""Forward rules for products, which follow the product rule, and for transforms that are linear."""

from __future__ import annotations

from itertools import count
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.dispatch.registry import FUNCTIONS
from rushlight.engine.transforms.forward.declaring import TRANSPOSE, Call, linear, rule, total
from rushlight.engine.transforms.forward.links import Link
from rushlight.engine.transforms.forward.shape import follow

for _name in "fft ifft rfft irfft hfft ihfft".split():
    linear(f"fft.{_name} fft.{_name}2 fft.{_name}n")
linear("fft.fftshift fft.ifftshift")


def _with_tangent_at(call: Call, place: int, tangent: Tensor) -> Tensor:
    places = count()
    return call.run_with(lambda operand: tangent if next(places) == place else operand)


@rule("""
    matmul linalg.matmul __matmul__ __rmatmul__ mm bmm mv dot vdot inner outer kron cross
    linalg.cross linalg.vecdot linalg.multi_dot
""")
def _multilinear(call: Call, *args: Any, **kwargs: Any) -> Any:
    result, found = call.run(), None
    if result is NotImplemented:
        return result
    for place, operand in enumerate(call.operands()):
        if (tangent := call.tangent(operand)) is not None:
            found = total(found, _with_tangent_at(call, place, tangent))
    return call.give(result, found)


rule("tensordot")(_multilinear)


@rule("einsum", always=True)
def _einsum(call: Call, *args: Any, **kwargs: Any) -> Any:
    operands = call.operands()
    if len(operands) != 1:
        return _multilinear(call) if call.tangents else call.run()
    # With one operand, it may give a view.
    link = Link(lambda tangent: _with_tangent_at(call, 0, tangent))
    return follow(call, operands[0], call.run(), link)


_PRODUCTS = {"addmm": "mm", "baddbmm": "bmm", "addmv": "mv", "addr": "outer"}


@rule(" ".join(_PRODUCTS))
def _adding(call: Call, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 3 or not kwargs.keys() <= {"alpha", "beta"} or len(call.operands()) != 3:
        return TRANSPOSE
    result, product = call.run(), FUNCTIONS[_PRODUCTS[call.entry.op.name]]
    alpha, beta = kwargs.get("alpha", 1), kwargs.get("beta", 1)
    _, left, right = args
    added, of_left, of_right = map(call.tangent, args)
    found = total(
        None if of_left is None else product(of_left, right),
        None if of_right is None else product(left, of_right),
    )
    if found is not None and alpha != 1:
        found = found * alpha
    if added is not None and beta != 0:
        found = total(found, added if beta == 1 else added * beta)
    return call.give(result, found)
