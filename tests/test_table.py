"""Runs every record in `table/` through each form of its op, beside PyTorch."""

import runpy
import weakref
from contextlib import contextmanager, suppress
from functools import partial
from itertools import product
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from support import agree, values_of

import rushlight
from rushlight.core.conjugated import Conjugated
from rushlight.engine import backend

OPS = [
    pytest.param(op, id=f"{path.stem}-{op.name}")
    for path in sorted(Path(__file__).with_name("table").glob("*.py"))
    for op in runpy.run_path(str(path))["OPS"]
]
each_op = pytest.mark.parametrize("op", OPS)


def has_function(name):
    return "." in name or (callable(getattr(torch, name, None)) and not name.startswith("__"))


def as_method(name):
    def call(tensor, *args, **kwargs):
        member = getattr(tensor, name)
        return member(*args, **kwargs) if callable(member) else member

    return call


def resolve(name, library):
    return attrgetter(name)(library) if has_function(name) else as_method(name)


@contextmanager
def noting(*context):
    try:
        yield
    except BaseException as error:
        error.add_note(" ".join(map(str, context)))
        raise


def outputs_of(result, library):
    results = result if isinstance(result, (tuple, list)) else [result]
    return [each for each in results if isinstance(each, library.Tensor) and each.requires_grad]


def noise(library, tensor, seed):
    values = np.array(np.random.default_rng(seed).standard_normal(tuple(tensor.shape)))
    return library.from_numpy(values).to(tensor.dtype)


def gradients(library, outputs, leaves, seed=1, **options):
    seeds = [noise(library, output, seed + at) for at, output in enumerate(outputs)]
    grads = library.autograd.grad(outputs, leaves, seeds, materialize_grads=True, **options)
    return list(grads)


def accepted(program):
    try:
        program(torch)
    except Exception:
        return False
    return True


# A sample is skipped if PyTorch refuses it, so each test also says which ops must have run.
NEEDS_STRIDES = {"native_group_norm", "view_as_complex"}
REFUSED_FORMS = {
    "method": "where",  # its arguments are in another order
    "in_place": "float_power",
    "out": "fft.fftshift fft.ifftshift linalg.matrix_exp nn.functional.avg_pool1d",
    "gradient": "floor_divide geqrf heaviside linalg.ldl_factor linalg.ldl_factor_ex "
    "linalg.ldl_solve nn.functional.soft_margin_loss",
    "gradient in place": "acosh asinh atanh float_power floor_divide heaviside",
}


def is_refused(op, form):
    return op.name in REFUSED_FORMS[form].split()


def compare(op, program, dtypes, layouts=("contiguous",), **options):
    """Compare wherever PyTorch accepts the sample; returns on how many it did."""
    options = {"strides": op.strides, "slack": op.slack} | options
    count = 0
    for sample in op.samples:
        for dtype in dtypes:
            for layout in layouts:

                def run(library, arguments=(dtype, layout), sample=sample):
                    return program(library, *sample.build(library, *arguments))

                if accepted(run):
                    with noting(sample, dtype, layout):
                        count += agree(run, **options)
    return count


@each_op
def test_values(op):
    def program(library, args, kwargs, leaves):
        return resolve(op.name, library)(*args, **kwargs)

    first, *others = op.dtypes.split()
    assert compare(op, program, [first]) == len(op.samples)
    assert compare(op, program, [first], ["reversed", "gapped"]) or op.name in NEEDS_STRIDES
    assert compare(op, program, others) or not others


# PyTorch's rule for these changes with the arguments, in ways that protect nothing.
LENIENT_OUT = "fft.ifft linalg.lstsq nanmean nansum"


@pytest.mark.parametrize("op", [each for each in OPS if has_function(each.values[0].name)])
def test_an_out_of_a_dtype_that_pytorch_refuses_is_refused(op):
    def program(library, sample, at, dtype):
        args, kwargs, _ = sample.build(library, op.dtypes.split()[0])
        function = resolve(op.name, library)
        plain = function(*args, **kwargs)
        parts = plain if isinstance(plain, tuple) else [plain]
        targets = [library.zeros(tuple(each.shape), dtype=each.dtype) for each in parts]
        if dtype:
            targets[at] = targets[at].to(getattr(library, dtype))
        function(*args, **kwargs, out=tuple(targets) if parts is plain else targets[0])

    for sample in op.samples[:3] if op.name not in LENIENT_OUT.split() else ():
        if accepted(partial(program, sample=sample, at=0, dtype=None)):
            for at, dtype in product((0, -1), ("int32", "float64", "complex128")):
                if not accepted(partial(program, sample=sample, at=at, dtype=dtype)):
                    with noting(sample, at, dtype), pytest.raises((RuntimeError, TypeError)):
                        program(rushlight, sample, at, dtype)


