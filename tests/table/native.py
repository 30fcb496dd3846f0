"""PyTorch's lower-level functions, which libraries and exported programs call."""

from support import D, Op, T
from support import Sample as S

BLOCK, REAL = T(2, 3, 4), "float32"
GRID = T(1, 2, 3, 2, low=-1, high=1)


def whole(*values, dtype="int64"):
    return T(values=values, dtype=dtype)


def recurrent(name, gates):
    def parameters(features, width=3, biases=2):
        shapes = [(3 * gates, features), (3 * gates, width), *[(3 * gates,)] * biases]
        return [T(*shape, low=-1, high=1) for shape in shapes]

    def state(count):
        return (T(count, 2, 3), T(count, 2, 3)) if name == "lstm" else T(count, 2, 3)

    deep, both = parameters(4) + parameters(3), parameters(4, biases=0) * 2
    samples = [
        S(T(3, 2, 4), state(2), deep, True, 2, 0.5, False, False, False),
        S(T(2, 3, 4), state(2), both, False, 1, 0.0, True, True, True),
        S(T(5, 4), whole(2, 2, 1), state(1), parameters(4), True, 1, 0.0, True, False),
    ]
    if name == "lstm":
        projected, hx = [*parameters(4, 2), T(2, 3)], (T(1, 2, 2), T(1, 2, 3))
        samples.append(S(T(3, 2, 4), hx, projected, True, 1, 0.0, True, False, False))
    return Op(name, samples, REAL, strides=False, slack=4)


