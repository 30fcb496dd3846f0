from support import Op, T
from support import Sample as S

PAIR = T(3, 37), T(3, 37)
SMALL = T(2, 3), T(2, 3)
SAMPLES = [S(*SMALL), S(*PAIR, reduction="sum"), S(*SMALL, reduction="none"), S(T(0), T(0))]
WEIGHTED = S(*SMALL, weight=T(2, 3, low=1))
BAD = [S(*SMALL, reduction="most"), S(T(2, dtype="int64"), T(2, dtype="int64"))]
DTYPES = "float32 float64 bfloat16"

OPS = [
    Op("nn.functional.mse_loss", [*SAMPLES, WEIGHTED], DTYPES, BAD),
    Op("nn.functional.l1_loss", [*SAMPLES, WEIGHTED], f"{DTYPES} complex64", BAD),
    Op(
        "nn.functional.smooth_l1_loss",
        [*SAMPLES, S(*SMALL, beta=2.5), S(*SMALL, beta=0)],
        DTYPES,
        [*BAD, S(*SMALL, beta=-1.0)],
    ),
    Op(
        "nn.functional.huber_loss",
        [*SAMPLES, WEIGHTED, S(*SMALL, delta=2.5)],
        DTYPES,
        [*BAD, S(*SMALL, delta=0.0)],
    ),
]
