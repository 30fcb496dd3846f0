"""Data parallelism over the processes of a group."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from rushlight.core.devices import CPU
from rushlight.core.tensor import Tensor
from rushlight.distributed.groups import ProcessGroup, joined
from rushlight.distributed.objects import gathered
from rushlight.distributed.transfers import (
    block_like,
    check,
    deliver,
    greet,
    octets,
    outgoing,
    spread,
)
from rushlight.distributed.work import Steps, Work
from rushlight.engine.graph.grad_mode import mode
from rushlight.nn.modules.module import Module
from rushlight.nn.parallel.gradients import Averager, summary
from rushlight.utils._pytree import tree_map_only

__all__ = ["DistributedDataParallel"]

_NAME = "DistributedDataParallel"
_IGNORED = "_ddp_params_and_buffers_to_ignore"


def _batches(tensors: Iterable[Tensor], capacity: int) -> Iterator[list[tuple[Tensor, int]]]:
    """Runs of tensors with their sizes in bytes, each run within the capacity if it can be."""
    batch, used = list[tuple[Tensor, int]](), 0
    for tensor in tensors:
        size = tensor._spec.numel * tensor._spec.dtype.itemsize
        if batch and used + size > capacity:
            yield batch
            batch, used = [], 0
        batch.append((tensor, size))
        used += size
    yield batch


def _copy_from_first(group: ProcessGroup, tensors: list[Tensor], capacity: int) -> Steps[None]:
    """A tensor that is equal already is not written, since a graph may have saved it."""
    specs = summary(tuple(each._spec for each in tensors), capacity)
    yield from greet(group, f"{_NAME}'s broadcast of {specs}")
    for batch in _batches(tensors, capacity):
        own = bytearray().join([octets(outgoing(tensor)) for tensor, _ in batch])
        first = own if group.own == 0 else bytearray(len(own))
        yield spread(group, first, 0)
        start = 0
        for tensor, size in batch if first is not own and first != own else ():
            if (part := first[start : start + size]) != own[start : start + size]:
                block = block_like(tensor)
                octets(block)[:] = part
                deliver(tensor, block)
            start += size


def _check_alike(group: ProcessGroup, parameters: dict[str, Tensor]) -> None:
    own = [(name, str(each._spec), each.requires_grad) for name, each in parameters.items()]
    first, *others = gathered(_NAME, group, own)
    for rank, other in zip(group.ranks[1:], others, strict=True):
        for pair in zip_longest(first, other, fillvalue=("nothing", "more", True)):
            if pair[0][1:] != pair[1][1:]:
                a, b = (f"{name} {spec}{'' if live else ', frozen,'}" for name, spec, live in pair)
                raise RuntimeError(
                    f"{_NAME}: the ranks' parameters differ: rank {group.ranks[0]} has {a} where "
                    f"rank {rank} has {b}"
                )


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from _tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)
    elif fields := getattr(type(value), "__dataclass_fields__", None):
        yield from _tensors_in([getattr(value, name, None) for name in fields])


class DistributedDataParallel(Module):
    """Calls `module`, which starts as rank 0's, and averages its gradients over the ranks."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: Any = None,
        param_to_hook_all_reduce: Any = None,
        mixed_precision: Any = None,
        device_mesh: Any = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[float] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        unsupported = {
            "delay_all_reduce_named_params": delay_all_reduce_named_params,
            "param_to_hook_all_reduce": param_to_hook_all_reduce,
            "mixed_precision": mixed_precision,
            "device_mesh": device_mesh,
            "bucket_cap_mb_list": bucket_cap_mb_list,
        }
        for name, value in unsupported.items():
            if value is not None:
                raise NotImplementedError(f"{_NAME}: {name} is not supported")
        if (group := joined(_NAME, process_group)) is None:
            raise ValueError(f"{_NAME}: this rank is outside process_group")
        self.module, self.process_group, self.dim = module, group, dim
        self.parameters_to_ignore = set(getattr(module, _IGNORED, ()))
        parameters = self._shared(module.named_parameters())
        self._check_parameters(parameters, device_ids, output_device)
        self.device = next(iter(parameters.values())).device
        self.device_type = self.device.type
        self.device_ids = list(device_ids) if device_ids else None
        self.output_device = output_device
        with_buffers = broadcast_buffers is None or broadcast_buffers
        self.broadcast_buffers = (
            with_buffers if forward_sync_buffers is None else forward_sync_buffers
        )
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self._averager: Averager | None = None
        if init_sync:
            _check_alike(group, parameters)
            self._broadcast(parameters)
            if with_buffers or forward_sync_buffers is not None:
                self._broadcast(self._shared(module.named_buffers()))

    def _shared(self, named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
        return {name: each for name, each in named if name not in self.parameters_to_ignore}

    @staticmethod
    def _check_parameters(parameters: dict[str, Tensor], ids: Any, output_device: Any) -> None:
        if not any(each.requires_grad for each in parameters.values()):
            raise RuntimeError(f"{_NAME}: the module has no parameter that requires a gradient")
        devices = {each.device for each in parameters.values()}
        if ids and len(ids) > 1:
            raise ValueError(f"{_NAME}: device_ids can name one device, not {ids}")
        if CPU in devices and (ids or output_device is not None):
            raise ValueError(
                f"{_NAME}: device_ids and output_device are not for a module on the CPU"
            )

    def _broadcast(self, named: dict[str, Tensor]) -> None:
        tensors, group = list(named.values()), self.process_group
        for tensor in tensors:
            check(_NAME, [tensor])
        if tensors and group.others:
            Work(_NAME, group, _copy_from_first(group, tensors, self.bucket_bytes_cap)).wait()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_averager": None}

    def __class_getitem__(cls, wrapped: Any) -> type[DistributedDataParallel]:
        return cls

    @property
    def reducer(self) -> Averager:
        """What averages the gradients. Lightning's manual optimization drives it directly."""
        if self._averager is None:
            parameters = self._shared(self.module.named_parameters())
            options = self.process_group, self.bucket_bytes_cap, self.gradient_as_bucket_view
            self._averager = Averager(parameters, *options)
        return self._averager

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        averager = self.reducer
        allows_unused = self.find_unused_parameters or self.static_graph
        if mode.enabled and (missing := averager.missing):
            averager.rest()
            if not allows_unused:
                listed = ", ".join(f"{name} (rank {rank})" for name, rank in [*missing.items()][:8])
                raise RuntimeError(
                    f"{_NAME}: {len(missing)} parameters got no gradient in the last step: "
                    f"{listed}; pass find_unused_parameters=True if that is intended"
                )
        if self.broadcast_buffers and self.require_forward_param_sync:
            self._broadcast(self._shared(self.module.named_buffers()))
        if self.device_ids:
            inputs, kwargs = tree_map_only(Tensor, lambda x: x.to(self.device), (inputs, kwargs))
        output = self.module(*inputs, **kwargs)
        self.require_forward_param_sync = mode.enabled and self.require_backward_grad_sync
        if self.require_forward_param_sync:
            averager.prepare_for_backward(_tensors_in(output) if allows_unused else ())
        return output

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of forward passes in this block stay local, until one outside it averages them."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        """The settings. Lightning looks here for advice on speed, of which there is none."""
        return {
            "backend_name": self.process_group.backend,
            "bucket_cap_bytes": self.bucket_bytes_cap,
            "module_name": type(self.module).__name__,
            "rank": self.process_group.rank(),
            "world_size": self.process_group.size(),
        }

    def _set_static_graph(self) -> None:
        self.static_graph = True

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(
        module: Module, params_and_buffers_to_ignore: Iterable[str]
    ) -> None:
        setattr(module, _IGNORED, list(params_and_buffers_to_ignore))

    def register_comm_hook(self, state: Any, hook: Any) -> None:
        raise NotImplementedError(f"{_NAME}: register_comm_hook is not supported")

    def join(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{_NAME}: join is not supported; give each rank as many batches")
