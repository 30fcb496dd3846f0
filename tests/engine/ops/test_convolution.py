"""Convolution's kernels on many shapes, and its modules."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import agree

import rushlight
from rushlight.core.plans import forget_plans
from rushlight.engine.cpu.conv import cost_model
from rushlight.engine.language import jit


def normal(shape, seed, channels_last=False):
    if not channels_last:
        return np.random.default_rng(seed).standard_normal(shape, np.float32)
    return np.moveaxis(normal((shape[0], *shape[2:], shape[1]), seed), -1, 1)


def products(library, shapes, arguments, last=(False, False)):
    """The output and three gradients. PyTorch computes them in float64, on contiguous tensors."""

    def tensor(array):
        return library.from_numpy(array.astype(float, "C") if library is torch else array)

    arrays = normal(shapes[0], 0, last[0]), normal(shapes[1], 1, last[1]), normal(shapes[1][:1], 2)
    leaves = [tensor(each).requires_grad_() for each in arrays]
    output = getattr(library, f"conv{len(shapes[0]) - 2}d")(*leaves, *arguments)
    gradients = library.autograd.grad(output, leaves, tensor(normal(output.shape, 3, last[0])))
    return [each.detach().numpy() for each in (output, *gradients)]


def check(*case):
    for ours, exact in zip(products(rushlight, *case), products(torch, *case), strict=True):
        assert np.abs(ours - exact).max() <= 1e-5 * max(np.abs(exact).max(), 1), case


@pytest.fixture
def choose(monkeypatch):
    """Has the planner take what a function picks from its candidates, even for small problems."""

    def use(pick):
        monkeypatch.setattr(cost_model, "SMALL", 0)
        monkeypatch.setattr(cost_model, "cheapest", pick)
        forget_plans()

    yield use
    forget_plans()


def random_case(draw):
    dims = draw.choice([1, 2, 2, 2, 3])
    groups, channels, columns = draw.choice(
        [
            (1, draw.choice([1, 3, 9, 40, 70]), draw.choice([1, 5, 16, 33, 64, 70])),
            (draw.choice([2, 3]), draw.choice([1, 4, 17]), draw.choice([2, 16, 20])),
            (draw.choice([3, 16, 37]), 1, 1),
        ]
    )
    choices = [1, 2, 3, 3, 5], [1, 1, 2, 3], [0, 1, 4], [1, 1, 1, 2]
    kernel, stride, padding, dilation = (draw.choices(each, k=dims) for each in choices)
    least = [
        max((k - 1) * d + 1 - 2 * p, 1) for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    sizes = [each + draw.randrange((900, 30, 6)[dims - 1]) for each in least]
    shapes = (draw.choice([1, 3]), groups * channels, *sizes), (groups * columns, channels, *kernel)
    last = draw.random() < 0.4, draw.random() < 0.3
    return shapes, (stride, padding, dilation, groups), last


@pytest.mark.parametrize("seed", range(4))
def test_random_shapes_by_any_method(seed, choose):
    draw = random.Random(seed)
    choose(draw.choice)
    for _ in range(15):
        check(*random_case(draw))


def stand_in_case(draw):
    """A program, with the small images, wide dilations and strides for which there are stand-ins."""
    dims, groups, transposed = (
        draw.choice([1, 2, 2, 3]),
        draw.choice([1, 1, 2]),
        draw.random() < 0.5,
    )
    kernel, sizes = (draw.choices(each, k=dims) for each in ([1, 2, 3, 4], [1, 2, 5, 9]))
    sizes = [1] * dims if draw.random() < 0.2 else sizes
    stride, dilation = (draw.choice([[1] * dims, draw.choices([1, 2, 3], k=dims)]) for _ in "sd")
    padding = [draw.choice([0, gap, gap, 2]) * (sizes != [1] * dims) for gap in dilation]
    if transposed:  # which must leave something
        padding = [pad * (size > 2 * pad) for pad, size in zip(padding, sizes, strict=True)]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if transposed and draw.random() < 0.5:
        options["output_padding"] = [*map(draw.randrange, map(max, stride, dilation))]
    taken, made = draw.choice([1, 3, 10]), draw.choice([1, 4, 18])
    pair = (taken * groups, made) if transposed else (made * groups, taken)
    shapes = (draw.choice([1, 3]), taken * groups, *sizes), (*pair, *kernel), (made * groups,)
    last = draw.random() < 0.3, draw.random() < 0.3, False

    def program(t):
        arrays = [*map(normal, shapes, range(3), last)]
        if t is torch:
            arrays = [each.astype(float, "C") for each in arrays]
        leaves = [t.from_numpy(each).requires_grad_() for each in arrays]
        output = getattr(t, f"conv{'_transpose' * transposed}{dims}d")(*leaves, **options)
        given = t.from_numpy(normal(output.shape, 3)).to(output.dtype)
        return [each.detach().float() for each in (output, *t.autograd.grad(output, leaves, given))]

    return program


def test_stand_ins(choose):
    draw = random.Random(0)
    choose(lambda ways: draw.choice(ways[1:] or ways) if hasattr(ways[0], "stand_in") else ways[0])
    assert sum(agree(stand_in_case(draw), strides=False, slack=10) for _ in range(60)) > 30


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
def test_bfloat16_is_rounded_once(name, choose):
    draw, rng = random.Random(0), np.random.default_rng(0)
    choose(
        lambda ways: (
            ways[-1] if isinstance(ways[-1], cost_model.Cut) and len(ways) == 2 else ways[0]
        )
    )
    for _ in range(12):
        (images, filters), (stride, padding, dilation, groups), last = random_case(draw)
        options = {"stride": stride, "dilation": dilation, "groups": groups}
        if name == "conv":
            options["padding"] = padding
        else:
            filters = (images[1], filters[0] // groups, *filters[2:])
        columns = filters[0] if name == "conv" else filters[1] * groups
        arrays = [
            normal(*each).round() for each in zip((images, filters), (0, 1), last, strict=True)
        ]
        arrays.append(rng.integers(-3, 4, columns).astype("float32"))
        function = f"{name}{len(images) - 2}d"
        exact = getattr(torch, function)(
            *(torch.tensor(each).double() for each in arrays), **options
        )
        ours = getattr(rushlight, function)(
            *(rushlight.from_numpy(each).bfloat16() for each in arrays), **options
        )
        np.testing.assert_allclose(
            ours.float().numpy(), exact.bfloat16().float().numpy(), atol=0.01
        )


@pytest.mark.parametrize(("channels", "stride"), [(8, 1), (21, 2), (32, 1)])
def test_bfloat16_depthwise_layers_with_channels_last(channels, stride):
    def program(t):
        own = t.float64 if t is torch else t.bfloat16
        shapes = (2, channels, 9, 12), (channels, 1, 3, 5), (channels,)
        x, w, b = (t.from_numpy(normal(each, 0).round()).to(own) for each in shapes)
        x = x.contiguous(memory_format=t.channels_last).requires_grad_()
        out = t.conv2d(x, w, b, stride, 1, 1, channels)
        (grad,) = t.autograd.grad(out, x, out.detach().sign())
        return t.cat([each.detach().float().flatten() for each in (out, grad)])

    assert agree(program)


def test_bfloat16_gradients_of_weights_are_rounded_once(choose):
    draw = random.Random(1)
    choose(draw.choice)
    odd = [((1, 6, 7, 7), (20, 6, 1, 1)), (1, 0, 1, 1), (False, False)]
    strided = [((1, 6, 13, 5), (4, 6, 1, 3)), (2, (0, 1), 1, 1), (True, False)]
    for (images, filters), options, last in (odd, strided, *map(random_case, [draw] * 14)):
        shapes = zip((images, filters, filters[:1]), (0, 1, 2), (*last, False), strict=True)
        arrays = [normal(*each).round() for each in shapes]
        arrays[0][(0, 0, *[-1] * (len(images) - 2))] = np.inf
        found = []
        for t, dtype in (torch, torch.float64), (rushlight, rushlight.bfloat16):
            x, w, b = (t.from_numpy(each).to(dtype) for each in arrays)
            out = getattr(t, f"conv{x.ndim - 2}d")(
                x, w.requires_grad_(), b.requires_grad_(), *options
            )
            grad = t.from_numpy(normal(tuple(out.shape), 3).round()).to(dtype)
            grads = t.autograd.grad(out, (w, b), grad)
            found.append([each.bfloat16().float().numpy() for each in grads])
        for exact, ours in zip(*found, strict=True):
            np.testing.assert_array_equal(ours, exact)


LAYERS = {
    "3x3": (((3, 40, 23, 30), (70, 40, 3, 3)), (1, 1)),
    "first": (((8, 3, 30, 35), (6, 3, 5, 5)), (1, 0)),
    "stem": (((4, 3, 75, 90), (64, 3, 7, 7)), (2, 3)),
    "stem, channels last": (((8, 4, 84, 85), (32, 4, 8, 8)), (4, 0), (True, False)),
    "1x1, planar": (((3, 150, 15, 16), (40, 150, 1, 1)), (1, 0)),
    "1x1, strided": (((3, 20, 31, 32), (40, 20, 1, 1)), (2, 0)),
    "1x1": (((3, 300, 14, 14), (64, 300, 1, 1)), (1, 0), (True, True)),
    "depthwise": (((4, 20, 41, 50), (20, 1, 3, 3)), (1, 1, 1, 20)),
    "depthwise, channels last": (((4, 20, 41, 50), (20, 1, 3, 3)), (2, 1, 1, 20), (True, True)),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_usual_layers_give_the_same_bits_on_any_number_of_threads(layer):
    check(*LAYERS[layer])
    before, found = rushlight.get_num_threads(), []
    try:
        for threads in (1, 2, 7):
            rushlight.set_num_threads(threads)
            forget_plans()
            found.append([each.tobytes() for each in products(rushlight, *LAYERS[layer])])
    finally:
        rushlight.set_num_threads(before)
    assert found[0] == found[1] == found[2]


@pytest.mark.skipif("RUSHLIGHT_ISA" in os.environ, reason="this is the run that the test starts")
def test_with_the_target_held_to_avx2():
    if "+avx2" not in jit.host().features:
        pytest.skip("this processor has no AVX2")
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-k", "usual_layers", __file__]
    run = subprocess.run(
        command, env=os.environ | {"RUSHLIGHT_ISA": "avx2"}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout[-3000:]


def by_definition(x, w, g, stride, padding, dilation, groups, reads_padding=False):
    """The output and both gradients in float64, a tap at a time, with no product but a window's."""
    edges = [(0, 0), (0, 0), *((pad, pad) for pad in padding)]
    inside = (..., *(slice(pad, pad + n) for pad, n in zip(padding, x.shape[2:], strict=True)))
    x, is_real = (np.pad(each, edges) for each in (x, np.ones((1, 1, *x.shape[2:]), bool)))
    places, taps = np.arange(x[0, 0].size).reshape(x.shape[2:]), w.shape[2:]
    shapes, corners = (g.shape, x.shape, w.shape), g.shape[2:]
    x, g = (each.reshape(len(each), groups, each.shape[1] // groups, -1) for each in (x, g))
    w = w.reshape(groups, len(w) // groups, w.shape[1], -1)
    y, dx, dw = (np.zeros(each.shape) for each in (g, x, w))
    for number, tap in enumerate(np.ndindex(taps)):
        dims = zip(tap, dilation, stride, corners, strict=True)
        read = places[
            np.ix_(*(at * gap + step * np.arange(n) for at, gap, step, n in dims))
        ].ravel()
        (used,) = np.nonzero(is_real.ravel()[read] | reads_padding)
        pixels, given = x[..., read[used]], g[..., used]
        y[..., used] += np.einsum("ngcp,gkc->ngkp", pixels, w[..., number])
        dx[..., read[used]] += np.einsum("ngkp,gkc->ngcp", given, w[..., number])
        dw[..., number] = np.einsum("ngkp,ngcp->gkc", given, pixels)
    y, dx, dw = map(np.reshape, (y, dx, dw), shapes)
    return y, dx[inside], dw


def awkward(rng, shape, kind, huge):
    """Data in which a product from outside a window would show."""
    values = rng.integers(-3, 4, shape) * 1.0 if kind == "integers" else rng.standard_normal(shape)
    if kind == "non-negative":
        values = np.abs(values)
    if kind in ("integers", "non-negative", "masked"):  # whole pixels and taps, or single elements
        mask = shape[2:] if rng.random() < 0.7 else shape
        values *= rng.random(mask) < rng.choice([0.02, 0.5, 1])
    elif rng.random() < 0.6:
        odd = [huge, -huge, 1e4] if kind == "outliers" else [np.inf, -np.inf, np.nan]
        for _ in range(2):  # edges are the likeliest to go wrong
            values[tuple(rng.choice([0, n - 1, rng.integers(n)]) for n in shape)] = rng.choice(odd)
    return values


def check_windows(seed, shapes, arguments, last=(False, False), dtype="float32"):
    """Each result is close to its window's sum, as measured by that window's own products."""
    rng, dims, dtype = np.random.default_rng(seed), len(shapes[0]) - 2, getattr(rushlight, dtype)
    stride, padding, dilation, groups = arguments
    spans = [(k - 1) * gap + 1 for k, gap in zip(shapes[1][2:], dilation, strict=True)]
    room = np.add(shapes[0][2:], 2 * np.array(padding)) - spans
    shapes = (*shapes, (shapes[0][0], shapes[1][0], *(room // stride + 1)))
    limits = rushlight.finfo(dtype)
    for kind in ("integers", "non-negative", "masked", "outliers", "not finite", "not finite"):
        arrays = [awkward(rng, shape, kind, limits.max**0.4) for shape in shapes]
        if kind == "outliers" and dtype is rushlight.float16:
            arrays = [each.clip(-50, 50) for each in arrays]
        x, w, g = (
            rushlight.from_numpy(array).movedim(1, -1).contiguous().movedim(-1, 1).to(dtype)
            if is_last
            else rushlight.from_numpy(array).to(dtype)
            for array, is_last in zip(arrays, (*last, last[0]), strict=True)
        )
        arrays = [each.double().numpy() for each in (x, w, g)]
        y = getattr(rushlight, f"conv{dims}d")(
            x.requires_grad_(), w.requires_grad_(), None, *arguments
        )
        options = stride, padding, (room % stride).tolist(), groups, dilation
        transposed = getattr(rushlight, f"conv_transpose{dims}d")(g, w, None, *options)
        found = y, *rushlight.autograd.grad(y, (x, w), g), transposed
        with np.errstate(invalid="ignore"):
            exact = framed = by_definition(*arrays, *arguments)
            if kind == "not finite":  # as in PyTorch, a zero of the padding may meet an inf or not
                framed = by_definition(*arrays, *arguments, reads_padding=True)
            sizes = by_definition(*map(np.abs, arrays), *arguments)
            for ours, at in zip(found, (0, 1, 2, 1), strict=True):
                ours, allowed = ours.detach().double().numpy(), 0
                if kind != "integers":
                    allowed = (2e-14 if dtype is rushlight.float64 else 1e-5) * sizes[at]
                if limits.bits == 16:
                    allowed += limits.eps * (np.abs(exact[at]) + limits.tiny * (sizes[at] > 0))
                same = (ours == exact[at]) | (np.isnan(ours) & np.isnan(framed[at]))
                close = np.isfinite(exact[at]) & (np.abs(ours - exact[at]) <= allowed)
                assert (same | close).all(), (kind, at, shapes, arguments, last, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
def test_a_result_depends_only_on_its_window_by_any_method(dtype, choose):
    draw = random.Random(dtype)
    choose(draw.choice)
    for seed in range(16 if dtype == "float32" else 5):
        check_windows(seed, *random_case(draw), dtype)


@pytest.mark.parametrize(
    "images, filters, stride, padding, dilation",
    [
        ((1, 32, 24, 24), (32, 32, 3, 3), 1, 1, 1),
        ((2, 32, 300), (32, 32, 3), 1, 2, 1),
        ((1, 16, 6, 10, 10), (16, 16, 3, 3, 3), 1, 1, 1),
        ((1, 3, 61, 64), (32, 3, 7, 7), 2, 3, 1),
        ((1, 16, 23, 25), (32, 16, 3, 3), 1, 2, 2),
        ((2, 40, 2, 2), (40, 40, 3, 3), 1, 1, 1),
    ],
)
def test_a_result_depends_only_on_its_window_in_usual_layers(
    images, filters, stride, padding, dilation
):
    window = ([each] * (len(images) - 2) for each in (stride, padding, dilation))
    check_windows(0, (images, filters), (*window, 1))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_a_transposed_convolutions_nan_weight_reaches_only_where_its_tap_lands(groups, dtype):
    def program(t):
        own = t.float64 if t is torch else getattr(t, dtype)
        shapes = (2, 4, 5, 6), (4, 4 // groups, 3, 3), (4,)
        x, w, b = (t.from_numpy(normal(each, 0).round()).to(own) for each in shapes)
        w[1, 0, 0, 2] = np.nan
        return t.conv_transpose2d(x, w, b, (1, 2), 0, (0, 1), groups).float().contiguous()

    assert program(rushlight).isnan().sum() == 2 * 5 * 6
    assert agree(program)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    "sizes, kernel, options",
    [
        ((28, 30), (7, 7), {"stride": 2}),
        ((29, 30), (5, 6), {"stride": 4, "padding": 1}),
        ((20, 22), (1, 5), {"stride": 2}),
        ((2, 20), (3, 3), {"stride": (2, 2), "padding": (3, 0)}),
        ((10, 20), (3, 3), {"dilation": 4}),
    ],
)
def test_a_nan_that_no_window_reads_does_no_harm(sizes, kernel, options, last, choose):
    choose(lambda ways: ways[-1] if hasattr(ways[0], "plan") else ways[0])
    probe = torch.ones(1, 1, *sizes, requires_grad=True)
    torch.conv2d(probe, torch.ones(1, 1, *kernel), **options).sum().backward()
    images = normal((2, 3, *sizes), 0, last)
    images[..., probe.grad[0, 0].numpy() == 0] = np.nan
    assert np.isnan(images).any()

    def program(t):
        filters = t.from_numpy(normal((8, 3, *kernel), 1)).requires_grad_()
        output = t.conv2d(t.from_numpy(images), filters, **options)
        return output, *t.autograd.grad(output.sum(), filters)

    assert all(each.isfinite().all() for each in program(rushlight))
    assert agree(program, strides=False, slack=10)


@pytest.mark.parametrize("last", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_channels_last_is_kept(name, last):
    def program(t):
        x = t.from_numpy(normal((2, 4, 6, 5), 0, last[0])).requires_grad_()
        w = t.from_numpy(normal((4, 4, 3, 2), 1, last[1])).requires_grad_()
        y = getattr(t, name)(x, w)
        y.sum().backward()
        return y, x.grad, w.grad, type(y.grad_fn).__name__

    assert agree(program)


def test_a_model_moved_to_channels_last_gives_channels_last():
    def program(t):
        t.manual_seed(0)
        layers = [t.nn.Conv2d(1, 3, 3), t.nn.Conv2d(4, 3, 1)]
        moved = [layer.to(memory_format=t.channels_last) for layer in layers]
        return [layer(t.ones(2, layer.in_channels, 5, 4)) for layer in moved]

    assert agree(program)


MODULES = {
    "Conv1d(4, 6, 4, padding='same', padding_mode='reflect')": (2, 4, 9),
    "Conv2d(4, 6, (3, 2), 2, (2, 1), 2, 2, False, 'circular')": (4, 7, 6),
    "Conv3d(2, 3, 2, padding=1, padding_mode='replicate')": (1, 2, 3, 4, 3),
    "ConvTranspose1d(4, 2, 3, 2, 1, 1, 2)": (2, 4, 5),
    "ConvTranspose2d(2, 3, 3, dilation=(1, 2), bias=False)": (2, 2, 3, 4),
    "ConvTranspose3d(2, 3, 2, 2)": (2, 2, 3, 2),
    "Unfold((2, 3), padding=1)": (2, 2, 3, 4),
    "Fold(4, 2, stride=2)": (8, 4),
}


@pytest.mark.parametrize("source", MODULES)
def test_modules(source):
    def program(t):
        t.manual_seed(0)
        layer = eval(f"t.nn.{source}")
        settings = sorted((k, v) for k, v in vars(layer).items() if k[0] != "_" or "padding" in k)
        return repr(layer), repr(settings), layer.state_dict(), layer(t.rand(MODULES[source]))

    assert agree(program)


@pytest.mark.parametrize("size", [(7, 10), (2, 3, 8, 9), (9, 9), (7,)])
def test_output_size_picks_the_output_padding(size):
    agree(lambda t: t.nn.ConvTranspose2d(2, 3, 3, 2)(t.ones(2, 2, 3, 4), size).shape)


@pytest.mark.parametrize(
    "options",
    [
        {"groups": 4},
        {"padding": "full"},
        {"padding": "same", "stride": 2},
        {"padding_mode": "wrap"},
    ],
)
def test_bad_module_arguments(options):
    assert not agree(lambda t: t.nn.Conv2d(4, 6, 3, **options))


def test_gradient_functions():
    def program(t):
        x, w, g = (t.from_numpy(normal(s, 0)) for s in ((2, 4, 8, 7), (6, 2, 3, 3), (2, 6, 4, 4)))
        return (
            t.nn.grad.conv2d_input(x.shape, w, g, 2, 1, groups=2),
            t.nn.grad.conv2d_weight(x, w.shape, g, 2, 1, groups=2),
        )

    assert agree(program)
    with pytest.raises(RuntimeError, match=r"\[1, 2, 3\].*\[1, 2, 4\]"):
        rushlight.nn.grad.conv1d_input((1, 1, 5), rushlight.ones(2, 1, 3), rushlight.ones(1, 2, 4))


def test_an_error_names_both_shapes():
    with pytest.raises(RuntimeError, match=r"conv2d.*\[8, 3, 3, 3\].*\[2, 1, 5, 5\]"):
        rushlight.nn.Conv2d(3, 8, 3)(rushlight.ones(2, 1, 5, 5))


@pytest.mark.parametrize(
    "images, kernel, stride, padding, dilation, dtype",
    [
        ((10, 70, 13, 15), (3, 3), [1, 1], [1, 1], [1, 1], "float32"),
        ((2, 3, 37, 35), (3, 3), [2, 2], [0, 1], [1, 1], "float32"),
        ((1, 70, 19, 30), (2, 4), [2, 1], [5, 0], [3, 2], "float64"),
        ((1, 5, 14, 41), (1, 5), [1, 2], [0, 7], [1, 2], "bfloat16"),
    ],
)
def test_depthwise_over_planes(images, kernel, stride, padding, dilation, dtype):
    case = (images, (images[1], 1, *kernel)), (stride, padding, dilation, images[1])
    check_windows(0, *case, dtype=dtype)
    if dtype == "float32":
        check(*case)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    "images, stride", [((1, 37, 7, 5), 1), ((3, 37, 21, 22), 2), ((2, 37, 5000), 1)]
)
def test_gradients_of_filters_of_one_pixel(images, stride, last):
    ones = [1] * (len(images) - 2)
    check((images, (45, 37, *ones)), (stride, 0, 1, 1), (last, False))


@pytest.mark.parametrize("channels", [2, 3, 4, 5, 7, 8, 9])
def test_depthwise_over_few_channels_that_lie_last(channels):
    for width, kernel, stride, padding, dilation in (
        (37, (3, 3), [1, 1], [1, 1], [1, 1]),
        (2, (2, 5), [2, 1], [0, 4], [1, 1]),
        (23, (3, 4), [1, 1], [2, 0], [2, 3]),
        (40, (3, 3), [1, 2], [1, 1], [1, 1]),
    ):
        shapes = (2, channels, 9, width), (channels, 1, *kernel)
        check(shapes, (stride, padding, dilation, channels), (True, False))


@pytest.mark.parametrize("stride", [1, 2])
def test_narrow_groups_of_a_large_batch_whose_channels_lie_last(stride, choose):
    choose(lambda ways: next((way for way in ways if isinstance(way, cost_model.Planes)), ways[0]))
    shapes = (7, 64, 70, 71), (64, 4, 3, 3)
    check(shapes, ([stride] * 2, [1, 1], [1, 1], 16), (True, False))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("channels", "groups", "stride"), [(3, 1, 2), (20, 1, 1), (6, 6, 1)])
def test_images_of_ever_new_sizes(channels, groups, stride, last):
    """Their plans come from templates, with methods that were chosen for rounder sizes."""
    draw, filters = random.Random(0), (6, channels // groups, 3, 3)
    arguments = [stride] * 2, [1, 0], [1, 1], groups
    for turn in range(80):
        images = 2, channels, draw.randrange(28, 48), draw.randrange(28, 48)
        case = (images, filters), arguments, (last, False)
        check(*case) if turn >= 70 else products(rushlight, *case)
    found = products(rushlight, *case)
    forget_plans()
    for ours, afresh in zip(found, products(rushlight, *case), strict=True):
        assert np.array_equal(ours, afresh)
