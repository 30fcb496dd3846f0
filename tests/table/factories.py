from support import D, Op, T
from support import Sample as S

HALF, INT, COMPLEX = D("float16"), D("int32"), D("complex64")
SIZES = [S(2, 3), S(()), S([0, 2], dtype=INT), S(size=(70,), dtype=COMPLEX)]
BAD_SIZES = [S(-1, 2), S(2.0), S(), S(2, dtype=INT, requires_grad=True), S(2**40, 2**20)]
LIKE = [S(T(3, 4)), S(T(2, 3, 4, 5), dtype=HALF, memory_format=D("channels_last"))]
SPANS = [S(-1, 2, 37), S(2, 5, 1), S(0, 1, 0), S(0, 3, 4, dtype=INT), S(0, 1j, 5)]


def sourceless(name, samples, bad=()):
    return Op(name, samples, "int64", list(bad))


OPS = [
    sourceless("zeros", SIZES, BAD_SIZES),
    sourceless("ones", SIZES, BAD_SIZES),
    sourceless(
        "full",
        [*(S((2,), value) for value in (7, 7.0, True, 1j)), S([2], 2.9, dtype=INT)],
        [S(2, 1), S((2,), 300, dtype=D("int8")), S((2,), "a")],
    ),
    sourceless("scalar_tensor", [S(3), S(3, dtype=INT)]),
    sourceless("eye", [S(3), S(2, 5, dtype=D("bool")), S(4, 1), S(0)], [S(-1)]),
    sourceless(
        "arange",
        [S(5000), S(5, 0, -2), S(1, 1.3, 0.1), S(end=3.0), S(2, 2), S(2**62, 2**62 + 3)]
        + [S(0.5, 3.7, dtype=D("int64")), S(0, 3, 1.5, dtype=INT), S(9, dtype=HALF)],
        [S(0, 1, 0), S(1, 0), S(0, float("inf")), S(0, 1e300), S(3, dtype=D("bool"))],
    ),
    sourceless("linspace", SPANS, [S(0, 1, -1), S(0, 1j, 3, dtype=HALF)]),
    sourceless("logspace", [*SPANS, S(0, 4, 5, -2), S(0, 1, 9, base=2, dtype=D("float64"))]),
    Op("zeros_like", LIKE),
    Op("ones_like", LIKE),
    Op("full_like", [S(T(3, 4), 2.9), S(T(), 1, dtype=INT)]),
    Op("new_zeros", [S(T(2), 3, 4), S(T(2), (), dtype=INT)]),
    Op("new_ones", [S(T(2), size=(3,))]),
    Op("new_full", [S(T(2), (3,), 2.5)]),
]
