"""A tensor's text must be PyTorch's, character for character."""

import math

import numpy as np
import pytest
import torch
from support import EVERY, agree

import rushlight

SHAPES = [(), (1,), (5,), (45,), (3, 14), (2, 2, 1, 3), (0,), (2, 0), (1001,), (7, 2, 90), (40, 30)]
OPTIONS = [
    {},
    {"precision": 1, "linewidth": 30},
    {"sci_mode": True},
    {"sci_mode": False, "precision": 7},
    {"profile": "short", "threshold": 4},
    {"threshold": 3, "edgeitems": 0},
    {"threshold": math.inf, "linewidth": 5},
]


@pytest.fixture(autouse=True)
def default_options():
    yield
    for library in (torch, rushlight):
        library.set_printoptions(profile="default")


def random_values(rng, shape):
    values = np.array(rng.standard_normal(shape) * 10.0 ** rng.integers(-6, 10))
    if rng.random() < 0.5:
        values = np.array(values + 3 * np.abs(values).max(initial=0))
    if rng.random() < 0.4:
        values = np.array(values.round())
    if rng.random() < 0.3:
        values[rng.random(shape) < 0.3] = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0])
    return values


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_random_tensors(options):
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape, dtype = SHAPES[rng.integers(len(SHAPES))], str(rng.choice(EVERY.split()))
        values = random_values(rng, shape)
        if "complex" in dtype:
            values = values.astype(complex)
            values.imag = random_values(rng, shape)
        elif "float" not in dtype:
            values = np.array(np.nan_to_num(values, posinf=0, neginf=0)).astype(int).astype(dtype)
        tracked, texts = rng.random() < 0.3, []
        for library in (torch, rushlight):
            library.set_printoptions(**options)
            tensor = library.from_numpy(values).to(getattr(library, dtype))
            texts.append(repr(tensor.requires_grad_(tracked and dtype[:2] in ("fl", "co"))))
        assert texts[0] == texts[1]


@pytest.mark.parametrize(
    "statement",
    [
        "x.to('meta'), x.long().to('meta'), x[:0].to('meta'), f'{x.sum().to(\"meta\")}'",
        "x.double() * 2, x.sum(), x.cfloat()[:0]",
        "torch.nn.Parameter(x), f'{torch.nn.Parameter(x.sum())}'",
        "type('Child', (torch.nn.Parameter,), {})(x)",
        "x.detach().as_subclass(type('Image', (torch.Tensor,), {}))",
        "f'{x.sum():.2f} {x.sum()} {x} {x.sum().long():>4d}'",
        "x.detach()[0, :1].expand(10**9, 10**9)",
        "x.split(1)[0], x.unbind()[1], x.squeeze(), x.flip(0), x.t().flatten(), x.clone().t_()",
        "[torch.finfo(d) for d in (torch.half, torch.bfloat16, torch.cfloat, float)]",
        "[torch.iinfo(d) for d in (torch.uint8, torch.int16, torch.uint64, int)]",
        "[(f.max, f.eps, f.tiny, f.bits) for f in map(torch.finfo, (torch.bfloat16, float))]",
        "torch.iinfo(torch.int64).min, torch.finfo() == torch.finfo(torch.float32)",
    ],
)
def test_text(statement):
    def program(torch):
        x = torch.ones(2, 15, requires_grad=True)
        return repr(eval(statement, {"torch": torch, "x": x}))

    assert agree(program)


def test_the_default_dtype_needs_no_suffix():
    def program(torch):
        torch.set_default_dtype(torch.float64)
        try:
            return [
                repr(torch.ones(1).to(d)) for d in (torch.float32, float, complex, torch.cfloat)
            ]
        finally:
            torch.set_default_dtype(torch.float32)

    assert agree(program)


@pytest.mark.parametrize(
    "statement", ["f'{torch.ones(1):.2f}'", "torch.finfo(torch.int8)", "torch.iinfo(torch.bool)"]
)
def test_errors(statement):
    assert not agree(lambda torch: eval(statement, {"torch": torch}))
