import numpy as np
from support import Op, T
from support import Sample as S

EXACT = "float32 float64 complex64"
SQUARES = [S(T(4, 4)), S(T(2, 3, 3)), S(T(0, 0))]
RECTANGLES = [S(T(4, 3)), S(T(2, 3, 5)), S(T(3, 3))]
NOT_SQUARE = [S(T(2, 3)), S(T(3)), S(T(2, 2, dtype="int64"))]
SINGULAR = T(values=[[1.0, 2.0], [2.0, 4.0]])
POSITIVE = T(values=[[4.0, 1.0, 0.5], [1.0, 3.0, -1.0], [0.5, -1.0, 5.0]])
WIDE_TRIANGLE = T(values=np.eye(60) * 9 + np.cos(np.arange(3600.0)).reshape(60, 60))
SCALED = {"beta": 2, "alpha": -3}


def matrix_op(name, samples, bad=(), dtypes=EXACT, **options):
    return Op(name, samples, dtypes, list(bad), strides=False, slack=30, **options)


OPS = [
    Op(
        "addmm",
        [
            S(T(5), T(3, 4), T(4, 5)),
            S(T(3, 1), T(3, 4), T(4, 5)),
            S(T(3, 5), T(3, 4), T(4, 5), **SCALED),
            S(T(1), T(3, 4), T(4, 5), beta=0),
        ],
        "float32 complex64 int8",
        [S(T(2), T(3, 4), T(4, 5))],
    ),
    Op("addmv", [S(T(3), T(3, 4), T(4)), S(T(), T(3, 4), T(4), **SCALED)]),
    Op(
        "baddbmm",
        [S(T(2, 3, 5), T(2, 3, 4), T(2, 4, 5)), S(T(5), T(2, 3, 4), T(2, 4, 5), **SCALED)],
    ),
    Op("addbmm", [S(T(3, 5), T(2, 3, 4), T(2, 4, 5), **SCALED)]),
    Op("addr", [S(T(3, 4), T(3), T(4), **SCALED)], "float32 int64 complex64"),
    Op("outer", [S(T(3), T(4))], bad=[S(T(3, 1), T(4))]),
    Op("vdot", [S(T(4), T(4))], EXACT),
    Op("inner", [S(T(2, 3), T(4, 3)), S(T(), T(3))], bad=[S(T(2, 3), T(2))]),
    Op("kron", [S(T(2, 3), T(4, 2)), S(T(3), T(2, 2))], strides=False),
    Op(
        "cross",
        [S(T(4, 3), T(4, 3), 1), S(T(3, 2), T(3, 2)), S(T(1, 3), T(4, 3), 1)],
        "float32 int64 float16 complex64",
        [S(T(4), T(4)), S(T(2, 3), T(4, 3), 1)],
        strides=False,
        slack=4,
    ),
    Op("trace", [S(T(3, 4))], bad=[S(T(3))]),
    Op(
        "tensordot",
        [S(T(2, 3, 4), T(3, 4, 5)), S(T(2, 3, 4), T(4, 1), ([2, 0], [0, 1])), S(T(2), T(3), 0)],
        bad=[S(T(2, 3), T(2, 3), 1)],
    ),
    Op(
        "einsum",
        [
            S("ij,jk", T(2, 3), T(3, 4)),
            S("bhqd,bhkd->bhqk", T(2, 3, 4, 5), T(2, 1, 6, 5)),
            S("...ii->...i", T(2, 3, 3)),
            S("ii", T(3, 3)),
            S("...a,b...->", T(2, 1, 3), T(4, 5)),
            S("bn,anm,bm->ba", [T(2, 5), T(3, 5, 4), T(2, 4)]),
            S("i,j->ji", T(2), T(3)),
            S("ij,j->i", T(2, 0), T(0)),
            S(T(2, 3), [0, 1], T(3, 4), [1, 30], [30, 0]),
        ],
        bad=[
            S("ij,jk", T(2, 3), T(4, 4)),
            S("ij->k", T(2, 3)),
            S("i", T(2, 3)),
            S("i,j", T(2)),
            S("i1", T(2, 2)),
        ],
        strides=False,
        slack=4,
    ),
    matrix_op(
        "cov",
        [S(T(3, 6)), S(T(5), correction=0, fweights=T(5, low=1, dtype="int64"))],
        [S(T(2, 2, 2))],
    ),
    matrix_op("corrcoef", [S(T(3, 6))], dtypes="float32"),
    matrix_op(
        "cdist",
        [S(T(3, 4), T(2, 5, 4)), S(T(3, 4), T(5, 4), 1), S(T(30, 4), T(5, 4))],
        [S(T(2, 3), T(2, 4))],
        "float32",
    ),
    matrix_op("linalg.inv", SQUARES, [*NOT_SQUARE, S(SINGULAR)]),
    matrix_op("linalg.det", SQUARES, NOT_SQUARE),
    matrix_op("linalg.slogdet", SQUARES, NOT_SQUARE),
    matrix_op("logdet", [S(POSITIVE)]),
    matrix_op("linalg.matrix_power", [S(T(3, 3), n) for n in (0, 1, 5, -2)]),
    matrix_op("linalg.matrix_exp", [S(T(2, 3, 3, low=-1, high=1))]),
    matrix_op("cholesky_solve", [S(T(2, 3, 2), POSITIVE), S(T(3, 2), POSITIVE, True)], order=0),
    matrix_op(
        "linalg.solve",
        [S(T(3, 3), T(3)), S(T(2, 3, 3), T(2, 3)), S(T(3, 3), T(2, 4, 3), left=False)],
        [S(SINGULAR, T(2)), S(T(3, 3), T(4, 2))],
    ),
    matrix_op(
        "linalg.solve_triangular",
        [
            S(T(3, 3, low=1), T(2, 3, 4), upper=True),
            S(WIDE_TRIANGLE, T(60, 2), upper=False),
            S(T(3, 3), T(4, 3), upper=False, left=False, unitriangular=True),
        ],
    ),
    # These read one triangle, and their gradients are for changes that keep the symmetry.
    matrix_op(
        "linalg.cholesky",
        [S(POSITIVE), S(POSITIVE, upper=True)],
        [S(T(values=[[1.0, 2], [2, 1]]))],
        order=0,
    ),
    matrix_op("linalg.eigvalsh", [S(T(2, 3, 3)), S(T(3, 3), "U")], NOT_SQUARE, order=0),
    matrix_op("linalg.qr", RECTANGLES, [S(T(2, 2), "full")]),
    matrix_op("linalg.svdvals", RECTANGLES),
    matrix_op("linalg.pinv", RECTANGLES),
    matrix_op("linalg.matrix_rank", [*RECTANGLES, S(SINGULAR), S(T(4, 4), atol=2.0)], order=0),
    matrix_op("linalg.lstsq", [S(T(5, 3), T(5, 2), driver="gels"), S(T(3, 5), T(3))], order=0),
    matrix_op(
        "linalg.matrix_norm",
        [S(T(2, 3, 4), order, (0, 2), True) for order in ("fro", "nuc", 1, -2, np.inf)],
        [S(T(2, 2), 3)],
    ),
    matrix_op("linalg.norm", [S(T(2, 3, 4)), S(T(3, 4), 1), S(T(3, 4), 3, 1)], [S(T(2, 3, 4), 2)]),
    matrix_op("linalg.cond", [S(T(3, 3)), S(T(3, 3), 1)]),
    matrix_op("linalg.multi_dot", [S([T(3), T(3, 9), T(9, 2), T(2, 5)])], [S([T(2, 2)])]),
    matrix_op("linalg.vecdot", [S(T(3, 4), T(4))]),
]
for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    OPS += [
        matrix_op(
            f"fft.{kind}",
            [S(T(3, 6)), S(T(5, 2), 7, 0, "ortho"), S(T(9), 4, norm="forward")],
            [S(T(3), 0), S(T(3), norm="x")],
        ),
        matrix_op(
            f"fft.{kind}n", [S(T(3, 4, 5)), S(T(3, 4, 5), (6, -1), (2, 0))], dtypes="float32"
        ),
    ]
OPS += [
    matrix_op("fft.rfft2", [S(T(2, 4, 5))], dtypes="float32 int64"),
    matrix_op("fft.fftshift", [S(T(4, 5)), S(T(4, 5), 1)]),
    matrix_op("fft.ifftshift", [S(T(4, 5))]),
    matrix_op("fft.fftfreq", [S(5), S(6, 0.5)], order=0),
    matrix_op("fft.rfftfreq", [S(5, 2.0)], order=0),
]
