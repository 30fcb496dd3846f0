# Written by tools/stubs.py.
# mypy: disable-error-code="override, misc, no-untyped-def, type-arg"
import builtins as _b
import collections.abc as _abc
from typing import Any as _Any

from rushlight.core import devices as _devices, dtypes as _dtypes, shapes as _shapes
from rushlight.core.tensor import Number as _Number, Tensor as Tensor

from rushlight.futures import Future as Future
from rushlight.engine.ops.random.generators import Generator as Generator
from rushlight.amp.grad_scaler import GradScaler as GradScaler
from rushlight.engine.cuda.runtime import OutOfMemoryError as OutOfMemoryError
from rushlight.core.shapes import Size as Size
from rushlight.storage import StorageBase as StorageBase
from rushlight.storage import TypedStorage as TypedStorage
from rushlight.storage import UntypedStorage as UntypedStorage
from rushlight.preferences import are_deterministic_algorithms_enabled as are_deterministic_algorithms_enabled
from rushlight.amp.autocast_mode import autocast as autocast
from rushlight.nn.functional import bilinear as bilinear
from rushlight.core.promotion import can_cast as can_cast
from rushlight.nn.functional import celu_ as celu_
from rushlight.core.devices import channels_last as channels_last
from rushlight.core.devices import channels_last_3d as channels_last_3d
from rushlight.amp.autocast_mode import clear_autocast_cache as clear_autocast_cache
from rushlight.compiler import compile as compile
from rushlight.engine.ops.tensor._control_flow import cond as cond
from rushlight.core.devices import contiguous_format as contiguous_format
from rushlight.nn.functional import cosine_similarity as cosine_similarity
from rushlight.engine.ops.random.generators import default_generator as default_generator
from rushlight._quantized_tensor import dequantize as dequantize
from rushlight.serialization.describing import describe as describe
from rushlight.core.devices import device as device
from rushlight.core.dtypes import dtype as dtype
from rushlight.engine.graph.grad_mode import enable_grad as enable_grad
from rushlight.core.limits import finfo as finfo
from rushlight.amp.autocast_mode import get_autocast_dtype as get_autocast_dtype
from rushlight.settings import get_default_device as get_default_device
from rushlight.core.dtypes import get_default_dtype as get_default_dtype
from rushlight.preferences import get_deterministic_debug_mode as get_deterministic_debug_mode
from rushlight.preferences import get_device_module as get_device_module
from rushlight.preferences import get_float32_matmul_precision as get_float32_matmul_precision
from rushlight.preferences import get_num_interop_threads as get_num_interop_threads
from rushlight.settings import get_num_threads as get_num_threads
from rushlight.random import get_rng_state as get_rng_state
from rushlight.core.limits import iinfo as iinfo
from rushlight.engine.graph.grad_mode import inference_mode as inference_mode
from rushlight.random import initial_seed as initial_seed
from rushlight.compat.alias import install_as_torch as install_as_torch
from rushlight.autograd.anomaly_mode import is_anomaly_check_nan_enabled as is_anomaly_check_nan_enabled
from rushlight.autograd.anomaly_mode import is_anomaly_enabled as is_anomaly_enabled
from rushlight.amp.autocast_mode import is_autocast_cache_enabled as is_autocast_cache_enabled
from rushlight.amp.autocast_mode import is_autocast_enabled as is_autocast_enabled
from rushlight.preferences import is_deterministic_algorithms_warn_only_enabled as is_deterministic_algorithms_warn_only_enabled
from rushlight.engine.graph.grad_mode import is_grad_enabled as is_grad_enabled
from rushlight.engine.graph.grad_mode import is_inference_mode_enabled as is_inference_mode_enabled
from rushlight.storage import is_storage as is_storage
from rushlight.core.devices import layout as layout
from rushlight.serialization.loading import load as load
from rushlight.random import manual_seed as manual_seed
from rushlight.core.devices import memory_format as memory_format
from rushlight.engine.graph.grad_mode import no_grad as no_grad
from rushlight.nn.functional import pairwise_distance as pairwise_distance
from rushlight.nn.functional import pdist as pdist
from rushlight._quantized_tensor import per_channel_affine as per_channel_affine
from rushlight._quantized_tensor import per_channel_symmetric as per_channel_symmetric
from rushlight._quantized_tensor import per_tensor_affine as per_tensor_affine
from rushlight._quantized_tensor import per_tensor_symmetric as per_tensor_symmetric
from rushlight.nn.functional import prelu as prelu
from rushlight.core.devices import preserve_format as preserve_format
from rushlight.core.promotion import promote_types as promote_types
from rushlight._quantized_tensor import qscheme as qscheme
from rushlight.nn.functional import rrelu_ as rrelu_
from rushlight.serialization.saving import save as save
from rushlight.random import seed as seed
from rushlight.nn.functional import selu_ as selu_
from rushlight.autograd.anomaly_mode import set_anomaly_enabled as set_anomaly_enabled
from rushlight.amp.autocast_mode import set_autocast_dtype as set_autocast_dtype
from rushlight.amp.autocast_mode import set_autocast_enabled as set_autocast_enabled
from rushlight.settings import set_default_device as set_default_device
from rushlight.core.dtypes import set_default_dtype as set_default_dtype
from rushlight.preferences import set_deterministic_debug_mode as set_deterministic_debug_mode
from rushlight.preferences import set_float32_matmul_precision as set_float32_matmul_precision
from rushlight.preferences import set_flush_denormal as set_flush_denormal
from rushlight.engine.graph.grad_mode import set_grad_enabled as set_grad_enabled
from rushlight.preferences import set_num_interop_threads as set_num_interop_threads
from rushlight.settings import set_num_threads as set_num_threads
from rushlight.random import set_rng_state as set_rng_state
from rushlight.core.devices import sparse_bsc as sparse_bsc
from rushlight.core.devices import sparse_bsr as sparse_bsr
from rushlight.core.devices import sparse_coo as sparse_coo
from rushlight.core.devices import sparse_csc as sparse_csc
from rushlight.core.devices import sparse_csr as sparse_csr
from rushlight.core.devices import strided as strided
from rushlight.engine.ops.random.generators import thread_safe_generator as thread_safe_generator
from rushlight.nn.functional import threshold_ as threshold_
from rushlight.preferences import use_deterministic_algorithms as use_deterministic_algorithms
from rushlight.func.mapping import vmap as vmap
from rushlight.engine.ops.tensor._control_flow import while_loop as while_loop
BFloat16Storage: _Any
BFloat16Tensor: _Any
BoolStorage: _Any
BoolTensor: _Any
ByteStorage: _Any
ByteTensor: _Any
CharStorage: _Any
CharTensor: _Any
ComplexDoubleStorage: _Any
ComplexFloatStorage: _Any
DoubleStorage: _Any
DoubleTensor: _Any
FloatStorage: _Any
FloatTensor: _Any
HalfStorage: _Any
HalfTensor: _Any
IntStorage: _Any
IntTensor: _Any
LongStorage: _Any
LongTensor: _Any
QInt8Storage: _Any
ShortStorage: _Any
ShortTensor: _Any
def abs(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The magnitude of each element."""
def abs_(input: Tensor | _Number) -> Tensor:
    """The magnitude of each element."""
def absolute(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The magnitude of each element."""
def absolute_(input: Tensor | _Number) -> Tensor:
    """The magnitude of each element."""
def acos(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse cosine of each element."""
def acos_(input: Tensor | _Number) -> Tensor:
    """The inverse cosine of each element."""
def acosh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse hyperbolic cosine of each element."""
def acosh_(input: Tensor | _Number) -> Tensor:
    """The inverse hyperbolic cosine of each element."""
def adaptive_avg_pool1d(input: Tensor, output_size: _Any) -> Tensor:
    """The averages of as many even windows as `output_size` says; None keeps a size."""
def adaptive_max_pool1d(*args: _Any, return_indices: _b.bool = ..., **kwargs: _Any) -> _Any:
    """The maximum of each window, and its position in its channel."""
def add(input: Tensor, other: _Any, *older: Tensor, alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`input + alpha * other`."""
def add_(input: Tensor, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
    """`input + alpha * other`."""
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`beta * input`, plus `alpha` times the sum of the products of two stacks of matrices."""
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: _Number = ..., out: _Any = ...) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
def addcdiv_(input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: _Number = ...) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: _Number = ..., out: _Any = ...) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
def addcmul_(input: Tensor, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: _Number = ...) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, for two matrices."""
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`beta * input + alpha * (mat @ vec)`, for a matrix and a vector."""
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
def affine_grid_generator(theta: Tensor, size: _abc.Sequence[_b.int], align_corners: _b.bool) -> Tensor:
    """See `nn.functional.affine_grid`."""
def alias_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `alias` shows."""
def all(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """Whether every element is nonzero, over the given dimensions or over all."""
def allclose(input: Tensor, other: Tensor, rtol: _b.float = ..., atol: _b.float = ..., equal_nan: _b.bool = ...) -> _b.bool:
    """Whether `isclose` holds for every pair of elements."""
def alpha_dropout(input: Tensor, p: _b.float, train: _b.bool) -> Tensor:
    """Dropout that keeps the mean and variance of SELU's outputs."""
def alpha_dropout_(input: Tensor, p: _b.float, train: _b.bool) -> Tensor:
    """`alpha_dropout` in place."""
def amax(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """The largest values over the given dimensions, or over all."""
def amin(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """The smallest values over the given dimensions, or over all."""
def aminmax(input: Tensor, *, dim: _b.int | None = ..., keepdim: _b.bool = ..., out: _Any = ...) -> _Any:
    """The smallest and the largest values along a dimension, or of all."""
def angle(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The argument of each element; of a real one, π if it is negative."""
def any(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """Whether some element is nonzero, over the given dimensions or over all."""
def arange(start: _Any = ..., end: _Any = ..., step: _Any = ..., **options: _Any) -> Tensor:
    """The numbers from `start` (or 0) up to but without `end`."""
def arccos(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse cosine of each element."""
def arccos_(input: Tensor | _Number) -> Tensor:
    """The inverse cosine of each element."""
def arccosh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse hyperbolic cosine of each element."""
def arccosh_(input: Tensor | _Number) -> Tensor:
    """The inverse hyperbolic cosine of each element."""
def arcsin(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse sine of each element."""
def arcsin_(input: Tensor | _Number) -> Tensor:
    """The inverse sine of each element."""
def arcsinh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse hyperbolic sine of each element."""
def arcsinh_(input: Tensor | _Number) -> Tensor:
    """The inverse hyperbolic sine of each element."""
def arctan(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse tangent of each element."""
def arctan2(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The angle of each point `(other, input)`, from -π to π."""
def arctan2_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The angle of each point `(other, input)`, from -π to π."""
def arctan_(input: Tensor | _Number) -> Tensor:
    """The inverse tangent of each element."""
def arctanh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
def arctanh_(input: Tensor | _Number) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
def argmax(input: Tensor, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
def argmin(input: Tensor, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
def argsort(input: Tensor, dim: _b.int | None = ..., descending: _b.bool = ..., *, stable: _b.bool | None = ..., out: _Any = ...) -> Tensor:
    """The indices that `sort` gives."""
def argwhere(input: Tensor) -> Tensor:
    """The coordinates of the non-zero elements, a row for each."""
def as_strided(input: Tensor, size: _abc.Sequence[_b.int], stride: _abc.Sequence[_b.int], storage_offset: _b.int | None = ...) -> Tensor:
    """A view of the tensor's storage with any shape, strides and offset that stay inside it."""
def as_strided_(input: Tensor, size: _abc.Sequence[_b.int], stride: _abc.Sequence[_b.int], storage_offset: _b.int | None = ...) -> Tensor:
    """Give the tensor another shape, strides and offset within its storage."""
def as_strided_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `as_strided` shows."""
def as_strided_scatter(input: Tensor, src: Tensor, size: _abc.Sequence[_b.int], stride: _abc.Sequence[_b.int], storage_offset: _b.int | None = ...) -> Tensor:
    """A copy with `src` in place of what `as_strided` shows of the tensor's storage."""
def as_tensor(data: _Any, dtype: _dtypes.dtype | None = ..., device: _Any = ...) -> Tensor:
    """`data` as a tensor, sharing its memory and history wherever that is possible."""
def asarray(obj: _Any, *, dtype: _dtypes.dtype | None = ..., device: _Any = ..., copy: _b.bool | None = ..., requires_grad: _b.bool | None = ...) -> Tensor:
    """As `as_tensor`, but it also takes buffers and DLPack, and `copy` demands or forbids a copy."""
def asin(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse sine of each element."""
def asin_(input: Tensor | _Number) -> Tensor:
    """The inverse sine of each element."""
def asinh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse hyperbolic sine of each element."""
def asinh_(input: Tensor | _Number) -> Tensor:
    """The inverse hyperbolic sine of each element."""
def atan(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse tangent of each element."""
def atan2(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The angle of each point `(other, input)`, from -π to π."""
def atan2_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The angle of each point `(other, input)`, from -π to π."""
def atan_(input: Tensor | _Number) -> Tensor:
    """The inverse tangent of each element."""
def atanh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
def atanh_(input: Tensor | _Number) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
def atleast_1d(*tensors: _Any) -> _Any:
    """Each tensor with at least one dimension."""
def atleast_2d(*tensors: _Any) -> _Any:
    """Each tensor with at least two dimensions; a vector becomes a row."""
def atleast_3d(*tensors: _Any) -> _Any:
    """Each tensor with at least three dimensions; a matrix gains a last one."""
def avg_pool1d(input: Tensor, kernel_size: _Any, stride: _Any = ..., padding: _Any = ..., ceil_mode: _b.bool = ..., count_include_pad: _b.bool = ..., divisor_override: _b.int | None = ...) -> Tensor:
    """The average of each window, or its sum over `divisor_override`."""
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2)`, for two stacks of matrices."""
def bartlett_window(window_length: _b.int, periodic: _b.bool = ..., **options: _Any) -> Tensor:
    """A triangular window."""
def batch_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None, running_var: Tensor | None, training: _b.bool, momentum: _b.float, eps: _b.float, cudnn_enabled: _b.bool) -> Tensor:
    """See `nn.functional.batch_norm`."""
def bernoulli(input: Tensor, p: _b.float | None = ..., *, generator: _Any = ..., out: _Any = ...) -> Tensor:
    """Ones with the probabilities in `input` (or with probability `p`), and zeros otherwise."""
bfloat16: _dtypes.dtype
def binary_cross_entropy_with_logits(input: Tensor, target: Tensor, weight: Tensor | None = ..., pos_weight: Tensor | None = ..., reduction: _b.int = ...) -> Tensor:
    """See `nn.functional.binary_cross_entropy_with_logits`."""
def bincount(input: Tensor, weights: Tensor | None = ..., minlength: _b.int = ...) -> Tensor:
    """How often each of 0, 1, 2, … occurs, or the sum of the weights of its occurrences."""
def binomial(count: Tensor, prob: Tensor, generator: _Any = ...) -> Tensor:
    """The number of successes in each `count` of trials, whose chance of success is `prob`."""
def bitwise_and(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The bits that are set in both elements of each pair."""
def bitwise_and_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The bits that are set in both elements of each pair."""
def bitwise_left_shift(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element shifted left. A negative or too large count shifts every bit out."""
def bitwise_left_shift_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Each element shifted left. A negative or too large count shifts every bit out."""
def bitwise_not(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element with its bits flipped."""
def bitwise_not_(input: Tensor | _Number) -> Tensor:
    """Each element with its bits flipped."""
def bitwise_or(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The bits that are set in either element of each pair."""
def bitwise_or_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The bits that are set in either element of each pair."""
def bitwise_right_shift(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element shifted right, keeping its sign."""
def bitwise_right_shift_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Each element shifted right, keeping its sign."""
def bitwise_xor(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The bits in which the elements of each pair differ."""
def bitwise_xor_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The bits in which the elements of each pair differ."""
def blackman_window(window_length: _b.int, periodic: _b.bool = ..., **options: _Any) -> Tensor:
    """A window of three cosine terms."""
def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere."""
def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The products of two equally long stacks of matrices."""
bool: _dtypes.dtype
def broadcast_shapes(*shapes: _b.int | _abc.Sequence[_b.int]) -> _shapes.Size:
    """The shape to which all the given ones broadcast."""
def broadcast_tensors(*tensors: Tensor) -> _b.tuple[Tensor, ...]:
    """The tensors, expanded to one shape."""
def broadcast_to(input: Tensor, size: _abc.Sequence[_b.int]) -> Tensor:
    """A view in which dimensions of size 1 repeat."""
def bucketize(input: Tensor | _Number, boundaries: Tensor, *, out_int32: _b.bool = ..., right: _b.bool = ..., out: _Any = ...) -> Tensor:
    """How many of the sorted boundaries lie below each value; with `right`, also those equal."""
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each choice of one element from every vector."""
def cat(tensors: _Any, dim: _b.int = ..., axis: _Any = ..., out: _Any = ...) -> Tensor:
    """The tensors end to end along a dimension, in the dtype that holds them all."""
def cdist(x1: Tensor, x2: Tensor, p: _b.float = ..., compute_mode: _b.str = ...) -> Tensor:
    """The `p`-norm distance between each row of `x1` and each row of `x2`."""
cdouble: _dtypes.dtype
def ceil(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element rounded up."""
def ceil_(input: Tensor | _Number) -> Tensor:
    """Each element rounded up."""
def celu(input: Tensor, alpha: _b.float = ...) -> Tensor:
    """See `nn.functional.celu`."""
cfloat: _dtypes.dtype
def chain_matmul(*matrices: Tensor, out: _Any = ...) -> Tensor:
    """The product of the matrices. See `linalg.multi_dot`."""
def channel_shuffle(input: Tensor, groups: _b.int) -> Tensor:
    """Interleave the channels of `groups` equal groups."""
def cholesky(input: Tensor, upper: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """The triangular `L` with `L @ L.mH` equal to a positive-definite matrix, or its adjoint."""
def cholesky_inverse(input: Tensor, upper: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """The inverse of a positive-definite matrix, given its Cholesky factor."""
def cholesky_solve(input: Tensor, input2: Tensor, upper: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """The `X` with `A @ X = input`, given the Cholesky factor of `A`."""
def chunk(input: Tensor, chunks: _b.int, dim: _b.int = ...) -> _Any:
    """At most `chunks` views of one size, of which the last may be shorter."""
def clamp(input: Tensor, min: Tensor | _Number | None = ..., max: Tensor | _Number | None = ..., *, out: _Any = ...) -> Tensor:
    """Each element, brought within the bounds. Where they cross, `max` wins."""
def clamp_(input: Tensor, min: Tensor | _Number | None = ..., max: Tensor | _Number | None = ...) -> Tensor:
    """Each element, brought within the bounds. Where they cross, `max` wins."""
def clamp_max(input: Tensor | _Number, max: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element, lowered to at most `max`."""
def clamp_max_(input: Tensor | _Number, max: Tensor | _Number) -> Tensor:
    """Each element, lowered to at most `max`."""
def clamp_min(input: Tensor | _Number, min: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element, raised to at least `min`."""
def clamp_min_(input: Tensor | _Number, min: Tensor | _Number) -> Tensor:
    """Each element, raised to at least `min`."""
def clip(input: Tensor, min: Tensor | _Number | None = ..., max: Tensor | _Number | None = ..., *, out: _Any = ...) -> Tensor:
    """Each element, brought within the bounds. Where they cross, `max` wins."""
def clip_(input: Tensor, min: Tensor | _Number | None = ..., max: Tensor | _Number | None = ...) -> Tensor:
    """Each element, brought within the bounds. Where they cross, `max` wins."""
def clone(input: Tensor, *, memory_format: _devices.memory_format | None = ...) -> Tensor:
    """A copy in memory of its own, through which gradients flow."""
def column_stack(tensors: _abc.Sequence[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """Vectors as columns, and matrices, side by side."""
def combinations(input: Tensor, r: _b.int = ..., with_replacement: _b.bool = ...) -> Tensor:
    """Each choice of `r` of a vector's elements, as a row."""
def complex(real: Tensor | _Number, imag: Tensor | _Number) -> _Any:
    """Complex numbers with these real and imaginary parts."""
complex128: _dtypes.dtype
complex64: _dtypes.dtype
def concat(tensors: _Any, dim: _b.int = ..., axis: _Any = ..., out: _Any = ...) -> Tensor:
    """The tensors end to end along a dimension, in the dtype that holds them all."""
def concatenate(tensors: _Any, dim: _b.int = ..., axis: _Any = ..., out: _Any = ...) -> Tensor:
    """The tensors end to end along a dimension, in the dtype that holds them all."""
def conj(input: Tensor) -> Tensor:
    """A view of the complex conjugates; a real tensor is its own."""
def conj_physical(input: Tensor, *, out: _Any = ...) -> Tensor:
    """The complex conjugate, as a copy. A real tensor is returned as it is."""
def conj_physical_(input: Tensor) -> Tensor:
    """Replace each element with its complex conjugate."""
def constant_pad_nd(input: Tensor, pad: _abc.Sequence[_b.int], value: _Any = ...) -> Tensor:
    """Add `value` before and after the last dimension, then the one before…; negatives trim."""
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = ..., stride: _Any = ..., padding: _Any = ..., dilation: _Any = ..., groups: _b.int = ...) -> Tensor:
    """Slide each of the weight's filters over the input, summing the products."""
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = ..., stride: _Any = ..., padding: _Any = ..., dilation: _Any = ..., groups: _b.int = ...) -> Tensor:
    """Slide each of the weight's filters over the input, summing the products."""
def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = ..., stride: _Any = ..., padding: _Any = ..., dilation: _Any = ..., groups: _b.int = ...) -> Tensor:
    """Slide each of the weight's filters over the input, summing the products."""
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: _b.int = ...) -> Tensor:
    """`conv1d` of (time, batch, channels), with a weight of (width, channels in, channels out)."""
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = ..., stride: _Any = ..., padding: _Any = ..., output_padding: _Any = ..., groups: _b.int = ..., dilation: _Any = ...) -> Tensor:
    """The gradient of a convolution with respect to its input, as a layer of its own."""
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = ..., stride: _Any = ..., padding: _Any = ..., output_padding: _Any = ..., groups: _b.int = ..., dilation: _Any = ...) -> Tensor:
    """The gradient of a convolution with respect to its input, as a layer of its own."""
def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = ..., stride: _Any = ..., padding: _Any = ..., output_padding: _Any = ..., groups: _b.int = ..., dilation: _Any = ...) -> Tensor:
    """The gradient of a convolution with respect to its input, as a layer of its own."""
def convolution(input: Tensor, weight: Tensor, bias: Tensor | None, stride: _Any, padding: _Any, dilation: _Any, transposed: _b.bool, output_padding: _Any, groups: _b.int) -> Tensor:
    """Any of the convolutions, told apart by the weight's dimensions and by `transposed`."""
def copysign(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element's magnitude with the other's sign."""
def copysign_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Each element's magnitude with the other's sign."""
def corrcoef(input: Tensor) -> Tensor:
    """The Pearson correlation matrix of the rows, which are variables."""
def cos(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The cosine of each element."""
def cos_(input: Tensor | _Number) -> Tensor:
    """The cosine of each element."""
def cosh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The hyperbolic cosine of each element."""
def cosh_(input: Tensor | _Number) -> Tensor:
    """The hyperbolic cosine of each element."""
def cosine_embedding_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: _b.float = ..., reduction: _b.int = ...) -> Tensor:
    """See `nn.functional.cosine_embedding_loss`."""
def count_nonzero(input: Tensor, dim: _shapes.Dims = ...) -> Tensor:
    """How many elements are nonzero, over the given dimensions or over all."""
def cov(input: Tensor, *, correction: _b.int = ..., fweights: Tensor | None = ..., aweights: Tensor | None = ...) -> Tensor:
    """The covariance matrix of the rows, which are variables."""
def cross(input: Tensor, other: Tensor, dim: _b.int | None = ..., *, out: _Any = ...) -> Tensor:
    """The cross product along `dim`, by default the first dimension of size 3."""
def ctc_loss(log_probs: Tensor, targets: Tensor, input_lengths: _Any, target_lengths: _Any, blank: _b.int = ..., reduction: _b.int = ..., zero_infinity: _b.bool = ...) -> Tensor:
    """See `nn.functional.ctc_loss`."""
def cummax(input: Tensor, dim: _b.int, *, out: _Any = ...) -> _Any:
    """The largest value so far along `dim`, and where it last occurred."""
def cummin(input: Tensor, dim: _b.int, *, out: _Any = ...) -> _Any:
    """The smallest value so far along `dim`, and where it last occurred."""
def cumprod(input: Tensor, dim: _b.int, *, dtype: _Any = ..., out: _Any = ...) -> Tensor:
    """The running products along `dim`. Integers and bools multiply as int64."""
def cumsum(input: Tensor, dim: _b.int, *, dtype: _Any = ..., out: _Any = ...) -> Tensor:
    """The running sums along `dim`. Integers and bools add up as int64."""
def cumulative_trapezoid(y: Tensor, x: Tensor | None = ..., *, dx: _Number | None = ..., dim: _b.int = ...) -> Tensor:
    """`trapezoid` up to each sample after the first."""
def deg2rad(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each angle in radians, from degrees."""
def deg2rad_(input: Tensor | _Number) -> Tensor:
    """Each angle in radians, from degrees."""
def det(input: Tensor, *, out: _Any = ...) -> Tensor:
    """The determinant of each square matrix."""
def detach(input: Tensor) -> Tensor:
    """The same memory, with no history."""
def detach_(input: Tensor) -> Tensor:
    """Forget this tensor's history."""
def detach_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `detach` shows."""
def diag(input: Tensor, diagonal: _b.int = ..., *, out: _Any = ...) -> Tensor:
    """A matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
def diag_embed(input: Tensor, offset: _b.int = ..., dim1: _b.int = ..., dim2: _b.int = ...) -> Tensor:
    """Square matrices of zeros, with the last dimension's elements on a diagonal."""
def diagflat(input: Tensor, offset: _b.int = ...) -> Tensor:
    """A matrix with all the elements on a diagonal."""
def diagonal(input: Tensor, offset: _b.int = ..., dim1: _b.int = ..., dim2: _b.int = ...) -> Tensor:
    """A view of a diagonal, as the last dimension. A positive offset lies above the main one."""
def diagonal_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `diagonal` shows."""
def diagonal_scatter(input: Tensor, src: Tensor, offset: _b.int = ..., dim1: _b.int = ..., dim2: _b.int = ...) -> Tensor:
    """A copy with `src` in place of a diagonal."""
def diff(input: Tensor, n: _b.int = ..., dim: _b.int = ..., prepend: Tensor | None = ..., append: Tensor | None = ..., *, out: Tensor | None = ...) -> Tensor:
    """The differences between neighbours, taken `n` times. For bools, whether they differ."""
def digamma(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The derivative of `lgamma` at each element."""
def digamma_(input: Tensor | _Number) -> Tensor:
    """The derivative of `lgamma` at each element."""
def dist(input: Tensor, other: Tensor, p: _b.float = ...) -> Tensor:
    """The `p`-norm of the difference of two tensors."""
def div(input: Tensor, other: Tensor | _Number, *, rounding_mode: _b.str | None = ..., out: _Any = ...) -> Tensor:
    """The quotient of each pair of elements, which `rounding_mode` may 'trunc' or 'floor'."""
def div_(input: Tensor, other: Tensor | _Number, *, rounding_mode: _b.str | None = ...) -> Tensor:
    """The quotient of each pair of elements, which `rounding_mode` may 'trunc' or 'floor'."""
def divide(input: Tensor, other: Tensor | _Number, *, rounding_mode: _b.str | None = ..., out: _Any = ...) -> Tensor:
    """The quotient of each pair of elements, which `rounding_mode` may 'trunc' or 'floor'."""
def divide_(input: Tensor, other: Tensor | _Number, *, rounding_mode: _b.str | None = ...) -> Tensor:
    """The quotient of each pair of elements, which `rounding_mode` may 'trunc' or 'floor'."""
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The inner product of two vectors."""
double: _dtypes.dtype
def dropout(input: Tensor, p: _b.float, train: _b.bool) -> Tensor:
    """Zero each element with probability `p`, and scale the rest to keep the mean."""
def dropout_(input: Tensor, p: _b.float, train: _b.bool) -> Tensor:
    """`dropout` in place."""
def dsmm(input: Tensor, mat2: Tensor) -> Tensor:
    """An old name of `mm`."""
def dsplit(input: Tensor, indices_or_sections: _b.int | _abc.Sequence[_b.int]) -> _Any:
    """Views along the third dimension: equal sections, or those between the given indices."""
def dstack(tensors: _abc.Sequence[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """The tensors joined along the third dimension."""
e: _Any
def eig(input: Tensor, eigenvectors: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """A real matrix's eigenvalues as rows of (real, imaginary), and on request its eigenvectors."""
def einsum(*args: _Any) -> Tensor:
    """Sum products of elements as an equation says, such as `einsum('ij,jk->ik', a, b)`."""
def embedding(weight: Tensor, indices: Tensor, padding_idx: _b.int = ..., scale_grad_by_freq: _b.bool = ..., sparse: _b.bool = ...) -> Tensor:
    """The row of `weight` for each index. Row `padding_idx` gets no gradient."""
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: _b.float, norm_type: _b.float) -> Tensor:
    """Shrink those of the named rows whose norm exceeds `max_norm`, unseen by autograd."""
def empty(*size: _Any, **options: _Any) -> Tensor:
    """A tensor whose elements are uninitialised."""
def empty_like(input: Tensor, **options: _Any) -> Tensor:
    """An uninitialised tensor with the shape, dtype, device and memory order of `input`."""
def empty_permuted(size: _abc.Sequence[_b.int], physical_layout: _abc.Sequence[_b.int], **options: _Any) -> Tensor:
    """`empty`, with its dimensions in the given order in memory, the outermost first."""
def empty_strided(size: _abc.Sequence[_b.int], stride: _abc.Sequence[_b.int], **options: _Any) -> Tensor:
    """An uninitialised tensor with the given strides."""
def eq(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element equals the other's."""
def eq_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element equals the other's."""
def equal(input: Tensor, other: Tensor) -> _b.bool:
    """Whether two tensors have the same shape and the same elements."""
def erf(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The error function of each element."""
def erf_(input: Tensor | _Number) -> Tensor:
    """The error function of each element."""
def erfc(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`1 - erf(input)`, accurate where that is small."""
def erfc_(input: Tensor | _Number) -> Tensor:
    """`1 - erf(input)`, accurate where that is small."""
def erfinv(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The inverse error function of each element."""
def erfinv_(input: Tensor | _Number) -> Tensor:
    """The inverse error function of each element."""
def exp(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """e raised to each element."""
def exp2(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """2 raised to each element."""
def exp2_(input: Tensor | _Number) -> Tensor:
    """2 raised to each element."""
def exp_(input: Tensor | _Number) -> Tensor:
    """e raised to each element."""
def expand_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `expand` shows."""
def expm1(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""
def expm1_(input: Tensor | _Number) -> Tensor:
    """`exp(input) - 1`, accurate near zero."""
def eye(n: _b.int, m: _b.int | None = ..., **options: _Any) -> Tensor:
    """A matrix of `n` rows and `m` columns, with ones on its diagonal and zeros elsewhere."""
def fake_quantize_per_channel_affine(input: Tensor, scale: Tensor, zero_point: Tensor, axis: _b.int, quant_min: _b.int, quant_max: _b.int) -> Tensor:
    """`fake_quantize_per_tensor_affine`, with a scale and a zero point for each place on `axis`."""
def fake_quantize_per_tensor_affine(input: Tensor, scale: _Any, zero_point: _Any, quant_min: _b.int, quant_max: _b.int) -> Tensor:
    """The nearest `(level - zero_point) * scale`. The gradient passes where a level is in range."""
def feature_alpha_dropout(input: Tensor, p: _b.float, train: _b.bool) -> Tensor:
    """`alpha_dropout` of whole channels."""
def feature_alpha_dropout_(input: Tensor, p: _b.float, train: _b.bool) -> Tensor:
    """`feature_alpha_dropout` in place."""
def feature_dropout(input: Tensor, p: _b.float, train: _b.bool) -> Tensor:
    """`dropout` of whole channels, which are the slices `[n, c]`."""
def feature_dropout_(input: Tensor, p: _b.float, train: _b.bool) -> Tensor:
    """`feature_dropout` in place."""
def fill(input: Tensor, value: Tensor | _Number) -> Tensor:
    """A copy with `value` in place of every element."""
def fill_(input: Tensor, value: Tensor | _Number) -> Tensor:
    """Set every element to `value`."""
def fix(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element rounded towards zero."""
def fix_(input: Tensor | _Number) -> Tensor:
    """Each element rounded towards zero."""
def flatten(input: Tensor, start_dim: _b.int = ..., end_dim: _b.int = ...) -> Tensor:
    """Merge a range of dimensions into one: a view if the strides allow, otherwise a copy."""
def flip(input: Tensor, *given: _Any, dims: _Any = ...) -> Tensor:
    """A copy in reverse order along the given dimensions."""
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
float: _dtypes.dtype
float16: _dtypes.dtype
float32: _dtypes.dtype
float64: _dtypes.dtype
def float_power(input: Tensor | _Number, exponent: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element raised to the exponent, in double precision."""
def float_power_(input: Tensor | _Number, exponent: Tensor | _Number) -> Tensor:
    """Each element raised to the exponent, in double precision."""
def floor(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element rounded down."""
def floor_(input: Tensor | _Number) -> Tensor:
    """Each element rounded down."""
def floor_divide(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each quotient rounded down."""
def floor_divide_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Each quotient rounded down."""
def fmax(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The larger of each pair of elements, ignoring a NaN."""
def fmin(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The smaller of each pair of elements, ignoring a NaN."""
def fmod(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The remainder of each division, with the dividend's sign."""
def fmod_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The remainder of each division, with the dividend's sign."""
def frac(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The fractional part of each element, with its sign."""
def frac_(input: Tensor | _Number) -> Tensor:
    """The fractional part of each element, with its sign."""
def frexp(input: Tensor, *, out: _Any = ...) -> _Any:
    """Mantissas of a size in [0.5, 1), and the powers of two that scale them to the input."""
def frobenius_norm(input: Tensor, dim: _Any, keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """`norm` with `p='fro'`."""
def from_dlpack(ext_tensor: _Any, *, device: _Any = ..., copy: _b.bool | None = ...) -> Tensor:
    """A tensor over the memory of a DLPack capsule, or of an object that can make one."""
def from_file(filename: _b.str, shared: _b.bool | None = ..., size: _b.int | None = ..., *, dtype: _dtypes.dtype | None = ..., layout: _devices.layout | None = ..., device: _Any = ..., pin_memory: _b.bool = ..., requires_grad: _b.bool = ...) -> Tensor:
    """A vector over a file's first `size` elements. Writes reach the file only if `shared`."""
def from_numpy(ndarray: _Any) -> Tensor:
    """A tensor over the array's memory."""
def frombuffer(buffer: _Any, *, dtype: _dtypes.dtype, count: _b.int = ..., offset: _b.int = ..., requires_grad: _b.bool = ...) -> Tensor:
    """A vector over a buffer's memory: `count` elements, or all, after `offset` bytes."""
def full(size: _abc.Sequence[_b.int], fill_value: Tensor | _Number, **options: _Any) -> Tensor:
    """A tensor filled with one number, whose kind gives the dtype."""
def full_like(input: Tensor, fill_value: Tensor | _Number, **options: _Any) -> Tensor:
    """One number throughout, with the shape, dtype, device and memory order of `input`."""
def gather(input: Tensor, dim: _b.int, index: Tensor, *, sparse_grad: _b.bool = ..., out: Tensor | None = ...) -> Tensor:
    """For each element of `index`, the input's at its position, with it as coordinate `dim`."""
def gcd(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The greatest common divisor of each pair of elements."""
def gcd_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The greatest common divisor of each pair of elements."""
def ge(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is at least the other's."""
def ge_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element is at least the other's."""
def geqrf(input: Tensor, *, out: _Any = ...) -> _Any:
    """A QR factorisation: `R` with the reflections that make `Q` beneath it, and their scales."""
def ger(input: Tensor, vec2: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The matrix of every product of an element of one vector with one of another."""
get_autocast_cpu_dtype: _Any
get_autocast_gpu_dtype: _Any
def get_device(input: Tensor) -> _b.int:
    """The index of the tensor's device, or -1 if that has none."""
def gradient(input: Tensor, *, spacing: _Any = ..., dim: _shapes.Dims = ..., edge_order: _b.int = ...) -> _b.tuple[Tensor, ...]:
    """Estimates of the derivative along each dimension. `spacing` gives steps or coordinates."""
def greater(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is greater than the other's."""
def greater_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element is greater than the other's."""
def greater_equal(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is at least the other's."""
def greater_equal_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element is at least the other's."""
def grid_sampler(input: Tensor, grid: Tensor, interpolation_mode: _b.int, padding_mode: _b.int, align_corners: _b.bool) -> Tensor:
    """`nn.functional.grid_sample`, with its modes as numbers."""
def grid_sampler_2d(input: Tensor, grid: Tensor, interpolation_mode: _b.int, padding_mode: _b.int, align_corners: _b.bool) -> Tensor:
    """`nn.functional.grid_sample`, with its modes as numbers."""
def grid_sampler_3d(input: Tensor, grid: Tensor, interpolation_mode: _b.int, padding_mode: _b.int, align_corners: _b.bool) -> Tensor:
    """`nn.functional.grid_sample`, with its modes as numbers."""
def group_norm(input: Tensor, num_groups: _b.int, weight: Tensor | None = ..., bias: Tensor | None = ..., eps: _b.float = ..., cudnn_enabled: _b.bool = ...) -> Tensor:
    """See `nn.functional.group_norm`."""
def gru(*args: _Any, **kwargs: _Any) -> _b.tuple[Tensor, ...]:
    """A stack of recurrent layers, as their module runs it: the output, then the last states."""
def gru_cell(input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = ..., b_hh: Tensor | None = ...) -> Tensor:
    """The cell's next state."""
def gt(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is greater than the other's."""
def gt_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element is greater than the other's."""
half: _dtypes.dtype
def hamming_window(window_length: _b.int, periodic: _b.bool = ..., alpha: _b.float = ..., beta: _b.float = ..., **options: _Any) -> Tensor:
    """A cosine of amplitude `beta`, raised by `alpha`."""
def hann_window(window_length: _b.int, periodic: _b.bool = ..., **options: _Any) -> Tensor:
    """A raised cosine that falls to zero."""
def hardshrink(input: Tensor, lambd: _b.float = ..., *, out: _Any = ...) -> Tensor:
    """See `nn.functional.hardshrink`."""
def hash_tensor(input: Tensor, dim: _shapes.Dims = ..., *, keepdim: _b.bool = ..., mode: _b.int = ..., out: _Any = ...) -> Tensor:
    """The exclusive or of the elements' bits, each widened to 64, over the dimensions or over all."""
def heaviside(input: Tensor | _Number, values: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """0 below zero, 1 above it, and `values` at zero."""
def heaviside_(input: Tensor | _Number, values: Tensor | _Number) -> Tensor:
    """0 below zero, 1 above it, and `values` at zero."""
def hinge_embedding_loss(input: Tensor, target: Tensor, margin: _b.float = ..., reduction: _b.int = ...) -> Tensor:
    """See `nn.functional.hinge_embedding_loss`."""
def histc(input: Tensor, bins: _b.int = ..., min: _b.float = ..., max: _b.float = ..., *, out: _Any = ...) -> Tensor:
    """The counts in equal bins from `min` to `max`; if those are equal, over the data's range."""
def histogram(input: Tensor, bins: _b.int | Tensor = ..., *, range: _b.tuple[_b.float, _b.float] | None = ..., weight: Tensor | None = ..., density: _b.bool = ..., out: _Any = ...) -> _Any:
    """The count or weight in each bin, and the edges. `bins` is a number of equal bins, or the edges."""
def histogramdd(input: Tensor, bins: _Any, range: _abc.Sequence[_b.float] | None = ..., weight: Tensor | None = ..., density: _b.bool = ...) -> _Any:
    """`histogram` of points whose coordinates are the last dimension. `range` has two numbers each."""
def hsplit(input: Tensor, indices_or_sections: _b.int | _abc.Sequence[_b.int]) -> _Any:
    """Views of some columns each: equal sections, or those between the given indices."""
def hstack(tensors: _abc.Sequence[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """Vectors end to end, or matrices side by side."""
def hypot(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, without overflow."""
def hypot_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, without overflow."""
def i0(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
def i0_(input: Tensor | _Number) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
def ifft(input: Tensor, signal_ndim: _b.int, normalized: _b.bool = ...) -> Tensor:
    """The inverse of `fft(input, signal_ndim)`."""
def igamma(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The regularised lower incomplete gamma function of shape `input`, up to `other`."""
def igamma_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The regularised lower incomplete gamma function of shape `input`, up to `other`."""
def igammac(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`1 - igamma(input, other)`, accurate where that is small."""
def igammac_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """`1 - igamma(input, other)`, accurate where that is small."""
def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary parts."""
def index_add(input: Tensor, dim: _b.int, index: Tensor, source: Tensor, *, alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """As `index_add_`, on a copy."""
def index_copy(input: Tensor, dim: _b.int, index: Tensor, source: Tensor, *, out: _Any = ...) -> Tensor:
    """As `index_copy_`, on a copy."""
def index_fill(input: Tensor, dim: _b.int, index: Tensor, value: Tensor | _Number) -> Tensor:
    """As `index_fill_`, on a copy."""
def index_put(input: Tensor, indices: _abc.Sequence[Tensor], values: Tensor, accumulate: _b.bool = ...) -> Tensor:
    """As `index_put_`, on a copy."""
def index_put_(input: Tensor, indices: _abc.Sequence[Tensor], values: Tensor, accumulate: _b.bool = ...) -> Tensor:
    """`input[indices] = values`; with `accumulate` they are added, duplicates included."""
def index_reduce(input: Tensor, dim: _b.int, index: Tensor, source: Tensor, reduce: _b.str, *, include_self: _b.bool = ..., out: _Any = ...) -> Tensor:
    """As `index_reduce_`, on a copy."""
def index_select(input: Tensor, dim: _b.int, index: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The slices across `dim` that `index` lists."""
inf: _Any
def inner(input: Tensor, other: Tensor, *, out: _Any = ...) -> Tensor:
    """Sum products over the last dimensions; with a 0-dim operand, the plain product."""
def instance_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None, running_var: Tensor | None, use_input_stats: _b.bool, momentum: _b.float, eps: _b.float, cudnn_enabled: _b.bool) -> Tensor:
    """See `nn.functional.instance_norm`."""
int: _dtypes.dtype
int16: _dtypes.dtype
int32: _dtypes.dtype
int64: _dtypes.dtype
int8: _dtypes.dtype
def inverse(input: Tensor, *, out: _Any = ...) -> Tensor:
    """The inverse of each square matrix."""
is_autocast_cpu_enabled: _Any
def is_complex(input: Tensor) -> _b.bool:
    """Whether the dtype is complex."""
def is_conj(input: Tensor) -> _b.bool:
    """Whether this is a view that conjugates its memory."""
def is_floating_point(input: Tensor) -> _b.bool:
    """Whether the dtype is a real floating-point type."""
def is_inference(input: Tensor) -> _b.bool:
    """Whether the tensor's memory was made under `inference_mode`."""
def is_neg(input: Tensor) -> _b.bool:
    """Whether this is a view that negates its memory, as `conj().imag` does."""
def is_nonzero(input: Tensor) -> _b.bool:
    """Whether the one element is not zero."""
def is_same_size(input: Tensor, other: Tensor) -> _b.bool:
    """Whether two tensors have one shape."""
def is_signed(input: Tensor) -> _b.bool:
    """Whether the dtype has negative values."""
def is_tensor(obj: _b.object) -> _b.bool:
    """Whether `obj` is a tensor."""
def isclose(input: Tensor, other: Tensor, rtol: _b.float = ..., atol: _b.float = ..., equal_nan: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """Whether `|input - other| <= atol + rtol * |other|`, for each pair of elements."""
def isfinite(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
def isin(elements: Tensor | _Number, test_elements: Tensor | _Number, *, assume_unique: _b.bool = ..., invert: _b.bool = ..., out: _Any = ...) -> Tensor:
    """Whether each element occurs among `test_elements`. `assume_unique` is a hint, not needed."""
def isinf(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is infinite."""
def isnan(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is NaN."""
def isneginf(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is negative infinity."""
def isposinf(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is positive infinity."""
def isreal(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element has no imaginary part."""
def istft(input: Tensor, n_fft: _b.int, hop_length: _b.int | None = ..., win_length: _b.int | None = ..., window: Tensor | None = ..., center: _b.bool = ..., normalized: _b.bool = ..., onesided: _b.bool | None = ..., length: _b.int | None = ..., return_complex: _b.bool = ...) -> Tensor:
    """The signal whose `stft` is nearest to the given one."""
def kaiser_window(window_length: _b.int, periodic: _b.bool = ..., beta: _b.float = ..., **options: _Any) -> Tensor:
    """A window shaped by `i0`. A larger `beta` makes it narrower."""
def kl_div(input: Tensor, target: Tensor, reduction: _b.int = ..., *, log_target: _b.bool = ...) -> Tensor:
    """See `nn.functional.kl_div`."""
def kron(input: Tensor, other: Tensor, *, out: _Any = ...) -> Tensor:
    """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
def kthvalue(input: Tensor, k: _b.int, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """The `k`-th smallest element along `dim`, counted from 1, and its index."""
def layer_norm(input: Tensor, normalized_shape: _abc.Sequence[_b.int], weight: Tensor | None = ..., bias: Tensor | None = ..., eps: _b.float = ..., cudnn_enable: _b.bool = ...) -> Tensor:
    """See `nn.functional.layer_norm`."""
def lcm(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The least common multiple of each pair of elements."""
def lcm_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The least common multiple of each pair of elements."""
def ldexp(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`input * 2 ** other`."""
def ldexp_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """`input * 2 ** other`."""
def le(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is at most the other's."""
def le_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element is at most the other's."""
def lerp(input: Tensor | _Number, end: Tensor | _Number, weight: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
def lerp_(input: Tensor | _Number, end: Tensor | _Number, weight: Tensor | _Number) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
def less(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is less than the other's."""
def less_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element is less than the other's."""
def less_equal(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is at most the other's."""
def less_equal_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element is at most the other's."""
def lgamma(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The logarithm of the gamma function's magnitude, for each element."""
def lgamma_(input: Tensor | _Number) -> Tensor:
    """The logarithm of the gamma function's magnitude, for each element."""
def linspace(start: _Any, end: _Any, steps: _b.int = ..., **options: _Any) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
def log(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The natural logarithm of each element."""
def log10(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element's logarithm to base 10."""
def log10_(input: Tensor | _Number) -> Tensor:
    """Each element's logarithm to base 10."""
def log1p(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
def log1p_(input: Tensor | _Number) -> Tensor:
    """`log(1 + input)`, accurate near zero."""
def log2(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element's logarithm to base 2."""
def log2_(input: Tensor | _Number) -> Tensor:
    """Each element's logarithm to base 2."""
def log_(input: Tensor | _Number) -> Tensor:
    """The natural logarithm of each element."""
def log_softmax(input: Tensor, dim: _b.int, dtype: _Any = ..., *, out: _Any = ...) -> Tensor:
    """The logarithm of `softmax`, accurate even where that underflows."""
def logaddexp(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`log(exp(input) + exp(other))`, without overflow."""
def logaddexp2(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
def logcumsumexp(input: Tensor, dim: _b.int, *, out: _Any = ...) -> Tensor:
    """The logarithms of the running sums of the exponentials, without overflow."""
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant; NaN where a real one is negative."""
def logical_and(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether both elements of each pair are non-zero."""
def logical_and_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether both elements of each pair are non-zero."""
def logical_not(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is zero."""
def logical_not_(input: Tensor | _Number) -> Tensor:
    """Whether each element is zero."""
def logical_or(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether either element of each pair is non-zero."""
def logical_or_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether either element of each pair is non-zero."""
def logical_xor(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether just one element of each pair is non-zero."""
def logical_xor_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether just one element of each pair is non-zero."""
def logit(input: Tensor, eps: _b.float | None = ..., *, out: _Any = ...) -> Tensor:
    """The inverse of `sigmoid`, of each element clamped to `[eps, 1 - eps]`."""
def logit_(input: Tensor, eps: _b.float | None = ...) -> Tensor:
    """The inverse of `sigmoid`, of each element clamped to `[eps, 1 - eps]`."""
def logspace(start: _Any, end: _Any, steps: _b.int = ..., base: _b.float = ..., **options: _Any) -> Tensor:
    """`base` raised to each of `linspace(start, end, steps)`."""
def logsumexp(input: Tensor, dim: _shapes.Dims, keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """The logarithm of the sum of the exponentials, without overflow."""
long: _dtypes.dtype
def lstm(*args: _Any, **kwargs: _Any) -> _b.tuple[Tensor, ...]:
    """A stack of recurrent layers, as their module runs it: the output, then the last states."""
def lstm_cell(input: Tensor, hx: _abc.Sequence[Tensor], w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = ..., b_hh: Tensor | None = ...) -> _b.tuple[Tensor, Tensor]:
    """One step of an LSTM. `hx` and the result are a state and a memory."""
def lt(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element is less than the other's."""
def lt_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element is less than the other's."""
def lu(A: Tensor, pivot: _b.bool = ..., get_infos: _b.bool = ...) -> _b.tuple[Tensor, ...]:
    """As `linalg.lu_factor`; `get_infos` adds where each `U` first has a zero, counted from 1."""
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor, *, out: _Any = ...) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first."""
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: _b.bool = ..., unpack_pivots: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """The matrices `P`, `L` and `U` that `linalg.lu_factor` packed."""
def margin_ranking_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: _b.float = ..., reduction: _b.int = ...) -> Tensor:
    """See `nn.functional.margin_ranking_loss`."""
def masked_fill(input: Tensor | _Number, mask: Tensor | _Number, value: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The tensor with `value` wherever the mask holds."""
def masked_fill_(input: Tensor | _Number, mask: Tensor | _Number, value: Tensor | _Number) -> Tensor:
    """The tensor with `value` wherever the mask holds."""
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the elements where the mask is true are the first ones of `source`."""
def masked_select(input: Tensor, mask: Tensor, *, out: _Any = ...) -> Tensor:
    """The elements at which the mask is true, as a vector. The two broadcast."""
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a vector acts as one row or column."""
def matrix_exp(input: Tensor, *, out: _Any = ...) -> Tensor:
    """The exponential of each square matrix."""
def matrix_power(input: Tensor, n: _b.int, *, out: _Any = ...) -> Tensor:
    """Each square matrix multiplied by itself `n` times; a negative `n` inverts it first."""
def max(input: Tensor, dim: _Any = ..., keepdim: _b.bool = ..., *, other: Tensor | None = ..., out: _Any = ...) -> _Any:
    """The largest element; along `dim`, the values and indices; of two tensors, `maximum`."""
def max_pool1d(input: Tensor, kernel_size: _Any, stride: _Any = ..., padding: _Any = ..., dilation: _Any = ..., ceil_mode: _b.bool = ..., return_indices: _b.bool = ...) -> _Any:
    """The maximum of each window; with `return_indices`, also its position in its channel."""
def max_pool1d_with_indices(*args: _Any, return_indices: _b.bool = ..., **kwargs: _Any) -> _Any:
    """The maximum of each window, and its position in its channel."""
def max_pool2d(input: Tensor, kernel_size: _Any, stride: _Any = ..., padding: _Any = ..., dilation: _Any = ..., ceil_mode: _b.bool = ..., return_indices: _b.bool = ...) -> _Any:
    """The maximum of each window; with `return_indices`, also its position in its channel."""
def max_pool3d(input: Tensor, kernel_size: _Any, stride: _Any = ..., padding: _Any = ..., dilation: _Any = ..., ceil_mode: _b.bool = ..., return_indices: _b.bool = ...) -> _Any:
    """The maximum of each window; with `return_indices`, also its position in its channel."""
def maximum(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The larger of each pair of elements, or NaN if either is."""
def mean(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ..., out: Tensor | None = ...) -> Tensor:
    """The average over the given dimensions, or over all."""
def median(input: Tensor, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """The lower middle element, or NaN if there is one; along `dim`, the values and indices."""
def meshgrid(*tensors: _Any, indexing: _b.str | None = ...) -> _b.tuple[Tensor, ...]:
    """Each vector spread over the grid of all of them. 'xy' swaps the first two dimensions."""
def min(input: Tensor, dim: _Any = ..., keepdim: _b.bool = ..., *, other: Tensor | None = ..., out: _Any = ...) -> _Any:
    """The smallest element; along `dim`, the values and indices; of two tensors, `minimum`."""
def minimum(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The smaller of each pair of elements, or NaN if either is."""
def mm(input: Tensor, mat2: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The product of two matrices."""
def mode(input: Tensor, dim: _b.int = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """The smallest of the most frequent values along `dim`, and where it last occurs."""
def moveaxis(input: Tensor, source: _shapes.Dims, destination: _shapes.Dims) -> Tensor:
    """A view with some dimensions in new places, and the others in their old order."""
def movedim(input: Tensor, source: _shapes.Dims, destination: _shapes.Dims) -> Tensor:
    """A view with some dimensions in new places, and the others in their old order."""
def msort(input: Tensor, *, out: _Any = ...) -> Tensor:
    """The elements in order along the first dimension."""
def mul(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The product of each pair of elements."""
def mul_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The product of each pair of elements."""
def multinomial(input: Tensor, num_samples: _b.int, replacement: _b.bool = ..., *, generator: _Any = ..., out: _Any = ...) -> Tensor:
    """For each row of weights, indices drawn in proportion to them."""
def multiply(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The product of each pair of elements."""
def multiply_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The product of each pair of elements."""
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The product of a matrix and a vector."""
def mvlgamma(input: Tensor, p: _b.int, *, out: _Any = ...) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
nan: _Any
def nan_to_num(input: Tensor, nan: _b.float | None = ..., posinf: _b.float | None = ..., neginf: _b.float | None = ..., *, out: _Any = ...) -> Tensor:
    """The tensor with NaN and the infinities replaced, by default with 0 and the dtype's limits."""
def nan_to_num_(input: Tensor, nan: _b.float | None = ..., posinf: _b.float | None = ..., neginf: _b.float | None = ...) -> Tensor:
    """The tensor with NaN and the infinities replaced, by default with 0 and the dtype's limits."""
def nanmean(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ..., out: _Any = ...) -> Tensor:
    """The average of the elements that are not NaN."""
def nanmedian(input: Tensor, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """As `median`, among the elements that are not NaN."""
def nanquantile(input: Tensor, q: Tensor | _b.float, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, interpolation: _b.str = ..., out: _Any = ...) -> Tensor:
    """As `quantile`, among the elements that are not NaN."""
def nansum(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ..., out: _Any = ...) -> Tensor:
    """As `sum`, with NaN counted as zero."""
def narrow(input: Tensor, dim: _b.int, start: _b.int | Tensor, length: _b.int) -> Tensor:
    """A view of `length` positions along a dimension, from `start`."""
def narrow_copy(input: Tensor, dim: _b.int, start: _b.int, length: _b.int, *, out: _Any = ...) -> Tensor:
    """A contiguous copy of what `narrow` shows."""
def native_batch_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None, running_var: Tensor | None, training: _b.bool, momentum: _b.float, eps: _b.float, *, out: _Any = ...) -> _b.tuple[Tensor, Tensor, Tensor]:
    """`batch_norm`, with the batch's means and reciprocal deviations; empty ones in evaluation."""
def native_channel_shuffle(input: Tensor, groups: _b.int) -> Tensor:
    """Interleave the channels of `groups` equal groups."""
def native_dropout(input: Tensor, p: _b.float, train: _b.bool | None) -> _b.tuple[Tensor, Tensor]:
    """`dropout`, with the mask of the elements that were kept. None counts as training."""
def native_group_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, N: _b.int, C: _b.int, HxW: _b.int, group: _b.int, eps: _b.float) -> _b.tuple[Tensor, Tensor, Tensor]:
    """`group_norm` of the input seen as [N, C, HxW], with the means and the reciprocal deviations."""
def native_layer_norm(input: Tensor, normalized_shape: _abc.Sequence[_b.int], weight: Tensor | None, bias: Tensor | None, eps: _b.float) -> _b.tuple[Tensor, Tensor, Tensor]:
    """`layer_norm`, with the means and the reciprocal deviations."""
def ne(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element differs from the other's."""
def ne_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element differs from the other's."""
def neg(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element with its sign changed."""
def neg_(input: Tensor | _Number) -> Tensor:
    """Each element with its sign changed."""
def negative(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element with its sign changed."""
def negative_(input: Tensor | _Number) -> Tensor:
    """Each element with its sign changed."""
newaxis: _Any
def nextafter(input: Tensor, other: Tensor, *, out: _Any = ...) -> Tensor:
    """The float next to each element, in the direction of the other's."""
def nextafter_(input: Tensor, other: Tensor) -> Tensor:
    """The float next to each element, in the direction of the other's."""
def nonzero(input: Tensor, *, as_tuple: _b.bool = ..., out: _Any = ...) -> _Any:
    """The coordinates of the non-zero elements: a row for each, or a tensor for each dimension."""
def nonzero_static(input: Tensor, *, size: _b.int, fill_value: _b.int = ..., out: _Any = ...) -> Tensor:
    """The first `size` rows of `nonzero`, with rows of `fill_value` if there are fewer."""
def norm(input: Tensor, p: _Any = ..., dim: _shapes.Dims = ..., keepdim: _b.bool = ..., dtype: _Any = ..., *, out: _Any = ...) -> Tensor:
    """The `p`-norm of the elements as one vector, or along `dim`; 'nuc' is the nuclear norm."""
def norm_except_dim(v: Tensor, pow: _b.float = ..., dim: _b.int = ...) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast. -1 stands for the whole tensor."""
def normal(mean: Tensor | _b.float, std: Tensor | _b.float = ..., size: _abc.Sequence[_b.int] | None = ..., *, generator: _Any = ..., **options: _Any) -> Tensor:
    """Normal samples, for each element of a tensor `mean` or `std`, or else of a given size."""
def not_equal(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element differs from the other's."""
def not_equal_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """Whether each element differs from the other's."""
def nuclear_norm(input: Tensor, dim: _Any = ..., keepdim: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """`norm` with `p='nuc'`."""
def numel(input: Tensor) -> _b.int:
    """The number of elements."""
def ones(*size: _Any, **options: _Any) -> Tensor:
    """A tensor of ones."""
def ones_like(input: Tensor, **options: _Any) -> Tensor:
    """Ones with the shape, dtype, device and memory order of `input`."""
def orgqr(input: Tensor, input2: Tensor, *, out: _Any = ...) -> Tensor:
    """`linalg.householder_product`, under LAPACK's name."""
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: _b.bool = ..., transpose: _b.bool = ..., *, out: _Any = ...) -> Tensor:
    """`Q @ input3`, or `input3 @ Q` if not `left`, for the `Q` that `geqrf` gave or its adjoint."""
def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The matrix of every product of an element of one vector with one of another."""
def pca_lowrank(A: Tensor, q: _b.int | None = ..., center: _b.bool = ..., niter: _b.int = ...) -> _b.tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of rows of samples, less their mean. `V` holds the principal directions."""
def permute(input: Tensor, *order: _Any, dims: _Any = ...) -> Tensor:
    """A view with the dimensions in another order."""
def permute_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `permute` shows."""
pi: _Any
def pinverse(input: Tensor, rcond: _b.float = ...) -> Tensor:
    """`linalg.pinv` with a relative tolerance."""
def pixel_shuffle(input: Tensor, upscale_factor: _b.int) -> Tensor:
    """Spread each `upscale_factor ** 2` channels over a square block of pixels."""
def pixel_unshuffle(input: Tensor, downscale_factor: _b.int) -> Tensor:
    """Undo `pixel_shuffle`."""
def poisson(input: Tensor, generator: _Any = ...) -> Tensor:
    """A Poisson count for each rate."""
def poisson_nll_loss(input: Tensor, target: Tensor, log_input: _b.bool, full: _b.bool, eps: _b.float, reduction: _b.int) -> Tensor:
    """See `nn.functional.poisson_nll_loss`."""
def polar(abs: Tensor | _Number, angle: Tensor | _Number) -> _Any:
    """Complex numbers with these magnitudes and arguments."""
def polygamma(n: _b.int, input: Tensor, *, out: _Any = ...) -> Tensor:
    """The `n`-th derivative of `digamma` at each element."""
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
def pow(input: Tensor | _Number, exponent: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element raised to the exponent."""
def pow_(input: Tensor | _Number, exponent: Tensor | _Number) -> Tensor:
    """Each element raised to the exponent."""
def prod(input: Tensor, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, dtype: _Any = ..., out: _Any = ...) -> Tensor:
    """The product along `dim`, or of all elements. Integers and bools multiply as int64."""
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: _b.bool = ...) -> Tensor:
    """As `put_`, on a copy."""
qint8: _dtypes.dtype
def qr(input: Tensor, some: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """`linalg.qr`, reduced if `some` and otherwise complete."""
def quantile(input: Tensor, q: Tensor | _b.float, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, interpolation: _b.str = ..., out: _Any = ...) -> Tensor:
    """The values below which the fractions `q` of the elements lie, along `dim` or of all."""
def rad2deg(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each angle in degrees, from radians."""
def rad2deg_(input: Tensor | _Number) -> Tensor:
    """Each angle in degrees, from radians."""
def rand(*size: _Any, generator: _Any = ..., **options: _Any) -> Tensor:
    """Numbers drawn evenly from [0, 1)."""
def rand_like(input: Tensor, *, generator: _Any = ..., **options: _Any) -> Tensor:
    """`rand` with the shape, dtype, device and memory order of `input`."""
def randint(*args: _Any, generator: _Any = ..., **options: _Any) -> Tensor:
    """`randint([low,] high, size)`: integers drawn evenly from [low, high)."""
def randint_like(input: Tensor, *args: _Any, generator: _Any = ..., **options: _Any) -> Tensor:
    """`randint_like(input, [low,] high)`: with the shape, dtype, device and order of `input`."""
def randn(*size: _Any, generator: _Any = ..., **options: _Any) -> Tensor:
    """Numbers from the standard normal distribution."""
def randn_like(input: Tensor, *, generator: _Any = ..., **options: _Any) -> Tensor:
    """`randn` with the shape, dtype, device and memory order of `input`."""
def randperm(n: _b.int, *, generator: _Any = ..., **options: _Any) -> Tensor:
    """The integers from 0 to `n - 1`, shuffled."""
def range(start: _Any, end: _Any, step: _Any = ..., **options: _Any) -> Tensor:
    """The numbers from `start` up to and with `end`. Deprecated: use `arange`."""
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
def real(input: Tensor) -> Tensor:
    """A view of the real parts; a real tensor is its own."""
def reciprocal(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """One over each element."""
def reciprocal_(input: Tensor | _Number) -> Tensor:
    """One over each element."""
def relu(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element, or 0 if it is negative."""
def relu_(input: Tensor | _Number) -> Tensor:
    """Each element, or 0 if it is negative."""
def remainder(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The remainder of each division, with the divisor's sign."""
def remainder_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The remainder of each division, with the divisor's sign."""
def renorm(input: Tensor, p: _b.float, dim: _b.int, maxnorm: _b.float, *, out: _Any = ...) -> Tensor:
    """Each slice along `dim` scaled down, if need be, to a `p`-norm of `maxnorm`."""
def repeat_interleave(input: _Any = ..., repeats: _Any = ..., dim: _b.int | None = ..., *, output_size: _b.int | None = ...) -> Tensor:
    """Each slice, or each element, several times in a row. Counts alone repeat their positions."""
def reshape(input: Tensor, *sizes: _Any, shape: _Any = ...) -> Tensor:
    """The same elements in another shape: a view if the strides allow, otherwise a copy."""
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: _devices.memory_format = ...) -> Tensor:
    """`resize_` to the shape of another tensor."""
def resolve_conj(input: Tensor) -> Tensor:
    """A copy if `is_conj()`, otherwise the tensor itself."""
def resolve_neg(input: Tensor) -> Tensor:
    """A copy if `is_neg()`, otherwise the tensor itself."""
def result_type(tensor: Tensor | _Number, other: Tensor | _Number) -> _dtypes.dtype:
    """The dtype in which arithmetic on the two operands is done."""
def rms_norm(input: Tensor, normalized_shape: _abc.Sequence[_b.int], weight: Tensor | None = ..., eps: _b.float | None = ...) -> Tensor:
    """See `nn.functional.rms_norm`."""
def rnn_relu(*args: _Any, **kwargs: _Any) -> _b.tuple[Tensor, ...]:
    """A stack of recurrent layers, as their module runs it: the output, then the last states."""
def rnn_relu_cell(input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = ..., b_hh: Tensor | None = ...) -> Tensor:
    """The cell's next state."""
def rnn_tanh(*args: _Any, **kwargs: _Any) -> _b.tuple[Tensor, ...]:
    """A stack of recurrent layers, as their module runs it: the output, then the last states."""
def rnn_tanh_cell(input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = ..., b_hh: Tensor | None = ...) -> Tensor:
    """The cell's next state."""
def roll(input: Tensor, shifts: _b.int | _abc.Sequence[_b.int], dims: _shapes.Dims = ...) -> Tensor:
    """A copy shifted in a circle along the given dimensions, or as if it were flat."""
def rot90(input: Tensor, k: _b.int = ..., dims: _abc.Sequence[_b.int] = ...) -> Tensor:
    """A copy turned by `k` right angles, from the first dimension towards the second."""
def round(input: Tensor, *, decimals: _b.int = ..., out: _Any = ...) -> Tensor:
    """Each element rounded to that many decimal places. Halves go to the even neighbour."""
def round_(input: Tensor, *, decimals: _b.int = ...) -> Tensor:
    """Each element rounded to that many decimal places. Halves go to the even neighbour."""
def row_stack(tensors: _abc.Sequence[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """Rows or matrices, one below the other."""
def rrelu(input: Tensor, lower: _b.float = ..., upper: _b.float = ..., training: _b.bool = ..., generator: _Any = ...) -> Tensor:
    """See `nn.functional.rrelu`."""
def rsqrt(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """One over the square root of each element."""
def rsqrt_(input: Tensor | _Number) -> Tensor:
    """One over the square root of each element."""
def rsub(input: Tensor, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
    """`other - alpha * input`."""
def scalar_tensor(s: Tensor | _Number, **options: _Any) -> Tensor:
    """A 0-dim tensor, of the default dtype whatever the number's kind."""
def scatter(input: Tensor, dim: _b.int, index: Tensor, src: Tensor | _Number | None = ..., *, value: _Number | None = ..., reduce: _b.str | None = ..., out: _Any = ...) -> Tensor:
    """As `scatter_`, on a copy."""
def scatter_add(input: Tensor, dim: _b.int, index: Tensor, src: Tensor, *, out: _Any = ...) -> Tensor:
    """As `scatter_add_`, on a copy."""
def scatter_reduce(input: Tensor, dim: _b.int, index: Tensor, src: Tensor, reduce: _b.str, *, include_self: _b.bool = ..., out: _Any = ...) -> Tensor:
    """As `scatter_reduce_`, on a copy."""
def searchsorted(sorted_sequence: Tensor, input: Tensor | _Number, *, out_int32: _b.bool = ..., right: _b.bool = ..., side: _b.str | None = ..., sorter: Tensor | None = ..., out: _Any = ...) -> Tensor:
    """Where each value would be inserted in the last dimension to keep it in order."""
def segment_reduce(data: Tensor, reduce: _b.str, *, lengths: Tensor | None = ..., indices: Tensor | None = ..., offsets: Tensor | None = ..., axis: _b.int = ..., unsafe: _b.bool = ..., initial: _b.float | None = ...) -> Tensor:
    """The sum, mean, prod, max or min of each run along `axis`, given their lengths or bounds."""
def select(input: Tensor, dim: _b.int, index: _b.int) -> Tensor:
    """A view of one position along a dimension, without that dimension."""
def select_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `select` shows."""
def select_scatter(input: Tensor, src: Tensor, dim: _b.int, index: _b.int) -> Tensor:
    """A copy with `src` in place of `select(dim, index)`."""
def selu(input: Tensor) -> Tensor:
    """See `nn.functional.selu`."""
def set_default_tensor_type(t: _Any, /) -> None:
    """Choose the default dtype by a tensor type, such as `DoubleTensor`, or by its name."""
def set_printoptions(precision: _b.int | None = ..., threshold: _b.float | None = ..., edgeitems: _b.int | None = ..., linewidth: _b.int | None = ..., profile: _b.str | None = ..., sci_mode: _b.bool | None = ...) -> None:
    """Choose how tensors print. Every call sets `sci_mode`; None lets the values decide."""
def sgn(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element divided by its magnitude, or 0."""
def sgn_(input: Tensor | _Number) -> Tensor:
    """Each element divided by its magnitude, or 0."""
short: _dtypes.dtype
def sigmoid(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The logistic function of each element."""
def sigmoid_(input: Tensor | _Number) -> Tensor:
    """The logistic function of each element."""
def sign(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """-1, 0 or 1 for each element; 0 for NaN."""
def sign_(input: Tensor | _Number) -> Tensor:
    """-1, 0 or 1 for each element; 0 for NaN."""
def signbit(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Whether each element's sign bit is set, as that of -0.0 is."""
def sin(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The sine of each element."""
def sin_(input: Tensor | _Number) -> Tensor:
    """The sine of each element."""
def sinc(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`sin(πx) / (πx)` of each element, and 1 at zero."""
def sinc_(input: Tensor | _Number) -> Tensor:
    """`sin(πx) / (πx)` of each element, and 1 at zero."""
def sinh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The hyperbolic sine of each element."""
def sinh_(input: Tensor | _Number) -> Tensor:
    """The hyperbolic sine of each element."""
def slice_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `slice` shows."""
def slice_scatter(input: Tensor, src: Tensor, dim: _b.int = ..., start: _b.int | None = ..., end: _b.int | None = ..., step: _b.int = ..., *, out: _Any = ...) -> Tensor:
    """A copy with `src` in place of a slice along `dim`."""
def slogdet(input: Tensor, *, out: _Any = ...) -> _Any:
    """The sign of each determinant, and the logarithm of its magnitude."""
def softmax(input: Tensor, dim: _b.int, dtype: _Any = ..., *, out: _Any = ...) -> Tensor:
    """The exponentials of the elements, scaled to add up to 1 along `dim`."""
def sort(input: Tensor, dim: _b.int | None = ..., descending: _b.bool = ..., *, stable: _b.bool | None = ..., out: _Any = ...) -> _Any:
    """The elements in order along `dim`, and where they came from. It is always stable."""
def sparse_bsc_tensor(*args: _Any, **kwargs: _Any) -> Tensor:
    """Raises, since there are no layouts of blocks."""
def sparse_bsr_tensor(*args: _Any, **kwargs: _Any) -> Tensor:
    """Raises, since there are no layouts of blocks."""
def sparse_compressed_tensor(compressed_indices: _Any, plain_indices: _Any, values: _Any, size: _abc.Sequence[_b.int] | None = ..., *, layout: _Any = ..., **options: _Any) -> Tensor:
    """A tensor of the layout `sparse_csr` or `sparse_csc`. The indices' ranges are always checked."""
def sparse_coo_tensor(indices: _Any = ..., values: _Any = ..., size: _abc.Sequence[_b.int] | None = ..., *, dtype: _Any = ..., device: _Any = ..., pin_memory: _b.bool = ..., requires_grad: _b.bool = ..., check_invariants: _b.bool | None = ..., is_coalesced: _b.bool | None = ...) -> Tensor:
    """A sparse tensor with `values[k]` at `indices[:, k]`. The indices are always checked."""
def sparse_csc_tensor(ccol_indices: _Any, row_indices: _Any, values: _Any, size: _abc.Sequence[_b.int] | None = ..., **options: _Any) -> Tensor:
    """A sparse matrix whose column j has the entries from `ccol_indices[j]` to `ccol_indices[j + 1]`."""
def sparse_csr_tensor(crow_indices: _Any, col_indices: _Any, values: _Any, size: _abc.Sequence[_b.int] | None = ..., **options: _Any) -> Tensor:
    """A sparse matrix whose row i has the entries from `crow_indices[i]` to `crow_indices[i + 1]`."""
def split(tensor: Tensor, split_size_or_sections: _b.int | _abc.Sequence[_b.int], dim: _b.int = ...) -> _Any:
    """Views of one size, of which the last may be shorter, or of each of the given sizes."""
def split_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> _Any:
    """Contiguous copies of what `split` shows. With `out`, it returns None."""
def split_with_sizes(input: Tensor, split_sizes: _abc.Sequence[_b.int], dim: _b.int = ...) -> _Any:
    """Views of the given sizes, which add up to that of the dimension."""
def split_with_sizes_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> _Any:
    """Contiguous copies of what `split_with_sizes` shows. With `out`, it returns None."""
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """An old name of `mm`."""
def sqrt(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The square root of each element."""
def sqrt_(input: Tensor | _Number) -> Tensor:
    """The square root of each element."""
def square(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The square of each element."""
def square_(input: Tensor | _Number) -> Tensor:
    """The square of each element."""
def squeeze(input: Tensor, dim: _shapes.Dims = ..., *more: _b.int, axis: _shapes.Dims = ...) -> Tensor:
    """A view without those of the given dimensions that have size 1; by default, without any."""
def squeeze_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `squeeze` shows."""
def stack(tensors: _Any, dim: _b.int = ..., axis: _Any = ..., out: _Any = ...) -> Tensor:
    """Tensors of one shape, side by side along a new dimension."""
def std(input: Tensor, dim: _shapes.Dims = ..., unbiased: _b.bool | None = ..., keepdim: _b.bool = ..., *, correction: _b.float | None = ..., out: _Any = ...) -> Tensor:
    """The square root of `var`."""
def std_mean(input: Tensor, dim: _shapes.Dims = ..., unbiased: _b.bool | None = ..., keepdim: _b.bool = ..., *, correction: _b.float | None = ...) -> _b.tuple[Tensor, Tensor]:
    """`std` and `mean` over the same dimensions."""
def stft(input: Tensor, n_fft: _b.int, hop_length: _b.int | None = ..., win_length: _b.int | None = ..., window: Tensor | None = ..., center: _b.bool = ..., pad_mode: _b.str = ..., normalized: _b.bool = ..., onesided: _b.bool | None = ..., return_complex: _b.bool | None = ...) -> Tensor:
    """The Fourier transforms of overlapping frames, as frequencies by frames."""
def sub(input: Tensor, other: _Any, *older: Tensor, alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`input - alpha * other`."""
def sub_(input: Tensor, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
    """`input - alpha * other`."""
def subtract(input: Tensor, other: _Any, *older: Tensor, alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`input - alpha * other`."""
def subtract_(input: Tensor, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
    """`input - alpha * other`."""
def sum(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ..., out: _Any = ...) -> Tensor:
    """The sum over the given dimensions, or over all. Integers and bools add up as int64."""
def svd(input: Tensor, some: _b.bool = ..., compute_uv: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """`linalg.svd` with `V` in place of `Vh`; without `compute_uv`, both factors are zeros."""
def svd_lowrank(A: Tensor, q: _b.int | None = ..., niter: _b.int | None = ..., M: Tensor | None = ...) -> _b.tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` of rank `q`, for which `U @ diag(S) @ V.H` is near `A - M`."""
def swapaxes(input: Tensor, axis0: _b.int, axis1: _b.int) -> Tensor:
    """A view with two dimensions swapped."""
def swapdims(input: Tensor, dim0: _b.int, dim1: _b.int) -> Tensor:
    """A view with two dimensions swapped."""
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix, as a view. Vectors and scalars stay as they are."""
def t_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `t` shows."""
def take(input: Tensor, index: Tensor, *, out: Tensor | None = ...) -> Tensor:
    """The elements at the given positions in the flattened input."""
def take_along_dim(input: Tensor, indices: Tensor, dim: _b.int | None = ..., *, out: _Any = ...) -> Tensor:
    """`gather` with broadcasting; without `dim`, both tensors are flattened."""
def tan(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The tangent of each element."""
def tan_(input: Tensor | _Number) -> Tensor:
    """The tangent of each element."""
def tanh(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The hyperbolic tangent of each element."""
def tanh_(input: Tensor | _Number) -> Tensor:
    """The hyperbolic tangent of each element."""
def tensor(data: _Any, *, dtype: _dtypes.dtype | None = ..., device: _Any = ..., requires_grad: _b.bool = ..., pin_memory: _b.bool = ...) -> Tensor:
    """A new tensor with a copy of `data`: a number, array, tensor or nested sequence of them."""
def tensor_split(input: Tensor, indices_or_sections: _Any = ..., dim: _b.int = ..., *, sections: _b.int | None = ..., indices: _abc.Sequence[_b.int] | None = ..., tensor_indices_or_sections: Tensor | None = ...) -> _Any:
    """So many views of nearly equal size, or the views between the given indices."""
def tensordot(a: Tensor, b: Tensor, dims: _Any = ..., *, out: _Any = ...) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or over two lists."""
def threshold(input: Tensor, threshold: _b.float, value: _b.float, *, out: _Any = ...) -> Tensor:
    """See `nn.functional.threshold`."""
def tile(input: Tensor, *counts: _Any, dims: _Any = ...) -> Tensor:
    """As `repeat`, but leading dimensions may go without a count."""
def to_dlpack(tensor: Tensor) -> _Any:
    """A DLPack capsule over the tensor's memory, which can be consumed once."""
def topk(input: Tensor, k: _b.int, dim: _b.int | None = ..., largest: _b.bool = ..., sorted: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """The `k` largest or smallest elements along `dim` and their indices, always in order."""
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
def transpose(input: Tensor, dim0: _b.int, dim1: _b.int) -> Tensor:
    """A view with two dimensions swapped."""
def transpose_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `transpose` shows."""
def trapezoid(y: Tensor, x: Tensor | None = ..., *, dx: _Number | None = ..., dim: _b.int = ...) -> Tensor:
    """The area under samples taken at `x`, or `dx` apart, by the trapezoid rule."""
def trapz(y: Tensor, x: Tensor | None = ..., *, dx: _Number | None = ..., dim: _b.int = ...) -> Tensor:
    """The area under samples taken at `x`, or `dx` apart, by the trapezoid rule."""
def triangular_solve(input: Tensor, A: Tensor, upper: _b.bool = ..., transpose: _b.bool = ..., unitriangular: _b.bool = ..., *, out: _Any = ...) -> _Any:
    """The `X` for which `A @ X = input`, and a copy of `A`. See `linalg.solve_triangular`."""
def tril(input: Tensor, diagonal: _b.int = ..., *, out: _Any = ...) -> Tensor:
    """A copy of each matrix with zeros above a diagonal."""
def tril_indices(row: _b.int, col: _b.int, offset: _b.int = ..., *, dtype: _Any = ..., device: _Any = ..., layout: _Any = ...) -> Tensor:
    """The rows and the columns of the elements that `tril` keeps."""
def triplet_margin_loss(anchor: Tensor, positive: Tensor, negative: Tensor, margin: _b.float = ..., p: _b.float = ..., eps: _b.float = ..., swap: _b.bool = ..., reduction: _b.int = ...) -> Tensor:
    """See `nn.functional.triplet_margin_loss`."""
def triu(input: Tensor, diagonal: _b.int = ..., *, out: _Any = ...) -> Tensor:
    """A copy of each matrix with zeros below a diagonal."""
def triu_indices(row: _b.int, col: _b.int, offset: _b.int = ..., *, dtype: _Any = ..., device: _Any = ..., layout: _Any = ...) -> Tensor:
    """The rows and the columns of the elements that `triu` keeps."""
def true_divide(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The quotient of each pair of elements."""
def true_divide_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The quotient of each pair of elements."""
def trunc(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element rounded towards zero."""
def trunc_(input: Tensor | _Number) -> Tensor:
    """Each element rounded towards zero."""
def typename(obj: _Any, /) -> _b.str:
    """A tensor's `type()`, or the dotted name of any other object's class, or of a function."""
uint16: _dtypes.dtype
uint32: _dtypes.dtype
uint64: _dtypes.dtype
uint8: _dtypes.dtype
def unbind(input: Tensor, dim: _b.int = ...) -> _Any:
    """A view for each position along a dimension, without that dimension."""
def unbind_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> _Any:
    """Contiguous copies of what `unbind` shows. With `out`, it returns None."""
def unflatten(input: Tensor, dim: _b.int, sizes: _abc.Sequence[_b.int]) -> Tensor:
    """A view with one dimension divided into several, where one size may be -1."""
def unfold_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `unfold` shows."""
def unique(input: Tensor, sorted: _b.bool = ..., return_inverse: _b.bool = ..., return_counts: _b.bool = ..., dim: _b.int | None = ...) -> _Any:
    """The distinct elements, or slices along `dim`, always in order."""
def unique_consecutive(input: Tensor, return_inverse: _b.bool = ..., return_counts: _b.bool = ..., dim: _b.int | None = ...) -> _Any:
    """As `unique`, but merging only neighbours."""
def unravel_index(indices: Tensor, shape: _b.int | _abc.Sequence[_b.int]) -> _b.tuple[Tensor, ...]:
    """Positions in row-major order, as an index for each dimension of `shape`."""
def unsafe_chunk(input: Tensor, chunks: _b.int, dim: _b.int = ...) -> _Any:
    """`chunk`, with pieces that may be written in place though they require gradients."""
def unsafe_split(input: Tensor, split_size: _b.int, dim: _b.int = ...) -> _Any:
    """`split`, with pieces that may be written in place though they require gradients."""
def unsafe_split_with_sizes(input: Tensor, split_sizes: _abc.Sequence[_b.int], dim: _b.int = ...) -> _Any:
    """`split_with_sizes`, with pieces that may be written in place though they require gradients."""
def unsqueeze(input: Tensor, dim: _Any = ..., *, axis: _Any = ...) -> Tensor:
    """A view with a new dimension of size 1."""
def unsqueeze_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `unsqueeze` shows."""
def vander(x: Tensor, N: _b.int | None = ..., increasing: _b.bool = ...) -> Tensor:
    """A row of `N` powers for each element of a vector, by default ending with the zeroth."""
def var(input: Tensor, dim: _shapes.Dims = ..., unbiased: _b.bool | None = ..., keepdim: _b.bool = ..., *, correction: _b.float | None = ..., out: _Any = ...) -> Tensor:
    """The variance over the given dimensions, dividing by their size less `correction` (1)."""
def var_mean(input: Tensor, dim: _shapes.Dims = ..., unbiased: _b.bool | None = ..., keepdim: _b.bool = ..., *, correction: _b.float | None = ...) -> _b.tuple[Tensor, Tensor]:
    """`var` and `mean` over the same dimensions."""
def vdot(input: Tensor, other: Tensor, *, out: _Any = ...) -> Tensor:
    """The inner product of two vectors, the first conjugated."""
def view_as_complex(input: Tensor) -> Tensor:
    """A real tensor with a last dimension of size 2 as a complex one."""
def view_as_complex_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `view_as_complex` shows."""
def view_as_real(input: Tensor) -> Tensor:
    """A complex tensor as a real one, with a last dimension for the two components."""
def view_as_real_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `view_as_real` shows."""
def view_copy(input: Tensor, *args: _Any, out: _Any = ..., **kwargs: _Any) -> Tensor:
    """A contiguous copy of what `view` shows."""
def vsplit(input: Tensor, indices_or_sections: _b.int | _abc.Sequence[_b.int]) -> _Any:
    """Views of some rows each: equal sections, or those between the given indices."""
def vstack(tensors: _abc.Sequence[Tensor], *, out: Tensor | None = ...) -> Tensor:
    """Rows or matrices, one below the other."""
def where(condition: Tensor, input: Tensor | _Number | None = ..., other: Tensor | _Number | None = ..., *, out: Tensor | None = ...) -> _Any:
    """`input` where the condition holds, else `other`. Given neither, the indices where it holds."""
def xlogy(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """`input * log(other)`, or 0 where `input` is 0."""
def xlogy_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """`input * log(other)`, or 0 where `input` is 0."""
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
def zeros(*size: _Any, **options: _Any) -> Tensor:
    """A tensor of zeros."""
def zeros_like(input: Tensor, **options: _Any) -> Tensor:
    """Zeros with the shape, dtype, device and memory order of `input`."""
def __getattr__(name: _b.str) -> _Any: ...
