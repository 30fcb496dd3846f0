from row import rows

ROWS = rows(
    "Tiny ops",
    "a, b, c, v = data(4, 4), data(4, 4), data(1, 4, 4), data(4)",
    """
    torch.cat([a, b])
    torch.cat((a, b, a), dim=1)
    torch.stack([a, b])
    c.squeeze(0)
    a.flatten()
    a.T
    a.diagonal()
    a.chunk(2, 1)
    a.unbind()
    a.flip(0)
    a.roll(1, 0)
    a.repeat(2, 1)
    a.tril()
    torch.diag(v)
    """,
)
for label, (height, width) in {"0.5M": (701, 713), "16M": (4000, 4001)}.items():
    ROWS += rows(
        "Copies",
        f"a, h = data({height}, {width}), data({height}, {width // 2}); g = h + 1",
        """
        torch.cat([h, g])
        torch.cat([h, g], 1)
        torch.stack([h, g], -1)
        a.flip(1)
        a.roll(3, 1)
        h.repeat(1, 2)
        h.repeat_interleave(2, 1)
        a.tril()
        """,
        label,
    )
ROWS += rows(
    "Copies",
    """
states = [data(4) for _ in range(64)]
many = list(data(100_000, 4))
ragged = [data(1 + at * at % 50, 8) for at in range(1000)]
image = data(512, 512, 3, dtype="uint8", low=0, high=255)
steps = data(200, 32, 16).requires_grad_()
""",
    """
    torch.stack(states)
    torch.stack(many)
    torch.cat(ragged)
    image.flip(1)
    torch.autograd.grad(torch.stack(steps.unbind()).sum(), steps)
    """,
)
