"""Functions that PyTorch keeps private, but that libraries call."""

import argparse
import io
from collections import OrderedDict

import pytest
import torch
from support import agree

import rushlight

FOREACH = sorted(name for name in dir(torch) if name.startswith("_foreach_"))


def tensors(t, shift=0.0):
    return [t.tensor([[0.25, 0.5], [0.125, 0.75]]) + shift, t.eye(1, dtype=t.float64) / 2 + shift]


def operands(t, op):
    """Each way in which the op takes its further operands."""
    others, factors = tensors(t, 0.1), [0.4, 2]
    if op in ("addcmul", "addcdiv"):
        return [(others, others, *value) for value in ([], [3], [factors], [t.tensor(factors)])]
    if op == "lerp":
        return [(others, weight) for weight in (0.3, factors, others)]
    if op in "add sub mul div pow maximum minimum clamp_min clamp_max".split():
        shared = [(t.tensor(2.0),)] if op in ("add", "mul", "div") else []
        return [(0.4,), (factors,), (others,), *shared]
    return {"copy": [(others,)], "mm": [(others,)], "norm": [(), (1,)], "powsum": [(), (3,)]}.get(
        op
    )


@pytest.mark.parametrize("name", FOREACH)
def test_foreach(name):
    def program(t):
        results, op = [], name.removeprefix("_foreach_").rstrip("_")
        for others in operands(t, op) or [()]:
            given = tensors(t)
            results += [getattr(t, name)(given, *others), given]
        return results

    assert agree(program)


def test_foreach_takes_keywords_and_records_gradients():
    def program(t):
        leaves = [each.requires_grad_() for each in tensors(t)]
        sums = t._foreach_add(t._foreach_pow(2.0, leaves), other=leaves, alpha=3)
        t._foreach_addcmul_(sums, leaves, tensors(t, 1), value=2)
        sum(t._foreach_norm(t._foreach_lerp(sums, leaves, weight=0.25), ord=3)).backward()
        return [each.grad for each in leaves]

    assert agree(program)


@pytest.mark.parametrize("program", [
    lambda t: t._foreach_add([], 1),
    lambda t: t._foreach_add(tensors(t), [1]),
    lambda t: t._foreach_mul(tensors(t), t.ones(2)),
    lambda t: t._foreach_neg(t.ones(2)),
    lambda t: t._assert_async(t.tensor(0)),
    lambda t: t._assert_async(t.ones(2), "two"),
    lambda t: t._int_mm(t.eye(2), t.eye(2)),
])  # fmt: skip
def test_bad_input(program):
    assert not agree(program)


def test_small_ops():
    def program(t):
        x, bytes = t.arange(6.0).view(2, 3), t.full((2, 2), -100, dtype=t.int8)
        gradient = t._softmax_backward_data(x.cos(), x.softmax(1), 1, t.float32)
        primal, tangent = t.autograd.forward_ad.unpack_dual(x)
        checked = t._assert_async(x[1, 0], "fine")
        return gradient, t._shape_as_tensor(x), t._int_mm(bytes, bytes), primal, tangent, checked

    assert agree(program)


def test_settings_and_answers():
    def program(t):
        seen = [len(t.cuda.default_generators), t._C._get_accelerator().type, t.torch is t]
        for mode in ("warn", 2, "default"):
            t.set_deterministic_debug_mode(mode)
            seen += [t.get_deterministic_debug_mode(), t.are_deterministic_algorithms_enabled()]
        return seen, t.ones_like(t.eye(2).T, memory_format=t.legacy_contiguous_format).stride()

    assert program(rushlight) == program(torch)


def test_flattening():
    def program(t):
        parts = [t.arange(6.0).view(2, 3).T, t.ones(0), t.tensor(7.0), t.ones(4)]
        flat = t._utils._flatten_dense_tensors(parts)
        batches = t._utils._take_tensors([*parts, t.arange(2), t.ones(9)], 28)
        sizes = sorted([each.numel() for each in batch] for batch in batches)
        return flat, list(t._utils._unflatten_dense_tensors(flat, parts)), sizes

    assert agree(program)


def test_consuming_a_prefix():
    def program(t):
        inner = OrderedDict(module=t.nn.Sequential(t.nn.Linear(1, 1)), modules_=t.nn.Linear(1, 1))
        state = t.nn.Sequential(inner).state_dict()
        t.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
        return list(state), list(state._metadata)

    assert program(rushlight) == program(torch)


def test_listing_the_unsafe_globals_of_a_checkpoint():
    def program(t):
        t.save([t.nn.Linear(1, 1), argparse.Namespace(), {1}], file := io.BytesIO())
        with t.serialization.safe_globals([argparse.Namespace]):
            return t.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(file.getvalue()))

    assert program(rushlight) == program(torch) == ["torch.nn.modules.linear.Linear"]
