"""An optimised program gives what the recorded one does: the same bits, unless a sum is regrouped."""

import random

import pytest
from simulator.fixtures import gpu  # noqa: F401

import rushlight as torch
from rushlight.engine.capture.fusion import costs
from rushlight.engine.capture.fusion.optimiser import optimised
from rushlight.engine.capture.recording.record import record
from rushlight.engine.capture.replaying import replay
from rushlight.engine.runtime import runner
from rushlight.nn import functional


@pytest.fixture(autouse=True)
def _everything_repays(monkeypatch):
    monkeypatch.setattr(costs, "LEAST_GAIN", -1e9)
    monkeypatch.setattr(costs, "LEAST_SHARE", -1e9)


def compare(function, make_inputs, exact=True):
    """Holds a replay on new inputs against an eager call, inputs included. Returns its launches."""
    inputs = make_inputs(0)
    recording = record(lambda: function(*inputs), inputs)
    program = optimised(recording.program(recording.result))
    launch = replay.bind(recording.program(recording.result), lambda _: program)
    ours, theirs = make_inputs(1), make_inputs(1)
    found, wanted = launch(*ours), function(*theirs)
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    for a, b in zip((*found, *ours), (*wanted, *theirs), strict=True):
        torch.testing.assert_close(a, b, equal_nan=True, check_stride=True, **tolerance)
    kernels = [step.action for step in program.steps if step.action.kind != "view"]
    return [each.routine.path for each in kernels if each.routine.path != "launch.nothing"]


def normal(*shapes, dtype=torch.float32):
    def make(seed):
        generator = torch.Generator().manual_seed(seed)
        return [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]

    return make


def random_view(rng, x):
    dim = rng.randrange(x.ndim) if x.ndim else None
    match rng.randrange(7) if x.ndim else 0:
        case 1:
            return x.transpose(0, -1)
        case 2:
            half = max(x.shape[dim] // 2, 1)
            return x.narrow(dim, rng.randrange(x.shape[dim] - half + 1), half)
        case 3 if x.is_contiguous() and x.numel() % 4 == 0:
            return x.view(rng.choice([(-1,), (4, -1), (-1, 4), (2, -1, 2)]))
        case 4:
            return x.narrow(dim, rng.randrange(x.shape[dim]), 1)
        case 5:
            return x.narrow(dim, 0, 1).expand(x.shape)
    return x


def random_program(seed, dtypes, length):
    """Steps that make new tensors, views, and writes through those, on few shapes."""

    def fits(y, x):
        return y.ndim <= x.ndim and all(
            a in (1, b) for a, b in zip(y.shape[::-1], x.shape[::-1], strict=False)
        )

    def function(*inputs):
        rng, pool = random.Random(seed), list(inputs)
        for _ in range(length):
            x = rng.choice(pool[-2:] if rng.random() < 0.7 else pool)
            y = rng.choice([each for each in pool if fits(each, x)])
            is_writable = x.is_floating_point() and not x._spec.overlaps
            match rng.randrange(14):
                case 0 | 1 | 2:
                    pool.append(random_view(rng, x))
                case 3:
                    pool.append(x * y)
                case 4:
                    pool.append(x + rng.choice([0.5, 2]))
                case 5:
                    pool.append(x.to(rng.choice(dtypes), copy=True))
                case 6:
                    pool.append(torch.where(x > y, x, y))
                case 7 if is_writable:
                    x.add_(y.clone() if rng.random() < 0.3 else y)
                case 8 if is_writable:
                    x.copy_(y)
                case 9 if is_writable:
                    x.mul_(0.75) if rng.random() < 0.7 else x.fill_(3)
                case 10 if x.ndim:
                    pool.append(x.amax(rng.randrange(x.ndim), keepdim=rng.random() < 0.5))
                case 11:
                    pool.append(x.clone())
                case 12 if x.ndim and rng.random() < 0.3:
                    pool.append(torch.cat([x, x])[1 : len(x) + 1])
                case 13:
                    pool.append(torch.zeros_like(x) + y)
        return [pool[-1], *rng.sample(pool, 2)]

    return function


def check_random_program(seed, device="cpu", shape=(8, 8)):
    mixed = [torch.float32, torch.bfloat16, torch.float64, torch.int32, torch.bool]
    dtypes = mixed if seed % 3 == 0 else mixed[:1]

    def make_inputs(seed):
        first, second, row = normal(shape, shape, shape[-1:])(seed)
        first[1, 1], second[2, 0] = float("nan"), float("inf")
        return [first, second, row] if len(dtypes) == 1 else [first.nan_to_num(), row]

    compare(random_program(seed, dtypes, 14), lambda at: [x.to(device) for x in make_inputs(at)])


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed):
    check_random_program(seed)


@pytest.mark.parametrize(("seed", "shape"), [*enumerate([(64, 64), (700, 3), (12, 20, 12)] * 2)])
def test_larger_random_programs(seed, shape):
    check_random_program(seed, shape=shape)


