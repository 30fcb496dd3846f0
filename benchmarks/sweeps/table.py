"""Each op of the test table, through each of its interfaces."""

import math
import re
import runpy
import sys
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch

from sweeps import Case

TESTS = Path(__file__).parents[2] / "tests"
sys.path.append(str(TESTS))
from support import Sample, T  # noqa: E402

FORMS = ("function", "method", "in place", "out", "recording", "backward")
TINY = 150  # elements
_SQUARING = {  # their results have as many elements as their operands' squared
    *("block_diag", "broadcast_tensors", "cartesian_prod", "combinations", "diag", "diagflat"),
    *("ger", "kron", "meshgrid", "outer", "vander"),
}
_NUMPYS = re.compile(  # FFT and LAPACK
    r"fft\.|stft|linalg\.(?!matrix_(power|norm|exp)|multi_dot|v|norm|cross|diagonal|matmul)"
    r"|^(cholesky|lu|s?(log)?det|p?inverse|svd|qr|triangular_solve)"
)


def tensors_in(value):
    if isinstance(value, T):
        return [value]
    return [t for each in value for t in tensors_in(each)] if type(value) in (list, tuple) else []


def size_of(given):
    if given is None:  # a factory's sample
        return 2
    return math.prod(given.shape) if given.values is None else np.size(given.values)


def largest(sample):
    return max(tensors_in(sample.args), key=size_of, default=None)


def resized(sample, new_shape):
    def grown(value):
        if type(value) in (list, tuple):
            return type(value)(map(grown, value))
        if not isinstance(value, T) or value.values is not None:
            return value
        return T(*new_shape(value.shape), low=value.low, high=value.high, dtype=value.dtype)

    named = {key: grown(value) for key, value in sample.kwargs.items()}
    return Sample(*grown(sample.args), **named)


def enlargements(name, sample, elements):
    """Guesses at the same call on about so many elements: all sizes grow, or just the first."""
    shape = getattr(largest(sample), "shape", ())
    if math.prod(shape) < 2:
        return
    if name.rpartition(".")[2] in _SQUARING:
        elements = math.isqrt(elements)
    growth = elements / math.prod(shape)
    if "conv" not in name:
        factor = int(growth ** (1 / sum(size > 1 for size in shape))) | 1
        yield resized(sample, lambda sizes: [size * factor if size > 1 else 1 for size in sizes])
    batch = tensors_in(sample.args)[0].shape[:1]
    longer = [size * (int(growth) | 1) for size in batch]
    yield resized(sample, lambda sizes: (*longer, *sizes[1:]) if sizes[:1] == batch else sizes)


def build(name, sample, form, dtype, layout, library):
    """Raises if the op has no such form."""
    args, named, leaves = sample.build(library, dtype, layout)
    names = {f"a{at}": each for at, each in enumerate(args)}
    given = [*names, *(f"{key}=_{key}" for key in named)]
    names |= {f"_{key}": value for key, value in named.items()}
    is_function = "." in name or (callable(getattr(torch, name, None)) and name[0] != "_")
    if form in ("function", "out") and not is_function:
        raise AttributeError(name)
    if form in ("method", "in place") or not is_function:
        member = name + "_" * (form == "in place")
        is_property = not callable(getattr(args[0], member))
        statement = f"a0.{member}" + ("" if is_property else f"({', '.join(given[1:])})")
    else:
        names["f"], statement = attrgetter(name)(library), f"f({', '.join(given)})"
    if form in ("recording", "backward"):
        names["leaves"] = [leaf.requires_grad_() for leaf in leaves]
    shape = form == "in place" and args[0].shape
    result = eval(statement, names)
    if form == "in place":
        if result.shape != shape:  # such a call can't be repeated
            raise AttributeError(name)
        if result.numel() > TINY:  # repeated writes would drift to zero or NaN, at other speeds
            names["first"] = sample.build(library, dtype, layout)[0][0]
            statement = f"a0.copy_(first); {statement}"
    elif form == "out":
        copies = [part.clone() for part in (result if isinstance(result, tuple) else [result])]
        names["out"] = tuple(copies) if isinstance(result, tuple) else copies[0]
        statement = f"f({', '.join([*given, 'out=out'])})"
    elif form in ("recording", "backward"):
        if isinstance(result, (tuple, list)):
            result, statement = result[0], f"{statement}[0]"
        if result.grad_fn is None and library is torch:
            raise AttributeError(name)
        if form == "backward":
            names |= {"grad": library.ones_like(result), "derive": library.autograd.grad}
            statement = f"derive({statement}, leaves, grad, allow_unused=True)"
    return statement, names


def works(builder):
    try:
        exec(*builder(torch))
    except Exception:
        return False
    return True


def cases(wanted, options):
    for path in sorted((TESTS / "table").glob("*.py")):
        for op in runpy.run_path(str(path))["OPS"]:
            sizes = [size_of(largest(each)) for each in op.samples]
            fit = [s for s, z in zip(op.samples, sizes, strict=True) if 2 <= z <= TINY]
            chosen = fit[:1] + [each for each in fit[1:] if each.kwargs][:1]
            family = "FFT and LAPACK" if _NUMPYS.search(op.name) else path.stem
            dtype = options.dtype or op.dtypes.split()[0]
            for at, sample in enumerate(chosen):
                title = op.name.replace("nn.functional", "F") + " with options" * at
                for form in FORMS[: 3 if at else None]:
                    if not wanted(f"{family}/{title}/{form}"):
                        continue
                    large = options.elements and enlargements(op.name, sample, options.elements)
                    for guess in large or [sample]:
                        builder = partial(build, op.name, guess, form, dtype, options.layout)
                        if works(builder):
                            yield Case(family, title, form, builder, repr(guess)[6:])
                            break
