"""For every op in the table, `jvp` equals finite differences."""

import numpy as np
import pytest
from support import values_of
from test_table import OPS, as_method, noise, noting, resolve

import rushlight
from rushlight.autograd import forward_ad
from rushlight.func import jvp

DETACHING = ("module_load", "native_layer_norm")  # some of their results have no derivative
DIFFERENTIABLE = [
    each
    for each in OPS
    if (op := each.values[0]).order and "float" in op.dtypes and op.name not in DETACHING
]


def tensors_of(result):
    parts = result if isinstance(result, (tuple, list)) else [result]
    found = [each for each in parts if isinstance(each, rushlight.Tensor)]
    return [each for each in found if each.is_floating_point() or each.is_complex()]


def as_function(call, sample, dtype):
    """The call as a function of the sample's tensors, and those tensors."""
    args, kwargs, leaves = sample.build(rushlight, dtype)

    def function(*given):
        def swapped(value):
            if type(value) in (tuple, list):
                return type(value)(map(swapped, value))
            return next(
                (new for old, new in zip(leaves, given, strict=True) if old is value), value
            )

        rushlight.manual_seed(0)
        return tensors_of(call(*swapped(args), **{k: swapped(v) for k, v in kwargs.items()}))

    return function, leaves


def check(function, leaves):
    directions = [noise(rushlight, each, at) for at, each in enumerate(leaves)]
    if leaves and leaves[0].is_complex():
        directions = [each + 1j * noise(rushlight, each, 99) for each in directions]

    def moved(step):
        return function(*[x + step * v for x, v in zip(leaves, directions, strict=True)])

    plain = moved(0)
    if not leaves or not plain or any(each.element_size() < 8 for each in plain):
        return
    outputs, tangents = jvp(function, tuple(x.clone() for x in leaves), tuple(directions))
    for output, tangent, same, above, below in zip(
        outputs, tangents, plain, moved(1e-6), moved(-1e-6), strict=True
    ):
        assert (tangent.shape, tangent.dtype) == (output.shape, output.dtype)
        assert not (output.requires_grad or tangent.requires_grad)
        np.testing.assert_allclose(values_of(output), values_of(same), 1e-9, 1e-12)
        with np.errstate(invalid="ignore"):
            measured = (values_of(above) - values_of(below)) / 2e-6
        known = np.isfinite(measured)
        np.testing.assert_allclose(values_of(tangent)[known], measured[known], 1e-4, 1e-5)


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_tangents(op):
    def in_place(input, *args, **kwargs):
        return as_method(f"{op.name}_")(input.clone(), *args, **kwargs)

    call = resolve(op.name, rushlight)
    for sample in op.samples:
        with noting(sample):
            check(*as_function(call, sample, "float64"))
    first = op.samples[0]
    for form, dtype in ((in_place, "float64"), (call, "complex128")):
        if form is call and "complex" not in op.dtypes:
            continue
        try:
            function, leaves = as_function(form, first, dtype)
            function(*leaves)
        except (AttributeError, RuntimeError, TypeError):
            continue
        with noting(first, form, dtype):
            check(*as_function(form, first, dtype))


@pytest.mark.parametrize("op", [each for each in DIFFERENTIABLE if each.values[0].order > 1])
def test_tangents_of_tangents(op):
    """An earlier level sees a rule's work only if that keeps to the op seam."""
    function, leaves = as_function(resolve(op.name, rushlight), op.samples[0], "float64")
    directions = tuple(noise(rushlight, each, 50 + at) for at, each in enumerate(leaves))

    def tangents(*given):
        return jvp(function, tuple(each.clone() for each in given), directions)[1]

    if leaves and function(*[each.clone() for each in leaves]):
        check(tangents, leaves)


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_a_view_follows_a_write_to_its_base(op):
    for sample in op.samples:
        function, leaves = as_function(resolve(op.name, rushlight), sample, "float64")
        if not leaves:
            continue
        with noting(sample), forward_ad.dual_level():
            base = leaves[0].clone()
            views = [each for each in function(base, *leaves[1:]) if each._base is base]
            if not views:
                return
            base.copy_(forward_ad.make_dual(leaves[0], leaves[0] * 2))
            for view in views:
                primal, tangent = forward_ad.unpack_dual(view)
                np.testing.assert_array_equal(values_of(tangent), values_of(primal) * 2)