def test_a_chain_is_one_loop_through_a_reshape_and_a_write_in_place():
    def function(x, y, row):
        return [(x * y).view(6, 32).add_(row).tanh().flatten() - 1]

    assert compare(function, normal((12, 16), (12, 16), (32,))) == ["map.elementwise"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_each_inner_value_is_rounded(dtype):
    def function(x, y):
        return [((x * y + 0.1) * 300 * 300 - y).double().exp() > 2, x / y]

    assert len(compare(function, normal((200,), (200,), dtype=dtype))) == 2


def test_a_shifted_read_of_a_write_is_not_fused():
    def function(x):
        x[1:].mul_(2)
        return [x[:-1] + 1]

    assert len(compare(function, normal((100,)))) == 2


def test_a_step_does_not_move_past_a_write_to_what_it_reads():
    def function(x):
        doubled = x * 2
        x[1:].add_(1)
        return [doubled + x]

    assert len(compare(function, normal((20, 20)))) == 3


def test_unused_steps_repeats_and_copies_go():
    def function(x, w):
        (x @ x).sum()
        return [(x.clone() @ w) @ (x @ w)]

    assert compare(function, normal((8, 8), (8, 8))) == ["matmul.product"] * 2


def test_a_copy_stays_if_its_source_is_written_afterwards():
    def function(x):
        before, again = x.clone(), x @ x
        x[0].zero_()
        return [before @ again @ (x @ x)]

    assert compare(function, normal((8, 8))).count("matmul.product") == 4


def test_results_that_are_equal_stay_apart():
    (x,) = normal((8,))(0)
    recording = record(lambda: [x + 1, x + 1, x.clone()], [x])
    found = runner.bind(optimised(recording.program(recording.result)))(x)
    assert len({each.data_ptr() for each in (x, *found)}) == 4


@pytest.mark.parametrize("dims", [None, 0, 1])
def test_a_chain_becomes_a_sums_term(dims):
    def function(x, row):
        return [((x - row).abs() * 2).mean(dims)]

    assert compare(function, normal((50, 70), (70,)), exact=False) == ["reduce.reduce"]


@pytest.mark.parametrize("dims", [None, 0, 1, 2, (0, 2)])
def test_a_sum_over_all_pairs_stores_none_of_them(dims):
    def function(a, b):
        return [(1 + (a[:, None] - b).abs()).sum(dims)]

    assert compare(function, normal((21, 40), (33, 40)), exact=False) == ["reduce.reduce"]


def test_a_long_function_of_a_cached_tensor_keeps_its_own_loop():
    paths = compare(lambda x: [x.sin().amax(1), (x @ x).erf().tanh().sin()], normal((130, 130)))
    assert paths == ["map.elementwise", "reduce.reduce", "matmul.product", "map.elementwise"]


def test_a_transposed_operand_stays_out_of_a_reduction():
    def function(x, y):
        return [(x * y.t()).amax(1)]

    assert compare(function, normal((50, 70), (70, 50))) == ["map.elementwise", "reduce.reduce"]


@pytest.mark.parametrize(("dtype", "depth"), [(torch.float32, 500), (torch.bfloat16, 20)])
@pytest.mark.parametrize("keeps_product", [False, True])
def test_a_products_epilogue(dtype, depth, keeps_product):
    def function(x, weight, bias, scale, start):
        total = start.flip(0)
        product = functional.linear(x, weight, bias)
        total += (product * scale).relu()
        return [product, total] if keeps_product else [total]

    shapes = (3, 67, depth), (101, depth), (101,), (3, 1, 101), (3, 67, 101)
    assert compare(function, normal(*shapes, dtype=dtype)) == ["flip.copy", "epilogue.attached"]


@pytest.mark.parametrize(
    ("layout", "size", "stride"),
    [
        (torch.contiguous_format, 3, 1),
        (torch.contiguous_format, 1, 2),
        (torch.channels_last, 3, 2),
    ],
)
def test_a_convolution_takes_its_batch_norm_residual_and_activation(layout, size, stride):
    def function(x, weight, skip, mean, variance, gain, shift):
        y = functional.conv2d(x, weight, None, stride, size // 2)
        y = functional.batch_norm(y, mean, variance, gain, shift)
        y += skip
        return [y.relu_()]

    def make_inputs(seed):
        shapes = (2, 32, 15 * stride, 17 * stride), (64, 32, size, size), (2, 64, 15, 17)
        images = [each.contiguous(memory_format=layout) for each in normal(*shapes)(seed)]
        return images + [each.abs() for each in normal(*[(64,)] * 4)(seed)]

    assert compare(function, make_inputs) == ["map.elementwise", "epilogue.attached"]


def test_a_group_norm_takes_its_activation():
    def function(x, gain):
        return [functional.silu(functional.group_norm(x, 4, gain))]

    assert compare(function, normal((5, 12, 19, 21), (12,))) == ["epilogue.attached"]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(3, 19, 46, 70), (1, 1, 900, 90), (37, 45, 8, 8)])
def test_a_pool_takes_the_steps_after_it(layout, shape):
    def function(x, gain):
        return [(functional.max_pool2d(x, 2) * gain).relu(), functional.avg_pool2d(x, 3, 1, 1) * x]

    def make_inputs(seed):
        x, gain = normal(shape, ())(seed)
        return [x.contiguous(memory_format=layout), gain]

    assert compare(function, make_inputs) == ["epilogue.attached"] * 2


@pytest.mark.parametrize(("rows", "columns", "flips"), [(1, 16500, False), (8300, 2, True)])
def test_a_thin_products_epilogue(rows, columns, flips):
    def function(x, weight):
        return [(x @ (weight.t() if flips else weight)).relu()]

    shapes = (rows, 32), (columns, 32) if flips else (32, columns)
    assert compare(function, normal(*shapes)) == ["epilogue.attached"]


def test_a_repeated_weight_is_transposed_again_only_after_a_write():
    def function(state, weight, bias):
        for turn in range(9):
            state = functional.linear(state, weight, bias)
            if turn == 3:
                weight[0].zero_()
        return [state]

    assert compare(function, normal((8, 20), (20, 20), (20,))).count("map.copy") == 3


def test_a_running_sum_does_not_keep_its_large_terms_alive():
    def function(x):
        total = x.flip(0)
        for shift in range(1, 5):
            total += x.roll(shift, 0)
        return [total]

    assert compare(function, normal((300, 300))).count("map.elementwise") == 4


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("seed", range(3))
def test_random_programs_on_a_gpu(seed):
    check_random_program(seed, "cuda")
