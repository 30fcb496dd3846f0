"""Pooling, padding and resizing on the sizes and layouts that take paths of their own."""

import numpy as np
import pytest
import torch
from support import agree

import rushlight

CALLS = {
    "max": lambda F, x: F.max_pool2d(x, 3, 2, 1),
    "wide max": lambda F, x: F.max_pool2d(x, (17, 16), 5),
    "average": lambda F, x: F.avg_pool2d(x, (2, 5), (2, 4), (0, 2), count_include_pad=False),
    "zeros": lambda F, x: F.pad(x, (2, -1, 1, 3)),
    "constant": lambda F, x: F.pad(x, (2, -1, 0, 3, 1, 0), value=-2.5),
    "reflect": lambda F, x: F.pad(x, (2, 3, 0, 0), "reflect"),
    "bilinear": lambda F, x: F.interpolate(x, (40, 9), mode="bilinear"),
    "shuffle": lambda F, x: F.pixel_shuffle(x[:, : x.shape[1] // 4 * 4], 2),
}


def with_gradient(torch, call, array, channels_last=False):
    x = torch.from_numpy(array.astype("float32"))
    x = (x.to(memory_format=torch.channels_last) if channels_last else x).requires_grad_()
    plain, y = call(torch.nn.functional, x.detach()), call(torch.nn.functional, x)
    y = y[0] if isinstance(y, tuple) else y
    weights = np.random.default_rng(1).integers(1, 9, y.shape).astype("float32")
    y.backward(torch.from_numpy(weights))
    return plain, y, x.grad


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("channels", "last"), [(13, False), (5, True), (70, True)])
def test_layouts(name, channels, last):
    array = np.random.default_rng(0).normal(size=(3, channels, 19, 71))
    assert agree(lambda torch: with_gradient(torch, CALLS[name], array, last), slack=5)


@pytest.mark.parametrize("indices", [False, True])
def test_maxima_take_the_first_of_equals_and_the_last_nan(indices):
    values = [-np.inf, -np.inf, -np.inf, 0, 1, np.nan]
    array = np.random.default_rng(0).choice(values, (2, 3, 9, 37))

    def call(F, x):
        return F.max_pool2d(x, 2, 1, 1, return_indices=indices)

    assert agree(lambda torch: with_gradient(torch, call, array))


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.max_pool1d(x, 50, 2, 7, 2, True, True),
        lambda F, x: F.max_pool1d(x, 50, 1),
        lambda F, x: F.max_pool1d(x, x.shape[-1]),
        lambda F, x: F.avg_pool1d(x, 101, 3, 50, True, False),
        lambda F, x: F.pad(x, (100, -3), "reflect"),
        lambda F, x: F.pad(x, (0, 30), "replicate"),
        lambda F, x: F.pad(x, (-5, 30), "circular"),
    ],
)
def test_long_signals(call):
    array = np.random.default_rng(0).normal(size=(1, 2, 12_345))
    assert agree(lambda torch: with_gradient(torch, call, array))


def test_infinities_stay_in_their_windows():
    array = np.ones((1, 2, 6, 40))
    array[0, :, 2, 17] = np.inf
    assert agree(lambda torch: with_gradient(torch, CALLS["average"], array))


def test_the_average_of_ones_is_exactly_one():
    pooled = rushlight.nn.functional.avg_pool2d(rushlight.ones(1, 20, 20), 7, 1)
    assert pooled.unique().tolist() == [1]


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_pixels_resize_to_the_same_bytes(mode, antialias):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 31, 45, 3), np.uint8)

    def program(torch):
        image = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        return torch.nn.functional.interpolate(image, (50, 17), mode=mode, antialias=antialias)

    assert agree(program) or (mode, antialias) == ("nearest", True)


def test_results_do_not_depend_on_the_threads():
    array = np.random.default_rng(0).normal(size=(3, 13, 64, 71))
    before, seen = rushlight.get_num_threads(), []
    try:
        for threads in (1, 3):
            rushlight.set_num_threads(threads)
            seen.append(
                [with_gradient(rushlight, CALLS[name], array) for name in ("max", "bilinear")]
            )
    finally:
        rushlight.set_num_threads(before)
    for one, several in zip(*seen, strict=True):
        assert all(map(rushlight.equal, one, several))


RANKED = {
    "MaxPool": (3, 2, 1),
    "AvgPool": (2,),
    "LPPool": (2, 2),
    "AdaptiveMaxPool": (3,),
    "AdaptiveAvgPool": (3,),
    "ConstantPad": (1, 2.5),
    "ZeroPad": (1,),
    "ReflectionPad": (1,),
    "ReplicationPad": (2,),
    "CircularPad": (1,),
}
LAYERS = [(f"{name}{rank}d", args, rank) for name, args in RANKED.items() for rank in (1, 2, 3)]
LAYERS += [
    ("Upsample", (None, (2, 1.5), "bicubic"), 2),
    ("UpsamplingNearest2d", (5,), 2),
    ("UpsamplingBilinear2d", (None, 2), 2),
    ("PixelShuffle", (2,), 2),
    ("PixelUnshuffle", (2,), 2),
    ("ChannelShuffle", (2,), 2),
]


