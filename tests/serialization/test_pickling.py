"""Tensors under `copy` and `pickle`."""

import copy
import pickle
from importlib import import_module
from pathlib import Path

import pytest
from support import EVERY, agree

import rushlight
from rushlight._utils import rebuild_tensor


def pickled(value):
    return pickle.loads(pickle.dumps(value))


class Labelled(rushlight.Tensor):
    __slots__ = ("label",)


each_way = pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])


@each_way
def test_layouts_and_dtypes_survive(duplicate):
    def program(torch):
        grid = torch.arange(6).view(2, 3)
        typed = [grid.to(getattr(torch, name)).t() for name in EVERY.split()]
        tensors = [*typed, grid[1], grid[1, 1], grid[:0], grid[0].expand(4, 3)]
        return [*map(duplicate, tensors), repr(duplicate(grid.to("meta")))]

    assert agree(program)
    backwards = duplicate(rushlight.arange(6)[4:0:-1])
    assert (backwards.tolist(), backwards.stride()) == ([4, 3, 2, 1], (-1,))


@each_way
def test_what_is_shared_and_which_gradients_come_along(duplicate):
    def program(torch):
        found = []
        for tensor in (torch.ones(2, requires_grad=True), torch.nn.Parameter(torch.ones(2))):
            tensor.grad = torch.ones(2)
            twin = duplicate(tensor)
            tensor.data.add_(1)
            tensor.grad.zero_()
            found.append((type(twin).__name__, twin, twin.grad, twin.is_leaf))
        return found

    assert agree(program)


@each_way
def test_a_subclass_keeps_its_attributes(duplicate):
    tensor = rushlight.ones(2).as_subclass(Labelled)
    tensor.label, tensor.notes = "cat", [1]
    twin = duplicate(tensor)
    assert (type(twin), twin.label, twin.notes) == (Labelled, "cat", [1])
    assert (twin.notes is tensor.notes) == (duplicate is copy.copy)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_an_attribute_may_refer_to_its_tensor(duplicate):
    tensor = rushlight.ones(2)
    tensor.itself = tensor
    twin = duplicate(tensor)
    assert twin.itself is twin is not tensor


def test_deepcopy_keeps_shared_memory_shared():
    def program(torch):
        base = torch.zeros(4)
        whole, part, data = copy.deepcopy([base, base[1:3], base.data])
        part.fill_(1)
        return base, whole, data, part.storage_offset()

    assert agree(program)


def test_deepcopy_refuses_a_computed_tensor():
    assert not agree(lambda torch: copy.deepcopy(torch.ones(2, requires_grad=True) * 2))


def test_a_small_view_makes_a_small_pickle():
    big = rushlight.arange(100_000)
    for view in (big[500:502], big[::50_000], big[:2].expand(1000, 2)):
        assert len(pickle.dumps(view)) < 300
        assert pickled(view).tolist() == view.tolist()


def test_damaged_data_is_refused():
    with pytest.raises(RuntimeError, match="not 16 bytes"):
        rebuild_tensor(None, "float32", (2,), (3,), "cpu", bytes(8), False)


def test_a_pickle_from_the_first_release_opens():
    saved = pickle.loads((Path(__file__).parents[1] / "fixtures" / "tensors.pickle").read_bytes())
    assert (saved["ints"].tolist(), saved["ints"].stride()) == ([[0, 2], [1, 3]], (1, 2))
    assert (saved["half"].tolist(), saved["half"].dtype) == ([2.5, 1.5], rushlight.bfloat16)
    weight = saved["weight"]
    assert (type(weight), weight.requires_grad) == (rushlight.nn.Parameter, True)
    assert (weight.tolist(), weight.note) == ([0.5], "kept")


@pytest.mark.parametrize(
    ("module", "name", "home"),
    [
        ("nn.functional.activations", "gelu", "nn.functional"),  # Transformer layers hold one
        ("nn.functional.classes", "cross_entropy", "nn.functional"),
        ("ops.matmul", "linear", "nn.functional"),
        ("ops.from_data", "as_tensor", ""),
        ("ops.lapack", "LinAlgError", "linalg"),
        ("autograd.nodes", "RemovableHandle", "engine.graph.nodes"),  # lazy modules hold these
    ],
)
def test_pickles_that_name_a_former_module_open(module, name, home):
    expected = getattr(import_module(f"rushlight.{home}".rstrip(".")), name)
    assert pickle.loads(f"crushlight.{module}\n{name}\n.".encode()) is expected


class NeedsItsLabel(rushlight.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        assert args[0].label
        return super().__torch_function__(func, types, args, kwargs)


@each_way
def test_an_override_never_sees_a_half_built_copy(duplicate):
    tensor = rushlight.Tensor._make_subclass(NeedsItsLabel, rushlight.ones(2), True)
    tensor.label = "boxes"
    assert duplicate(tensor).label == "boxes"
