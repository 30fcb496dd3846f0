"""Random compositions of the function transforms, and their finer points, beside PyTorch."""

import random

import numpy as np
import pytest
import torch
from support import agree

import rushlight


def numbers(library, *shape, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return library.from_numpy(np.asarray(values * 0.7))


# PyTorch's own higher derivatives of these two are wrong in some orders, so it gets other forms.
def layer_norm(t, x, weight, bias):
    if t is rushlight:
        return t.nn.functional.layer_norm(x, (3,), weight, bias)
    return (x - x.mean()) * (x.var(correction=0) + 1e-5).rsqrt() * weight + bias


def solve(t, a, b):
    return t.linalg.solve(a, b) if t is rushlight else a.inverse() @ b


def written(t, w, x):
    h = x * w[0]
    h[1:].add_(w[1, 1:] * x[0])
    h[0] = w[2, 2] * x[1]
    return h.sin()


def frozen(t, w, x):
    with t.no_grad():
        scale = (w @ x).cos()
    return scale * x.sin() * w.detach().sum(0) + (w * w).sum(1) * x


def convolved(t, w, x):
    images = (w[:, None] * x[:, None] + x).view(1, 1, 3, 9).repeat(2, 1, 1, 1)
    found = t.nn.functional.conv2d(images, w.view(3, 1, 1, 3), w[0], padding=1).tanh()
    return t.nn.functional.max_pool2d(found, 2).mean((0, 2, 3))


# Each takes a [3, 3] matrix and a vector of 3, and gives such a vector.
BODIES = [
    lambda t, w, x: t.nn.functional.linear(x, w, w[0]).tanh(),
    lambda t, w, x: ((w * 2).t() @ x.sin()).softmax(0) * w.sum(),
    lambda t, w, x: layer_norm(t, w @ x, w[0], w[1]),
    lambda t, w, x: t.cat([w[0, :1] * x[2], (x * w.diag())[1:]]).relu().square() + x.cos(),
    lambda t, w, x: w[t.tensor([2, 0, 2])].exp().cumsum(0).mv(x * x),
    lambda t, w, x: solve(t, w + 4 * t.eye(3), x).sin(),
    lambda t, w, x: t.take(w * x, t.tensor([1, 8, 1])).sigmoid() * w.max(0).values,
    lambda t, w, x: t.stack([*w.unbind(0), x]).logsumexp(0) * x.var(),
    written,
    frozen,
    convolved,
]


def transformed(t, kind, f, at):
    """Another function of the same kind, which transforms `f` by its argument `at`."""
    func = t.func

    def of_one(w, x):
        return (lambda w: f(w, x), lambda x: f(w, x))[at], (w, x)[at]

    def condensed(result):
        return (result.reshape(3, -1) * numbers(t, result.numel() // 3)).sum(1).sin()

    def scalar(w, x):
        return (f(w, x) * numbers(t, 3)).sum()

    def mapped(w, x):
        g, given = of_one(w, x)
        return func.vmap(g)(t.stack([given, given.cos()]))

    def pulled(w, x):
        output, pull_back = func.vjp(*of_one(w, x))
        return pull_back(output + x)[0]

    def pulled_rows(w, x):
        return func.vmap(func.vjp(*of_one(w, x))[1])(w[:2] * x)[0]

    def pushed(w, x):
        g, given = of_one(w, x)
        return sum(func.jvp(g, (given,), (given.sin(),)))

    inner = {
        "grad": func.grad(scalar, at),
        "jacrev": func.jacrev(f, at),
        "chunks": func.jacrev(f, at, chunk_size=2),
        "jacfwd": func.jacfwd(f, at),
        "hessian": func.hessian(scalar, at),
        "vmap": mapped,
        "vjp": pulled,
        "rows": pulled_rows,
        "jvp": pushed,
    }[kind]
    return lambda w, x: condensed(inner(w, x))


KINDS = "grad grad jacrev chunks jacfwd hessian vmap vmap vmap vjp rows jvp".split()


@pytest.mark.parametrize("seed", range(150))
def test_a_random_composition(seed):
    rng = random.Random(seed)
    body = BODIES[seed % len(BODIES)]
    steps = [(rng.choice(KINDS), rng.randrange(2)) for _ in range(rng.randint(2, 3))]
    is_tracked = rng.random() < 0.5

    def program(t):
        def f(w, x):
            return body(t, w, x)

        for kind, at in steps:
            f = transformed(t, kind, f, at)
        w = numbers(t, 3, 3).requires_grad_(is_tracked)
        result = f(w, numbers(t, 3, seed=1))
        if not result.requires_grad:
            return [result.numpy()]
        result.sum().backward()
        return [result.detach().numpy(), w.grad.numpy()]

    print(steps, is_tracked)
    for ours, theirs in zip(program(rushlight), program(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-7, 1e-9)
