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


def new_graphs(torch):
    first, second = torch.nn.Linear(32, 64), torch.nn.Linear(64, 8)
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()])
    sizes = count(200)

    def step():
        nodes = next(sizes)
        sources, targets = torch.randint(nodes, (2, 4 * nodes))
        hidden = first(torch.randn(nodes, 32))
        hidden = torch.zeros_like(hidden).index_add_(0, targets, hidden[sources]).relu()
        loss = torch.nn.functional.cross_entropy(second(hidden), torch.randint(8, (nodes,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return {"step": step}


ROWS.append(
    Row("Tiny ops", "step()", new_graphs, "a GNN's step on 200+ nodes, a size not seen before")
)
