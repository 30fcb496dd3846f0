"""Datasets, samplers, collation and loading in one process."""

import collections
import dataclasses
import functools
import types

import numpy as np
import pytest
from support import agree

import rushlight
from rushlight.utils import data

Pair = collections.namedtuple("Pair", "left right")


def table(t, count=11):
    features = t.arange(count * 6.0).view(2, 3, count).permute(2, 1, 0)
    return t.utils.data.TensorDataset(features, t.arange(count))


def stream(t):
    class Stream(t.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(7))

        def __len__(self):
            return 7

    return Stream()


ORDERS = [
    "batch_size=4",
    "batch_size=None, shuffle=True",
    "batch_size=4, shuffle=True",
    "batch_size=4, shuffle=True, generator=g",
    "batch_size=11, shuffle=True, generator=g",
    "batch_size=4, shuffle=True, generator=g, drop_last=True",
    "batch_size=4, sampler=D.RandomSampler(ds, num_samples=30)",
    "batch_size=4, sampler=D.RandomSampler(ds, num_samples=22, generator=g)",
    "batch_size=9, sampler=D.RandomSampler(ds, True, 70)",
    "batch_size=16, sampler=D.RandomSampler(ds, True, 70, g)",
    "batch_size=2, sampler=D.SubsetRandomSampler([7, -1, 3, 4, 0])",
    "batch_size=2, sampler=D.SubsetRandomSampler(np.arange(5), g)",
    "batch_size=4, sampler=D.WeightedRandomSampler(range(1, 12), 9)",
    "batch_size=4, sampler=D.WeightedRandomSampler(range(1, 12), 9, False, g)",
    "batch_size=3, sampler=D.DistributedSampler(ds, 3, 2, seed=4)",
    "batch_size=3, sampler=D.DistributedSampler(ds, 3, 1, False, drop_last=True)",
    "batch_size=3, sampler=D.DistributedSampler(ds, 30, 29)",
    "batch_size=2, sampler=[3, -2, np.int64(1)]",
    "batch_sampler=[[1, 2], [0]]",
    "batch_size=None, sampler=D.BatchSampler(D.RandomSampler(ds), 4, False)",
]


@pytest.mark.parametrize("options", ORDERS)
@pytest.mark.parametrize(
    "dataset", ["table(t)", "D.Subset(table(t, 30), range(2, 24, 2))", "np.arange(11)"]
)
def test_batches_and_generators_move_in_step(dataset, options):
    def program(t):
        t.manual_seed(1)
        names = {"t": t, "D": t.utils.data, "np": np, "table": table}
        names["g"] = t.Generator().manual_seed(2)
        names["ds"] = eval(dataset, names)
        loader = eval(f"D.DataLoader(ds, {options})", names)

        def draws():
            return t.rand(1).item(), t.rand(1, generator=names["g"]).item()

        return len(loader), [[(batch, draws()) for batch in loader] for _ in range(2)], draws()

    assert agree(program)


ACCEPTED = """
collate([1, 2.5]), collate([2.5, 1]), collate([True, False]), collate([np.float32(1), 2.5])
collate([np.uint8(1)] * 2), collate([np.float64(1)]), collate([np.bool_(True)]), collate([b"a"])
collate([np.array(1), np.array(2.0)]), collate([np.ones((2, 3)).T] * 2), collate([np.array(3)])
collate([np.arange(4096.0).reshape(64, 64).T] * 2)
collate([(1, "a"), (2, "b")]), collate([range(2)] * 2), collate([Pair(1, 2.0)] * 2).right
type(collate([collections.OrderedDict(a=1)] * 2)), type(collate([collections.deque([1])] * 2))
dict(collate([types.MappingProxyType({"a": 1})] * 2))
D.default_convert((np.ones(1), np.float32(1), 1, "a", {"a": (1,)}, range(2)))
list(L(stream(t), 3)), list(L(stream(t), 3, drop_last=True)), list(L(stream(t), None))
len(L(stream(t), 3)), len(L(stream(t), None)), list(stream(t) + stream(t))
list(L(t.arange(5.0), 2)), list(L(D.TensorDataset(t.ones(3, requires_grad=True)), 2))
list(L(D.StackDataset(a=table(t), b=range(11)), 6))
list(L(D.Subset(D.Subset(table(t), t.tensor([4, 2, 9])), [-1, 0]), 2))
[part.indices for part in D.random_split(range(11), [0.3, 0.3, 0.4], t.Generator())]
D.ConcatDataset([[1], [], [2, 3]])[1], D.ConcatDataset([[1], [2, 3]])[-3]
sorted(vars(L([1])).keys() - {"_IterableDataset_len_called"})
""".strip().splitlines()
REFUSED = """
collate([np.array(["a"])])
collate([np.ones(2), np.ones(3)])
collate([t.ones(2), t.ones(3)])
collate([t.ones(2), None])
collate([[1, 2], [3]])
collate([object()])
collate([])
list(L(table(t), 2, sampler=[0, 11]))
list(L(table(t), batch_sampler=[[]]))
D.random_split([1, 2], [1, 2])
D.random_split([1, 2], [1.5, -0.5])
D.ConcatDataset([[1]])[-2]
D.ConcatDataset([[1]])[1]
D.ConcatDataset([stream(t)])
D.TensorDataset(t.ones(1), t.ones(2))
D.StackDataset([1], [1, 2])
D.DistributedSampler([1])
D.DistributedSampler([1], 2, 2)
L([], shuffle=True)
L([1], 0)
L([1], None, drop_last=True)
L([1], 2, batch_sampler=[[0]])
L([1], shuffle=True, sampler=[0])
L([1], prefetch_factor=2)
L([1], persistent_workers=True)
L([1], num_workers=1, multiprocessing_context="thread")
L(stream(t), shuffle=True)
list(L([1], timeout=1))
setattr(L([1]), "batch_size", 2)
""".strip().splitlines()


