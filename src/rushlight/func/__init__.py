"""Transforms of functions."""

from rushlight.engine.ops.shape._rearrange import rearrange
from rushlight.func.forward_mode import hessian, jacfwd, jvp
from rushlight.func.linearizing import linearize
from rushlight.func.mapping import vmap
from rushlight.func.modules import (
    functional_call,
    replace_all_batch_norm_modules_,
    stack_module_state,
)
from rushlight.func.reverse_mode import grad, grad_and_value, jacrev, vjp

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "rearrange",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]
