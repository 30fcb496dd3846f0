from support import Op, T
from support import Sample as S

LINE, IMAGE, VOLUME = T(2, 2, 9), T(2, 2, 5, 7), T(1, 2, 4, 3, 5)
REAL = "float32"


def layer(name, samples, dtypes=REAL, bad=(), **options):
    return Op(f"nn.functional.{name}", samples, dtypes, list(bad), **options)


OPS = [
    layer("max_pool1d", [S(LINE, 3, 2, 1), S(T(2, 9), 2, return_indices=True)]),
    layer(
        "max_pool2d",
        [S(IMAGE, 2), S(IMAGE, (3, 2), 2, 1, (1, 2), True, True), S(T(0, 2, 4, 4), 2)],
        "float32 bfloat16 int8",
        [S(IMAGE, 6), S(IMAGE, 2, 0), S(IMAGE, 2, 2, 2), S(IMAGE, (2, 2, 2)), S(T(4, 4), 2)],
    ),
    layer("max_pool3d", [S(VOLUME, 2, 1, return_indices=True)]),
    layer("avg_pool1d", [S(LINE, 3, 2, 1, count_include_pad=False)]),
    layer(
        "avg_pool2d",
        [S(IMAGE, 3, 2, 1, True), S(T(2, 5, 7), (2, 3), divisor_override=-3)],
        "float32 float16 int64",
        [S(IMAGE, 2, divisor_override=0), S(T(1, 4, 4, dtype="int32"), 2)],
    ),
    layer("avg_pool3d", [S(VOLUME, 2, ceil_mode=True)], bad=[S(VOLUME, 4, 1, 2)]),
    layer("adaptive_avg_pool1d", [S(LINE, 4)]),
    layer(
        "adaptive_avg_pool2d",
        [S(IMAGE, 1), S(IMAGE, (3, None)), S(IMAGE, 8)],
        bad=[S(IMAGE, -1), S(T(2, 0, 3), 2)],
    ),
    layer("adaptive_avg_pool3d", [S(VOLUME, (3, 2, 2))]),
    layer("adaptive_max_pool1d", [S(LINE, 4, True), S(T(2, 40), 1)]),
    layer("adaptive_max_pool2d", [S(IMAGE, (2, 3))]),
    layer("adaptive_max_pool3d", [S(VOLUME, 2, True)]),
    layer("lp_pool1d", [S(LINE, 2, 3), S(LINE, float("inf"), 2), S(LINE, float("-inf"), 2)]),
    layer("lp_pool2d", [S(T(2, 4, 5, low=1), 1.5, (2, 3), 1)], bad=[S(IMAGE, 0, 2)]),
    layer(
        "max_unpool2d",
        [S(T(1, 1, 2), T(values=[[[5, 2]]], dtype="int64"), 2, output_size=(3, 4))],
        bad=[
            S(T(1, 1, 2), T(values=[[[8, 2]]], dtype="int64"), 2),
            S(T(1, 1, 2), T(values=[[[-1, 2]]], dtype="int64"), 2),
            S(T(1, 1, 2), T(values=[[[5, 2]]], dtype="int64"), 2, output_size=(9, 4)),
        ],
    ),
    layer(
        "pad",
        [
            S(IMAGE, (1, -2, 0, 3), value=2),
            S(T(3, 4), (-1, 0)),
            S(IMAGE, (3, -1, 2, 4), "reflect"),
            S(LINE, (12, -2), "replicate"),
            S(VOLUME, (2, -1, 0, 3, 1, 1), "circular"),
        ],
        "float32 uint8 complex64",
        [
            S(IMAGE, (1,)),
            S(IMAGE, (-4, -4)),
            S(LINE, (9, 0), "reflect"),
            S(LINE, (10, 0), "circular"),
            S(IMAGE, (1, 1), "replicate"),
            S(LINE, (1, 1), "reflect", 1.0),
            S(LINE, (1, 1), "mirror"),
        ],
    ),
    layer(
        "interpolate",
        [
            S(IMAGE, scale_factor=1.7),
            S(IMAGE, (3, 9), mode="nearest-exact"),
            S(LINE, 4, mode="linear", align_corners=True),
            S(IMAGE, scale_factor=(1.5, 0.6), mode="bilinear"),
            S(IMAGE, scale_factor=1.5, mode="bicubic", recompute_scale_factor=True),
            S(IMAGE, (2, 3), mode="bicubic", antialias=True),
            S(IMAGE, (7, 3), mode="lanczos", antialias=True),
            S(VOLUME, 4, mode="trilinear"),
            S(IMAGE, 3, mode="area"),
        ],
        bad=[
            S(IMAGE),
            S(IMAGE, 0),
            S(IMAGE, (2, 2, 2)),
            S(IMAGE, 2.5),
            S(IMAGE, 2, align_corners=False),
            S(IMAGE, 2, antialias=True),
            S(IMAGE, 2, mode="lanczos"),
            S(IMAGE, 2, mode="linear"),
        ],
    ),
    layer("pixel_shuffle", [S(T(8, 2, 3), 2)], "float32 bool", [S(IMAGE, 2)]),
    layer("pixel_unshuffle", [S(T(2, 1, 3, 6), 3)], bad=[S(IMAGE, 2)]),
    layer("channel_shuffle", [S(T(2, 6, 3), 2)], bad=[S(IMAGE, 3)]),
    layer(
        "affine_grid",
        [S(T(2, 2, 3), (2, 1, 3, 4), False), S(T(1, 3, 4), (1, 1, 2, 3, 2), True)],
        bad=[S(T(2, 3, 3), (2, 1, 3, 4), False)],
    ),
    layer(
        "grid_sample",
        [
            S(IMAGE, T(2, 3, 6, 2, low=-1.5, high=1.5), "bilinear", "zeros", False),
            S(IMAGE, T(2, 3, 2, 2), "bicubic", "reflection", True),
            S(VOLUME, T(1, 2, 2, 3, 3, low=-1.5, high=1.5), "nearest", "border", False),
        ],
        bad=[S(IMAGE, T(1, 3, 2, 2), align_corners=True), S(IMAGE, T(2, 3, 2, 2), "area")],
        slack=10,
    ),
    Op("norm_except_dim", [S(IMAGE, 2, 1), S(LINE, 1, -1)], REAL),
]
