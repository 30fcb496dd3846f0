from support import Op, T
from support import Sample as S

F = "nn.functional."
DTYPES = "float32 float64"


def labels(*values):
    return T(values=values, dtype="int64")


def signs(*values):
    return T(values=values, dtype="float32")


def each_reduction(*args, **kwargs):
    return [S(*args, **kwargs, reduction=each) for each in ("mean", "sum", "none")]


SCORES, LABELS, GRID = T(4, 5), labels(4, -100, 0, 2), T(2, 19, low=0, high=3, dtype="int64")
X, CHANCES, SIGNS = T(3, 4), T(3, 4, low=0.05, high=0.95), signs(1, -1, -1, 1)
INDEXED = [
    *each_reduction(SCORES, LABELS),
    S(T(2, 3, 19), GRID, ignore_index=1),
    S(T(5), T(values=3, dtype="uint8")),
    S(T(0, 5), T(0, dtype="int64"), reduction="sum"),
]
NOT_INDEXED = [
    S(SCORES, labels(0, 1, 5, 2)),
    S(SCORES, labels(0, -1, 0, 2)),
    S(T(4, 0), LABELS),
    S(SCORES, labels(0, 1)),
    S(SCORES, T(4)),
    S(T(2, 3, 18), GRID),
    S(SCORES, LABELS, T(4)),
    S(SCORES, LABELS, reduction="most"),
    S(SCORES, [0, 1, 2, 3]),
]

OPS = [
    Op(F + "nll_loss", INDEXED, DTYPES, NOT_INDEXED),
    Op(
        F + "cross_entropy",
        [
            *INDEXED,
            S(SCORES, LABELS, label_smoothing=0.3),
            *each_reduction(X, CHANCES, T(4), label_smoothing=0.2),
        ],
        DTYPES,
        [*NOT_INDEXED, S(X, CHANCES, ignore_index=1), S(SCORES, LABELS, label_smoothing=1.5)],
    ),
    Op(
        F + "binary_cross_entropy",
        [S(CHANCES, CHANCES), S(CHANCES, CHANCES, SIGNS, reduction="none")],
        DTYPES,
        [S(X, CHANCES), S(CHANCES, X, reduction="none"), S(CHANCES, T(4, low=0, high=1))],
    ),
    Op(
        F + "binary_cross_entropy_with_logits",
        [S(X, CHANCES), S(X, CHANCES, SIGNS, reduction="none", pos_weight=signs(2, 3, 0.5, 1))],
        DTYPES,
        [S(X, T(4)), S(T(4), T(4), X), S(T(4), LABELS)],
    ),
    Op(
        F + "kl_div",
        [S(X, CHANCES, reduction="batchmean"), S(X, T(4), reduction="none", log_target=True)],
        "float32",
        [S(T(4), LABELS, reduction="sum")],
    ),
    Op(
        F + "poisson_nll_loss",
        [S(X, T(3, 4, low=0)), S(CHANCES, T(3, 4, low=0), False, True, reduction="none")],
        "float32",
    ),
    Op(
        F + "gaussian_nll_loss",
        [S(X, X, CHANCES), S(X, T(4), T(3, low=1), True, reduction="none"), S(X, X, 2.0)],
        "float32",
        [S(X, X, X), S(X, X, -1.0), S(X, X, T(4, low=1))],
    ),
    Op(F + "soft_margin_loss", [S(X, X), S(X, X, reduction="none")], "float32"),
    Op(F + "multilabel_soft_margin_loss", [S(X, CHANCES, T(4), reduction="none")], "float32"),
    Op(F + "margin_ranking_loss", [S(X, X, X, 0.5)], "float32", [S(X, X, SIGNS)]),
    Op(F + "hinge_embedding_loss", [S(X, SIGNS, 2.0), S(X, SIGNS, reduction="none")], "float32"),
    Op(F + "cosine_embedding_loss", [S(SCORES, SCORES, SIGNS, -0.3)], "float32", [S(X, X, X)]),
    Op(
        F + "multi_margin_loss",
        [
            S(T(3, 37), labels(33, 0, 1)),
            S(T(0, 3), T(0, dtype="int64"), reduction="none"),
            S(T(4), labels(2), 2, 3.0, reduction="none"),
        ],
        "float32",
        [S(X, labels(3, 0, 4)), S(X, labels(3, 0, 1), 3), S(X, labels(1))],
    ),
    Op(
        F + "multilabel_margin_loss",
        [
            S(T(2, 4), labels([3, 0, -1, 1], [1, 1, 2, -1])),
            S(T(2), labels(-1, 0), reduction="none"),
        ],
        "float32",
        [S(T(2), labels(2, 0))],
    ),
    Op(
        F + "triplet_margin_loss",
        [S(X, X, X), S(X, X, X, 2.0, 1, swap=True, reduction="none")],
        "float32",
        [S(X, X, X, 0.0), S(X, X, T(4))],
    ),
    Op(
        F + "cosine_similarity",
        [S(X, X), S(T(2, 1, 4), X, -1), S(X, T(3, 1))],
        DTYPES,
        [S(X, X, 2), S(X, X, eps=-1)],
    ),
    Op(F + "pairwise_distance", [S(X, X), S(X, T(4), 1, 0.5, True)], "float32", [S(X, T(3))]),
    Op(F + "pdist", [S(T(19, 70)), S(SCORES, 1), S(T(1, 3))], DTYPES, [S(T(3))]),
    Op(
        F + "bilinear",
        [S(X, T(3, 2), T(5, 4, 2), T(5)), S(T(4), T(2), T(1, 4, 2))],
        "float32",
        [S(X, T(2, 2), T(5, 4, 2)), S(X, T(3, 2), T(5, 4, 2), T(4))],
    ),
]
