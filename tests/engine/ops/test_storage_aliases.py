"""Tensors that share memory keep sharing it when it moves."""

import sys
import weakref

import numpy as np
import pytest
from support import agree

import rushlight


def assigned(t, source):
    other = t.zeros(1)
    other.data = source
    return other


ALIASES = {
    "data": lambda t, x: x.data,
    "data of data": lambda t, x: x.data.data,
    "view of data": lambda t, x: x.data[1:],
    "assigned": assigned,
    "assigned data": lambda t, x: assigned(t, x.data),
    "set_": lambda t, x: t.zeros(1).set_(x.data),
    "storage of data": lambda t, x: t.zeros(1).set_(x.data.untyped_storage()),
}
MOVES = {
    "resize_": lambda t, x: x.resize_(100),
    "large resize_": lambda t, x: x.resize_(1 << 19),
    "out": lambda t, x: t.add(t.ones(100), 1, out=x.resize_(0)),
    "set_": lambda t, x: x.set_(x.untyped_storage(), 0, (100,)),
    "storage": lambda t, x: x.untyped_storage().resize_(400),
    "share_memory_": lambda t, x: x.share_memory_(),
}


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("alias", ALIASES)
def test_aliases_follow_a_move(alias, move, side):
    def program(t):
        x = t.arange(4.0)
        pair, bystander = (x, ALIASES[alias](t, x)), x.data
        MOVES[move](t, pair[side])
        pair[0].fill_(3)
        pair[1][:2].add_(1)
        blocks = [each.untyped_storage() for each in (*pair, bystander)]
        facts = {(each.data_ptr(), each.nbytes(), each.is_shared()) for each in blocks}
        return pair[0][:4], pair[1][:3], t.cat([bystander] * 20), bystander.numpy(), len(facts)

    assert agree(program)


@pytest.mark.parametrize("expose", ["x.numpy()", "np.asarray(x)", "x.data[1:].numpy()"])
def test_memory_that_an_array_shares_does_not_grow(expose):
    def program(t):
        x = t.zeros(4)
        array = eval(expose, {"np": np, "x": x})
        with pytest.raises(RuntimeError):
            x.resize_(100)
        return x.untyped_storage().resizable(), x.data.resize_(2).fill_(1), array

    assert agree(program)


def test_each_data_has_its_own_record_of_writes():
    x = rushlight.ones(2)
    first, second = x.data, x.data
    first.resize_(50).zero_()
    assert (x._version, second._version, second.tolist()) == (0, 0, [0, 0])


def test_data_keeps_memory_alive_and_read_only():
    array = np.ones(2)
    array.flags.writeable = False
    seen, data = weakref.ref(array), rushlight.from_numpy(array).data
    del array
    with pytest.raises(RuntimeError, match="read-only"):
        data.add_(1)
    assert seen() is not None
    del data
    assert seen() is None


def test_a_gradient_never_takes_over_memory_that_data_borrows():
    kept, x = rushlight.ones(3), rushlight.ones(3, requires_grad=True)
    x.register_hook(lambda grad: kept.data)
    for _ in range(2):
        x.sum().backward()
    assert (kept.tolist(), x.grad.tolist()) == ([1, 1, 1], [2, 2, 2])


def test_getsizeof_counts_a_storages_bytes():
    x = rushlight.ones(1000)
    assert 4000 < sys.getsizeof(x.untyped_storage()) == sys.getsizeof(x.storage()) < 4200