OPS = [
    Op("alias_copy", [S(BLOCK)]),
    Op("as_strided_copy", [S(T(9), (2, 2), (1, 2), 1)]),
    Op("detach_copy", [S(BLOCK)], "int64"),
    Op("module_load", [S(BLOCK, BLOCK, assign=True)]),
    Op("diagonal_copy", [S(BLOCK, 1, dim1=1, dim2=2)]),
    Op("expand_copy", [S(T(3, 1), (2, 3, 4))], bad=[S(T(3), (2,))]),
    Op("permute_copy", [S(BLOCK, (2, 0, 1))]),
    Op("select_copy", [S(BLOCK, 1, -1)]),
    Op("slice_copy", [S(BLOCK), S(BLOCK, 2, 1, None, 2)], bad=[S(BLOCK, step=0)]),
    Op("split_copy", [S(BLOCK, 3, 2)]),
    Op("split_with_sizes_copy", [S(BLOCK, (1, 2), 1)]),
    Op("squeeze_copy", [S(T(1, 3, 1)), S(T(1, 3, 1), 0)]),
    Op("t_copy", [S(T(2, 3))]),
    Op("transpose_copy", [S(BLOCK, 0, 2)]),
    Op("unbind_copy", [S(BLOCK, 1)]),
    Op("unfold_copy", [S(BLOCK, 2, 2, 1)]),
    Op("unsqueeze_copy", [S(BLOCK, 1)]),
    Op("view_copy", [S(T(6), (3, 2)), S(T(6, dtype="int32"), D("float32"))]),
    Op("unsafe_chunk", [S(BLOCK, 2, 1)]),
    Op("unsafe_split", [S(BLOCK, 3, -1)]),
    Op("unsafe_split_with_sizes", [S(BLOCK, (1, 2), 1)]),
    Op(
        "as_strided_scatter",
        [S(T(9), T(2, 2), (2, 2), (1, 2), 0)],
        "int64",  # PyTorch's gradient for the input is wrong
        bad=[S(T(9), T(2), (2, 2), (1, 2))],
        strides=False,
    ),
    Op(
        "nonzero_static",
        [S(T(2, 3), size=4), S(whole(0, 5, 0), size=3, fill_value=7), S(T(), size=2)],
        bad=[S(T(2), size=-1)],
        strides=False,
    ),
    Op(
        "frexp",
        [S(BLOCK), S(T()), S(T(values=[0.0, 1e-40, -3.0], dtype="float32"))],
        "float32 float64 float16 bfloat16",
        [S(whole(1))],
        strides=False,
    ),
    Op(
        "hash_tensor",
        [S(T(70)), S(BLOCK, (0, 2), keepdim=True), S(T())],
        "float32 int8 bool bfloat16",
        [S(BLOCK, mode=1), S(T(0))],
        strides=False,
    ),
    Op(
        "segment_reduce",
        [
            *(
                S(T(5, 2), how, lengths=whole(2, 3))
                for how in ("sum", "mean", "prod", "max", "min")
            ),
            S(T(5), "max", offsets=whole(0, 2, 2, 5), initial=-9.0),
            S(T(2, 3), "sum", lengths=whole((1, 2), (3, 0)), axis=1),
        ],
        REAL,
        [S(T(5), "sum", lengths=whole(2, 2)), S(T(5), "sum"), S(T(2), "any", lengths=whole(2))],
        strides=False,
    ),
    Op("native_layer_norm", [S(BLOCK, (3, 4), T(3, 4), None, 1e-5)], REAL, strides=False),
    Op("native_group_norm", [S(T(2, 4, 3), T(4), T(4), 2, 4, 3, 2, 1e-5)], REAL),
    Op(
        "native_batch_norm",
        [
            S(BLOCK, T(3), T(3), None, None, True, 0.1, 1e-5),
            S(BLOCK, None, None, T(3, dtype=REAL), T(3, low=1, dtype=REAL), False, 0.1, 1e-5),
        ],
        REAL,
        strides=False,
        order=0,
    ),
    Op("grid_sampler", [S(T(1, 2, 4, 5), GRID, 2, 1, False)], REAL, slack=4),
    Op("grid_sampler_2d", [S(T(1, 2, 4, 5), GRID, 0, 2, True)], REAL),
    Op(
        "grid_sampler_3d", [S(T(1, 2, 3, 4, 5), T(1, 1, 2, 2, 3, low=-1, high=1), 1, 0, True)], REAL
    ),
    Op("affine_grid_generator", [S(T(2, 2, 3), (2, 1, 3, 4), False)], REAL),
    Op("conv_tbc", [S(T(5, 2, 3), T(2, 3, 4), T(4), 1)], REAL, [S(T(5, 3), T(2, 3, 4), T(4))]),
    Op("ctc_loss", [S(T(4, 2, 3), whole((1, 2), (2, 2)), (4, 4), (2, 1), 0, 2)], REAL, order=0),
    Op(
        "fake_quantize_per_tensor_affine",
        [S(BLOCK, 0.3, 2, -5, 10)],
        "float32 float64",
        [S(BLOCK, 0.3, 20, 0, 10)],
        order=0,
    ),
    Op(
        "fake_quantize_per_channel_affine",
        [S(BLOCK, T(3, low=0.1, high=1, dtype=REAL), whole(0, 1, 4, dtype="int32"), 1, -3, 7)],
        REAL,
        order=0,
    ),
    Op("frobenius_norm", [S(BLOCK, (0, 2), True)], REAL),
    Op(
        "nuclear_norm",
        [S(T(3, 4)), S(T(3, 2), True), S(BLOCK, (0, 2))],
        REAL,
        strides=False,
        slack=30,
    ),
    recurrent("lstm", 4),
    recurrent("gru", 3),
    recurrent("rnn_tanh", 1),
    recurrent("rnn_relu", 1),
    Op(
        "nn.functional.linear_cross_entropy",
        [
            S(T(3, 2), T(4, 2), whole(0, 3, 1), linear_bias=T(4), ignore_index=1),
            S(T(2, 2), T(4, 3, 2), whole((0, 3, 1), (2, 2, 0)), reduction="none"),
            S(T(2), T(4, 2), T(4, low=0, high=1), label_smoothing=0.1),
        ],
        REAL,
        [S(T(3, 2), T(4, 3), whole(0, 3, 1)), S(T(2), T(4, 2), T(4), ignore_index=1)],
    ),
]
