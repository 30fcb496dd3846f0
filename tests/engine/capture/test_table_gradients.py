"""Each op's gradients through a compiled call, on other values than the recorded call's."""

import warnings
from functools import partial

from test_table import OPS, accepted, is_refused, noise, noting, outputs_of, resolve

import rushlight as t
from rushlight.testing import assert_close

EAGER = """
linalg.matrix_exp masked_scatter masked_select unsafe_chunk unsafe_split unsafe_split_with_sizes
"""


def gradients(function, arguments, create_graph):
    args, kwargs, leaves = arguments
    t.manual_seed(0)
    for each in leaves:
        each.grad = None
    outputs = outputs_of(function(*args, **kwargs), t)
    seeds = [noise(t, each, at) for at, each in enumerate(outputs)]
    t.autograd.backward(outputs, seeds, create_graph=create_graph)
    return [each.grad for each in leaves]


def is_replayed(function, sample):
    arguments = sample.build(t, "float64")
    leaves = [each.requires_grad_() for each in arguments[2]]
    if not accepted(lambda _: gradients(function, arguments, False)[0].shape):
        return None
    compiled = t.compile(partial(function))
    for create_graph in (False, False, False, False, True):
        for each in leaves:
            each.data.mul_(0.97)
        found = gradients(compiled, arguments, create_graph)
        assert_close(found, gradients(function, arguments, create_graph), equal_nan=True)
    return compiled._compile_handle.compiled.replays > 0


def test_gradients_are_those_of_the_eager_call():
    replayed = {}
    for op in (each.values[0] for each in OPS):
        if op.order and not is_refused(op, "gradient"):
            with noting(op.name), warnings.catch_warnings(action="ignore"):
                replayed[op.name] = is_replayed(resolve(op.name, t), op.samples[0])
    assert {name for name, found in replayed.items() if found is False} <= set(EAGER.split())
    assert sum(map(bool, replayed.values())) > 400
