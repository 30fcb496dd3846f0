"""Each op's gradients through a replayed call, on other values than the recorded call's."""

from test_table import each_op, is_refused, noise, noting, outputs_of, resolve

import rushlight as t
from rushlight.engine.capture.history import History
from rushlight.engine.capture.record import record
from rushlight.engine.capture.replay import EAGER, bind
from rushlight.testing import assert_close


def replayed(function, leaves):
    history = History(leaves)
    recording = record(function, leaves)
    count = len(outputs := recording.result)
    if recording.refusal:
        return None
    history.read(outputs, recording)
    launch = bind(recording.program([*outputs, *history.further]))

    def call():
        if (made := launch(*leaves)) is EAGER:
            return function()
        history.attach(leaves, made)
        return made[:count]

    return call


def gradients(call, leaves, scale, create_graph):
    t.manual_seed(0)
    for each in leaves:
        each.grad = None
        each.data.mul_(scale)
    outputs = call()
    seeds = [noise(t, each, at) for at, each in enumerate(outputs)]
    t.autograd.backward(outputs, seeds, create_graph=create_graph)
    return [each.grad for each in leaves]


@each_op
def test_gradients_are_those_of_the_eager_call(op):
    if "float64" not in op.dtypes or is_refused(op, "gradient"):
        return
    for sample in op.samples[:3]:
        args, kwargs, leaves = sample.build(t, "float64")
        leaves = [each.requires_grad_() for each in leaves]

        def function(args=args, kwargs=kwargs):
            return outputs_of(resolve(op.name, t)(*args, **kwargs), t)

        try:
            if not (leaves and function()):
                continue
            gradients(function, leaves, 1, False)
        except Exception:
            continue
        with noting(sample):
            if (call := replayed(function, leaves)) is None:
                continue
            for create_graph in (False, False, True):
                found = gradients(call, leaves, 0.9, create_graph)
                expected = gradients(function, leaves, 1, create_graph)
                assert_close(found, expected, equal_nan=True)
