"""Ties, special values, accuracy and long inputs, in reductions, scans and sorting."""

import pickle
from math import inf, nan

import numpy as np
import pytest
from support import agree

import rushlight

SPECIAL = [[1.0, nan, 3.0, nan], [2.0, -inf, 2.0, inf], [-inf] * 4, [0.0, -0.0, 1e4, -1e4]]


def seeded():
    return np.random.default_rng(0)


def test_named_results_print_pickle_and_match():
    result = rushlight.tensor([[1, 5], [7, 2]]).max(1)
    assert (
        repr(result) == "torch.return_types.max(\nvalues=tensor([5, 7]),\nindices=tensor([1, 0]))"
    )
    again = pickle.loads(pickle.dumps(result))
    assert type(again) is rushlight.return_types.max
    assert (again.values.tolist(), again.indices.tolist()) == ([5, 7], [1, 0])


@pytest.mark.parametrize(
    "name",
    "max min amax argmax argmin cummax cummin cumsum softmax log_softmax logsumexp "
    "logcumsumexp median var nansum".split(),
)
@pytest.mark.parametrize("dim", [0, 1])
def test_special_values(name, dim):
    assert agree(lambda torch: getattr(torch.tensor(SPECIAL), name)(dim))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.max(),
        lambda x: x.max(1).values,
        lambda x: x.amin(1),
        lambda x: x.median(),
        lambda x: x.cummax(1).values,
        lambda x: x.norm(inf, 1),
        lambda x: x.norm(2, 1),
        lambda x: x.norm(0.5, 1),
        lambda x: x.std(1),
    ],
)
def test_gradients_at_ties_and_zeros(call):
    def program(torch):
        x = torch.tensor([[2.0, 2.0, -2.0], [0.0, 0.0, 0.0]], requires_grad=True)
        result = call(x)
        result.sum().backward()
        return x.grad, result.grad_fn.name()

    assert agree(program)


def test_float32_norm_and_variance_keep_their_digits():
    assert rushlight.tensor([3e20, 4e20]).norm().item() == pytest.approx(5e20)
    assert rushlight.tensor([3e-30, 4e-30]).norm().item() == pytest.approx(5e-30, rel=1e-6, abs=0)
    for dtype, offset in (("float32", 1e6), ("float64", 1e11)):
        values = (seeded().random(100_000) + offset).astype(dtype)
        exact = (values - offset).astype(float).var(ddof=1)
        assert rushlight.from_numpy(values).var().item() == pytest.approx(exact, rel=1e-6)


def test_running_sums_neither_drift_nor_step_back():
    assert rushlight.full((1_000_000,), 0.1).cumsum(0)[-1].item() == 100_000
    values = seeded().random(1000) ** 60
    assert np.array_equal(rushlight.from_numpy(values).cumsum(0).numpy(), values.cumsum())


def test_uint64_extremes_and_order():
    values = rushlight.from_numpy(np.array([5, 2**64 - 1, 2**63, 0], np.uint64))
    assert (values.argmax().item(), values.argmin().item()) == (1, 3)
    assert values.argsort().tolist() == [3, 0, 2, 1]


def hard_to_sort(kind, dtype, length):
    rng = seeded()
    if kind == "special":
        pool = [nan, -nan, inf, -inf, 0.0, -0.0, 1.5, -1.5]
        if "float" not in dtype:
            pool = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2]
        return rng.choice(np.array(pool, dtype), (3, length))
    spread = length // 4 + 1 if kind == "close" else 1  # how many clusters of neighbouring values
    bits = rng.integers(0, 2**30, spread)[rng.integers(0, spread, (3, length))] << 32
    bits += rng.integers(0, 9, (3, length))
    bits[:, 0] = -(2**62)
    return bits.view(dtype) if np.dtype(dtype).itemsize == 8 else (bits % 1001).astype(dtype)


