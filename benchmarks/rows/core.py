from row import rows

ROWS = rows(
    "Tiny ops",
    "a, b, v = data(4, 4), data(4, 4), data(4); w = data(4, 4).requires_grad_(); s = data()",
    """
    a + b
    a * 2
    a - v
    torch.add(a, b)
    a.mul_(1.0)
    w * b
    a.view(16)
    a.reshape(2, -1)
    a.t()
    a.unsqueeze(0)
    a.detach()
    a.clone()
    a.sum()
    a.mean(1)
    a @ b
    s.item()
    """,
)
# Each with the bytes that it reads and writes for an element of `a`.
MEMORY_BOUND = {
    "Pointwise": {
        "a + b": (8, 4),
        "a * 2": (4, 4),
        "a - v": (4, 4),
        "a.mul_(1.0)": (0, 4),  # its one array moves once
        "a.double()": (4, 8),
        "a + t": (8, 4),
    },
    "Reductions": {"a.sum()": (4, 0), "a.sum(0)": (4, 0), "a.mean(1)": (4, 0)},
    "Copies": {
        "a.clone()": (4, 4),
        "a.t().contiguous()": (4, 4),
        "b.copy_(a)": (4, 4),
        "a[:, ::2].contiguous()": (4, 2),
    },
    "Factories": {"torch.ones_like(a)": (0, 4)},
}
for label, (height, width) in {"0.5M": (701, 713), "16M": (4000, 4001)}.items():
    setup = f"a, b, v = data({height}, {width}), data({height}, {width}), data({width})"
    for group, statements in MEMORY_BOUND.items():
        for statement, sizes in statements.items():
            turned = f"; t = data({width}, {height}).t()" * statement.endswith("t")
            moved = tuple(size * height * width for size in sizes)
            ROWS += rows(group, setup + turned, statement, label, bytes=moved)

POINTS = "p, v, c = data(200_001, 3), data(3), data(200_001, 1)"
ROWS += rows("Pointwise", POINTS, "p + v\np * c", "200001×3")
ROWS += rows("Reductions", POINTS, "p.norm(dim=1)\np.sum(0)\np.cumsum(1)", "200001×3")
ROWS += rows("Copies", POINTS, "torch.cat([p, c], 1)", "200001×3")
ROWS += rows("Sorting", POINTS, "p.sort(1).values", "200001×3")
for shape in ((8, 3, 225, 225), (64, 256, 7, 7)):
    label = "×".join(map(str, shape))
    setup = f"""nhwc = torch.channels_last
x, c = data{shape}, data({shape[1]}, 1, 1); last = x.contiguous(memory_format=nhwc)"""
    ROWS += rows("Pointwise", setup, "x * c\nlast * c", label)
    ROWS += rows("Reductions", setup, "x.mean((2, 3))\nx.sum((0, 2, 3))", label)
    ROWS += rows("Copies", setup, "last.contiguous()\nx.contiguous(memory_format=nhwc)", label)
setup = "h = data(701, 713).half(); z = torch.complex(*data(2, 701, 713, dtype='float64'))"
ROWS += rows("Pointwise", setup, "h * h\nz * z\nz.sqrt()", "0.5M, float16 and complex128")
ROWS += rows("Reductions", setup, "h.sum(1)", "0.5M, float16")


def products(m, k, n, statements, dtype="float32", batch=()):
    a, b, at, bt = (
        f"data(*{(*batch, *sizes)}, dtype='{dtype}')" for sizes in ((m, k), (k, n), (k, m), (n, k))
    )
    label = "×".join(map(str, (*batch, m, k, n))) + f", {dtype}" * (dtype != "float32")
    limit = {}
    if dtype == "float32" and not batch:
        limit = {"bytes": (4 * k * max(m, n), 0)} if 1 in (m, n) else {"flops": 2 * m * k * n}
    setup = f"a, b, at, bt = {a}, {b}, {at}.mT, {bt}.mT"
    return rows(
        "Matmul", setup, statements, label, tolerance=1e-2 if "16" in dtype else 1e-3, **limit
    )


for sizes in ((64, 100, 100), (1, 768, 3072), (257, 255, 259), (1024, 1024, 1024), (4096, 64, 512)):
    ROWS += products(*sizes, "a @ b\na @ bt\nat @ b")
ROWS += [
    *products(48, 30_000, 40, "at @ b"),
    *products(1500, 1100, 1, "a @ b\nat @ b"),
    *products(500, 500, 500, "a @ b", "float64"),
    *products(512, 768, 768, "a @ bt", "bfloat16"),
    *products(1, 2048, 2048, "a @ bt", "bfloat16"),
    *products(1, 2048, 2048, "a @ bt", "float16"),
    *products(200, 200, 200, "a @ b", "complex64"),
    *products(3, 3, 3, "a @ b", batch=(20_000,)),
    *products(50, 64, 50, "a @ bt", batch=(96,)),
]
