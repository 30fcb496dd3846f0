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
for label, (height, width) in {"0.5M": (701, 713), "16M": (4000, 4001)}.items():
    setup = f"a, b, v = data({height}, {width}), data({height}, {width}), data({width})"
    ROWS += rows("Pointwise", setup, "a + b\na * 2\na - v\na.mul_(1.0)\na.double()", label)
    ROWS += rows("Reductions", setup, "a.sum()\na.sum(0)\na.mean(1)", label)
    ROWS += rows("Copies", setup, "a.clone()\na.t().contiguous()\nb.copy_(a)", label)
for m, k, n in (
    (64, 100, 100),
    (1, 768, 3072),
    (257, 255, 259),
    (1024, 1024, 1024),
    (4096, 64, 512),
):
    setup = f"a, b, at, bt = data({m}, {k}), data({k}, {n}), data({k}, {m}).t(), data({n}, {k}).t()"
    ROWS += rows("Matmul", setup, "a @ b\na @ bt\nat @ b", f"{m}×{k}×{n}")
