from support import EVERY, FLOATS, D, Op, T
from support import Sample as S

SAMPLES = [
    S(T()),
    S(T(), 0),
    S(T(0, 3), 0),
    S(T(3, 70)),
    S(T(3, 70), 1),
    S(T(70, 19), 0, True),
    S(T(3, 4, 5), (0, 2)),
    S(T(3, 4, 5), axis=-2, keepdims=True),
    S(T(3, 4), [], dtype=D("float64")),
]
BAD = [S(T(2, 3), 2), S(T(2, 3), (1, -1)), S([1.0])]

OPS = [
    Op("sum", SAMPLES, f"float32 {EVERY}", BAD, slack=4),
    Op("mean", SAMPLES, FLOATS, [*BAD, S(T(2, dtype="int64"))]),
    Op("sum_to_size", [S(T(2, 3, 4), 3, 1), S(T(2, 3), ()), S(T(2, 3), 2, 3)], bad=[S(T(2, 3), 2)]),
]
