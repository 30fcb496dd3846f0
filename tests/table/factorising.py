from support import Op, T
from support import Sample as S

EXACT = "float32 float64 complex64"
SINGULAR = T(values=[[1.0, 2.0], [2.0, 4.0]])
INDEFINITE = T(values=[[0.1, 9.0, 9.0], [3.0, 0.2, 9.0], [1.0, -2.0, 4.0]])


def small(*shape):
    return T(*shape, low=-1, high=1)


def pivots(*values):
    return T(values=values, dtype="int32")


def matrix_op(name, samples, bad=(), dtypes=EXACT, **options):
    return Op(name, samples, dtypes, list(bad), strides=False, slack=30, **options)


REFLECTIONS = [
    S(small(4, 4), small(4)),
    S(small(2, 5, 3), small(2, 2)),
    S(small(3, 2), T(values=[0.0, 1.5])),
    S(small(3, 3), small(0)),
]
UNFIT = [S(T(2, 3), T(2)), S(T(3, 2), T(3)), S(T(2, 3, 3), T(3))]

OPS = [
    matrix_op("linalg.householder_product", REFLECTIONS, UNFIT),
    matrix_op("orgqr", REFLECTIONS[:1]),
    matrix_op(
        "ormqr",
        [
            S(small(4, 3), small(3), T(4, 2)),
            S(small(2, 4, 3), small(2, 3), T(2, 4, 2), True, True),
            S(small(4, 3), small(3), T(2, 4), False),
            S(small(4, 4), small(4), T(2, 4), False, True),
        ],
        [S(T(4, 3), T(3), T(3, 2))],
    ),
    matrix_op("geqrf", [S(T(4, 3)), S(T(2, 3, 5)), S(T(0, 2))], [S(T(3))], order=0),
    matrix_op("linalg.ldl_factor", [S(INDEFINITE), S(T(2, 4, 4))], [S(SINGULAR)], order=0),
    matrix_op(
        "linalg.ldl_factor_ex", [S(SINGULAR), S(T(0, 0)), S(T(3, 3), hermitian=True)], order=0
    ),
    matrix_op(
        "linalg.ldl_solve",
        [
            S(INDEFINITE, pivots(-2, -2, 3), T(3, 2)),
            S(T(3, 3), pivots(1, 3, 3), T(3, 1), hermitian=True),
        ],
        [S(T(3, 3), pivots(1, 2), T(3, 2))],
        order=0,
    ),
    matrix_op("linalg.lu_factor_ex", [S(T(2, 3, 4)), S(T(3, 3))], [S(SINGULAR, check_errors=True)]),
    matrix_op(
        "linalg.solve_ex",
        [S(T(2, 3, 3), T(3)), S(T(3, 3), T(2, 3), left=False)],
        [S(SINGULAR, T(2), check_errors=True)],
    ),
    matrix_op(
        "linalg.tensorinv", [S(T(2, 3, 6)), S(T(4, 2, 2), 1)], [S(T(2, 3, 5)), S(T(1, 1), 0)]
    ),
    matrix_op(
        "linalg.tensorsolve",
        [S(T(2, 3, 6), T(2, 3)), S(T(2, 4, 2), T(4), (0, 2))],
        [S(T(2, 3, 5), T(2, 3))],
    ),
    matrix_op(
        "linalg.vander", [S(T(2, 3)), S(T(4), N=2)], [S(T(3), N=1)], "float32 int32 complex64"
    ),
]