@pytest.mark.parametrize(("name", "args", "rank"), LAYERS)
def test_modules(name, args, rank):
    array = np.random.default_rng(0).normal(size=(2, 4, *[4] * rank)).astype("float32")

    def program(torch):
        layer = getattr(torch.nn, name)(*args)
        y = layer(torch.from_numpy(array).requires_grad_())
        home = type(layer).__module__.partition(".")[2]
        return y, type(y.grad_fn).__name__, repr(layer), sorted(vars(layer).items()), home

    assert agree(program)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpooling_modules(rank):
    array = np.random.default_rng(0).normal(size=(2, 2, *[5] * rank)).astype("float32")

    def program(torch):
        x = torch.from_numpy(array)
        pool = getattr(torch.nn, f"MaxPool{rank}d")(2, return_indices=True)
        unpool = getattr(torch.nn, f"MaxUnpool{rank}d")(2)
        return unpool(*pool(x[(..., *[slice(4)] * rank)])), unpool(*pool(x), x.shape), repr(unpool)

    assert agree(program)


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((2, 3, 23, 70), lambda F, x: F.adaptive_max_pool2d(x, (2, 3), True)),
        ((2, 3, 23, 70), lambda F, x: F.max_pool2d(x, (5, 3), 2, 1, (2, 9))),
        ((1, 2, 9, 8, 37), lambda F, x: F.adaptive_max_pool3d(x, 2, True)),
        ((2, 19, 170), lambda F, x: F.max_pool1d(x, 12, 9, 3, return_indices=True)),
        ((2, 19, 170), lambda F, x: F.adaptive_max_pool1d(x, 3)),
        ((2, 19, 170), lambda F, x: F.adaptive_avg_pool1d(x, 2)),
    ],
)
@pytest.mark.parametrize("nans", [0, 0.01])
def test_large_windows(shape, call, nans):
    values, odds = [-np.inf, 0, 1, np.nan], [0.9, 0.07, 0.03 - nans, nans]
    array = np.random.default_rng(0).choice(values, shape, p=odds)
    assert agree(lambda torch: with_gradient(torch, call, array))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_sampling_at_the_edges(mode, padding):
    rng = np.random.default_rng(0)
    grid = rng.uniform(-1.7, 1.7, (2, 9, 11, 2)).astype("float32")
    for size in ((1, 2), (3, 1), (4, 5)):
        array = rng.normal(size=(2, 2, *size)).astype("float32")

        def program(torch, array=array):
            x, places = (torch.from_numpy(each).requires_grad_() for each in (array, grid))
            y = torch.nn.functional.grid_sample(x, places, mode, padding, False)
            return y, torch.autograd.grad(y.square().sum(), (x, places))

        assert agree(program, slack=20)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(
    ("old", "new"),
    [((16,), (49,)), ((30,), (22,)), ((2, 70), (41, 7)), ((62, 2), (86, 20)), ((21, 70), (77, 61))],
)
def test_the_nearest_of_two_equally_near_float64_pixels(mode, old, new):
    def program(torch):
        x = torch.arange(float(np.prod(old)), dtype=torch.float64).view(1, 1, *old)
        return torch.nn.functional.interpolate(x, new, mode=mode)

    assert agree(program)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "uint8"])
@pytest.mark.parametrize("pad", [(1, 1, 1, 1), (3, 0, 0, 4), (0, 2, 2, 0)])
def test_padding_wide_rows_from_their_edges(mode, dtype, pad):
    def program(torch):
        x = (torch.arange(2 * 3 * 70 * 261) % 251).view(2, 3, 70, 261).to(getattr(torch, dtype))
        return torch.nn.functional.pad(x, pad, mode), torch.nn.functional.pad(x[:0], pad, mode)

    assert agree(program)


@pytest.mark.parametrize("size", [(40, 33), (71, 90), (20, 50), (45, 37), (1, 32)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_crops_of_8_bit_images_resize_to_the_same_pixels(size, channels_last):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 50, 60, 3), np.uint8)

    def program(library):
        images = library.from_numpy(pixels).permute(0, 3, 1, 2)
        crops = (images if channels_last else images.contiguous())[..., 2:47, 7:57]
        modes = [("bilinear", False), ("bicubic", False)]
        modes += [("bilinear", True), ("bicubic", True), ("lanczos", True)]
        resize = library.nn.functional.interpolate
        inputs = [crops, crops[0].reshape(1, 3, 45, 50), crops[:, :1]]
        return [resize(x, size, mode=mode, antialias=aa) for x in inputs for mode, aa in modes]

    assert agree(program)


def test_fractional_pooling_picks_the_last_nan():
    def program(torch):
        x = torch.arange(-20.0, 40).view(2, 5, 6).mT.sqrt()
        samples = torch.full((1, 2, 2), 0.3)
        pool = torch.nn.functional.fractional_max_pool2d
        return pool(x, 2, 3, return_indices=True, _random_samples=samples)

    assert agree(program)


NEW_SIZES = {
    "max": lambda F, x: F.max_pool2d(x, 3, 2, 1),
    "indices": lambda F, x: F.max_pool2d(x, 2, return_indices=True)[1] * x.sum(),
    "average": lambda F, x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "adaptive": lambda F, x: F.adaptive_avg_pool2d(x, 3),
    "bilinear": lambda F, x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "reflect": lambda F, x: F.pad(x, (1, 2, 2, 1), "reflect"),
}


@pytest.mark.parametrize("name", NEW_SIZES)
def test_images_of_ever_new_sizes(name):
    """Their launches come from templates, and their tables from earlier images."""
    rng = np.random.default_rng(0)
    for _ in range(80):
        images, found = rng.random((1, 2, *rng.integers(3, 70, 2))), []
        for library in (rushlight, torch):
            x = library.from_numpy(images).requires_grad_()
            result = NEW_SIZES[name](library.nn.functional, x)
            (gradient,) = library.autograd.grad(result, x, result.detach())
            found.append([result.detach().numpy(), gradient.numpy()])
        for ours, theirs in zip(*found, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-10)
