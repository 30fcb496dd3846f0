import math

from support import Op, T
from support import Sample as S

X = T(3, 13, low=-7, high=7)
WHOLE = T(3, dtype="int64")


def activation(name, *variants, bad=()):
    samples = [S(X, **options) for options in variants or [{}]]
    return Op(f"nn.functional.{name}", samples, "float32 float64", list(bad))


OPS = [
    *(activation(name) for name in "relu6 selu silu mish hardsigmoid hardswish".split()),
    *(activation(name) for name in "logsigmoid softsign tanhshrink".split()),
    *(activation(name, {"dim": 0}) for name in "softmax log_softmax softmin".split()),
    activation("elu", {}, {"alpha": -2}, bad=[S(WHOLE)]),
    activation("celu", {"alpha": 2.5}, bad=[S(X, 0)]),
    activation("gelu", {}, {"approximate": "tanh"}, bad=[S(WHOLE), S(X, approximate="cubic")]),
    activation("leaky_relu", {}, {"negative_slope": -2}),
    activation("rrelu", {}, bad=[S(X, 0.5, 0.1)]),
    activation("hardtanh", {}, {"min_val": -3, "max_val": 0.5}, bad=[S(X, 2, 1)]),
    activation("threshold", {"threshold": 0.5, "value": -9}),
    activation("softplus", {}, {"beta": 3, "threshold": 2}, {"beta": -0.5}),
    activation("softshrink", {"lambd": 2}, bad=[S(X, -1), S(X, math.inf)]),
    activation("hardshrink", {"lambd": 2}),
    Op("nn.functional.glu", [S(T(3, 6)), S(T(4, 3), 0)], "float32", [S(T(3, 5)), S(T())]),
    Op(
        "prelu",
        [S(T(2, 3, 4), T(3)), S(T(2, 3), T(3)), S(T(), T(1)), S(T(5), T())],
        "float32",
        [S(T(2, 3), T(2)), S(T(2, 3), T(3, dtype="float64"))],
        strides=False,
    ),
]
