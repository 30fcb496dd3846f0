"""Logs for TensorBoard, written by tensorboardX."""

try:
    import tensorboardX
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "utils.tensorboard needs tensorboardX: pip install 'rushlight[tensorboard]'",
        name=error.name,
    ) from error

from rushlight.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "SummaryWriter"]