@each_op
def test_writing_to_overlapping_windows_is_refused(op):
    for sample in op.samples:
        args, kwargs, _ = sample.build(rushlight, op.dtypes.split()[0])
        name = f"{op.name.split('.')[-1]}_"
        if "mask" in kwargs or not (
            args and hasattr(args[0], name) and sum(n > 1 for n in args[0].shape) > 1
        ):
            continue
        memory = args[0].flatten().clone()
        windows, before = memory.as_strided(args[0].shape, [1] * args[0].ndim), memory.clone()
        with suppress(RuntimeError):
            getattr(windows, name)(*args[1:], **kwargs)
        # Whichever element of a window a number is written through, the result is the same.
        if op.name not in ("fill", "zero", "index_fill", "index_put"):
            np.testing.assert_array_equal(values_of(memory), values_of(before), repr(sample))


@each_op
def test_other_forms(op):
    def method(library, args, kwargs, leaves):
        return as_method(op.name)(*args, **kwargs)

    def in_place(library, args, kwargs, leaves):
        return as_method(f"{op.name}_")(*args, **kwargs) is args[0], args[0]

    def out(library, args, kwargs, leaves):
        function = resolve(op.name, library)
        plain = function(*args, **kwargs)
        if isinstance(plain, tuple):
            targets = tuple(library.from_numpy(np.zeros(0)).to(each.dtype) for each in plain)
        else:
            targets = library.from_numpy(np.zeros(0)).to(plain.dtype)
        return function(*args, **kwargs, out=targets), targets

    offered = {
        method: hasattr(torch.Tensor, op.name),
        in_place: hasattr(torch.Tensor, f"{op.name}_"),
        out: getattr(resolve(op.name, rushlight), "takes_out", False),
    }
    for program, is_offered in offered.items():
        ran = compare(op, program, op.dtypes.split()[:1], strides=False)
        assert ran or not is_offered or is_refused(op, program.__name__), program.__name__


@pytest.mark.parametrize(
    "op", [each for each in OPS if each.values[0].name not in ("view_as_real", "view_as_complex")]
)
def test_conjugated_views_act_as_their_values(op):
    """Each operand lies over memory that holds its conjugates, or if it is real its negatives."""

    def run(call, sample, dtype, lazy):
        args, kwargs, leaves = sample.build(rushlight, dtype)
        for leaf in leaves if lazy else ():
            leaf.conj_physical_() if leaf.is_complex() else leaf.neg_()
            leaf._storage = Conjugated(leaf._storage, leaf.dtype, backend.plan)
        rushlight.manual_seed(0)
        result = call(*args, **kwargs)
        parts = [*(result if isinstance(result, (tuple, list)) else [result]), *leaves]
        return [values_of(each) for each in parts if isinstance(each, rushlight.Tensor)]

    calls = [resolve(op.name, rushlight), as_method(f"{op.name}_")]
    dtypes = [each for each in op.dtypes.split() if each in ("float32", "complex64")]
    for call, sample, dtype in product(calls, op.samples, dtypes):
        try:
            wanted = run(call, sample, dtype, False)
        except Exception:
            if call is calls[0] and dtype == op.dtypes.split()[0]:
                raise
            continue
        with noting(sample, dtype):
            np.testing.assert_equal(run(call, sample, dtype, True), wanted)


def with_a_number_replaced(value, replace):
    """Copies of nested arguments, in each of which one number has been passed through `replace`."""
    if type(value) in (int, float):
        yield replace(value)
    elif type(value) is dict:
        for key, each in value.items():
            yield from (value | {key: new} for new in with_a_number_replaced(each, replace))
    elif type(value) in (tuple, list):
        for at, each in enumerate(value):
            for new in with_a_number_replaced(each, replace):
                yield type(value)([*value[:at], new, *value[at + 1 :]])


