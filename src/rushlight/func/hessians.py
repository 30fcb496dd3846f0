"""Second derivatives."""

from __future__ import annotations

from rushlight.func.reverse_mode import Function, Positions, jacrev


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
