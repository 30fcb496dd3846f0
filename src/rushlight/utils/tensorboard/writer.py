"""tensorboardX's writer, with PyTorch's arguments and rushlight's tensors."""

from __future__ import annotations

import os
from functools import wraps
from typing import Any

import tensorboardX
from tensorboardX import FileWriter

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.utils._pytree import tree_map_only

__all__ = ["FileWriter", "SummaryWriter"]


def _array(tensor: Tensor) -> Any:
    return tensor.detach().to("cpu", dtypes.widened(tensor.dtype)).numpy(force=True)


def _taking_tensors(method: Any) -> Any:
    @wraps(method)
    def add(self: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Tensor, _array, (args, kwargs))
        return method(self, *args, **kwargs)

    return add


class SummaryWriter(tensorboardX.SummaryWriter):  # type: ignore[misc]
    """Writes scalars, images, histograms and more to event files in `log_dir`."""

    def __init__(
        self,
        log_dir: Any = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        folder = log_dir and os.fspath(log_dir)
        super().__init__(folder, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        """The folder of the event files."""
        return str(self.log_dir)

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log one number. TensorBoard shows both styles of record alike."""
        if double_precision:
            raise NotImplementedError("add_scalar: double_precision=True is not supported")
        value = scalar_value.item() if isinstance(scalar_value, Tensor) else scalar_value
        super().add_scalar(tag, value, None if global_step is None else int(global_step), walltime)

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log a run's settings and results, in a folder of their own."""
        if hparam_domain_discrete:
            raise NotImplementedError("add_hparams: hparam_domain_discrete is not supported")
        settings, results = tree_map_only(Tensor, Tensor.item, (hparam_dict, metric_dict))
        super().add_hparams(settings, results, run_name, global_step)

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("add_graph needs torch.jit.trace, which rushlight does not have")


for _name in (
    "audio embedding histogram histogram_raw image image_with_boxes images mesh pr_curve "
    "pr_curve_raw scalars video"
).split():
    _inherited = getattr(SummaryWriter, f"add_{_name}")
    setattr(SummaryWriter, f"add_{_name}", _taking_tensors(_inherited))
