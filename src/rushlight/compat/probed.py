"""Names that programs import, probe or tune, for features that rushlight does not have.

A query answers truthfully, a hint to a compiler is accepted, and real use raises an error that
names the feature. Each row is a module, and maps names to the kind of stand-in they are.
"""

from __future__ import annotations

import typing
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any, Final

import rushlight
from rushlight.compat import dispatch_keys, moved
from rushlight.compat.stand_ins import (
    Block,
    Maker,
    MissingDtype,
    answering,
    constant,
    description,
    flags,
    is_instance,
    missing,
    parse_to,
    promoting,
    settings,
    unchanged,
    unless_disabled,
)
from rushlight.core.devices import layout
from rushlight.engine.graph.grad_mode import no_grad

no, zero, nothing = answering(False), answering(0), answering(None)
block, on, off = constant(Block), constant(True), constant(False)

_HINTS = "allow_in_graph assume_constant_result"
_SEEDS = "empty_cache manual_seed manual_seed_all seed seed_all"
_PLACEMENTS = "Partial Placement Replicate Shard"
_SHARDING = "CPUOffloadPolicy FSDPModule MixedPrecisionPolicy OffloadPolicy fully_shard"
_FSDP = (
    "BackwardPrefetch CPUOffload FullOptimStateDictConfig FullStateDictConfig "
    "FullyShardedDataParallel LocalOptimStateDictConfig LocalStateDictConfig MixedPrecision "
    "OptimStateDictConfig OptimStateKeyType ShardedOptimStateDictConfig ShardedStateDictConfig "
    "ShardingStrategy StateDictConfig StateDictSettings StateDictType"
)
_ABSENT_DEVICE: dict[str, Maker] = {
    "is_available is_initialized is_bf16_supported is_current_stream_capturing": no,
    "device_count": zero,
    _SEEDS: nothing,
    "Event Stream current_device get_rng_state set_device set_rng_state synchronize": missing,
}
_LIBRARY: dict[str, Maker] = {"is_available": no, "version": nothing}


def _from(module: str) -> Maker:
    """What that module really has, which programs also find in another."""
    return lambda path: attrgetter(f"{module}.{path.rpartition('.')[2]}")(rushlight)


_from_overrides, _from_dynamic = _from("overrides"), _from("ao.nn.quantized.dynamic")


def _from_compiler(path: str) -> Any:
    return getattr(rushlight.compiler, path.rpartition(".")[2])


def _optimize(backend: Any = "inductor", *, nopython: bool = False, **options: Any) -> Any:
    """The older spelling of `compile`."""
    return rushlight.compile(backend=backend, fullgraph=nopython, **options)


def _refusal(path: str) -> Any:
    """What `fullgraph=True` raises."""
    return import_module("rushlight.engine.capture.recording.places").NotRepeatable


def _from_vmap(path: str) -> Any:
    hooks = import_module("rushlight.engine.transforms.batching.by_depth")
    return getattr(hooks, path.rpartition(".")[2])


