from support import FLOATS, Op, T
from support import Sample as S

SHAPES = [
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((4,), (4, 5)),
    ((3, 4), (4,)),
    ((2, 3, 4), (4, 5)),
    ((2, 3, 4), (4,)),
    ((4,), (2, 4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (5, 4, 2)),
    ((3, 0), (0, 5)),
    ((0, 4), (4, 5)),
    ((13, 70), (70, 67)),
    ((18, 20), (9, 20, 1)),
]
DTYPES = f"{FLOATS} int64 uint8"
MISMATCHED = [S(T(3, 4), T(5, 6)), S(T(3, 4), T(4, 2, dtype="float64")), S(T(), T(2))]

OPS = [
    Op("matmul", [S(T(*a), T(*b)) for a, b in SHAPES], DTYPES, MISMATCHED, strides=False, slack=4),
    Op("mm", [S(T(3, 4), T(4, 5))], DTYPES, [*MISMATCHED, S(T(2, 3, 4), T(4, 5)), S(T(2, 2), [1])]),
    Op("bmm", [S(T(2, 3, 4), T(2, 4, 5))], bad=[S(T(2, 3, 4), T(1, 4, 5))]),
    Op("mv", [S(T(3, 4), T(4))], bad=[S(T(3, 4), T(3))]),
    Op("dot", [S(T(4), T(4))], FLOATS, [S(T(2, 2), T(2, 2))]),
]
