from support import FLOATS, Op, T
from support import Sample as S

# PyTorch's strides for odd layouts depend on the library it picks; test_convolution has the rest.
OPTIONS = {"dtypes": f"{FLOATS} int64", "strides": False, "slack": 10}


def small(*shape, **options):
    return T(*shape, low=-1, high=1, **options)


IMAGES, FILTERS = small(2, 4, 6, 5), small(6, 4, 3, 2)

OPS = [
    Op(
        "conv1d",
        [
            S(small(2, 4, 9), small(6, 2, 3), small(6), 2, 1, 2, 2),
            S(small(3, 7), small(2, 3, 4), padding="same"),
        ],
        **OPTIONS,
    ),
    Op(
        "nn.functional.conv2d",
        [
            S(IMAGES, FILTERS, small(6), stride=[2, 1], padding=(1, 2), dilation=(1, 2)),
            S(IMAGES, small(4, 1, 3, 3), padding="valid", groups=4),
            S(IMAGES, small(8, 1, 2, 2), None, 1, "same", 3, 4),
            S(small(0, 4, 6, 5), FILTERS, small(6)),
        ],
        bad=[
            S(small(2, 3, 6, 5), FILTERS),
            S(small(6, 5), FILTERS),
            S(IMAGES, FILTERS, small(5)),
            S(IMAGES, FILTERS, dilation=3),
            S(IMAGES, FILTERS, stride=0),
            S(IMAGES, FILTERS, stride=(1, 1, 1)),
            S(IMAGES, FILTERS, padding=-1),
            S(IMAGES, FILTERS, padding="full"),
            S(IMAGES, FILTERS, padding="same", stride=2),
            S(IMAGES, FILTERS, padding=0.5),
            S(IMAGES, small(6, 1, 3, 2), groups=4),
            S(IMAGES, small(6, 4, 3, 2, dtype="float64")),
            S(small(2, 4, 0, 5), FILTERS, padding=3),
        ],
        **OPTIONS,
    ),
    Op(
        "conv3d", [S(small(2, 2, 4, 5, 3), small(3, 2, 2, 3, 1), small(3), (2, 1, 2), 1)], **OPTIONS
    ),
    Op("conv_transpose1d", [S(small(4, 5), small(4, 3, 3), small(6), 3, 1, 2, 2, 2)], **OPTIONS),
    Op(
        "conv_transpose2d",
        [
            S(IMAGES, small(4, 3, 3, 2), small(3), (2, 3), (1, 0), (1, 2)),
            S(IMAGES, small(4, 1, 2, 2), groups=4, dilation=2, output_padding=1),
        ],
        bad=[
            S(IMAGES, FILTERS),
            S(IMAGES, small(4, 3, 3, 2), output_padding=1),
            S(IMAGES, small(4, 3, 3, 2), padding=5),
            S(IMAGES, small(4, 3, 3, 2), padding="same"),
        ],
        **OPTIONS,
    ),
    Op("conv_transpose3d", [S(small(1, 2, 3, 2, 3), small(2, 3, 2, 3, 1), None, 2)], **OPTIONS),
    Op(
        "convolution",
        [
            S(IMAGES, FILTERS, None, [1], [1], [1], False, [0], 1),
            S(IMAGES, small(4, 3, 3, 2), None, [2], [1], [1], True, [1], 1),
        ],
        "float32",
        strides=False,
    ),
    Op(
        "nn.functional.unfold",
        [S(IMAGES, (3, 2), (1, 2), (1, 0), (2, 1)), S(small(2, 3, 3), 2), S(small(0, 2, 3, 3), 2)],
        FLOATS,
        bad=[S(IMAGES, 6), S(small(2, 0, 3, 3), 2), S(IMAGES, 2, stride=0)],
    ),
    Op(
        "nn.functional.fold",
        [S(small(2, 12, 9), (6, 5), (3, 2), (1, 2), (1, 0), (2, 1)), S(small(8, 4), 3, 2)],
        FLOATS,
        bad=[S(small(8, 5), 3, 2), S(small(7, 4), 3, 2), S(small(8), 3, 2)],
    ),
]
