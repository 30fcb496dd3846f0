from support import Op, T
from support import Sample as S

Q, K, V = T(2, 2, 5, 3, low=-1, high=1), T(2, 2, 4, 3), T(2, 2, 4, 2)


def cell(gates, state=T(2, 3)):  # noqa: B008
    weights = T(3 * gates, 2, low=-1, high=1), T(3 * gates, 3, low=-1, high=1)
    return [S(T(2, 2), state, *weights), S(T(2, 2), state, *weights, T(3 * gates), T(3 * gates))]


OPS = [
    Op(
        "nn.functional.scaled_dot_product_attention",
        [
            S(Q, K, V),
            S(Q, K, V, T(5, 4), scale=0.2),
            S(Q, K, V, T(2, 1, 5, 4, dtype="bool")),
            S(Q, K, V, is_causal=True),
            S(T(4, 1, 3), T(2, 4, 3), T(2, 4, 2), enable_gqa=True),
            S(T(4, 2, 3), T(2, 4, 3), T(1, 4, 2), enable_gqa=True),
            S(T(2, 3), T(0, 3), T(0, 2)),
        ],
        "float32 float64 bfloat16",
        [
            S(T(3), T(3), T(3)),
            S(Q, V, V),
            S(Q, K, V, T(5, 3)),
            S(Q, K, V, T(5, 4, dtype="int64")),
            S(Q, K, V, dropout_p=2.0),
            S(T(3, 1, 3), T(2, 4, 3), T(2, 4, 2), enable_gqa=True),
        ],
        strides=False,
    ),
    Op(
        "lstm_cell",
        cell(4, (T(2, 3), T(2, 3))),
        "float32 float64",
        cell(4, (T(2, 3), T(1, 3))),
        strides=False,
    ),
    Op("gru_cell", cell(3), "float32 float64", cell(3, T(3, 3)), strides=False),
    Op("rnn_tanh_cell", cell(1), "float32 complex64", cell(1, T(2, 2)), strides=False),
    Op("rnn_relu_cell", cell(1), "float32", strides=False),
]
