"""Class-style constructors, subclasses and storages."""

import copy
import pickle

import numpy as np
import pytest
from support import agree

import rushlight as rl

GOOD = """
t.Tensor(), t.Tensor(2, 3).zero_(), t.Tensor(t.Size([2])).zero_(), t.Tensor(size=(2,)).zero_()
t.Tensor((2, 3)), t.Tensor(np.array([1, 2])), t.Tensor(t.ones(2).long()), t.Tensor(range(2))
t.Tensor(t.ones(2, requires_grad=True)).grad_fn.name(), t.LongTensor([1.5]), t.BoolTensor([1, 0])
t.ones(1).double().new([4]), t.ones(1).int().new(2).zero_(), t.ones(1).new()
[isinstance(t.ones(1), c) for c in (t.FloatTensor, t.LongTensor, t.cuda.FloatTensor)]
t.FloatTensor, t.cuda.LongTensor, t.HalfTensor.dtype, t.cuda.ByteTensor.is_cuda
[t.ones(1, dtype=d).type() for d in (t.complex64, t.uint16, t.bfloat16, t.bool)]
t.ones(1, device="meta").type()
[t.ones(1).long().type(to) for to in (t.DoubleTensor, "torch.IntTensor", t.half, t.Tensor)]
t.ones(2).storage(), t.ones(1).untyped_storage(), t.FloatStorage([1, 2]), t.ones(1).storage().type()
t.arange(6)[2:].storage().tolist(), t.ones(3).untyped_storage()[2:8].nbytes(), t.IntStorage([4])[-1]
isinstance(t.ones(1).storage(), t.FloatStorage), isinstance(t.ones(1).storage(), t.IntStorage)
t.FloatTensor(t.FloatStorage([1, 2])), t.ShortStorage.from_buffer(b"abcd", "big").tolist()
t.ones(2).set_(), t.ones(2).set_(t.arange(6.0), 1, (2, 2), (1, 2)), t.ones(1).set_(t.eye(2).t())
t.ones(2).set_(t.arange(3.0).untyped_storage()), t.ones(2).set_(t.ones(2).storage(), 1, (4,))[:1]
[(x := t.ones(2)).is_set_to(x.data), x.is_set_to(x[1:]), x.is_set_to(x.clone())]
"""
BAD = """
t.Tensor(2.5)
t.Tensor(-1)
t.Tensor([1], device="meta")
t.LongTensor(t.ones(2))
t.ones(1).type("torch.Foo")
t.set_default_tensor_type(t.LongTensor)
t.ones(2).storage()[2]
t.ones(2).set_(t.ones(2).double())
t.ones(2).set_(t.ones(2).storage(), -1, (1,))
t.ones(2).set_(t.from_numpy(np.ones(2, "f4")).untyped_storage(), 0, (3,))
t.ones(2, requires_grad=True).set_(t.ones(3))
"""


@pytest.mark.parametrize("source", GOOD.strip().splitlines())
def test_results_are_pytorchs(source):
    assert agree(lambda lib: eval(source, {"t": lib, "np": np}))


@pytest.mark.parametrize("source", BAD.strip().splitlines())
def test_errors_are_pytorchs(source):
    assert not agree(lambda lib: eval(source, {"t": lib, "np": np}))


def test_cuda_classes_say_why_they_cannot_be_made():
    if rl.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(TypeError, match="no CUDA device"):  # as PyTorch's CPU build raises
        rl.cuda.FloatTensor([1])


def test_subclasses_keep_memory_and_history():
    class Tagged(rl.Tensor):
        pass

    leaf = rl.ones(2, requires_grad=True)
    tagged, fresh = leaf.as_subclass(Tagged), rl.Tensor._make_subclass(Tagged, leaf * 2, True)
    assert {type(each) for each in (tagged, fresh, Tagged([1]), Tagged(2))} == {Tagged}
    (tagged * fresh).sum().backward()
    assert (leaf.grad.tolist(), fresh.grad.tolist()) == ([2, 2], [1, 1])
    assert tagged.data_ptr() == leaf.data_ptr()
    with pytest.raises(TypeError):
        leaf.as_subclass(int)


def test_default_tensor_type():
    rl.set_default_tensor_type(rl.DoubleTensor)
    try:
        assert rl.Tensor([1]).dtype is rl.get_default_dtype() is rl.float64
    finally:
        rl.set_default_tensor_type("torch.FloatTensor")
    assert rl.Tensor([1]).dtype is rl.float32


def test_cuda_is_reported_missing():
    assert (rl.cuda.is_available(), rl.cuda.device_count()) == (False, 0)
    with pytest.raises(RuntimeError, match="no CUDA"):
        rl.ones(1).cuda()


def test_storages_share_memory_and_their_copies_do_not():
    tensor = rl.zeros(3)
    storage = tensor.storage()
    copies = [storage.clone(), copy.deepcopy(storage), pickle.loads(pickle.dumps(storage))]
    storage[1] = 5
    assert tensor.tolist() == storage.resize_(9).tolist()[:3] == [0, 5, 0]
    assert [each.tolist() for each in copies] == [[0, 0, 0]] * 3
    with pytest.raises(NotImplementedError):
        storage.resize_(0)


@pytest.mark.parametrize("shared", [False, True])
def test_a_mapped_file_is_read_as_safetensors_does(tmp_path, shared):
    path = tmp_path / "weights"
    np.arange(4, dtype=np.float32).tofile(path)
    part = rl.UntypedStorage.from_file(str(path), shared, 16)[4:12]
    tensor = rl.asarray(part, dtype=rl.uint8).view(rl.float32)
    assert tensor.tolist() == [1, 2]
    tensor.zero_()
    assert np.fromfile(path, np.float32).tolist() == ([0, 0, 0, 3] if shared else [0, 1, 2, 3])
    with pytest.raises(RuntimeError):
        rl.UntypedStorage.from_file(str(path), False, 17)