@pytest.mark.parametrize("kind", ["special", "close", "crowded"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int64"])
@pytest.mark.parametrize("length", [13, 64, 701])
def test_every_path_of_ranking_is_a_stable_sort(kind, dtype, length):
    values = hard_to_sort(kind, dtype, length)

    def whole(torch, descending):
        return torch.from_numpy(values).sort(descending=descending, stable=True).indices

    for descending in (False, True):
        assert agree(lambda torch, descending=descending: whole(torch, descending))
        for k in (1, length // 20, length // 3):
            top = rushlight.from_numpy(values).topk(k, largest=descending).indices
            assert top.equal(whole(rushlight, descending)[:, :k])
    middle = rushlight.from_numpy(values).kthvalue(length // 2 + 1).indices
    assert middle.equal(whole(rushlight, False)[:, length // 2])


@pytest.mark.parametrize(
    "call",
    [
        lambda torch, x: x.aminmax(),
        lambda torch, x: (x.max(0), x.min(1), x.argmax()),
        lambda torch, x: (x.logsumexp((0, 1)), x.var(0), x.norm(3, 1)),
        lambda torch, x: (x.softmax(0), x.log_softmax(1), x.cumsum(0)),
        lambda torch, x: x.histc(17),
        lambda torch, x: (x * 9).abs().long().view(-1).bincount(x.view(-1).double()),
        lambda torch, x: torch.bucketize(x, x[0].sort().values),
        lambda torch, x: torch.isin(x.round(decimals=2), x[0].round(decimals=2)),
        lambda torch, x: (x * 99).round().unique(return_inverse=True, return_counts=True),
        lambda torch, x: (x * 30).to(torch.int8).unique(return_inverse=True, return_counts=True),
        lambda torch, x: (
            (x > 0).unique(),
            (x * 9).long().add(99).unique(),
            (x * 1e6).int().unique(),
        ),
        lambda torch, x: (x.round().max(1), x.long().argmin(1), (x > 1).max(1), x.half().min(1)),
    ],
)
def test_inputs_long_enough_to_be_split(call):
    values = seeded().standard_normal((301, 403), np.float32)
    assert agree(lambda torch: call(torch, torch.from_numpy(values)))


def test_renorm_leaves_a_slice_with_a_nan_unscaled():
    assert agree(lambda torch: torch.tensor([[1, float("nan")], [3, 4]]).renorm(2, 0, 1))


@pytest.mark.parametrize("name", ["sum", "nansum", "mean", "prod", "cumsum", "cumprod"])
def test_out_sets_the_dtype_of_accumulation(name):
    def program(torch):
        values = torch.tensor([6e4, 5e4]).half()
        return getattr(torch, name)(values, 0, out=torch.empty(0, dtype=torch.float64))

    assert agree(program)


def test_areas_and_slopes_of_small_integers_do_not_wrap():
    heights = rushlight.tensor([200, 100], dtype=rushlight.uint8)
    assert rushlight.trapezoid(heights).item() == 150
    assert rushlight.gradient(heights)[0].tolist() == [-100, -100]


def test_no_degrees_of_freedom_warns():
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert rushlight.ones(1).std().isnan()


def test_none_is_the_default_dim():
    values = rushlight.tensor([[3, 1, 2]])
    assert values.sort(dim=None).values.tolist() == [[1, 2, 3]]
    assert values.topk(1, dim=None).values.tolist() == [[3]]
    assert values.kthvalue(2, dim=None).values.tolist() == [2]


SUMS = [
    ((40_000,), 0),
    ((50, 777), 1),
    ((9, 4000), 1),
    ((777, 70), 0),
    ((300, 9), 0),
    ((5, 900), 0),
]
SUMS += [((200, 5, 4), (0, 2)), ((5, 40, 200), (0, 2)), ((12_000, 3), 0)]


@pytest.mark.parametrize(("shape", "dim"), SUMS)
def test_float32_sums_round_no_worse_than_pytorchs(shape, dim):
    import torch

    for values in (np.full(shape, 0.1, np.float32), seeded().random(shape, np.float32)):
        exact = values.sum(dim, np.float64)
        ours, theirs = (
            abs(library.from_numpy(values).sum(dim).numpy() / exact - 1).max()
            for library in (rushlight, torch)
        )
        assert ours <= max(theirs, 2**-24)


@pytest.mark.parametrize(("shape", "dim"), SUMS)
def test_sums_overflow_only_if_their_result_does(shape, dim):
    rng = seeded()
    values = rng.choice(np.float32([2**127, -(2**127)]), shape)
    exact = values.mean(dim, np.float64).astype(np.float32)
    np.testing.assert_array_equal(rushlight.from_numpy(values).mean(dim).numpy(), exact)
    values = np.ones(shape, np.float32)
    values.flat[rng.integers(values.size, size=3)] = inf, nan, -inf
    for name in ("sum", "amax", "amin"):
        assert agree(lambda torch, name=name: getattr(torch.from_numpy(values), name)(dim))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16"])
def test_sums_of_small_integers_do_not_wrap(dtype):
    for value in (True,) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max):
        values = np.full((300, 700), value, dtype)
        for dim in (None, 0, 1):
            assert np.array_equal(rushlight.from_numpy(values).sum(dim).numpy(), values.sum(dim))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_equal_finds_a_difference_anywhere(dtype):
    values = rushlight.from_numpy(seeded().random((3, 200_000)).astype(dtype))[:, 1:]
    assert values.equal(values.clone())
    for place in ((0, 0), (0, 5000), (1, 7), (2, -1)):
        other = values.clone()
        other[place] += 1j if dtype == "complex64" else 1
        assert not values.equal(other) and not other.t().equal(values.t())


def with_ties_and_nan(shape, dtype):
    rng = seeded()
    values = (rng.standard_normal(shape) * 9).round()
    if "float" in dtype:
        values[rng.random(shape) < 0.3 / shape[-1]] = nan
        values[0, ::2] = nan
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "int64", "int8"])
@pytest.mark.parametrize("shape", [(37, 3), (21, 11), (19, 83), (2, 2500)])
def test_selection_agrees_with_a_stable_sort(shape, dtype):
    values = with_ties_and_nan(shape, dtype)
    for array, dim in ((values, 1), (values.T.copy(), 0)):
        tensor, order = rushlight.from_numpy(array), array.argsort(dim, kind="stable")
        assert np.array_equal(tensor.argsort(dim).numpy(), order)
        for k in {min(each, shape[1]) for each in (1, 2, 9, 40, 250)}:
            assert np.array_equal(tensor.topk(k, dim, False)[1].numpy(), order.take(range(k), dim))
            assert np.array_equal(tensor.kthvalue(k, dim)[1].numpy(), order.take(k - 1, dim))

        def middles(torch, array=array, dim=dim):
            x = torch.from_numpy(array)
            return tuple(x.median(dim)), x.nanmedian(dim)[0], x.nanmedian()

        assert agree(middles)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("int64", -(2**63), 99 - 2**63), ("int32", -500, 500), ("int32", 0, 2**31), ("uint8", 0, 256)],
)
def test_long_rows_of_integers_sort_whatever_their_range(dtype, low, high):
    values = seeded().integers(low, high, (5000, 2), dtype)
    values[:100] = low

    def program(torch):
        x = torch.from_numpy(values)
        return tuple(x.sort(dim=0, stable=True)), tuple(x[:, 0].sort(descending=True, stable=True))

    assert agree(program)


@pytest.mark.parametrize("dim", [0, 1])
def test_complex_products_and_sums_of_many_rows(dim):
    values = np.exp(1j * seeded().random((67, 45))).astype(np.complex64)

    def program(torch):
        z = torch.from_numpy(values)
        return z.cumprod(dim), z.prod(dim), z.cumsum(dim), z.sum(dim)

    assert agree(program, slack=4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_sort_keeps_the_signs_of_zeros(dtype):
    values = seeded().choice(np.array([0.0, -0.0, 1, -1], dtype), 40_001)
    ordered = rushlight.from_numpy(values).sort().values.numpy()
    assert ordered.tobytes() == np.sort(values, kind="stable").tobytes()


def test_slices_that_differ_only_late():
    values = np.zeros((90, 50), np.int64)
    values[:, [0, 11, 49]] = seeded().integers(0, 3, (90, 3))
    assert agree(lambda torch: torch.from_numpy(values).unique(dim=0, return_inverse=True))


def test_selection_ends_where_its_samples_mislead(monkeypatch):
    from rushlight.engine.cpu.sort import topk as selecting

    monkeypatch.setattr(selecting, "_SAMPLED_ROUNDS", 0)
    values = seeded().integers(0, 2**32, 999, np.uint32)  # a dtype that no other test has compiled
    assert rushlight.from_numpy(values).median().item() == np.sort(values)[499]


@pytest.mark.parametrize("how", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_one_quantile_of_long_rows(how):
    def program(torch):
        x = torch.from_numpy(with_ties_and_nan((5, 101), "float32"))
        return [x.quantile(q, dim, interpolation=how) for q in (0, 0.125, 0.3, 1) for dim in (0, 1)]

    assert agree(program)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("shape", [(1031, 2), (701, 3), (523, 4), (37, 61)])
def test_scans_of_many_rows(shape, dtype):
    def program(torch):
        x = torch.from_numpy(with_ties_and_nan(shape, dtype))
        return x.cumsum(1), x.cumsum(0), tuple(x.cummax(1)), tuple(x.cummin(0)), (x > 0).cumsum(1)

    assert agree(program)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool"])
@pytest.mark.parametrize("length", [1, 9, 300, 5000])
@pytest.mark.parametrize("name", ["unique", "unique_consecutive"])
def test_runs_of_any_length(name, length, dtype):
    values = (seeded().integers(-2, 3, length).cumsum() // 3).astype(dtype)

    def program(torch):
        distinct = getattr(torch.from_numpy(values), name)
        return distinct(), distinct(return_counts=True), distinct(return_inverse=True, dim=0)

    assert agree(program)


@pytest.mark.parametrize("first", [2, inf])
@pytest.mark.parametrize("row", [[2, 4, 3], [inf, 0, 2], [nan, 2, 3], [2.0**-600, 2.0**-600, 2]])
def test_gradient_of_products_beside_a_row_with_a_zero(row, first):
    def program(torch):
        x = torch.tensor([[0, first, 3], row], dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(x.prod(1).sum(), x)[0].log2()

    assert agree(program)


@pytest.mark.parametrize("shape", [(70, 3, 3), (2, 67, 10, 6), (65, 16, 2), (100, 1100)])
def test_many_small_sheets_and_few_long_rows(shape):
    def program(torch):
        x = torch.from_numpy(np.random.default_rng(0).integers(0, 9, shape)).float()
        return x.sum(-2), x.max(-2), x.argmin(-2), x.var(-2), x.transpose(0, -1).amax(-2)

    assert agree(program, strides=False)


@pytest.mark.parametrize("shape", [(1100, 2), (7, 90, 2, 2), (300, 5, 1, 3), (4100, 33)])
def test_softmax_down_a_few_long_columns(shape):
    def program(torch):
        values = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
        x, grad = torch.from_numpy(values)
        x, dim = x.clone().requires_grad_(), shape.index(max(shape))
        results = x.softmax(dim), x.log_softmax(dim)
        return results, torch.autograd.grad(results, x, (grad, grad))

    assert agree(program)


def few_values(library, shape, dtype):
    """With many ties, and among floats, both zeros and NaN."""
    values = np.random.default_rng(len(shape)).choice([0, -0.0, 1, 2, 3, 7, np.nan], shape)
    values = values if "float" in dtype else np.nan_to_num(values)
    return library.from_numpy(values).to(getattr(library, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int64", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (40, 9), (20, 17), (5, 300), (2, 65535)])
def test_mode_is_the_last_of_the_smallest_commonest(shape, dtype):
    spread = np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) - 9
    for x in few_values(rushlight, shape, dtype), rushlight.from_numpy(spread):
        wanted = []
        for row in x.double().numpy():
            values, counts = np.unique(row, return_counts=True, equal_nan=False)
            places = np.flatnonzero(row == values[counts.argmax()])
            wanted.append(places[-1] if places.size else 0)
        for found in x.mode(1), x.t().contiguous().mode(0):
            assert found.indices.tolist() == wanted
            np.testing.assert_array_equal(
                found.values.double(), x.double()[range(len(x)), found.indices]
            )


@pytest.mark.parametrize("name", ["unique", "unique_consecutive"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 1), (50, 2), (300, 2), (33, 16), (9, 3, 17)])
def test_distinct_slices(shape, dtype, name):
    def program(library):
        x = few_values(library, shape, dtype).nan_to_num()
        x = library.cat([x, x[-1:], x[:3], x[:3].flip(-1)])
        x[2:, ..., :-1] = x[0, ..., :-1]
        options = {"return_inverse": True, "return_counts": True}
        return [getattr(x, name)(dim=dim, **options) for dim in (0, -1)]

    assert agree(program, strides=False)


def test_slices_with_a_nan_are_all_distinct_and_come_last():
    x = rushlight.tensor([[np.nan, 1], [2, 0], [np.nan, 1], [2, -0.0]])
    values, inverse, counts = x.unique(dim=0, return_inverse=True, return_counts=True)
    np.testing.assert_array_equal(values, [[2, 0], [np.nan, 1], [np.nan, 1]])
    assert inverse.tolist() == [1, 0, 2, 0] and counts.tolist() == [2, 1, 1]


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
@pytest.mark.parametrize(
    "view",
    [
        "x.permute(2, 0, 1)",
        "x[::2, 1:, :-1]",
        "x[..., ::2]",
        "x[..., 1::3].transpose(0, 1)",
        "x[:1, :1, ::4].expand(3, 2, -1)",
        "x.view(-1)[5::3]",
    ],
)
def test_extremes_along_rows_of_any_strides(view, dtype):
    def program(library):
        x = few_values(library, (6, 5, 70), dtype)
        x[::2] = x[::2].nan_to_num()
        x = eval(view)
        found = [call(dim) for dim in range(x.ndim) for call in (x.max, x.min)]
        return found if dtype == "bool" else [*found, x.argmax(), x.argmin()]

    assert agree(program, strides=False)


@pytest.mark.parametrize("shape", [(40,), (3, 21)])
def test_running_log_sums_in_double_precision(shape):
    def program(library):
        values = np.random.default_rng(0).standard_normal(shape) * 30
        values[..., :2], values[..., -2] = -np.inf, np.inf
        return library.from_numpy(values).logcumsumexp(-1)

    assert agree(program)
