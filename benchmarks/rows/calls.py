"""Other spellings of tiny ops, and small graphs."""

from row import rows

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
