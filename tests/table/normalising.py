from support import Op, T
from support import Sample as S

DTYPES = "float32 float64"
F = "nn.functional."
IMAGES, SIX = T(2, 6, 3, 7), T(6)
PLAIN = {"running_mean": None, "running_var": None, "training": True}

OPS = [
    Op(
        F + "layer_norm",
        [S(T(37, 6), [6], SIX, SIX), S(T(2, 3, 50), (3, 50), None, T(3, 50), 0.5), S(T(0, 6), [6])],
        f"{DTYPES} bfloat16",
        [S(T(2, 5), [6]), S(T(2, 6), [6], T(5)), S(T(2, 6), []), S(T(2, 6), 6), S(1.0, [1])],
    ),
    Op(
        F + "rms_norm",
        [S(T(37, 6), [6], SIX), S(T(2, 3, 50), (3, 50), eps=0.5)],
        f"{DTYPES} complex64",
        [S(T(2, 5), [6]), S(T(6), [2, 6]), S(T(2, 6), [6], T(5))],
    ),
    Op(
        F + "group_norm",
        [S(IMAGES, 2, SIX, SIX), S(T(3, 6), 2, bias=SIX), S(T(0, 6, 2), 3)],
        DTYPES,
        [S(IMAGES, 4), S(T(6), 2), S(T(1, 6), 6), S(IMAGES, 2, T(5))],
    ),
    Op(
        F + "batch_norm",
        [S(IMAGES, weight=SIX, bias=SIX, **PLAIN), S(T(150, 6), weight=SIX, **PLAIN)],
        DTYPES,
        [
            S(T(1, 6), **PLAIN),
            S(IMAGES, None, None),
            S(IMAGES, T(5), T(5)),
            S(IMAGES, eps=0, **PLAIN),
        ],
    ),
    Op(
        F + "instance_norm",
        [S(IMAGES, weight=SIX, bias=SIX), S(T(2, 3, 5))],
        DTYPES,
        [S(T(2, 6, 1)), S(IMAGES, use_input_stats=False)],
    ),
    Op(
        F + "local_response_norm",
        [S(IMAGES, 3, 0.5), S(T(2, 5, 3), 2, 0.3, 0.6, 2.0)],
        "float32",
        [S(T(2, 3), 2), S(IMAGES, 0)],
    ),
    Op(F + "normalize", [S(T(3, 5)), S(T(3, 5), 1, 0, 8.0)], "float32", [S(T(3))]),
]
