from row import Row, rows

ROWS = rows(
    "Tiny ops",
    "a = data(4, 4); p = data(4, low=0)",
    """
    torch.zeros(4, 4)
    torch.ones(4, dtype=torch.int64)
    torch.full((4, 4), 2.0)
    torch.zeros_like(a)
    torch.arange(10)
    torch.rand(4, 4)
    torch.randn(4)
    torch.randint(10, (4,))
    torch.multinomial(p, 1)
    torch.dropout(a, 0.1, True)
    """,
)
ROWS.append(Row("Tiny ops", "x = torch.empty(4)", name="torch.empty(4)", check="x.shape"))
for label, n in {"0.5M": 499_813, "16M": 16_004_000}.items():
    ROWS += rows(
        "Factories",
        f"n = {n}",
        """
        torch.zeros(n)
        torch.arange(n)
        torch.linspace(0, 1, n)
        torch.eye(int(n**0.5))
        """,
        label,
    )
    ROWS += rows(
        "Random fills",
        f"n = {n}; p = data(n, low=0); w = data(n // 1000, 1000, low=0); torch.manual_seed(0)",
        """
        torch.rand(n)
        torch.randn(n)
        torch.randint(1000, (n,))
        torch.bernoulli(p)
        torch.dropout(p, 0.1, True)
        torch.randperm(n)
        torch.multinomial(w, 1)
        torch.multinomial(w[0], n // 8, True)
        p.exponential_()
        """,
        label,
    )
