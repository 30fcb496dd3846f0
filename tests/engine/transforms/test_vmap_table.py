"""Under `vmap`, every op of the table must give what a loop over the samples gives."""

import warnings
from functools import partial
from itertools import combinations

import numpy as np
import pytest
from support import TOLERANCES, values_of
from test_table import OPS, noting, resolve

import rushlight
from rushlight.engine.transforms.batching import layer
from rushlight.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

# The ops that run once for each sample, on some or all of their calls.
LOOPED = set(
    """
    bincount bucketize cov ctc_loss fake_quantize_per_channel_affine
    fake_quantize_per_tensor_affine histc index_add index_select isin
    median nanmedian nanquantile native_batch_norm
    nn.functional.cross_entropy nn.functional.embedding nn.functional.gaussian_nll_loss
    nn.functional.multi_margin_loss
    nonzero_static quantile renorm searchsorted segment_reduce stft tensordot topk
""".split()
)
# The ops that raise for some choice of mapped operands, as the result or its shape is a sample's own.
REFUSED = set(
    """
    __getitem__ argwhere index_put masked_select nonzero repeat_interleave tensor_split unique
    unique_consecutive where nn.functional.one_hot lstm gru rnn_tanh rnn_relu
""".split()
)
UNINITIALISED = {"empty_like", "new_empty", "new_empty_strided"}
# What these do depends on a sample's strides.
STRIDED = {
    "as_strided",
    "as_strided_copy",
    "as_strided_scatter",
    "view_as_complex",
    "view_as_complex_copy",
}


def choices(count):
    """Which operands are mapped: every set of up to three, or else each one alone, and all."""
    sizes = range(1, count + 1) if count <= 3 else (1, count)
    return [chosen for size in sizes for chosen in combinations(range(count), size)]


def second_sample(tensor, is_free):
    """Other values that the op also accepts. Those of an index or a mask are reordered."""
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor * 0.875 if is_free else tensor.clone()
    return tensor.flip(-1) if tensor.ndim else tensor.clone()


def assert_close(found, wanted, slack):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    rtol, atol = TOLERANCES.get(str(wanted.dtype).removeprefix("torch."), (0, 0))
    found, wanted = values_of(found), values_of(wanted)
    if not np.array_equal(found, wanted):
        np.testing.assert_allclose(found, wanted, rtol * slack, atol * slack)


def check(op, function, sample, dtype, writes):
    """Returns whether the op refused some choice of mapped operands."""
    args, kwargs, free = sample.build(rushlight, dtype)
    leaves, structure = tree_flatten((args, kwargs))
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, rushlight.Tensor)]
    first = [leaves[at] for at in places]
    others = [second_sample(x, any(x is each for each in free)) for x in first]

    def call(*tensors):
        given = dict(enumerate(leaves)) | dict(zip(places, tensors, strict=True))
        args, kwargs = tree_unflatten([*given.values()], structure)
        result = tree_leaves(function(*args, **kwargs))
        return [each for each in result if isinstance(each, rushlight.Tensor)] + [*tensors[:writes]]

    def looped(*rows):
        results = [call(*[x.clone() for x in row]) for row in rows]
        return [rushlight.stack(column) for column in zip(*results, strict=True)]

    def mixed(chosen):
        return [others[at] if at in chosen else x for at, x in enumerate(first)]

    def batches(chosen, dim=0):
        pairs = zip(first, others, strict=True)
        return [
            rushlight.stack(pair).movedim(0, dim) if at in chosen else pair[0].clone()
            for at, pair in enumerate(pairs)
        ]

    def dims(chosen, dim=0):
        return tuple(dim if at in chosen else None for at in everything)

    def flat(chosen, dim=0):
        found = rushlight.vmap(call, dims(chosen, dim))(*batches(chosen, dim))
        return found, looped(first, mixed(chosen))

    def nested(outer, inner):
        twice = rushlight.vmap(rushlight.vmap(call, dims(inner)), dims(outer))
        wanted = looped(first, mixed(inner), mixed(outer), others)
        return [each.flatten(0, 1) for each in twice(*batches(everything))], wanted

    everything = range(len(places))
    try:
        if not places or not call(*[x.clone() for x in first]):
            return False
    except Exception:
        return False
    cases = [partial(flat, chosen) for chosen in choices(len(places)) if not writes or 0 in chosen]
    if op.name not in STRIDED:
        cases.append(partial(flat, everything, -1))
    if len(places) > 1 and not writes:
        cases += [partial(nested, everything[:1], everything[1:])]
        cases += [partial(nested, everything[1:], everything[:1])]
    try:
        looped(others, *[mixed([at]) for at in everything])
    except Exception:  # such as offsets that are no longer in order
        others = first
    is_refused = False
    for case in cases:
        with noting(sample, dtype, case.args):
            try:
                found, wanted = case()
            except RuntimeError as error:
                if op.name not in REFUSED or not str(error).startswith("vmap:"):
                    raise
                is_refused = True
                continue
            for pair in zip(found, wanted, strict=True):
                if op.name in UNINITIALISED:
                    pair = [each.zero_() for each in pair]
                assert_close(*pair, op.slack)
    return is_refused


@pytest.mark.parametrize("op", OPS)
def test_vmap_equals_the_loop(op, monkeypatch):
    loops, loop = [], layer.loop
    monkeypatch.setattr(layer, "loop", lambda *call: loops.append(call[0]) or loop(*call))
    dtype, is_refused = op.dtypes.split()[0], False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample in op.samples:
            writes = op.name == "__setitem__" or (op.name[-1] == "_" != op.name[-2])
            is_refused |= check(op, resolve(op.name, rushlight), sample, dtype, writes)
            if hasattr(rushlight.Tensor, f"{op.name}_"):
                check(op, getattr(rushlight.Tensor, f"{op.name}_"), sample, dtype, True)
    assert (bool(loops), is_refused) == (op.name in LOOPED, op.name in REFUSED)
