"""Other spellings of tiny ops, small graphs, and shapes that never repeat."""

from itertools import count

from row import Row, rows

SETUP = """
a, b, out, v = data(4, 4), data(4, 4), data(4, 4), data(4)
w, steps = data(4, 4).requires_grad_(), data(16, 32, 64).requires_grad_()
order, c = torch.tensor([0, 2, 1, 3]), torch.complex(a, b)
"""
ROWS = rows(
    "Tiny ops",
    SETUP,
    """
    a.shape[0]
    a.to(a.device)
    a.tolist()
    a.view_as(b)
    a.sum(dim=1, keepdim=True)
    torch.sum(a, 0, out=v)
    torch.mm(a, b, out=out)
    a.add_(b, alpha=-0.5)
    a.clamp(-0.5, 0.5)
    out.normal_()
    out.__setitem__(order, a)
    torch.kron(a, b)
    c @ c
    (w * 1).mul_(b)
    torch.autograd.grad((w + v).tanh().sum(), w)
    torch.autograd.grad(torch.stack(w.unbind()).sum(), w)
    torch.autograd.grad(sum(steps[:, t] for t in range(32)).sum(), steps)
    """,
)


def new_shapes(torch):
    """Each call has another shape; one comes round again only after every plan has been dropped."""
    shapes = [(m, n) for m in range(2, 400) for n in range(2, 400) if m * n < 2000]
    turn = count()

    def step():
        x = torch.ones(shapes[next(turn) % len(shapes)])
        y = (x * 2 + x).relu()
        return torch.cat([x, y])[1:].sum()

    return {"step": step}


ROWS.append(Row("Tiny ops", "step()", new_shapes, "seven ops on a shape not seen before"))
