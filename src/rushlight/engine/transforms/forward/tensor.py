"""Forward rules for what a program asks about a tensor, and for the ops that have no derivative."""

from __future__ import annotations

from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.transforms.forward.declaring import Call, composed, constant, rule
from rushlight.engine.transforms.forward.tangents import refuse_duals

constant("""
    size stride dim numel nelement __len__ element_size storage_offset data_ptr dim_order get_device
    is_contiguous is_floating_point is_complex is_signed is_same_size is_set_to is_tensor is_conj
    is_neg is_inference is_pinned is_shared is_nonzero _is_view result_type typename storage
    untyped_storage record_stream share_memory_ requires_grad_ retain_grad register_hook
    register_post_accumulate_grad_hook node custom_node
    item tolist numpy equal allclose __bool__ __int__ __float__ __complex__ __index__ __contains__
    __array__ __dlpack__ __dlpack_device__ to_dlpack __repr__ __format__ __getstate__ __reduce_ex__
    __copy__ __deepcopy__ detach detach_copy tensor new_tensor
    bool byte char short int long all any argmax argmin argsort argwhere nonzero count_nonzero
    bucketize searchsorted isin eq ne lt le gt ge isclose isfinite isinf isnan isneginf isposinf
    isreal signbit logical_and logical_not logical_or logical_xor multinomial bernoulli
    empty_like zeros_like ones_like rand_like randn_like randint_like new_empty new_empty_strided
    new_zeros new_ones
""")
composed("__iter__ multi_head_attention_forward triplet_margin_with_distance_loss")


@rule("detach_")
def _detach_(call: Call, input: Tensor) -> Any:
    result = call.run()
    call.level.give(input, None)
    return result


@rule("data")
def _data(call: Call, input: Tensor, *value: Any) -> Any:
    """Reading it detaches, as in reverse mode."""
    if value:
        raise NotImplementedError("forward mode can't follow an assignment to .data; use copy_")
    return call.run()


@rule("optimizer_step", always=True)
def _optimizer_step(call: Call, optimizer: Any, group: dict[str, Any]) -> Any:
    tensors = [*group["params"], *(each._grad for each in group["params"])]
    call.level.watching(refuse_duals, f"{type(optimizer).__name__}.step", tensors)
    return call.run()
