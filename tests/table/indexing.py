from support import EVERY, Op, T
from support import Sample as S

ALL = f"float32 {EVERY}"
SOME = "float32 int64 bool float16 complex64"


def index(*shape, high, low=0, dtype="int64"):
    return T(*shape, low=low, high=high, dtype=dtype)


def listed(values, dtype="int64"):
    return T(values=values, dtype=dtype)


def mask(*shape):
    return T(*shape, dtype="bool")


SCATTERS = [
    S(T(4, 5), 0, index(6, 3, high=4), T(6, 3)),
    S(T(3, 4, 2), -2, index(2, 7, 2, high=4, dtype="int32"), T(2, 7, 2)),
    S(T(), 0, listed(0), T()),
]
BAD_SCATTERS = [
    S(T(3), 0, listed([3]), T(1)),
    S(T(3), 0, listed([-1]), T(1)),
    S(T(3), 0, listed([0, 1]), T(1)),
    S(T(3), 0, listed([0]), T(1, dtype="float64")),
    S(T(3), 1, listed([0]), T(1)),
]
REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]

OPS = [
    Op("select", [S(T(3, 4), 1, -1), S(T(3), 0, 1)], bad=[S(T(3), 0, 3), S(T(), 0, 0)]),
    *(
        Op(
            name,
            [S(T(3, 5), 1, 1, 3), S(T(4), 0, -2, 2), S(T(4), 0, 4, 0)],
            bad=[S(T(3), 0, 2, 2), S(T(3), 0, 0, -1)],
        )
        for name in ("narrow", "narrow_copy")
    ),
    Op(
        "__getitem__",
        [
            S(T(3, 4, 5), (1, None, ..., slice(1, None, 2))),
            S(T(4, 19), index(2, 6, low=-4, high=4)),
            S(T(3, 4, 5), (index(2, 1, high=3), slice(None), index(6, high=5))),
            S(T(9, 11), mask(9, 11)),
            S(T(9, 3), mask(9)),
            S(T(2, 9), (slice(None), mask(9))),
        ],
        ALL,
        [S(T(3), 3), S(T(3), listed([-4])), S(T(3), mask(2)), S(T(3), (0, 0)), S(T(3), T(1))],
    ),
    Op(
        "gather",
        [
            S(T(4, 5), 1, index(3, 9, high=5)),
            S(T(4, 5), 0, index(2, 5, high=4)),
            S(T(), 0, listed(0)),
        ],
        bad=[
            S(T(3), 0, listed([3])),
            S(T(3, 2), 0, listed([0])),
            S(T(3, 2), 0, index(1, 3, high=1)),
        ],
    ),
    Op(
        "index_select",
        [S(T(4, 5), 0, index(7, high=4)), S(T(2, 4, 3), 1, listed(2)), S(T(), 0, listed([0]))],
        bad=[S(T(3), 0, listed([-1])), S(T(2, 2), 1, listed([2])), S(T(3), 0, listed([[0]]))],
    ),
    Op("take", [S(T(3, 4), index(2, 5, low=-12, high=12))], bad=[S(T(3), listed([3]))]),
    Op(
        "take_along_dim",
        [
            S(T(3, 4), index(1, 6, low=-4, high=4), 1),
            S(T(1, 4), index(3, 2, high=4), -1),
            S(T(3, 4), index(2, 2, high=12)),
        ],
        bad=[S(T(3, 4), listed([0]), 1)],
    ),
    Op(
        "scatter",
        [
            S(T(3, 4), 1, listed([[3, 0], [1, 2]]), T(2, 2)),
            S(T(3, 4), 0, index(2, 4, high=3), 2),
            S(T(3, 4), 0, index(2, 4, high=3), value=1),
        ],
        SOME,
        [*BAD_SCATTERS, S(T(3), 0, listed([0]), 1, reduce="sum")],
    ),
    Op("scatter_add", SCATTERS, ALL, BAD_SCATTERS),
    Op(
        "scatter_reduce",
        [
            S(*SCATTERS[0].args, reduce, include_self=include_self)
            for reduce in REDUCTIONS
            for include_self in (True, False)
        ],
        "float32 int64 complex64",
        [S(*SCATTERS[0].args, "median")],
    ),
    Op(
        "index_add",
        [
            S(T(4, 19), 0, index(7, high=4), T(7, 19)),
            S(T(2, 4), 1, index(7, high=4), T(2, 7), alpha=2),
            S(T(), 0, listed([0]), T()),
        ],
        SOME,
        [S(T(3), 0, listed([3]), T(1)), S(T(3, 2), 0, listed([0]), T(1, 3))],
    ),
    Op(
        "index_copy",
        [S(T(4, 3), 0, listed([3, 1]), T(2, 3)), S(T(4, 3), -1, listed([2]), T(4, 1))],
        bad=[S(T(3), 0, listed([3]), T(1)), S(T(3), 0, listed([0, 1]), T(1))],
    ),
    Op(
        "index_fill",
        [S(T(4, 3), 0, listed([-1, 1]), 2), S(T(4, 3), 1, listed([2, 0, 2]), T())],
        bad=[S(T(3), 0, listed([3]), 1), S(T(3), 0, listed([0]), T(1))],
    ),
    Op("index_reduce", [S(T(4, 3), 0, index(6, high=4), T(6, 3), how) for how in REDUCTIONS[1:]]),
    Op(
        "index_put",
        [
            S(T(4, 3), (listed([2, -1]),), T(3)),
            S(T(4, 3), (index(9, high=4), index(9, high=3)), T(9), accumulate=True),
            S(T(4, 3), (listed(1),), T(3)),
            S(T(4, 3), (mask(4, 3),), T()),
            S(T(4, 3), (mask(4),), T(3)),
            S(T(3, 2), (listed([True, False, True], "bool"),), T(2, 2)),
            S(T(4, 3), (mask(4, 3),), T(), True),
        ],
        SOME,
        [S(T(3), (listed([3]),), T()), S(T(3), (listed([0, 1]),), T(3))],
    ),
    Op(
        "put",
        [S(T(3, 4), listed([[5], [-1]]), T(2)), S(T(3, 4), index(20, high=12), T(20), True)],
        bad=[S(T(3), listed([3]), T(1)), S(T(3), listed([0]), T(2))],
    ),
    Op(
        "masked_select",
        [S(T(7, 20), mask(7, 20)), S(T(3, 1), mask(5)), S(T(), mask())],
        bad=[S(T(3), T(3)), S(T(3), mask(2))],
    ),
    Op(
        "masked_scatter",
        [S(T(7, 20), mask(7, 20), T(12, 12)), S(T(3, 5), mask(5), T(15))],
        bad=[S(T(2), listed([True, True], "bool"), T(1)), S(T(2), mask(2), T(2, dtype="int64"))],
    ),
    Op(
        "nonzero",
        [S(T(70, low=-1, high=2)), S(mask(3, 4, 9)), S(T()), S(T(0, 2))],
        ALL,
        order=0,
    ),
    Op("argwhere", [S(mask(5, 30))], order=0),
    Op("embedding", [S(T(5, 3), index(2, 6, high=5))], bad=[S(T(5, 3), listed([5]))]),
    Op(
        "nn.functional.embedding",
        [
            S(index(2, 6, high=5), T(5, 19)),
            S(listed(1), T(5, 3)),
            S(index(12, high=5, dtype="int32"), T(5, 3), padding_idx=-2),
            S(index(12, high=5), T(5, 3), scale_grad_by_freq=True),
            S(index(6, high=5), T(5, 3), max_norm=4.0, norm_type=1.0),
        ],
        "float32 bfloat16",
        [S(listed([-1]), T(5, 3)), S(T(1), T(5, 3)), S(listed([0]), T(5, 3), padding_idx=5)],
        order=0,  # its options make the gradient differ from the derivative on purpose
    ),
    Op(
        "nn.functional.one_hot",
        [S(index(2, 3, high=5)), S(listed(2), 4), S(index(0, high=1), 3)],
        "int64",
        [S(listed([3]), 3), S(listed([-1])), S(index(0, high=1)), S(listed([1], "int32"))],
    ),
]