TABLE: dict[str, dict[str, Maker]] = {
    "": {
        "torch": constant(rushlight),  # PyTorch imports itself, and some libraries spell that
        "Event PyTorchFileReader ScriptFunction ScriptModule Stream SymBool SymFloat SymInt": missing,
        "TensorType": missing,
        "jagged": constant(layout("jagged")),
        "legacy_contiguous_format": constant(rushlight.contiguous_format),
        "sym_float": constant(float),
        "sym_int": constant(int),
        "sym_max": constant(promoting(max)),
        "sym_min": constant(promoting(min)),
        "complex32 float4_e2m1fn_x2 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz "
        "float8_e8m0fnu qint8 qint32 quint2x4 quint4x2 quint8": MissingDtype,
    },
    # Extensions and quantisation, which scripts import for options that are seldom chosen
    "utils.cpp_extension": {"BuildExtension CUDAExtension CppExtension load load_inline": missing},
    "quantization": {"DeQuantStub QuantStub convert prepare": missing},
    "ao.quantization": {
        "DeQuantStub QConfig QuantStub convert fuse_modules fuse_modules_qat get_default_qat_qconfig "
        "get_default_qconfig prepare prepare_qat": missing
    },
    "ao.quantization.qconfig": {
        "default_dynamic_qconfig float16_dynamic_qconfig per_channel_dynamic_qconfig": _from(
            "ao.quantization"
        )
    },
    **{
        f"{root}nn.quantized.dynamic{inner}": {"Linear": _from_dynamic}
        for root in ("", "ao.")
        for inner in (".modules", ".modules.linear")
    },
    # Compilers and tracers
    "_custom_ops": {"get_ctx": missing},
    "compiler": {
        f"{_HINTS} nested_compile_region": unchanged,
        "is_exporting": no,
        "cudagraph_mark_step_begin": nothing,
        "config": settings(),
    },
    "_dynamo": {
        _HINTS: unchanged,
        "optimize": constant(_optimize),
        "disable is_compiling reset set_stance OptimizedModule": _from_compiler,
        "graph_break mark_dynamic mark_static mark_static_address maybe_mark_dynamic": nothing,
    },
    "_dynamo.config": {"patch": block},
    "_dynamo.utils": {"is_compile_supported": no},
    "_dynamo.eval_frame": {"OptimizedModule": _from_compiler},
    "_dynamo.exc": {"Unsupported TorchDynamoException": _refusal},
    "_dynamo._trace_wrapped_higher_order_op": {"TransformGetItemToIndex": block},
    "_functorch.vmap": {"_get_name": missing},
    "_C._distributed_rpc": {"PyRRef": missing, "_is_current_rpc_agent_set": no},
    "_C._functorch": {
        "is_batchedtensor _add_batch_dim _remove_batch_dim": _from_vmap,
        "is_functorch_wrapped_tensor is_gradtrackingtensor is_legacy_batchedtensor": no,
        "get_unwrapped": missing,
    },
    "_guards": {"active_fake_mode detect_fake_mode": nothing},
    "_higher_order_ops": {},
    "_higher_order_ops.associative_scan": {"associative_scan": missing},
    "_inductor": {"cudagraph_mark_step_begin": nothing},
    "_inductor.config": {"patch": block},
    "_subclasses": {"FakeTensor FakeTensorMode": missing},
    "_subclasses.fake_tensor": {
        "FakeTensor FakeTensorMode _is_tensor_constructor": missing,
        "is_fake": no,
    },
    "utils._python_dispatch": {
        "TorchDispatchMode": missing,
        "is_traceable_wrapper_subclass": no,
        "_get_current_dispatch_mode": nothing,
        "_get_current_dispatch_mode_stack": constant(list),
    },
    "jit": {
        "export ignore interface script script_if_tracing unused _overload _overload_method": unchanged,
        "_script_if_tracing": unchanged,
        "isinstance": constant(is_instance),
        "is_scripting is_tracing": no,
        "annotate": constant(lambda the_type, the_value: the_value),
        "Final": constant(Final),
        "TracerWarning": constant(type("TracerWarning", (Warning,), {})),  # to be filtered out
        "RecursiveScriptModule ScriptFunction ScriptModule freeze load save trace "
        "trace_module _get_trace_graph": missing,
    },
    "jit.annotations": {
        **{name: constant(getattr(typing, name)) for name in ("Dict", "List", "Optional", "Tuple")},
        "BroadcastingList1 BroadcastingList2 BroadcastingList3": constant(list),
    },
    "fx": {"Graph GraphModule Node Proxy Tracer symbolic_trace": missing, "wrap": unchanged},
    "fx._symbolic_trace": {"Tracer symbolic_trace": missing, "is_fx_tracing": no},
    "fx.experimental": {},
    "fx.experimental.symbolic_shapes": {"guard_or_false guard_or_true": constant(bool)},
    "export": {"Dim ExportedProgram export load save": missing},
    "onnx": {"export": missing, "is_in_onnx_export": no, "register_custom_op_symbolic": nothing},
    "onnx.symbolic_helper": {"parse_args": unchanged},
    "onnx.symbolic_opset11": {"select squeeze unsqueeze": missing},
    "library": {"opcheck triton_op wrap_triton": missing},
    "_C": {
        "Graph ScriptModule Value": missing,
        "_len_torch_dispatch_stack": zero,
        "_are_functorch_transforms_active": _from_vmap,
        "_is_tracing": no,
        "Generator": constant(rushlight.Generator),
        "_TensorMeta": constant(type),
        "DispatchKey": constant(dispatch_keys.DispatchKey),
        "DispatchKeySet": constant(dispatch_keys.DispatchKeySet),
        "_ExcludeDispatchKeyGuard": constant(dispatch_keys.excluding),
        "_AutoDispatchBelowAutograd": constant(no_grad),
        "_get_tracing_state _log_api_usage_once": nothing,
    },
    "_C._nn": {"_parse_to": constant(parse_to)},
    "_C._distributed_c10d": {"Reducer": missing},
    "_C._profiler": {"_ExperimentalConfig": description},
    "profiler": {"ExecutionTraceObserver": missing, "_ExperimentalConfig": description},
    "nn.functional": {
        "Tensor": constant(rushlight.Tensor),
        "handle_torch_function has_torch_function has_torch_function_unary "
        "has_torch_function_variadic": _from_overrides,
    },
    "autograd.profiler": {"emit_itt emit_nvtx": unless_disabled},
    "nested": {
        "as_nested_tensor narrow nested_tensor nested_tensor_from_jagged to_padded_tensor": missing
    },
    "nn.modules": {"CrossMapLRN2d": missing},
    "nn.parallel.scatter_gather": {"gather scatter scatter_kwargs": missing},
    "nn.utils._per_sample_grad": {"call_for_per_sample_grads": missing},
    "amp.grad_scaler": {"OptState": missing},
    "nn.attention.flex_attention": {
        "AuxRequest BlockMask and_masks create_block_mask flex_attention or_masks": missing,
        "_DEFAULT_SPARSE_BLOCK_SIZE": constant(128),
    },
    # Other devices, and the libraries behind PyTorch's kernels
    "mps": _ABSENT_DEVICE,
    "mtia": _ABSENT_DEVICE,
    "xpu": _ABSENT_DEVICE,
    "cuda.nvtx": {"mark range_pop range_push": nothing, "range": block},
    "utils.deterministic": {"fill_uninitialized_memory": off},
    "backends.nnpack": {"is_available": no, "set_flags": answering((False,))},
    "backends.mha": {"get_fastpath_enabled": no, "set_fastpath_enabled": nothing},
    "backends.mkl": _LIBRARY,
    "backends.mkldnn": {**_LIBRARY, "enabled": on, "allow_tf32 deterministic": off, "flags": flags},
    "backends.mps": {"is_available is_built is_macos13_or_newer is_macos_or_newer": no},
    "backends.opt_einsum": {**_LIBRARY, "enabled": off, "strategy": constant(None)},
    "backends.quantized": {  # every choice runs the same kernels
        "engine": constant("x86"),
        "supported_engines": constant(["qnnpack", "onednn", "x86", "fbgemm"]),
    },
    "backends.openmp": _LIBRARY,
    # Sharded tensors and models
    "distributed": {
        "is_nccl_available is_torchelastic_launched is_ucc_available is_xccl_available": no,
        "DeviceMesh init_device_mesh": missing,
        "FileStore HashStore P2POp PrefixStore Store TCPStore batch_isend_irecv": missing,
    },
    "distributed._composable": {},
    "distributed._composable.fsdp": {_SHARDING: missing},
    "distributed._functional_collectives": {"all_to_all_single_autograd wait_tensor": missing},
    "distributed._tensor": {_PLACEMENTS: description, "DTensor DeviceMesh": missing},
    "distributed._tensor.experimental": {"implicit_replication": missing},
    "distributed.rpc": {
        "RRef TensorPipeRpcBackendOptions WorkerInfo get_worker_info init_rpc remote rpc_async "
        "rpc_sync shutdown": missing,
        "is_available": no,
    },
    "distributed.algorithms": {"Join Joinable": missing},
    "distributed.algorithms.ddp_comm_hooks": {},
    "distributed.algorithms.ddp_comm_hooks.default_hooks": {
        "allreduce_hook bf16_compress_hook bf16_compress_wrapper fp16_compress_hook "
        "fp16_compress_wrapper": missing
    },
    "distributed.algorithms.ddp_comm_hooks.post_localSGD_hook": {
        "PostLocalSGDState post_localSGD_hook": missing
    },
    "distributed.algorithms.ddp_comm_hooks.powerSGD_hook": {
        "PowerSGDState batched_powerSGD_hook powerSGD_hook": missing
    },
    "distributed.algorithms.join": {"Join Joinable": missing},
    "distributed.checkpoint": {"load save": missing},
    "distributed.device_mesh": {"DeviceMesh init_device_mesh": missing},
    "distributed.fsdp": {f"{_SHARDING} {_FSDP}": missing},
    "distributed.fsdp.api": {_FSDP: missing},
    "distributed.fsdp.fully_sharded_data_parallel": {_FSDP: missing},
    "distributed.fsdp.sharded_grad_scaler": {"ShardedGradScaler": missing},
    "distributed.fsdp.wrap": {
        "ModuleWrapPolicy _or_policy enable_wrap lambda_auto_wrap_policy "
        "size_based_auto_wrap_policy transformer_auto_wrap_policy wrap": missing
    },
    "distributed.optim": {
        "DistributedOptimizer PostLocalSGDOptimizer ZeroRedundancyOptimizer": missing
    },
    "distributed.tensor": {
        _PLACEMENTS: description,
        "DTensor DeviceMesh distribute_tensor": missing,
    },
    "distributed.tensor._utils": {"compute_local_shape_and_global_offset": missing},
    "distributed.tensor.placement_types": {f"{_PLACEMENTS} _StridedShard": description},
}


@cache
def entry(module: str) -> dict[str, Any] | None:
    """The stand-ins of one of rushlight's modules, if the table has a row for it or it has moved."""
    path = module.removeprefix("rushlight")
    row = TABLE.get(path.removeprefix("."))
    if row is None:
        return moved.names_of(module)
    return {
        name: make(f"torch{path}.{name}") for names, make in row.items() for name in names.split()
    }
