from row import Row


def layer(group, name, images, filters, stride=1, padding=0, groups=1, last=False):
    """The forward pass, and both passes. A first layer's input needs no gradient."""
    call = f"torch.conv{len(images) - 2}d(x, w, b, {stride}, {padding}, 1, {groups})"
    setup = f"x, w, b = data{images}, data{filters}, data({filters[0]})\n"
    if last:
        setup += "x, w = (each.contiguous(memory_format=torch.channels_last) for each in (x, w))\n"
    leaves = "(w, b)" if images[1] <= 3 else "(x, w, b)"
    training = f"{setup}g = {call}\nleaves = [each.requires_grad_() for each in {leaves}]"
    title = f"{name}, {'×'.join(map(str, images))} to {filters[0]}"
    return [
        Row(group, call, setup, title),
        Row(group, f"torch.autograd.grad({call}, leaves, g)", training, f"{title}, backward too"),
    ]


def three_by_three(images, columns, **options):
    name = "channels last" if options else "3×3"
    return layer("Convolution 3×3", name, images, (columns, images[1], 3, 3), 1, 1, **options)


def other(*arguments, **options):
    return layer("Convolution", *arguments, **options)


ROWS = [
    *three_by_three((8, 64, 56, 56), 64),
    *three_by_three((8, 256, 14, 14), 256),
    *three_by_three((1, 128, 28, 28), 128),
    *three_by_three((1, 512, 7, 7), 512),
    *three_by_three((64, 16, 32, 32), 16),
    *three_by_three((5, 37, 45, 61), 83),
    *three_by_three((32, 32, 16, 16), 64, last=True),
    *other("1×1", (8, 512, 28, 28), (128, 512, 1, 1)),
    *other("1×1", (8, 24, 56, 56), (144, 24, 1, 1)),
    *other("1×1 stride 2", (8, 64, 56, 56), (128, 64, 1, 1), 2),
    *other("3×3 stride 2", (8, 64, 56, 56), (128, 64, 3, 3), 2, 1),
    *other("3×3 stride 2", (8, 256, 14, 14), (512, 256, 3, 3), 2, 1),
    *other("depthwise", (8, 32, 112, 112), (32, 1, 3, 3), 1, 1, 32),
    *other("depthwise", (16, 384, 14, 14), (384, 1, 3, 3), 1, 1, 384),
    *other("depthwise stride 2", (8, 144, 56, 56), (144, 1, 3, 3), 2, 1, 144),
    *other("depthwise, channels last", (8, 3, 96, 96), (3, 1, 5, 5), 1, 2, 3, last=True),
    *other("32 groups, channels last", (8, 256, 28, 28), (256, 8, 3, 3), 1, 1, 32, last=True),
    *other("7×7 stride 2", (4, 3, 224, 224), (64, 3, 7, 7), 2, 3),
    *other("3×3", (64, 1, 28, 28), (32, 1, 3, 3)),
    *other("5×5", (64, 3, 32, 32), (6, 3, 5, 5)),
    *other("5×5", (64, 32, 14, 14), (64, 32, 5, 5), 1, 2),
    *other("conv1d", (16, 64, 1000), (128, 64, 3), 1, 1),
    *other("conv3d", (2, 16, 16, 32, 32), (32, 16, 3, 3, 3), 1, 1),
    Row(
        "Convolution",
        "torch.conv_transpose2d(x, w, None, 2, 1)",
        "x, w = data(32, 128, 8, 8), data(128, 64, 4, 4)",
        "transposed 4×4 stride 2, 32×128×8×8 to 64",
    ),
    Row("Convolution", "torch.nn.functional.unfold(x, 3, padding=1)", "x = data(8, 32, 28, 28)"),
    Row("Convolution", "torch.nn.functional.fold(x, 28, 3, padding=1)", "x = data(8, 288, 784)"),
    Row(
        "Tiny ops", "torch.conv2d(x, w, b)", "x, w, b = data(1, 3, 8, 8), data(4, 3, 3, 3), data(4)"
    ),
]
