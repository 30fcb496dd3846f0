from support import Op, T
from support import Sample as S

ANY = "float32 uint8 complex128"
COMPLEX = "complex64 complex128"
CUBE, MATRIX, VECTOR, SCALAR = T(2, 3, 4), T(3, 4), T(4), T()
ONES = T(1, 3, 1)

OPS = [
    Op("view", [S(ONES, 3), S(MATRIX, size=(2, -1)), S(T(1), ())], bad=[S(MATRIX, 5), S(MATRIX)]),
    Op("reshape", [S(CUBE, (4, -1)), S(T(0, 2), (2, 0))], bad=[S(T(0, 2), (0, -1))]),
    Op("view_as", [S(ONES, T(3, dtype="int64")), S(T(1), T(dtype="int64"))]),
    Op("reshape_as", [S(MATRIX, T(2, 6, dtype="int64")), S(T(1), T(dtype="int64"))]),
    Op("flatten", [S(CUBE), S(CUBE, 1), S(CUBE, 0, -2), S(SCALAR)], bad=[S(CUBE, 2, 1)]),
    Op("ravel", [S(CUBE), S(SCALAR)]),
    Op(
        "unflatten",
        [S(MATRIX, 1, (2, -1)), S(MATRIX, -2, [1, 3])],
        bad=[S(MATRIX, 0, (2, 2)), S(MATRIX, 0, ()), S(SCALAR, 0, (1,))],
    ),
    Op(
        "squeeze",
        [S(ONES), S(ONES, 1), S(ONES, -1), S(ONES, (0, 1)), S(SCALAR, 0)],
        bad=[S(ONES, 3), S(ONES, (0, 0))],
    ),
    Op("unsqueeze", [S(MATRIX, 1), S(SCALAR, -1), S(MATRIX, dim=2)], bad=[S(MATRIX, 3)]),
    Op("permute", [S(CUBE, (2, 0, 1))], bad=[S(CUBE, (0, 1)), S(CUBE, (0, 0, 1))]),
    Op("transpose", [S(CUBE, 0, -1), S(T(3, 3), 0, 1)], bad=[S(CUBE, 0, 3)]),
    Op("swapaxes", [S(CUBE, 0, 1)]),
    Op("t", [S(MATRIX), S(T(3, 3)), S(VECTOR)], bad=[S(CUBE)]),
    Op(
        "movedim",
        [S(CUBE, 0, -1), S(CUBE, (0, 2), [1, 0]), S(SCALAR, 0, 0)],
        bad=[S(CUBE, (0,), (0, 1)), S(CUBE, (0, 1), (2, 2)), S(CUBE, 3, 0)],
    ),
    Op("T", [S(MATRIX), S(CUBE)]),
    Op("H", [S(MATRIX)], ANY, [S(CUBE)]),
    *(Op(name, [S(CUBE)], ANY, [S(VECTOR)]) for name in ["mT", "mH", "adjoint"]),
    Op("expand", [S(ONES, 2, 2, -1, 4)], bad=[S(ONES, 1, 2, 1), S(ONES, 3, 1)]),
    Op("expand_as", [S(ONES, T(2, 3, 4, dtype="int64"))]),
    Op("broadcast_to", [S(VECTOR, (3, 4)), S(SCALAR, ())], bad=[S(VECTOR, (3,))]),
    Op("real", [S(MATRIX), S(SCALAR)], ANY),
    *(
        Op(name, [S(MATRIX)], COMPLEX, [S(T(2, dtype="float32"))])
        for name in ["imag", "view_as_real"]
    ),
    Op("view_as_complex", [S(T(3, 2))], "float32 float64", [S(MATRIX), S(T(2, dtype="int32"))]),
    Op(
        "diagonal",
        [S(MATRIX), S(MATRIX, 2), S(CUBE, -1, 2, 0), S(MATRIX, 9)],
        bad=[S(VECTOR), S(MATRIX, 0, 1, 1)],
    ),
    Op(
        "unfold",
        [S(T(9), 0, 5, 2), S(T(9, 2), -2, 2, 3), S(T(9), 0, 8, 1), S(SCALAR, 0, 1, 1)],
        bad=[S(VECTOR, 0, 5, 1), S(VECTOR, 0, 2, 0)],
    ),
    Op(
        "split",
        [S(CUBE, 3, -1), S(MATRIX, [1, 0, 2]), S(T(0, 2), 3)],
        bad=[S(MATRIX, 0), S(MATRIX, [1, 1]), S(MATRIX, [4, -1]), S(SCALAR, 1)],
    ),
    Op("split_with_sizes", [S(MATRIX, (1, 3), 1)]),
    Op("chunk", [S(CUBE, 2, 1), S(VECTOR, 3), S(T(0), 2)], bad=[S(VECTOR, 0)]),
    Op("unbind", [S(CUBE, 1), S(VECTOR), S(T(0, 2))], bad=[S(SCALAR), S(VECTOR, 1)]),
    Op(
        "tensor_split",
        [
            S(MATRIX, 3, 1),
            S(VECTOR, [1, -1, 9]),
            S(VECTOR, (3, 1)),
            S(VECTOR, T(values=[2], dtype="int64")),
        ],
        bad=[S(VECTOR, 0), S(SCALAR, 1), S(VECTOR, T(1))],
    ),
    Op("hsplit", [S(MATRIX, 2), S(VECTOR, [1])], bad=[S(MATRIX, 3), S(MATRIX, 0)]),
    Op("vsplit", [S(MATRIX, 3)], bad=[S(VECTOR, 2)]),
    Op("dsplit", [S(CUBE, [1, 2])], bad=[S(MATRIX, 2)]),
    *(Op(f"atleast_{n}d", [S(SCALAR), S(VECTOR, MATRIX), S([CUBE])]) for n in (1, 2, 3)),
    Op("broadcast_tensors", [S(ONES, VECTOR, SCALAR)], bad=[S(VECTOR, T(3))]),
    Op("broadcast_shapes", [S((2, 1), 3, ()), S()], bad=[S((2,), (3,)), S((-1,))], order=0),
    Op(
        "meshgrid",
        [S(VECTOR, T(2), SCALAR, indexing="xy"), S([VECTOR, T(2)], indexing="ij")],
        bad=[S(MATRIX), S(VECTOR, T(2, dtype="int64")), S(VECTOR, indexing="z")],
    ),
    Op("is_nonzero", [S(T(1, 1)), S(T(values=0))], bad=[S(VECTOR)], order=0),
    Op("is_signed", [S(VECTOR)], ANY, order=0),
    Op("is_same_size", [S(VECTOR, T(4)), S(VECTOR, T(4, 1))], order=0),
    Op("get_device", [S(VECTOR)], order=0),
    Op("dim_order", [S(CUBE)], bad=[S(ONES, ambiguity_check=True)], order=0),
    Op("__reversed__", [S(MATRIX), S(SCALAR)]),
    Op("__contains__", [S(T(values=[1, 2]), n) for n in (2, 3)], bad=[S(VECTOR, "a")], order=0),
]
