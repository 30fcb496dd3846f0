"""Tiny ops on a subclass of Tensor, and on plain tensors while one is in use."""

from row import rows

SETUP = """
class Tagged(torch.Tensor):
    pass

a, b, tagged = data(4, 4), data(4, 4), data(4, 4).as_subclass(Tagged)
F = torch.nn.functional
"""
STATEMENTS = """
    a + b
    a * 2
    a @ b
    a.sum()
    a.sum(1, keepdim=True)
    a.view(16)
    a[1]
    a.exp()
    torch.cat([a, b])
    F.relu(a)
    F.linear(a, b)
"""
ROWS = rows("Subclasses", f"{SETUP}a = tagged", STATEMENTS, "subclass")
ROWS += rows("Beside a subclass", SETUP, STATEMENTS, "plain")
