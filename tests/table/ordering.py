from math import nan

from support import Op, T
from support import Sample as S

ALONG = [S(T(), 0), S(T(3, 9), 1), S(T(150, 2), 0)]
NO_DIM = [S(T(2, 3), 2), S([1.0], 0)]
HOLES = T(values=[[1.0, nan, 3.0, 0.5], [2.5, nan, 6.0, nan], [4.0, 2.0, 0.0, 7.0]])
EDGES = T(values=[-2.0, 0.0, 0.0, 1.0, 3.0])
FRACTIONS = T(3, low=0, high=1)
SORTS = [S(T(), stable=True), S(T(0, 2), stable=True), S(T(3, 9), descending=True, stable=True)]
SORTS.append(S(T(150, 2), dim=0, stable=True))
ASKED = {"return_inverse": True, "return_counts": True}
REPEATS = [S(T(0)), S(T(), **ASKED), S(T(9, 11), **ASKED), S(T(2, 30, 2, high=2), dim=1, **ASKED)]
QUANTILES = [
    S(T(3, 4), 0.3),
    S(T(3, 4, 5), FRACTIONS, 1, True),
    S(HOLES, 0.4, 1),
    *(S(T(7), 0.6, interpolation=how) for how in ("lower", "higher", "midpoint", "nearest")),
]

OPS = [
    Op("sort", SORTS, "float32 int64 bool float16", NO_DIM),
    Op("argsort", SORTS, "float32 int8", NO_DIM),
    Op("msort", [S(T(5, 3))]),
    Op(
        "topk",
        [S(T(), 1), S(T(3, 4), 0), S(T(3, 40), 5), S(T(300, 2), 70, 0, False)],
        "float32",
        [S(T(3), 4), S(T(3), -1), S(T(3), 1, 1)],
    ),
    Op("kthvalue", [S(T(3, 9), 2), S(T(150, 2), 99, 0, True)], "float32", [S(T(3), 0)]),
    *(
        Op(name, [S(T(0)), S(T(4, 50)), S(HOLES), *ALONG, S(HOLES, 1)], "float32", [S(T(0), 0)])
        for name in ("median", "nanmedian")
    ),
    Op("mode", [S(T()), S(T(3, 9)), S(T(9, 3), 0, True)], "int64 float32 bool", [S(T(0))]),
    *(
        Op(name, QUANTILES, "float32", [S(T(3), 1.5), S(T(0), 0.5), S(T(3), 0.5, interpolation="")])
        for name in ("quantile", "nanquantile")
    ),
    Op("unique", REPEATS, "int64 bool uint8", [S(T(2, 3), dim=2)]),
    Op("unique_consecutive", REPEATS, "int64 bool"),
    Op(
        "searchsorted",
        [
            S(EDGES, T(3, 20)),
            S(EDGES, 0, side="right", out_int32=True),
            S(T(values=[[1, 2], [0, 3]]), T(2, 5), right=True),
            S(T(values=[3, 1, 2]), T(5), sorter=T(values=[1, 2, 0], dtype="int64")),
        ],
        bad=[S(T(2, 3), T(3, 3)), S(T(), T(3)), S(EDGES, 1, side="up")],
    ),
    Op("bucketize", [S(T(3, 20), EDGES), S(0.5, EDGES, right=True)], bad=[S(T(3), T(2, 2))]),
    Op(
        "isin",
        [
            S(T(3, 4), T(2)),
            S(T(9), T(30, low=0), invert=True),
            S(1, T(3)),
            S(T(3), 1),
            S(T(3), T(0)),
        ],
        "int64 float32",
    ),
    Op(
        "bincount",
        [S(T(0)), S(T(50, low=0), minlength=6), S(T(50, low=0), T(50, dtype="float32"))],
        "int64 uint8",
        [S(T(values=[-1])), S(T(2, 2, low=0)), S(T(3, low=0), T(2)), S(T(3, dtype="float32"))],
    ),
    Op(
        "histc",
        [
            S(T(0), 3),
            S(T(9, 40), 7),
            S(T(300), 5, -1, 2),
            S(T(values=[2.0, 2.0]), 3),
            S(T(values=[1e30]), 3),
        ],
        "float32 float64",
        [S(T(3), 0), S(T(3), 2, 1, 0), S(HOLES)],
        order=0,
    ),
]
