from support import D, Op, T
from support import Sample as S

WINDOWS = [S(0), S(1), S(7), S(8, False, dtype=D("float64"))]
AREAS = [S(T(3, 5)), S(T(4, 2), dx=0.5, dim=0), S(T(4, 2), T(4), dim=0), S(T(2, 4), T(2, 4))]

SIGNAL_WINDOWS = {
    **{name: {} for name in "bartlett blackman cosine hamming hann nuttall".split()},
    "exponential": {"tau": 2.0, "center": 1.5},
    "gaussian": {"std": 2.0},
    "general_cosine": {"a": [0.5, 0.3, 0.1]},
    "general_hamming": {"alpha": 0.7},
    "kaiser": {"beta": 3.0},
}

OPS = [
    *(
        Op(
            f"signal.windows.{name}",
            [S(size, sym=size == 7 and "center" not in named, **named) for size in (0, 1, 7, 8)],
            "float32",
            [S(-1, **named), S(3, dtype=D("int64"), **named)],
            order=0,
        )
        for name, named in SIGNAL_WINDOWS.items()
    ),
    *(
        Op(f"{name}_window", WINDOWS, "float32", [S(-1)], order=0)
        for name in ("hann", "hamming", "blackman", "bartlett")
    ),
    Op(
        "stft",
        [
            S(T(2, 40), 16, 5, 10, T(10), return_complex=True),
            S(T(30), 8, center=False, normalized=True, onesided=False, return_complex=False),
        ],
        "float32",
        [S(T(30), 8), S(T(30), 8, window=T(5), return_complex=True)],
        strides=False,
        slack=10,
    ),
    Op("trapezoid", AREAS, bad=[S(T(3), T(4))]),
    Op("cumulative_trapezoid", AREAS, strides=False),
    Op("select_scatter", [S(T(3, 4), T(3), 1, -1)], bad=[S(T(3, 4), T(1), 1, 0)], strides=False),
    Op(
        "slice_scatter",
        [S(T(3, 6), T(3, 2), 1, 1, 5, 2), S(T(4, 2), T(3, 2), start=-3)],
        bad=[S(T(3), T(3), step=0), S(T(), T())],
        strides=False,
    ),
    Op("diagonal_scatter", [S(T(3, 4), T(3), 1)], strides=False),
    Op("fill", [S(T(3), 2), S(T(2, 3), T())]),
    Op("combinations", [S(T(4)), S(T(3), 3, True), S(T(2), 3)], bad=[S(T(2, 2))]),
    Op(
        "unravel_index",
        [S(T(5, low=0, high=24), (2, 3, 4))],
        "int64",
        [S(T(2, dtype="float32"), (2,))],
        strides=False,
    ),
]
