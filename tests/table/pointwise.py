import math

from support import Op, T
from support import Sample as S

REAL, COMPLEX, INTEGRAL = "float32 int64", "float32 complex64", "int32 uint8 bool"
ORDERED = "float32 uint8"
MASK = T(3, 5, dtype="bool")
ODD = T(values=[math.nan, math.inf, -math.inf, 0.0, -0.0, 1.5])


def unary(names, dtypes, low=-4, high=4, **options):
    return [Op(name, [S(T(19, low=low, high=high))], dtypes, **options) for name in names.split()]


def binary(names, dtypes, *more, low=-4, **options):
    samples = [S(T(19), T(19, low=low)), *more]
    return [Op(name, samples, dtypes, [S(T(2), T(3))], **options) for name in names.split()]


OPS = [
    *unary("exp exp2 expm1 sin cos atan sinh cosh asinh sigmoid sinc", COMPLEX),
    *unary("abs neg square angle conj conj_physical positive isreal", COMPLEX),
    *unary("log log2 log10 log1p sqrt rsqrt reciprocal acosh", COMPLEX, low=1.1),
    *unary("tan tanh asin acos atanh", COMPLEX, -0.9, 0.9),
    *unary("floor ceil trunc sign relu signbit", REAL),
    *unary("erf erfc frac deg2rad rad2deg lgamma digamma", "float32"),
    *unary("special.ndtr special.log_ndtr special.erfcx", "float32"),
    *unary("erfinv special.ndtri special.entr", "float32", 0.01, 0.95),
    *unary("sgn", "complex64 int64"),
    *unary("logical_not", "int32 float64 bool"),
    *unary("bitwise_not", INTEGRAL),
    *(Op(name, [S(ODD)], "float32") for name in "isnan isinf isfinite isposinf isneginf".split()),
    *binary("mul", COMPLEX, S(T(3, 1), T(4)), S(T(3), 2.5)),
    *binary("true_divide logaddexp ldexp", COMPLEX, low=1),
    *binary("remainder fmod", REAL, S(T(9), -3), low=1),
    *binary("floor_divide", REAL, S(T(9), -3), low=1, order=0),
    *binary("maximum minimum fmax fmin clamp_min clamp_max", ORDERED),
    *binary("atan2 hypot copysign logaddexp2", "float32"),
    *binary("xlogy special.xlog1py", "float32", low=1),
    *binary("heaviside nextafter", "float32 bfloat16", order=0),
    *binary("eq ne lt le gt ge", ORDERED, S(T(9), 2)),
    *binary("logical_and logical_or logical_xor", "int32 bool"),
    *binary("bitwise_and bitwise_or bitwise_xor", INTEGRAL),
    *binary("bitwise_left_shift bitwise_right_shift gcd lcm", "int32 uint8"),
    *(
        Op(
            name,
            [S(T(3, 4), T(4)), S(T(5), 2), S(T(5), T(5), alpha=3)]
            + [S(T(5), 2, T(5))] * (name != "rsub"),
            COMPLEX,
            [S(T(2, dtype="int64"), T(2, dtype="int64"), alpha=0.5)],
        )
        for name in ("add", "sub", "rsub")
    ),
    Op(
        "div",
        [S(T(9), T(9, low=1), rounding_mode=mode) for mode in (None, "floor", "trunc")],
        REAL,
        [S(T(2), T(2), rounding_mode="up")],
    ),
    Op(
        "pow",
        [S(T(9, low=0.5), exponent) for exponent in (T(9), 0, 2, 3, 0.5, -0.5, -1, -2, 1.7)]
        + [S(2.5, T(9))],
        COMPLEX,
        [S(T(2, dtype="int64"), -1)],
    ),
    Op("float_power", [S(T(9, low=0.5), T(9))], "float32"),
    Op("round", [S(T(9)), S(T(9), decimals=2), S(T(9, high=900), decimals=-1)], "float32"),
    Op("logit", [S(T(9, low=0.1, high=0.9)), S(T(9, low=0, high=1), 0.2)], "float32"),
    Op("special.polygamma", [S(n, T(9, low=0.2)) for n in (0, 1, 3)], "float32", [S(-1, T(2))]),
    Op(
        "clamp",
        [S(T(9), -1, 2), S(T(9), min=0), S(T(9), max=T(9)), S(T(9), T(9), T(9))],
        REAL,
        [S(T(2)), S(T(2, dtype="uint8"), 0, 300)],
    ),
    Op(
        "where",
        [S(MASK, T(3, 5), T(5)), S(MASK, T(3, 5), 0), S(MASK, 1.0, 0), S(MASK)],
        COMPLEX,
        [S(T(2), T(2), T(2)), S(MASK, T(3, 5))],
        strides=False,
    ),
    Op(
        "masked_fill",
        [S(T(3, 5), MASK, -2), S(T(2, 3, 5), MASK, T())],
        REAL,
        [S(T(2), T(2), 0), S(T(3, 5), MASK, T(5)), S(T(3, 5, dtype="float16"), MASK, -1e9)],
    ),
    Op("nan_to_num", [S(ODD), S(ODD, 1.0, 2.0, -3.0)], "float32 float16", order=0),
    Op("isclose", [S(T(9), T(9), 0.5, 1.0), S(ODD, ODD, equal_nan=True)], COMPLEX),
    Op("lerp", [S(T(9), T(9), 0.3), S(T(9), T(9), T(9))], COMPLEX),
    Op("addcmul", [S(T(9), T(9), T(9), value=2), S(T(9), 2, T(9), T(9))], COMPLEX),
    Op("addcdiv", [S(T(9), T(9), T(9, low=1), value=2)], COMPLEX),
    Op("complex", [S(T(9), T(9))], "float32", [S(T(2), T(2, dtype="float64"))]),
    Op("polar", [S(T(9, low=0.5), T(9))], "float32"),
]
