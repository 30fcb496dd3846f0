"""Batching rules for what a program asks about a tensor."""

from __future__ import annotations

from typing import Any

from rushlight.engine.interception.layers import DECLINED
from rushlight.engine.interception.records import Entry
from rushlight.engine.transforms.batching.batched import Levels
from rushlight.engine.transforms.batching.declaring import composed, leading, raw_rule, refused
from rushlight.engine.transforms.batching.layer import Args, Kwargs

# These read only a sample's spec, or its node.
composed("""
    shape dtype device layout ndim size stride dim numel nelement __len__ element_size itemsize
    nbytes is_contiguous is_floating_point is_complex is_signed is_same_size get_device dim_order
    is_tensor is_cpu is_cuda is_meta is_sparse is_sparse_csr is_ipu is_maia is_mkldnn is_mps is_mtia
    is_nested is_quantized is_vulkan is_xla is_xpu result_type is_leaf grad_fn retains_grad
    __reversed__
""")
leading("detach")
refused("__bool__ is_nonzero", "a branch can't depend on the samples; use where")
refused(
    "item tolist __float__ __int__ __complex__ __index__ __contains__ equal allclose",
    "each sample has its own value, and a Python object holds just one",
)


@raw_rule("requires_grad", expands=False)
def _requires_grad(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    if len(args) > 1:
        raise RuntimeError("vmap: can't set requires_grad of a mapped tensor; use func.grad")
    return DECLINED
