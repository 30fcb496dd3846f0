"""The records of an event file, for loggers that write their own."""

from typing import Any

from tensorboardX import summary as _summary
from tensorboardX.summary import histogram, image, scalar, text

__all__ = ["histogram", "hparams", "image", "scalar", "text"]


def hparams(
    hparam_dict: Any = None, metric_dict: Any = None, hparam_domain_discrete: Any = None
) -> Any:
    """The three records that describe a run: its experiment, its start and its end."""
    if hparam_domain_discrete:
        raise NotImplementedError("hparam_domain_discrete is not supported")
    return _summary.hparams(hparam_dict, metric_dict)
