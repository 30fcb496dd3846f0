"""Tensors from data, and memory shared with NumPy, buffers and DLPack."""

import array
import collections
import fractions
import gc
import warnings

import numpy as np
import pytest
import torch
from support import agree

import rushlight as rl


def run(source):
    names = {"np": np, "array": array, "collections": collections, "fractions": fractions}
    return lambda lib: eval(source, {"t": lib, **names})


GOOD = """
t.tensor(True), t.tensor(3), t.tensor(2.5), t.tensor(1j), t.tensor([]), t.tensor([[], []])
t.tensor([range(2), (5, 6)]), t.tensor(collections.deque([1.5])), t.tensor(array.array("d", [1]))
t.tensor([np.float32(1), 2.5]), t.tensor([1j, np.float64(2)]), t.tensor([np.ones(0, "i2")])
t.tensor([-1, -255], dtype=t.uint8), t.tensor([1.9, -1.9], dtype=t.int32)
t.tensor([2**70, 0.5]), t.tensor([2**70, 0], dtype=t.bool), t.tensor([1e300])
t.tensor([2**60 + 2**36 + 1], dtype=t.float32).long()
t.tensor([fractions.Fraction(1, 2)], dtype=t.float32)
t.tensor(np.array([300]), dtype=t.uint8), t.tensor(np.ones((2, 3), order="F"))
t.tensor(t.ones(2, 3, requires_grad=True).t()), t.tensor([[1, 2], t.tensor([3, 4])])
t.tensor([t.ones(1, requires_grad=True), t.ones(())]), t.tensor([1.0], requires_grad=True)
t.tensor([1], device="meta").is_meta, t.ones(1).double().new_tensor([1, 2])
t.as_tensor(np.ones(2), dtype=t.float32), t.as_tensor(t.ones(2, requires_grad=True), dtype=float)
t.asarray(bytearray(b"abcd"), dtype=t.int16), t.asarray(np.float64(2)), t.asarray([1, 2])
t.asarray(t.ones(2, requires_grad=True), copy=True), t.asarray([1.0], requires_grad=True)
t.frombuffer(bytearray(b"abcdefg"), dtype=t.int16, offset=1, count=2)
np.sqrt(t.ones(2)), np.isnan(t.ones(2)), np.float64(2) * t.ones(2), t.ones(2) + np.ones(2)
t.ones(2, requires_grad=True).numpy(force=True), np.asarray(t.ones(2), dtype=int)
"""
BAD = """
t.tensor([300], dtype=t.uint8)
t.tensor([-0.5], dtype=t.uint8)
t.tensor([np.array([300])], dtype=t.uint8)
t.tensor([-1], dtype=t.uint64)
t.tensor([float("nan")], dtype=t.int64)
t.tensor([2**2000], dtype=t.float64)
t.tensor([1j], dtype=t.float32)
t.tensor("12")
t.tensor(["a"])
t.tensor([1, "2"], dtype=t.float32)
t.tensor([1.0, None])
t.tensor([1.0, None], dtype=t.float32)
t.tensor({1: 2})
t.tensor(np.array([1], dtype=object))
t.tensor([1], requires_grad=True)
t.tensor([1], dtype="int64")
t.asarray([1], copy=False)
t.asarray(np.ones(2), dtype=t.float32, copy=False)
t.frombuffer(b"abc", dtype=t.int16)
t.frombuffer(b"abc", dtype=t.uint8, offset=3)
t.frombuffer(b"abc", dtype=t.uint8, count=4)
t.frombuffer([1], dtype=t.uint8)
t.from_numpy([1])
t.from_numpy(np.ones(2, ">f4"))
t.from_numpy(np.zeros(2, "f4,i1")["f0"])
t.ones(2, requires_grad=True).numpy()
t.ones(2).bfloat16().numpy()
t.ones(2, device="meta").numpy()
t.ones(2, requires_grad=True).__dlpack__()
"""


@pytest.mark.parametrize("source", GOOD.strip().splitlines())
def test_results_are_pytorchs(source):
    assert agree(run(source))


@pytest.mark.parametrize("source", BAD.strip().splitlines())
def test_errors_are_pytorchs(source):
    assert not agree(run(source))


