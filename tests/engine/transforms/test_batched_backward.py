"""Over the whole op table, a batch of gradients equals a loop over them."""

import sys

import numpy as np
import pytest
from test_table import OPS, noise, noting, outputs_of, resolve

import rushlight
from rushlight import func
from rushlight.engine.transforms.batching import backward_pass

DIFFERENTIABLE = [each for each in OPS if each.values[0].order and "float" in each.values[0].dtypes]
each_op = pytest.mark.parametrize("op", DIFFERENTIABLE)
SAMPLES = 3  # of each record


@pytest.fixture(autouse=True)
def loops_hide_no_error(monkeypatch, op):
    """A rule may loop for launching its own kernel, and not because a batching rule has failed."""
    looped = backward_pass._looped

    def checked(*args):
        assert "own memory" in str(sys.exc_info()[1]) or op.name.endswith(("cdist", "pdist"))
        return looped(*args)

    monkeypatch.setattr(backward_pass, "_looped", checked)


def check(found, rows):
    for whole, column in zip(found, zip(*rows, strict=True), strict=True):
        expected = rushlight.stack([each.to_dense() for each in column]).detach()
        assert (whole.shape, whole.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(whole.detach().numpy(), expected.numpy(), 1e-7, 1e-9)


def seeds_for(outputs, count):
    return [
        noise(rushlight, each.expand(count, *each.shape), at) for at, each in enumerate(outputs)
    ]


def function_of(op, sample):
    """The op's differentiable results as a function of the sample's tensors, and those tensors."""
    args, kwargs, leaves = sample.build(rushlight, "float64")

    def function(*tensors):
        def replaced(value):
            if type(value) in (tuple, list):
                return type(value)(map(replaced, value))
            return next(
                (new for old, new in zip(leaves, tensors, strict=True) if old is value), value
            )

        named = {key: replaced(value) for key, value in kwargs.items()}
        result = resolve(op.name, rushlight)(*replaced(args), **named)
        return tuple(outputs_of(result, rushlight))

    return function, leaves


def chosen(op):
    return op.samples[:: -(-len(op.samples) // SAMPLES)]


@each_op
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_batch_of_cotangents_equals_the_loop(op, create_graph):
    for sample in chosen(op):
        function, leaves = function_of(op, sample)
        outputs = function(*(each.requires_grad_() for each in leaves))
        if not outputs:
            continue
        seeds = seeds_for(outputs, 2)

        def pull_back(*seeds, outputs=outputs, leaves=leaves):
            return rushlight.autograd.grad(
                outputs, leaves, seeds, True, create_graph, materialize_grads=True
            )

        with noting(sample):
            check(func.vmap(pull_back)(*seeds), [*map(pull_back, *seeds)])


@each_op
def test_per_sample_gradients_equal_the_loop(op):
    """The first tensor is mapped, so any others are shared, as a layer's weights are."""
    for sample in chosen(op):
        function, leaves = function_of(op, sample)
        if not leaves or not (
            outputs := function(*(each.detach().requires_grad_() for each in leaves))
        ):
            continue
        seeds = seeds_for(outputs, 2)

        def gradients(first, *seeds, function=function, leaves=leaves):
            def loss(*tensors):
                pairs = zip(function(*tensors), seeds, strict=True)
                return sum((output * seed).sum().real for output, seed in pairs)

            return func.grad(loss, tuple(range(len(leaves))))(first, *leaves[1:])

        samples = [leaves[0], leaves[0] * 0.9]
        firsts = rushlight.stack(samples)
        with noting(sample):
            check(func.vmap(gradients)(firsts, *seeds), [*map(gradients, samples, *seeds)])
