"""Builds one of cuDNN's graphs for some specs, and runs it as a launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.devices import device
from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, address_of
from rushlight.engine.cuda import memory, runtime, transfers
from rushlight.engine.cuda.cudnn.library import frontend, handle_of
from rushlight.engine.cuda.launch import nothing
from rushlight.engine.cuda.matmul import as_view
from rushlight.engine.planning.conjugated import resolving
from rushlight.engine.runtime.program import Call
from rushlight.engine.runtime.tracing import library

_ALIGNMENT = 16  # what the frontend promises cuDNN of every tensor's address
_WORKSPACE_ALIGNMENT = 256
_MOST_ELEMENTS = 1 << 31  # many engines count in 32 bits
_OLDEST_GPU = 75  # cuDNN no longer supports Volta, though it still offers engines for it
_DATA_TYPES = {
    dtypes.float16: "HALF",
    dtypes.bfloat16: "BFLOAT16",
    dtypes.float32: "FLOAT",
    dtypes.int64: "INT64",
}


class Work(NamedTuple):
    """`describe(graph, inputs, *options)` adds an operation to a graph, and returns its outputs."""

    describe: Callable[..., Sequence[Any]]
    options: tuple[Any, ...]
    barred: tuple[str, ...] = ()  # an engine with any of these numerical notes is not used
    faulty: tuple[str, ...] = ()  # nor is one whose name holds any of these


class _Built(NamedTuple):
    graph: Any
    workspace: int  # in bytes


def capability_of(where: device) -> int:
    """Such as 90 for an H100."""
    return int(runtime.use(where).cuda.Device(where.index).compute_capability)


def _data_type(spec: Spec) -> Any:
    return getattr(frontend().data_type, _DATA_TYPES[spec.dtype])


def tensor_in(graph: Any, spec: Spec) -> Any:
    return graph.tensor(dim=[*spec.shape], stride=[*spec.strides], data_type=_data_type(spec))


@lru_cache(2048)  # apart from the plans, as compiling an engine may take a second
def _build(work: Work, results: tuple[Spec, ...], operands: tuple[Spec, ...]) -> _Built | None:
    """A tensor's uid is its position among the results and the operands, counted from 1."""
    cudnn, where = frontend(), results[0].device
    if capability_of(where) < _OLDEST_GPU:
        return None
    with handle_of(where) as handle:
        graph = cudnn.pygraph(
            io_data_type=_data_type(results[0]),
            intermediate_data_type=cudnn.data_type.FLOAT,
            compute_data_type=cudnn.data_type.FLOAT,
            handle=handle,
        )
        inputs = [tensor_in(graph, spec) for spec in operands]
        outputs = work.describe(graph, inputs, *work.options)
        for output, spec in zip(outputs, results, strict=True):
            output.set_output(True).set_dim([*spec.shape]).set_stride([*spec.strides])
            output.set_data_type(_data_type(spec))
        for uid, tensor in enumerate([*outputs, *inputs], 1):
            tensor.set_uid(uid)
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
            graph.deselect_numeric_notes([getattr(cudnn.numerical_note, x) for x in work.barred])
            graph.deselect_engines([*work.faulty])
            graph.check_support()
            graph.build_plans()
        except cudnn.cudnnGraphNotSupportedError:
            return None
        return _Built(graph, graph.get_workspace_size())


def _aligned(tensor: Tensor) -> Tensor:
    """A slice may start anywhere. Its strides are positive."""
    if not address_of(tensor) % _ALIGNMENT:
        return tensor
    spec, copy = tensor._spec, memory.new_tensor(tensor._spec)
    transfers.queue(spec.device, address_of(copy), address_of(tensor), spec.nbytes)
    return copy


def _executor(call: Call, graph: Any) -> Launch:
    """In place. The last of the call's results is the workspace."""
    where, count = call.results[0].device, len(call.results) - 1

    def run(*tensors: Tensor) -> Tensor:
        if [each._spec for each in tensors] != [*call.arguments]:
            raise RuntimeError(
                f"{call.name}: planned for {call.operands}, but launched with others"
            )
        kept = [*tensors[:count], *map(_aligned, tensors[count + 1 :])]
        addresses = dict(enumerate(map(address_of, kept), 1))
        workspace = -(-address_of(tensors[count]) // _WORKSPACE_ALIGNMENT) * _WORKSPACE_ALIGNMENT
        with handle_of(where) as handle:
            frontend().set_stream(handle=handle, stream=runtime.stream_of(where).ptr)
            graph.execute(addresses, workspace, handle=handle)
        return tensors[0]

    return library(call, resolving(run, count + 1), is_sure=True, only_queues=True)


def plan_graph(call: Call, work: Work) -> Callable[..., list[Tensor]] | None:
    """A function of launches that gives the results; None if cuDNN is absent or has no engine.

    The call's specs are those that cuDNN is told. Operands are read as if they had them.
    """
    specs = (*call.results, *call.operands)
    if not frontend() or max(spec.last for spec in specs) >= _MOST_ELEMENTS - 1:
        return None
    if (built := _build(work, tuple(call.results), tuple(call.operands))) is None:
        return None
    made = [*call.results, specs[0].fresh(dtypes.uint8, [built.workspace + _WORKSPACE_ALIGNMENT])]
    allocate = nothing(Call(call.name, made))
    execute = _executor(Call(call.name, made, call.operands, in_place=True), built.graph)

    def launch(*operands: Tensor) -> list[Tensor]:
        *results, workspace = allocate()
        execute(*results, workspace, *map(as_view, call.operands, operands))
        return results

    return launch
