"""Compares rushlight with PyTorch, and describes the table of ops."""

import builtins
import warnings
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

import rushlight

TOLERANCES = {
    "float16": (4e-3, 2e-3),
    "bfloat16": (3e-2, 2e-2),
    "float32": (1e-4, 1e-5),
    "complex64": (1e-4, 1e-5),
    "float64": (1e-9, 1e-10),
    "complex128": (1e-9, 1e-10),
}
USUAL = "float32 int64"
FLOATS = "float32 float64 float16 bfloat16 complex64"
EVERY = f"bool uint8 int8 int16 int32 int64 {FLOATS} complex128"


def values_of(tensor):
    tensor = tensor.detach()
    if str(tensor.layout) != "torch.strided":
        tensor = tensor.to_dense()
    return np.array(tensor.tolist()).reshape(tuple(tensor.shape))


def assert_same(ours, theirs, strides=True, slack=1):
    """Tensors must agree in values, dtype, shape, requires_grad and the strides that matter."""
    if isinstance(theirs, torch.Tensor):
        assert isinstance(ours, rushlight.Tensor)
        heads = [
            (str(t.dtype), str(t.layout), tuple(t.shape), t.requires_grad) for t in (ours, theirs)
        ]
        assert heads[0] == heads[1]
        if strides and theirs.numel() and theirs.layout == torch.strided:
            kept = [
                [s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1]
                for t in (ours, theirs)
            ]
            assert kept[0] == kept[1]
        rtol, atol = TOLERANCES.get(str(theirs.dtype).removeprefix("torch."), (0, 0))
        if rtol:
            np.testing.assert_allclose(
                values_of(ours), values_of(theirs), rtol * slack, atol * slack
            )
        else:
            np.testing.assert_array_equal(values_of(ours), values_of(theirs))
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()), strides, slack)
    elif isinstance(theirs, (tuple, list)):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, strides, slack)
    elif isinstance(theirs, (float, complex, np.ndarray)):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, 1e-5 * slack, 1e-8 * slack)
    else:
        assert repr(ours) == repr(theirs)


def builtin_class(error):
    found = next(c for c in type(error).__mro__ if getattr(builtins, c.__name__, None) is c)
    return RuntimeError if found is NotImplementedError else found


def agree(program, **options):
    """`program(library)` must give the same result, or raise the same class, under both."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = program(torch)
    except Exception as error:
        with pytest.raises(builtin_class(error)):
            program(rushlight)
        return False
    assert_same(program(rushlight), theirs, **options)
    return True


class T:
    """A tensor argument in the table: seeded values in [low, high), or the given `values`.

    It takes the dtype under test unless it names its own, and then it gets no gradient.
    """

    def __init__(self, *shape, low=-4, high=4, dtype=None, values=None):
        self.shape, self.low, self.high, self.dtype, self.values = shape, low, high, dtype, values

    def __repr__(self):
        return f"T{self.shape}" if self.values is None else f"T(values={self.values})"

    def array(self, dtype, rng):
        if self.values is not None:
            return np.array(self.values)
        if dtype == "bool":
            return np.asarray(rng.random(self.shape) < 0.5)
        if "int" in dtype:
            low = max(int(np.ceil(self.low)), 0 if dtype[0] == "u" else -99)
            return np.asarray(rng.integers(low, max(int(self.high), low + 1), self.shape))
        real, imaginary = rng.uniform(self.low, self.high, (2, *self.shape))
        return np.asarray(real + 1j * imaginary if "complex" in dtype else real)

    def build(self, library, dtype, rng, layout):
        dtype = self.dtype or dtype
        array = self.array(dtype, rng)
        if layout == "gapped" and array.ndim:
            array = np.stack([array, array], -1)
        tensor = library.from_numpy(array.copy("F" if layout == "reversed" else "C"))
        tensor = tensor.to(getattr(library, dtype))
        if layout == "gapped" and array.ndim:
            return (
                library.from_numpy(tensor.numpy()[..., 1])
                if dtype != "bfloat16"
                else tensor[..., 1]
            )
        return tensor


class Sample:
    """The arguments of one call. `T` stands for a tensor, and `D("float32")` for a library's name."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs

    def __repr__(self):
        return f"Sample{self.args}{self.kwargs or ''}"

    def build(self, library, dtype, layout="contiguous"):
        """The arguments, the keywords, and the tensors that may be given gradients."""
        rng, leaves = np.random.default_rng(0), []

        def made(value):
            if isinstance(value, T):
                tensor = value.build(library, dtype, rng, layout)
                if value.dtype is None:
                    leaves.append(tensor)
                return tensor
            if isinstance(value, D):
                return getattr(library, value)
            if type(value) in (tuple, list):
                return type(value)(map(made, value))
            return value

        return made(self.args), {key: made(value) for key, value in self.kwargs.items()}, leaves


class D(str):
    """Names a dtype or another constant of the library under test."""


@dataclass
class Op:
    """One record of the table. Every form that PyTorch has of the op is tested on every sample.

    name: a function's path under the library, or a method or property.
    bad: samples that must raise.
    strides: whether results must have PyTorch's strides.
    order: up to which order gradients are checked by finite differences.
    slack: multiplies the tolerances.
    """

    name: str
    samples: list
    dtypes: str = USUAL
    bad: list = field(default_factory=list)
    strides: bool = True
    order: int = 2
    slack: float = 1
