from row import rows

ROWS = rows(
    "Tiny ops",
    "a, b = data(4, 4), data(4, 4); m = a > 0; w = data(4, 4).requires_grad_()",
    """
    a > 0
    a.exp()
    a ** 2
    a.clamp(-0.5, 0.5)
    torch.where(m, a, b)
    a.masked_fill(m, 0)
    a.add_(b, alpha=0.0)
    torch.relu(w)
    """,
)
LARGE = """
    a.exp()
    p.log()
    a.tanh()
    a.sigmoid()
    a.sin()
    a.erf()
    p.sqrt()
    a.relu()
    a ** 2
    p ** 1.7
    torch.atan2(a, p)
    a > 0
    a.clamp(-1, 1)
    torch.where(m, a, p)
    a.masked_fill(m, 0)
    i // 7
    d.exp()
    d.tanh()
"""
for label, shape in {"0.5M": "701, 713", "16M": "4000, 4001"}.items():
    setup = f"""a = data({shape}, low=-3, high=3); p = a.abs() + 0.1; m = a > 0
d, i = a.double(), (a * 100).long()"""
    ROWS += rows("Pointwise", setup, LARGE, label)
