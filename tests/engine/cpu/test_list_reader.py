"""The native reader depends on object layouts, so this file runs without PyTorch on any Python."""

import collections
import gc
import pickle
import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import rushlight as rl
from rushlight.engine.backend.arrays import list_reader
from rushlight.engine.cpu.lookup import layout
from rushlight.engine.ops.creation.sequences import read_sequence

EDGES = [0, 1, -1, 255, 2**30 - 1, 2**30, -(2**30), 1 - 2**30, 2**60, 2**63 - 1, -(2**63)]
GRID = np.arange(24).reshape(2, 3, 4)
USUAL = {
    "ints": EDGES,
    "floats": (0.1, -0.0, 1e300, float("inf")),
    "bools": [[True, False], (False, False)],
    "number": 7,
    "empty": [],
    "empty rows": [[[], ()]] * 3,
    "named": [collections.namedtuple("Pair", "a b")(1, 2), rl.Size([3, 4])],
    "strided": [GRID[0, 0], GRID[0, 1, ::-1], GRID.reshape(4, 6)[:, 2]],
    "deep": GRID.tolist(),
    "widening": [[True, 2], [3, 4.5]],
    "scalars": [np.float16(1.5), np.int8(-3)],
    "arrays": list(GRID.astype(np.uint8)),
    "rows of arrays": [list(plane) for plane in GRID.astype(np.float32)],
    "unpickled": [pickle.loads(pickle.dumps(np.ones(9, np.float32))), np.zeros(9)],
    "tensors": [rl.from_numpy(GRID)[1], rl.from_numpy(GRID)[0]],
    "one-element tensors": [rl.from_numpy(np.ones((1, 1))), 2.5],
    "long": list(range(150_000)),
    "long rows": [list(range(70_000))] * 2,
    "many rows": [[at, -at] for at in range(40_000)],
}


def described(tensor):
    return tensor.dtype, tensor.shape, tensor.tolist()


def test_small_integers_are_read_without_a_call():
    assert layout().int_form == ("signed" if sys.version_info < (3, 12) else "tagged")


@pytest.mark.parametrize("name", USUAL)
def test_usual_data_is_read_natively_and_as_the_general_reader_does(name):
    assert described(list_reader(None)(USUAL[name])) == described(read_sequence(USUAL[name], None))


@pytest.mark.parametrize("dtype", [rl.bool, rl.uint8, rl.float16, rl.bfloat16])
def test_both_readers_convert_alike(dtype):
    for data in ([0, 3, 255], [0.0, 0.7, 200.9], [np.linspace(0, 99, 11)]):
        assert described(list_reader(dtype)(data)) == described(read_sequence(data, dtype))


def test_integers_keep_every_bit():
    assert rl.tensor(EDGES).tolist() == EDGES
    assert rl.tensor([2**64 - 1, 0], dtype=rl.uint64).tolist() == [2**64 - 1, 0]


@pytest.mark.parametrize(
    "data",
    [
        [GRID[0].T, GRID[1].T],
        [GRID[0, 0], GRID[0, 1].astype(">i8")],
        [GRID[0, 0], [4, 5, 6, 7]],
        [(1, 2), range(2)],
        [rl.from_numpy(GRID[0]).t()],
        [1j, 2],
    ],
)
def test_unusual_data_is_handed_over(data):
    assert list_reader(None)(data) is None
    assert rl.tensor(data).tolist() == np.array(data).tolist()


def test_a_tuple_with_its_own_iteration_is_asked_for_it():
    class Backward(tuple):
        def __iter__(self):
            return reversed(self)

    assert rl.tensor([Backward((1, 2))]).tolist() == [[2, 1]]


def nested(depth):
    return 1 if depth == 0 else [nested(depth - 1)]


def test_nesting_stops_at_64_levels():
    assert rl.tensor(nested(64)).ndim == 64
    loop = []
    loop.append(loop)
    for data in (nested(65), loop, [np.ones([1] * 64)]):
        with pytest.raises(ValueError, match="64 levels"):
            rl.tensor(data)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ([[1, 2], [3]], ValueError),
        ([[], [1]], ValueError),
        ([np.ones((2, 3)), np.ones((3, 2))], ValueError),
        ([np.ones(2), np.ones((2, 1))], ValueError),
        ([np.ones(2), 1.0], TypeError),
        ([1.0, np.ones(2)], TypeError),
        ([1, [2]], TypeError),
        ([np.ones(1), np.dtype(float)], TypeError),
        ([np.dtype(float)], TypeError),
        ([1, 2**63], ValueError),
        ([[0] * 10**6] * 10**7, RuntimeError),
        (range(10**14), RuntimeError),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_data_raises(data, error):
    with pytest.raises(error):
        rl.tensor(data)


def test_more_shapes_than_are_remembered():
    for length in range(1, 1200):
        assert rl.tensor([length] * length).shape == (length,)


def test_nothing_leaks():
    array, number = np.ones(3), 10**12
    samples = [[array, array], [number, 0.5], [number, 1j], [array, [1, 2, 3]]]

    def convert_all():
        for _ in range(500):
            rl.from_numpy(array)
            for data in samples:
                rl.tensor(data)
        gc.collect()
        return sys.getrefcount(array), sys.getrefcount(number), sys.getrefcount(type(array.dtype))

    counts = convert_all()
    tracemalloc.start()
    assert convert_all() == counts
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 10_000


def test_a_list_that_changes_itself_during_conversion():
    class Vandal:
        def __float__(self):
            data.clear()
            return 2.0

    data = [1.0, Vandal(), 3.0]
    assert rl.tensor(data, dtype=rl.float32).tolist() == [1, 2, 3]


def test_a_list_that_another_thread_changes():
    data, done = [[1.0] * 600 for _ in range(500)], threading.Event()

    def churn():
        while not done.is_set():
            data.append([1.0] * 600)
            del data[0]

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for _ in range(10):
            try:
                assert (rl.tensor(data).numpy() == 1).all()
            except ValueError as error:
                assert "ragged" in str(error)
    finally:
        done.set()
        thread.join()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("interrupts", [True, False])
def test_signal_handlers_run_during_a_long_conversion(interrupts):
    row, read = [True] * 100_000, list_reader(None)
    data = [row] * 1000
    read(data)

    def handler(number, frame):
        if interrupts:
            raise KeyboardInterrupt
        row.clear()

    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
        if interrupts:
            with pytest.raises(KeyboardInterrupt):
                read(data)
        else:
            assert read(data) is None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("array", [GRID, GRID.T, GRID[::-1, 1:, ::2], GRID[:0], GRID[0, 0, 1, ...]])
def test_from_numpy_sees_each_layout(array):
    back = rl.from_numpy(array).numpy()
    assert (back.shape, back.tolist()) == (array.shape, array.tolist())
    assert not array.size or (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)
