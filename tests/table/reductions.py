from math import inf, nan

from support import D, Op, T
from support import Sample as S

REAL = "float32 int64 uint8 bfloat16"
FLOAT = "float32 float16 complex64"
ALONG = [S(T(), 0), S(T(3, 21), 1), S(T(5, 19), 0)]
KEPT = [*ALONG, S(T(3, 4, 5), -2, True)]
OVER = [S(T(3, 21)), *ALONG, S(T(3, 4, 5), (0, 2), keepdim=True)]
ZEROS = [[2.0, 0.0, 3.0, 0.5, 0.0, 2.0], [1.0, 2.0, 0.0, 4.0, 1.0, 3.0]]
HOLES = T(values=[[1.0, nan, 3.0, 0.5], [nan, nan, nan, nan], [4.0, 2.0, 0.0, 7.0]])
NO_DIM = [S(T(2, 3), 2), S([1.0], 0)]
EMPTY = [S(T(0, 3), 0), *NO_DIM]
SPREAD = [*OVER[:1], *OVER[2:], S(T(3, 4), False), S(T(3, 4), 1, correction=1.5)]
ORDERS = [S(T(3, 5), p, 1) for p in (0, 1, 2, 3, 0.5, -1.5, inf, -inf)]

OPS = [
    *(
        Op(name, [S(T(3, 21)), *KEPT, S(T(2, 3), T(3))], f"{REAL} bool", [S(T(0)), *EMPTY])
        for name in ("max", "min")
    ),
    *(Op(name, OVER, REAL, [S(T(0)), *EMPTY]) for name in ("amax", "amin")),
    Op("aminmax", [S(T(3, 21)), S(T(3, 21), dim=0, keepdim=True)], REAL, [S(T(0))]),
    *(
        Op(name, [S(T(3, 21)), S(T(3, 4), keepdim=True), *KEPT], REAL, EMPTY)
        for name in ("argmax", "argmin")
    ),
    *(
        Op(name, [*OVER, S(T(0, 2), 0), S(T(2, 3), ())], "bool uint8 complex64", NO_DIM)
        for name in ("all", "any")
    ),
    Op("count_nonzero", OVER[:-1], "int64 float32 complex64", NO_DIM),
    Op("equal", [S(T(3), T(3)), S(T(3), T(1, 3)), S(T(values=[2]), T(values=[2], dtype="int8"))]),
    Op("allclose", [S(T(3), T(3)), S(T(2, 3), T(3), atol=9), S(HOLES, HOLES, equal_nan=True)]),
    *(
        Op(name, SPREAD, FLOAT, [S(T(3, dtype="int64")), *NO_DIM])
        for name in ("var", "std", "var_mean", "std_mean")
    ),
    Op("norm", [S(T(3, 21)), S(T(3, 4), "fro", (0, 1), True), *ORDERS], FLOAT, [S(T(0), inf)]),
    Op("dist", [S(T(3, 4), T(4)), S(T(3), T(3), 1)], "float32"),
    Op("renorm", [S(T(3, 4), 2, 0, 4.5)], "float32", [S(T(3), 2, 0, 1)]),
    Op("nansum", [*OVER, S(HOLES, 1)], "float32 int64 float16"),
    Op("nanmean", [*OVER, S(HOLES, 0)], "float32 float16", [S(T(3, dtype="int64"))]),
    Op("logsumexp", [*OVER[1:], S(T(0, 2), 1)], f"{FLOAT} int64", NO_DIM),
    *(
        Op(
            name,
            [*ALONG, S(T(2, 3, 131), 1), S(T(0, 2), 1), S(T(2, 3), 1, dtype=D("float64"))],
            "float32 bfloat16",
            [S(T(3, dtype="int64"), 0), *NO_DIM],
        )
        for name in ("softmax", "log_softmax")
    ),
    Op("prod", [S(T(2, 3)), S(T(3, 4), 0, True), S(T(), 0), S(T(0, 2), 0)], f"{FLOAT} int8 bool"),
    Op("prod", [S(T(values=ZEROS)), S(T(values=ZEROS), 1), S(T(values=ZEROS), 0)], "float32"),
    Op("cumsum", [*ALONG, S(T(3, 70), 0, dtype=D("float64"))], f"{FLOAT} int8 bool", NO_DIM),
    Op("cumprod", [S(T(), 0), S(T(3, 4), 0), S(T(values=ZEROS), 1)], f"{FLOAT} int64", NO_DIM),
    *(Op(name, ALONG, f"{REAL} bool", NO_DIM) for name in ("cummax", "cummin")),
    Op("logcumsumexp", ALONG, "float32 float16", [S(T(3, dtype="int64"), 0)]),
]
