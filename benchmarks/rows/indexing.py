from row import Row, rows

GROUP = "Gather and masks"
INDEX = "def index(high, *shape): return data(*shape, low=0, high=high - 1, dtype='int64')\n"

TINY = INDEX + "a, q = data(4, 4), data(64, 2); m = a > 0; i, act = index(4, 3), index(2, 64, 1)"
ROWS = rows(
    "Tiny ops",
    TINY,
    """
    a[1]
    a[1, 2]
    a[1:3]
    a[:, 1]
    a[..., None]
    a[i]
    a[i, i]
    a[:, i]
    a[[0, 2]]
    a[m]
    q.gather(1, act)
    a.index_select(0, i)
    m.nonzero()
    """,
)
WRITES = ("a[1] = 0", "a[1, 2] = 3.0", "a[i] = 0", "a[m] = 0")
ROWS += [Row("Tiny ops", statement, TINY, check="a") for statement in WRITES]
ROWS += rows(
    GROUP,
    INDEX + "buffer, idx = data(100_000, 8), index(100_000, 256)",
    "buffer[idx]",
    "replay batch",
)
for label, (height, width) in {"0.5M": (701, 713), "16M": (4000, 4001)}.items():
    count = height * width // 128
    setup = INDEX + f"x = data({height}, {width}); "
    masked = setup + "mask = x > 0"
    ROWS += rows(GROUP, masked, "x[mask]\nmask.nonzero()", label)
    ROWS.append(Row(GROUP, "x[mask] = 0", masked, f"x[mask] = 0  [{label}]", check="x"))
    ROWS += rows(
        GROUP,
        setup + f"i = index({width}, {height}, {width}); j = i[0]",
        "x.gather(1, i)\nx.scatter_add(1, i, x)\nx[:, j]",
        label,
    )
    ROWS += rows(
        GROUP,
        INDEX + f"table, g = data({count // 4}, 128), data({count}, 128); "
        f"i = index({count // 4}, {count}); w = table.clone().requires_grad_()",
        """
        table[i]
        table.index_add(0, i, g)
        torch.autograd.grad(torch.embedding(w, i), w, g)
        """,
        label,
    )

ROWS += rows(
    GROUP,
    INDEX + "table, i = data(2550, 50), index(2550, 9000)",
    "torch.embedding(table, i)",
    "rows of 50",
)
