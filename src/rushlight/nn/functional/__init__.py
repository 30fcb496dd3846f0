"""The functions behind the layers, a file a family."""

from rushlight.nn.functional.activations import *  # noqa: F403
from rushlight.nn.functional.convolutions import *  # noqa: F403
from rushlight.nn.functional.distances import *  # noqa: F403
from rushlight.nn.functional.products import *  # noqa: F403
from rushlight.ops.attention import scaled_dot_product_attention as scaled_dot_product_attention
from rushlight.ops.embedding import embedding as embedding
from rushlight.ops.embedding import one_hot as one_hot
