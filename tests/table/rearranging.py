from support import D, Op, T
from support import Sample as S

WIDTHS = "float32 bool bfloat16 int64 complex128"
CUBE, MATRIX, VECTOR, SCALAR = T(2, 3, 4), T(3, 4), T(4), T()
RAGGED = [T(2, at % 3, 2) for at in range(35)]


def counts(*values):
    return T(values=list(values), dtype="int64")


OPS = [
    Op(
        "cat",
        [
            S([MATRIX, T(1, 4)]),
            S((T(3, 70), T(3, 1), T(3, 0), MATRIX), -1),
            S([T(0), MATRIX, T(0)], axis=1),
            S([T(0), T(0)], 3),
            S([VECTOR, T(2, dtype="float64")]),
            S(RAGGED, 1),
        ],
        WIDTHS,
        [S([]), S([SCALAR]), S([MATRIX, VECTOR]), S([MATRIX] * 2, 2), S(MATRIX), S([VECTOR, 1])]
        + [S([*RAGGED, CUBE], 1)],
    ),
    Op(
        "stack",
        [S([MATRIX] * 2), S([CUBE] * 3, -1), S([SCALAR] * 33), S([T(2, 2)] * 33, 1), S([T(0)], 1)],
        WIDTHS,
        [S([]), S([MATRIX, VECTOR]), S([VECTOR], 2), S([VECTOR] * 40 + [T(3)])],
    ),
    Op("hstack", [S([SCALAR, VECTOR]), S([MATRIX] * 2)], bad=[S([])]),
    Op("vstack", [S([VECTOR, MATRIX])]),
    Op("dstack", [S([MATRIX, T(3, 4, 2)]), S([VECTOR] * 2)]),
    Op("column_stack", [S([T(3), MATRIX]), S([SCALAR])]),
    Op("block_diag", [S(MATRIX, SCALAR, VECTOR, T(0, 2), T(2, dtype="int64"))], bad=[S(CUBE)]),
    Op("cartesian_prod", [S(VECTOR, T(2), T(3)), S(VECTOR)], bad=[S(MATRIX, VECTOR)]),
    Op(
        "flip",
        [S(CUBE, (0, 2)), S(T(2, 70), [-1]), S(MATRIX, ()), S(SCALAR, (0,)), S(T(0, 2), (0,))],
        WIDTHS,
        [S(CUBE, (0, 0)), S(CUBE, (3,))],
    ),
    Op("fliplr", [S(MATRIX)], bad=[S(VECTOR)]),
    Op("flipud", [S(MATRIX)], bad=[S(SCALAR)]),
    Op("rot90", [S(CUBE, k, (2, 1)) for k in range(-1, 3)], bad=[S(VECTOR), S(CUBE, 1, (0, 0))]),
    Op(
        "roll",
        [S(MATRIX, 5), S(CUBE, (1, -7, 3), (0, 2, 1)), S(MATRIX, (1, 2), (1, 1)), S(T(0), 1, 0)],
        bad=[S(MATRIX, (1, 2)), S(MATRIX, (1, 2), 0), S(SCALAR, 1, 0)],
    ),
    Op(
        "repeat",
        [S(MATRIX, 2, 1, 3), S(VECTOR, (0,)), S(SCALAR, ()), S(T(2, 1), [1, 3])],
        bad=[S(MATRIX, 2), S(VECTOR, -1)],
    ),
    Op("tile", [S(MATRIX, (2,)), S(VECTOR, (2, 2))]),
    Op(
        "repeat_interleave",
        [S(MATRIX, 2), S(CUBE, 3, 1), S(VECTOR, counts(2)), S(MATRIX, counts(2, 0, 1), 0)]
        + [S(counts(1, 0, 3))],
        bad=[S(VECTOR, -1), S(T(2), counts(1, -1)), S(VECTOR, counts(1, 1))]
        + [S(VECTOR, 2, output_size=3)],
    ),
    Op("diag", [S(VECTOR), S(VECTOR, -2), S(MATRIX, 1)], bad=[S(CUBE)]),
    Op("diagflat", [S(MATRIX, 1)]),
    Op("diag_embed", [S(MATRIX), S(MATRIX, -1, 2, 0)], bad=[S(SCALAR), S(VECTOR, 0, 1, 1)]),
    *(
        Op(name, [S(T(2, 3, 70), 33), S(MATRIX), S(T(5, 2), -2), S(MATRIX, 1 << 62)], WIDTHS, bad)
        for name, bad in [("tril", [S(VECTOR)]), ("triu", [S(SCALAR)])]
    ),
    *(
        Op(name, [S(4, 3), S(3, 5, -1), S(3, 5, 2, dtype=D("int32")), S(0, 2)], bad=[S(-1, 2)])
        for name in ["tril_indices", "triu_indices"]
    ),
    Op(
        "diff",
        [S(MATRIX), S(MATRIX, 2, 0, T(1, 4), MATRIX), S(VECTOR, 9), S(VECTOR, 0)],
        "float32 bool int64",
        [S(SCALAR), S(VECTOR, -1), S(MATRIX, prepend=VECTOR)],
    ),
]
