"""Each op of the table, recorded on one set of values and replayed on another."""

import runpy
import warnings
from operator import attrgetter
from pathlib import Path

import pytest

import rushlight as torch
from rushlight.engine.capture.recording.record import NotRepeatable, record
from rushlight.engine.capture.replaying.replay import EAGER, bind

TABLES = sorted((Path(__file__).parents[2] / "table").glob("*.py"))

# In some sample these show Python a tensor's values, size a result by them, or return `.data`.
REFUSED = """
__getitem__ argwhere bincount ctc_loss gru histc index_fill index_put is_nonzero isin
linalg.matrix_exp lstm masked_scatter masked_select
nn.functional.one_hot nonzero nonzero_static repeat_interleave rnn_relu rnn_tanh special.airy_ai
special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1 special.modified_bessel_k0
special.modified_bessel_k1 special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1
tensor_split unique unique_consecutive unsafe_chunk unsafe_split unsafe_split_with_sizes where
"""


def function_of(name):
    if "." in name or (callable(getattr(torch, name, None)) and not name.startswith("__")):
        return attrgetter(name)(torch)

    def method(tensor, *args, **kwargs):
        member = getattr(tensor, name)
        return member(*args, **kwargs) if callable(member) else member

    return method


def tensors_in(value):
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, (tuple, list)):
        return [each for part in value for each in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def built(op, sample, changed):
    """The tensors that the call takes, and the call, which gives its results and gradients."""
    args, kwargs, leaves = sample.build(torch, op.dtypes.split()[0])
    inputs = tensors_in([args, kwargs])
    for each in inputs if changed else ():
        is_real = each.dtype.is_floating_point or each.dtype.is_complex
        each.copy_(each * 0.875 if is_real else each.flatten().flip(0).view(each.shape))
    leaves = [x.requires_grad_() for x in leaves if op.order and x.dtype.is_floating_point]

    def call():
        results = tensors_in(function_of(op.name)(*args, **kwargs))
        tracked = [each for each in results if each.requires_grad]
        seeds = [torch.rand_like(each) for each in tracked]
        grads = tracked and torch.autograd.grad(tracked, leaves, seeds, materialize_grads=True)
        return [each.resolve_conj().resolve_neg() for each in (*results, *grads)]

    torch.manual_seed(int(changed))
    return inputs, call


def is_refused(op, sample):
    inputs, call = built(op, sample, changed=False)
    try:
        recording = record(call, inputs)
    except (RuntimeError, NotImplementedError):  # it has no gradient, or writes to a leaf
        return op.order > 0 and is_refused(type(op)(op.name, [], op.dtypes, order=0), sample)
    try:
        program = recording.program(recording.result)
    except NotRepeatable:
        return True
    replay = bind(program, lambda same: same)
    given, _ = built(op, sample, changed=True)
    found, state = replay(*given), torch.get_rng_state()
    inputs, call = built(op, sample, changed=True)
    try:
        expected = call()
    except (RuntimeError, IndexError, ValueError):
        assert found is EAGER, (op.name, sample)
        return False
    if found is EAGER:
        assert any(step.action.kind == "check" for step in program.steps), (op.name, sample)
    elif "empty" not in op.name:
        for ours, eager in zip((*found, *given), (*expected, *inputs), strict=True):
            assert ours._spec is eager._spec, (op.name, sample)
            torch.testing.assert_close(ours, eager, rtol=0, atol=0, equal_nan=True, msg=op.name)
        assert torch.equal(state, torch.get_rng_state()), (op.name, sample)
    return False


@pytest.mark.parametrize("table", TABLES, ids=attrgetter("stem"))
def test_each_op_replays_to_the_same_bits_or_is_known_to_be_refused(table):
    ops, refused = runpy.run_path(str(table))["OPS"], set()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for op in ops:
            refused |= {op.name for sample in op.samples if is_refused(op, sample)}
    assert refused == {op.name for op in ops} & set(REFUSED.split())
