"""The module in which libraries expect to find Tensor."""

from rushlight._utils import _rebuild_from_type as _rebuild_from_type
from rushlight._utils import _rebuild_from_type_v2 as _rebuild_from_type_v2
from rushlight.core.tensor import Tensor as Tensor
