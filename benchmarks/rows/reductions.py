from row import rows

ROWS = rows(
    "Tiny ops",
    "q = data(64, 4); v = data(10)",
    """
    q.max(1)
    v.argmax()
    v.max()
    q.norm()
    q.std()
    q.softmax(1)
    v.cumsum(0)
    v.sort()
    v.topk(3)
    v.unique()
    """,
)
for label, (height, width) in {"0.5M": (701, 713), "16M": (4000, 4001)}.items():
    ROWS += rows(
        "Reductions",
        f"a, g = data({height}, {width}), data({height}, {width}); m = a > -2\n"
        "w = a.clone().requires_grad_(); y = w.log_softmax(1)",
        """
        a.max()
        a.max(0)
        a.argmax(1)
        a.var(1)
        a.std()
        a.norm(dim=1)
        m.all()
        a.logsumexp(1)
        a.softmax(1)
        a.softmax(0)
        a.log_softmax(1)
        torch.autograd.grad(y, w, g, retain_graph=True)
        a.cumsum(1)
        a.cumsum(0)
        """,
        label,
    )
ROWS += rows("Reductions", "a = data(50000, 10)", "a.log_softmax(1)\na.argmax(1)", "50000×10")
for label, (height, width) in {"0.5M": (701, 713), "3M": (1500, 2001)}.items():
    ROWS += rows(
        "Sorting",
        f"a = data({height}, {width}); v = a.view(-1); d = v.double() / 3\n"
        "n = (v * 5000).long().abs(); edges = torch.linspace(-1, 1, 100)",
        """
        v.sort().values
        d.sort().values
        n.sort().values
        a.sort(1).values
        a.topk(5).values
        v.topk(1000).values
        v.median()
        a.median(1).values
        n.unique()
        n.unique(return_inverse=True)
        torch.bucketize(v, edges)
        n.bincount()
        """,
        label,
    )

ROWS += rows(
    "Sorting",
    "n = data(211, 997, dtype='int64', low=0, high=9)",
    "n.unique(dim=0)\nn[:, :3].unique(dim=0)\nn.mode(1).values",
    "211×997",
)