@pytest.mark.parametrize("expression", ACCEPTED + REFUSED)
def test_agrees(expression):
    def program(t):
        module = t.utils.data
        names = {"D": module, "L": module.DataLoader, "collate": module.default_collate}
        return eval(expression, globals() | names | {"t": t, "types": types})

    assert agree(program) == (expression in ACCEPTED)


def test_tensors_are_read_a_batch_at_a_time(monkeypatch):
    loader = data.DataLoader(data.Subset(table(rushlight), [5, 1, 2]), 2, shuffle=True)
    monkeypatch.setattr(rushlight.Tensor, "tolist", None)
    monkeypatch.setattr("rushlight.utils.data._utils.fetch.samples_at", None)
    assert sum(labels.sum().item() for _, labels in loader) == 8


CHANGES = [
    "part.indices = part.indices[::-1] if type(part.indices) is list else [4] * 12",
    "part.indices[7] = 0",
    "part.dataset = D.TensorDataset(-t.arange(20), t.arange(20))",
    "part.dataset = [(1, 2)] * 20",
    "part.__getitems__ = lambda indices: [(index, -index) for index in indices]",
    "inner.indices[:] = range(19, -1, -1)",
    "whole.tensors = whole.tensors[::-1]",
    "whole.tensors[0].requires_grad_()",
    "loader.batch_sampler.batch_size = 2",
    "loader.batch_sampler.drop_last = not loader.drop_last",
    "loader.batch_sampler.sampler = range(4)",
    "order[3:] = [1] * 9",
    "loader.sampler.indices = [2] * 12",
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["list", "np.array", "t.tensor"])
def test_a_change_shows_in_the_next_batch(change, kind):
    def program(t, shuffles, taken):
        module, order = t.utils.data, list(range(12))
        whole = table(t, 20)
        inner = module.Subset(whole, list(range(20)))
        part = module.Subset(inner, eval(kind, {"np": np, "t": t})(range(3, 15)))
        sampler = module.SubsetRandomSampler(order) if shuffles else None
        t.manual_seed(0)
        loader = module.DataLoader(part, 5, sampler=sampler, drop_last=shuffles)
        batches = iter(loader)
        early = [next(batches) for _ in range(taken)]
        exec(change, {"D": module, **locals()})
        return early, list(batches), list(loader)

    for shuffles, taken in [(False, 0), (False, 1), (True, 0), (True, 1)]:
        assert agree(functools.partial(program, shuffles=shuffles, taken=taken))


def test_overridden_reading_is_never_skipped():
    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    class Shifted(data.Subset):
        def __getitem__(self, index):
            return super().__getitem__(index) + 1

    class Backwards(data.SequentialSampler):
        def __iter__(self):
            return reversed(range(len(self)))

    values = rushlight.arange(3)
    (batch,) = data.DataLoader(Shifted(Doubled(values), [2, 1]), 2)
    assert batch.tolist() == [5, 3]
    (batch,) = data.DataLoader(values, 3, sampler=Backwards(values))
    assert batch.tolist() == [2, 1, 0]


def test_dataclasses_and_missing_fields_are_collated():
    sample = dataclasses.make_dataclass("Sample", ["label", "mask"], frozen=True)
    batch = data.default_collate([sample(1, None), sample(2, None)])
    assert (batch.label.tolist(), batch.mask) == ([1, 2], [None, None])


def test_pinning_without_an_accelerator_warns():
    with pytest.warns(UserWarning, match="pin_memory"):
        assert len(list(data.DataLoader([1, 2], pin_memory=True))) == 2
