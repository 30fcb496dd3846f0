from row import Row, rows

GROUP = "Pooling and resampling"
FUNCTIONAL = "F = torch.nn.functional\n"
LAST = ".contiguous(memory_format=torch.channels_last)"

ROWS = rows(
    "Tiny ops",
    FUNCTIONAL + "x = data(1, 2, 4, 4)",
    """
    F.max_pool2d(x, 2)
    F.avg_pool2d(x, 2)
    F.pad(x, (1, 1, 1, 1))
    F.interpolate(x, scale_factor=2)
    F.pixel_unshuffle(x, 2)
    """,
)

# A call, its input's shape, and whether it is also timed with channels last.
for call, shape, both in (
    ("max_pool2d(x, 2)", (64, 32, 8, 8), False),
    ("max_pool2d(x, 2)", (64, 64, 26, 26), True),
    ("max_pool2d(x, 3, 2, 1)", (32, 64, 13, 13), False),
    ("max_pool2d(x, 3, 2, 1)", (16, 64, 112, 112), True),
    ("max_pool1d(x, 98)", (50, 100, 98), False),
    ("max_pool3d(x, 2)", (2, 16, 24, 31, 33), False),
    ("avg_pool2d(x, 2)", (32, 64, 28, 28), True),
    ("avg_pool1d(x, 25, 1, 12)", (32, 21, 720), False),
    ("adaptive_avg_pool2d(x, 1)", (32, 512, 7, 7), True),
    ("adaptive_avg_pool2d(x, 6)", (16, 256, 13, 13), False),
    ("pad(x, (1, 1, 1, 1))", (32, 64, 15, 17), True),
    ("pad(x, (3, 3, 3, 3), 'reflect')", (4, 64, 255, 257), False),
    ("interpolate(x, scale_factor=2)", (8, 64, 31, 33), True),
    ("interpolate(x, scale_factor=2, mode='bilinear')", (8, 64, 31, 33), True),
    ("interpolate(x, 224, mode='bicubic', antialias=True)", (2, 3, 480, 640), False),
    ("pixel_shuffle(x, 2)", (4, 64, 47, 49), False),
):
    for layout in ("", LAST)[: 1 + both]:
        label = f"F.{call}  [{'×'.join(map(str, shape))}{', channels last' * bool(layout)}]"
        setup = f"{FUNCTIONAL}x = data{shape}{layout}\n"
        ROWS.append(Row(GROUP, f"F.{call}", setup, label))
        setup += f"g = F.{call}; x.requires_grad_()"
        statement = f"torch.autograd.grad(F.{call}, x, g)"
        ROWS.append(Row(GROUP, statement, setup, f"{label} and backward"))

ROWS += rows(
    GROUP,
    FUNCTIONAL + "x = data(3, 480, 640, dtype='uint8', low=0, high=255)[None]\n"
    "image = data(4, 16, 64, 64); grid = data(4, 64, 64, 2)",
    """
    F.interpolate(x, 224, mode='bilinear', antialias=True)
    F.grid_sample(image, grid, align_corners=False)
    """,
)

ROWS += rows(
    GROUP,
    FUNCTIONAL + "image = data(4, 16, 64, 64).requires_grad_(); g = data(4, 16, 64, 64)\n"
    "grid = data(4, 64, 64, 2).requires_grad_()",
    "torch.autograd.grad(F.grid_sample(image, grid, align_corners=False), (image, grid), g)",
)
