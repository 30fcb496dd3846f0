"""Batching rules for what a program asks about a tensor."""

from __future__ import annotations

from textwrap import indent
from typing import Any

from rushlight.engine.interception.layers import DECLINED, proceed
from rushlight.engine.interception.records import Entry
from rushlight.engine.transforms.batching.batched import Levels, wrap
from rushlight.engine.transforms.batching.declaring import composed, leading, raw_rule, refused
from rushlight.engine.transforms.batching.layer import Args, Kwargs, state

# These read only a sample's spec, or its node.
composed("""
    layout size stride dim numel nelement __len__ element_size itemsize
    nbytes is_contiguous is_floating_point is_complex is_signed is_same_size get_device dim_order
    is_tensor is_cpu is_cuda is_meta is_sparse is_sparse_csr is_ipu is_maia is_mkldnn is_mps is_mtia
    is_nested is_quantized is_vulkan is_xla is_xpu result_type is_leaf grad_fn retains_grad
    __reversed__ __format__ sparse_dim dense_dim module_load
""")
leading("detach to_dense")
refused(
    "data_ptr untyped_storage storage is_set_to numpy __array__ __dlpack__ __reduce_ex__ apply_ map_ "
    "share_memory_ pin_memory",
    "it has no memory of its own",
)
refused("requires_grad_ retain_grad", "use func.grad for each sample's gradient")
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


@raw_rule(
    "all_true is_conj is_neg is_inference is_pinned is_shared storage_offset _version _is_view",
    expands=False,
)
def _of_the_value(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    return proceed(entry, (args[0].value, *args[1:]), kwargs)


@raw_rule("as_subclass", expands=False)
def _as_subclass(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    """As with the mapped function's arguments, a sample has no class of its own."""
    return args[0]


@raw_rule("grad", expands=False)
def _grad(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> None:
    if len(args) > 1 and args[1] is not None:
        raise RuntimeError("vmap: grad can't be or belong to a mapped tensor; use func.grad")


@raw_rule("data", expands=False)
def _data(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    if len(args) > 1:
        raise RuntimeError("vmap: can't assign to data with a mapped tensor; use copy_")
    return wrap(proceed(entry, (args[0].value,), kwargs), levels)


@raw_rule("detach_", expands=False)
def _detach_(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    args[0].value = args[0].value.detach()
    return args[0]


@raw_rule("__deepcopy__ __copy__", expands=False)
def _copy(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> Any:
    return wrap(proceed(entry, (args[0].value, *args[1:]), kwargs), levels)


@raw_rule("__repr__", expands=False)
def _repr(entry: Entry, levels: Levels, args: Args, kwargs: Kwargs) -> str:
    text = repr(args[0].value)
    for level in levels:
        number = sum(other.order <= level.order for other in state.levels)
        text = f"BatchedTensor(lvl={number}, bdim=0, value=\n{indent(text, '    ')}\n)"
    return text