@each_op
def test_a_number_given_as_a_tensor_is_read_on_each_call(op):
    """A plan that was remembered under the tensor itself would outlive a change to it."""
    function, given = resolve(op.name, rushlight), []

    def as_tensor(number):
        tensor = rushlight.tensor(number)
        given.append(weakref.ref(tensor))
        return tensor

    def call_each(sample):
        arguments = sample.build(rushlight, op.dtypes.split()[0])[:2]
        for args, kwargs in with_a_number_replaced(arguments, as_tensor):
            with suppress(TypeError, RuntimeError, ValueError, IndexError):
                function(*args, **kwargs)

    for sample in op.samples:
        call_each(sample)
        assert all(each() is None for each in given), sample


@pytest.mark.parametrize("op", [each for each in OPS if "float32" in each.values[0].dtypes])
def test_a_result_that_pytorch_does_not_save_may_be_overwritten(op):
    def program(library, args, kwargs, leaves):
        for leaf in leaves:
            leaf.requires_grad_()
        outputs = outputs_of(resolve(op.name, library)(*args, **kwargs), library)
        for output in outputs:
            if op.name != "unfold":  # its elements overlap
                output.detach().mul_(0.5)
        return gradients(library, outputs, leaves)

    compare(op, program, ["float32"], strides=False)


@each_op
def test_gradients(op):
    def program(library, args, kwargs, leaves, name=op.name):
        for leaf in leaves:
            leaf.requires_grad_()
        if name != op.name:
            args = (args[0].clone(), *args[1:])
        call = resolve(name, library) if name == op.name else as_method(name)
        outputs = outputs_of(call(*args, **kwargs), library)
        return outputs and gradients(library, outputs, leaves)

    dtypes = [each for each in op.dtypes.split() if each in ("float32", "complex64")]
    if dtypes:
        assert compare(op, program, dtypes, strides=False) or is_refused(op, "gradient")
    if dtypes and hasattr(torch.Tensor, name := f"{op.name}_"):
        ran = compare(op, lambda *built: program(*built, name), dtypes[:1], strides=False)
        assert ran or is_refused(op, "gradient in place")


@pytest.mark.parametrize(
    "op", [each for each in OPS if each.values[0].order and "float" in each.values[0].dtypes]
)
def test_finite_differences(op):
    for sample in op.samples:
        for order in range(op.order):
            with noting(sample, f"order {order + 1}"):
                check_derivative(op, sample, order)


def check_derivative(op, sample, order):
    """The gradient of the op's `order`-th gradient, along one random direction."""

    def evaluate(step):
        args, kwargs, leaves = sample.build(rushlight, "float64")
        for at, leaf in enumerate(leaves):
            leaf.add_(noise(rushlight, leaf, 100 + at) * step).requires_grad_()
        outputs = outputs_of(resolve(op.name, rushlight)(*args, **kwargs), rushlight)
        if order and outputs:
            outputs = gradients(rushlight, outputs, leaves, 50, create_graph=True)
        return outputs, leaves

    def projected(tensors, seed):
        pairs = enumerate(tensors, seed)
        return sum(
            np.sum(values_of(each) * values_of(noise(rushlight, each, at))).real
            for at, each in pairs
        )

    outputs, leaves = evaluate(0)
    if any(each.element_size() < 8 for each in outputs):
        return
    pairs = [
        (each, noise(rushlight, each, at))
        for at, each in enumerate(outputs, 1)
        if each.requires_grad
    ]
    exact = 0
    if pairs:
        tracked, seeds = zip(*pairs, strict=True)
        exact = projected(
            rushlight.autograd.grad(tracked, leaves, seeds, materialize_grads=True), 100
        )
    measured = (projected(evaluate(1e-6)[0], 1) - projected(evaluate(-1e-6)[0], 1)) / 2e-6
    assert exact == pytest.approx(measured, rel=1e-4, abs=1e-5) or np.isnan(measured)


@pytest.mark.parametrize("op", [each for each in OPS if each.values[0].bad])
def test_bad_input(op):
    for sample in op.bad:

        def program(library, sample=sample):
            args, kwargs, _ = sample.build(library, op.dtypes.split()[0])
            return resolve(op.name, library)(*args, **kwargs)

        with noting(sample):
            assert not agree(program), "PyTorch accepts this sample"
