"""The transforms that `functorch` once kept apart."""

from rushlight.func import hessian, jacfwd, jvp, replace_all_batch_norm_modules_

__all__ = ["hessian", "jacfwd", "jvp", "replace_all_batch_norm_modules_"]
