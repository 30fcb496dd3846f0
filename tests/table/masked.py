from support import Op, T
from support import Sample as S

MASK = T(values=[[1, 0, 1, 1], [0, 1, 1, 1], [1, 1, 0, 1]], dtype="bool")
ROW = T(values=[1, 0, 1, 1], dtype="bool")
ALONG = [S(T(3, 4), 1, mask=MASK), S(T(3, 4), -1, mask=ROW), S(T(3, 4), 0)]
OVER = [*ALONG[:2], S(T(2, 3, 4), (0, 2), keepdim=True, mask=MASK), S(T(3, 4))]
BAD = [S(T(3, 4), 2, mask=MASK), S(T(4), 0, mask=MASK)]


def masked(names, samples, dtypes="float32 int64", bad=BAD, **options):
    return [
        Op(f"masked.{name}", samples, dtypes, bad, strides=False, **options)
        for name in names.split()
    ]


OPS = [
    *masked("sum prod amax amin var std", OVER),
    *masked("mean logsumexp", OVER, "float32"),
    *masked("cumsum cumprod argmax argmin median", ALONG),
    *masked("softmax softmin", ALONG, "float32"),
    *masked("log_softmax", ALONG, "float32", order=0),  # it has infinite results
    *masked(
        "norm normalize",
        [S(T(3, 4), p, 1, mask=MASK) for p in (1, 2, float("-inf"))],
        "float32",
        [],
    ),
    *masked("logaddexp", [S(T(3, 4), T(4), input_mask=MASK)], "float32", [], order=1),
]
