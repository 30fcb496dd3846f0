from support import EVERY, D, Op, T
from support import Sample as S

ALL = f"float32 {EVERY}"
CHANNELS_LAST = S(T(2, 3, 4, 5), memory_format=D("channels_last"))

OPS = [
    Op("is_contiguous", [S(T(2, 3))], bad=[S(T(2, 3), memory_format="last")], order=0),
    Op(
        "clone",
        [S(T()), S(T(3, 70)), CHANNELS_LAST],
        ALL,
        [S(T(2), memory_format=D("channels_last"))],
    ),
    Op("contiguous", [S(T(3, 70)), CHANNELS_LAST]),
    Op("to", [S(T(3, 7, low=0), D(name)) for name in EVERY.split()], ALL, order=0),
    Op("type_as", [S(T(3), T(2, dtype="float64"))]),
    *(
        Op(name, [S(T(5, low=0))], order=0)
        for name in ["bool", "byte", "char", "short", "int", "long"]
    ),
    *(Op(name, [S(T(5))], order=0) for name in ["half", "bfloat16", "float", "double", "cfloat"]),
]
