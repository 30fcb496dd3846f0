import pytest
from support import agree

import rushlight


def test_empty_tensors_have_pytorchs_strides():
    def program(lib):
        model = lib.empty(3, 4, dtype=lib.int8).t()
        made = [
            lib.empty(2, 3, 4, 5, memory_format=lib.channels_last),
            lib.empty_like(model),
            lib.empty_like(model[::2]),
            lib.empty_strided((2, 3), (1, 7)),
            model.new_empty(2, 0),
            model.new_empty_strided((2, 3), (0, 1)),
        ]
        return [(each.shape, each.stride(), each.dtype) for each in made]

    assert agree(program)


def test_out_gives_the_dtype_and_keeps_its_memory():
    def program(lib):
        base = lib.zeros(4, 2, dtype=lib.int32)
        lib.arange(4, out=base[:, 0]), lib.ones(4, out=base[:, 1])
        return base, lib.arange(4, out=lib.empty(2, 2))

    assert agree(program)
    assert not agree(lambda lib: lib.ones(2, dtype=lib.int32, out=lib.empty(2)))


def test_defaults_apply_after_a_plan_was_made():
    rushlight.zeros(2), rushlight.rand(2)
    with rushlight.device("meta"):
        assert rushlight.zeros(2).is_meta
        assert rushlight.rand(2**50).is_meta
        assert rushlight.arange(2**50).is_meta
    rushlight.set_default_dtype(rushlight.float64)
    try:
        assert rushlight.zeros(2).dtype is rushlight.rand(2).dtype is rushlight.float64
    finally:
        rushlight.set_default_dtype(rushlight.float32)
    with pytest.raises(TypeError, match="integers"):
        rushlight.zeros(2.0)


def test_older_spellings():
    assert len(rushlight.linspace(0, 1)) == len(rushlight.logspace(0, 1)) == 100
    assert rushlight.eye(2, m=None).tolist() == [[1, 0], [0, 1]]
    assert rushlight.ones_like(rushlight.empty(2), out=rushlight.empty(0)).tolist() == [1, 1]
    with pytest.warns(UserWarning, match="deprecated"):
        assert rushlight.range(1, 2, 0.5).tolist() == [1, 1.5, 2]


def test_a_remembered_call_follows_what_can_change():
    size = rushlight.full((), 2)
    assert len(rushlight.zeros(size)) == len(rushlight.zeros((size,))) == 2
    size += 1
    assert len(rushlight.zeros(size)) == len(rushlight.zeros((size,))) == 3
    assert rushlight.arange(2).dtype is not rushlight.arange(2.0).dtype
    assert [str(rushlight.full((), zero).item()) for zero in (0.0, -0.0)] == ["0.0", "-0.0"]


@pytest.mark.parametrize(
    "call",
    ["zeros(2, 3", "full((2, 3), 2.5", "eye(2, 3", "arange(6", "linspace(0, 1, 6", "rand(2, 3"]
    + ["logspace(0, 1, 6", "randint(9, (2, 3)", "normal(0, 1, (2, 3)"],
)
def test_each_call_writes_its_own_out(call):
    def program(torch):
        torch.manual_seed(0)
        shape = (2, 3) if "2, 3" in call else (6,)
        outs = [torch.empty(shape), torch.empty(shape), torch.empty(0), torch.empty(0)]
        outs += [torch.empty(2, *shape, dtype=torch.float64)[1]]
        for out in outs:
            assert eval(f"torch.{call}, out=out)", {"torch": torch, "out": out}) is out
        return outs

    assert agree(program)


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett"])
def test_long_windows(name):
    def program(torch):
        window = getattr(torch, f"{name}_window")
        return [window(5001, periodic, dtype=torch.float64) for periodic in (True, False)]

    assert agree(program)