def test_defaults_are_honoured():
    assert rl.tensor([1.5]).dtype is rl.float32
    rl.set_default_dtype(rl.float64)
    try:
        assert (rl.tensor([1.5]).dtype, rl.tensor([1j]).dtype) == (rl.float64, rl.complex128)
    finally:
        rl.set_default_dtype(rl.float32)
    with rl.device("meta"):
        assert rl.tensor([1]).is_meta
        assert rl.as_tensor(np.ones(2)).is_meta
        assert rl.tensor([1], device="cpu").is_cpu


def test_a_table_is_read_by_its_values_and_not_its_labels():
    class Table(list):
        def __array__(self, dtype=None, copy=None):
            return np.array([[5.0], [6.0]])

    assert rl.tensor(Table([0, 1])).tolist() == rl.tensor([Table([0, 1])])[0].tolist() == [[5], [6]]


def test_what_shares_and_what_copies():
    source = np.zeros(2, np.float32)
    sharing = [rl.from_numpy, rl.as_tensor, rl.asarray, rl.from_dlpack, rl.Tensor]
    shared = [make(source) for make in sharing] + [rl.frombuffer(source, dtype=rl.float32)]
    copies = [rl.tensor(source), rl.asarray(source, copy=True), rl.from_dlpack(source, copy=True)]
    views = [np.asarray(shared[0]), np.from_dlpack(shared[0]), shared[0].numpy()]
    copies.append(np.array(shared[0]))
    source[0] = 1
    assert {each[0].item() for each in shared + views} == {1}
    assert {each[0].item() for each in copies} == {0}


def test_a_buffer_cannot_move_from_under_its_tensor():
    buffer = bytearray(4)
    tensor = rl.frombuffer(buffer, dtype=rl.uint8)
    with pytest.raises(BufferError):
        buffer.clear()
    assert tensor.tolist() == [0] * 4
    with pytest.raises(RuntimeError, match="read-only"):
        rl.frombuffer(b"ab", dtype=rl.uint8).zero_()


@pytest.mark.parametrize(
    "export", [lambda t: t.numpy(), lambda t: t[5:].numpy()[::2], np.from_dlpack, torch.from_dlpack]
)
def test_an_export_outlives_its_tensor_while_large_buffers_are_reused(export):
    kept = export(rl.full((1 << 19,), 7.0))
    gc.collect()
    others = [rl.zeros(1 << 19) for _ in range(4)]
    assert (kept == 7).all()
    kept[:] = 1
    assert not any(other.numpy().any() for other in others)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "bool", "complex64"])
@pytest.mark.parametrize("as_capsule", [False, True])
def test_dlpack_shares_memory_with_pytorch(name, as_capsule):
    for giver, taker in ((rl, torch), (torch, rl)):
        given = giver.ones(2, 3, dtype=getattr(giver, name)).t()
        taken = taker.from_dlpack(giver.utils.dlpack.to_dlpack(given) if as_capsule else given)
        taken[0].zero_()
        assert (taken.dtype, taken.stride()) == (getattr(taker, name), (1, 3))
        assert given.tolist() == taken.tolist() == [[0, 0], [1, 1], [1, 1]]


def test_dlpack_copies_negative_strides_and_refuses_a_used_capsule():
    backward = rl.from_numpy(np.arange(3)[::-1])
    assert torch.from_dlpack(backward).tolist() == [2, 1, 0]
    with pytest.raises(BufferError):
        backward.__dlpack__(copy=False)
    capsule = rl.to_dlpack(backward)
    rl.from_dlpack(capsule)
    with pytest.raises(RuntimeError, match="unused"):
        rl.from_dlpack(capsule)


def test_numpy_takes_tensors_without_warnings():
    tensor = rl.tensor([1.0, 2.0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (np.array([3.0, 4.0], np.float32) * tensor).tolist() == [3, 8]
        assert [float(f(tensor)) for f in (np.sum, np.mean, np.max, np.min)] == [3, 1.5, 2, 1]
        assert rl.tensor([1e300, 1j]).tolist() == [float("inf"), 1j]


def test_subclasses_of_ndarray_are_shared(tmp_path):
    mapped = np.memmap(tmp_path / "values", np.float32, "w+", shape=(2, 3))
    shared = rl.as_tensor(mapped)
    mapped[1, 2] = 5
    assert shared.tolist() == [[0, 0, 0], [0, 0, 5]]
    assert rl.as_tensor(mapped, dtype=rl.int64)[1, 2].item() == 5
    assert rl.tensor(mapped, dtype=rl.float64).sum().item() == 5
