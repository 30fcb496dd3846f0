# Written by tools/stubs.py.
# mypy: disable-error-code="override, misc, no-untyped-def, type-arg"
import builtins as _b
import collections.abc as _abc
from typing import Any as _Any

from rushlight.core import devices as _devices, dtypes as _dtypes, shapes as _shapes
from rushlight.core.tensor import Number as _Number, Tensor as Tensor

from rushlight.core.shapes import Size as Size
from rushlight.core.promotion import can_cast as can_cast
from rushlight.core.devices import channels_last as channels_last
from rushlight.core.devices import channels_last_3d as channels_last_3d
from rushlight.core.devices import contiguous_format as contiguous_format
from rushlight.core.devices import device as device
from rushlight.core.dtypes import dtype as dtype
from rushlight.autograd.grad_mode import enable_grad as enable_grad
from rushlight.settings import get_default_device as get_default_device
from rushlight.core.dtypes import get_default_dtype as get_default_dtype
from rushlight.settings import get_num_threads as get_num_threads
from rushlight.autograd.grad_mode import inference_mode as inference_mode
from rushlight.autograd.grad_mode import is_grad_enabled as is_grad_enabled
from rushlight.autograd.grad_mode import is_inference_mode_enabled as is_inference_mode_enabled
from rushlight.core.devices import layout as layout
from rushlight.core.devices import memory_format as memory_format
from rushlight.autograd.grad_mode import no_grad as no_grad
from rushlight.core.devices import preserve_format as preserve_format
from rushlight.core.promotion import promote_types as promote_types
from rushlight.settings import set_default_device as set_default_device
from rushlight.core.dtypes import set_default_dtype as set_default_dtype
from rushlight.autograd.grad_mode import set_grad_enabled as set_grad_enabled
from rushlight.settings import set_num_threads as set_num_threads
from rushlight.core.devices import sparse_coo as sparse_coo
from rushlight.core.devices import strided as strided
def add(input: Tensor, other: Tensor | _Number, *, alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`input + alpha * other`."""
def add_(input: Tensor, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
    """`input + alpha * other`."""
bfloat16: _dtypes.dtype
def bmm(input: Tensor, mat2: Tensor, *, out: _Any = ...) -> Tensor:
    """The products of two equally long stacks of matrices."""
bool: _dtypes.dtype
cdouble: _dtypes.dtype
cfloat: _dtypes.dtype
def clone(input: Tensor, *, memory_format: _devices.memory_format | None = ...) -> Tensor:
    """A copy in memory of its own, through which gradients flow."""
complex128: _dtypes.dtype
complex64: _dtypes.dtype
def detach(input: Tensor) -> Tensor:
    """The same memory, with no history."""
def detach_(input: Tensor) -> Tensor:
    """Forget this tensor's history."""
def div(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The quotient of each pair of elements."""
def div_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The quotient of each pair of elements."""
def divide(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The quotient of each pair of elements."""
def divide_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The quotient of each pair of elements."""
def dot(input: Tensor, tensor: Tensor, *, out: _Any = ...) -> Tensor:
    """The inner product of two vectors."""
double: _dtypes.dtype
e: _Any
def fill_(input: Tensor, value: Tensor | _Number) -> Tensor:
    """Set every element to `value`."""
float: _dtypes.dtype
float16: _dtypes.dtype
float32: _dtypes.dtype
float64: _dtypes.dtype
def from_numpy(ndarray: _Any) -> Tensor:
    """A tensor over the array's memory."""
half: _dtypes.dtype
inf: _Any
int: _dtypes.dtype
int16: _dtypes.dtype
int32: _dtypes.dtype
int64: _dtypes.dtype
int8: _dtypes.dtype
def is_complex(input: Tensor) -> _b.bool:
    """Whether the dtype is complex."""
def is_floating_point(input: Tensor) -> _b.bool:
    """Whether the dtype is a real floating-point type."""
def is_tensor(obj: _b.object) -> _b.bool:
    """Whether `obj` is a tensor."""
long: _dtypes.dtype
def matmul(input: Tensor, other: Tensor, *, out: _Any = ...) -> Tensor:
    """The matrix product. Leading dimensions broadcast, and a vector acts as one row or column."""
def mean(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ..., out: _Any = ...) -> Tensor:
    """The average over the given dimensions, or over all."""
def mm(input: Tensor, mat2: Tensor, *, out: _Any = ...) -> Tensor:
    """The product of two matrices."""
def mul(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The product of each pair of elements."""
def mul_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The product of each pair of elements."""
def multiply(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The product of each pair of elements."""
def multiply_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The product of each pair of elements."""
def mv(input: Tensor, vec: Tensor, *, out: _Any = ...) -> Tensor:
    """The product of a matrix and a vector."""
nan: _Any
def neg(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element with its sign changed."""
def neg_(input: Tensor | _Number) -> Tensor:
    """Each element with its sign changed."""
def negative(input: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """Each element with its sign changed."""
def negative_(input: Tensor | _Number) -> Tensor:
    """Each element with its sign changed."""
newaxis: _Any
def numel(input: Tensor) -> _b.int:
    """The number of elements."""
def permute(input: Tensor, *order: _Any, dims: _Any = ...) -> Tensor:
    """A view with the dimensions in another order."""
pi: _Any
def reshape(input: Tensor, *sizes: _Any, shape: _Any = ...) -> Tensor:
    """The same elements in another shape: a view if the strides allow, otherwise a copy."""
short: _dtypes.dtype
def sub(input: Tensor, other: Tensor | _Number, *, alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`input - alpha * other`."""
def sub_(input: Tensor, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
    """`input - alpha * other`."""
def subtract(input: Tensor, other: Tensor | _Number, *, alpha: _Number = ..., out: _Any = ...) -> Tensor:
    """`input - alpha * other`."""
def subtract_(input: Tensor, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
    """`input - alpha * other`."""
def sum(input: Tensor, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ..., out: _Any = ...) -> Tensor:
    """The sum over the given dimensions, or over all. Integers and bools add up as int64."""
def swapaxes(input: Tensor, dim0: _b.int, dim1: _b.int) -> Tensor:
    """A view with two dimensions swapped."""
def swapdims(input: Tensor, dim0: _b.int, dim1: _b.int) -> Tensor:
    """A view with two dimensions swapped."""
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix, as a view. Vectors and scalars stay as they are."""
def transpose(input: Tensor, dim0: _b.int, dim1: _b.int) -> Tensor:
    """A view with two dimensions swapped."""
def true_divide(input: Tensor | _Number, other: Tensor | _Number, *, out: _Any = ...) -> Tensor:
    """The quotient of each pair of elements."""
def true_divide_(input: Tensor | _Number, other: Tensor | _Number) -> Tensor:
    """The quotient of each pair of elements."""
uint16: _dtypes.dtype
uint32: _dtypes.dtype
uint64: _dtypes.dtype
uint8: _dtypes.dtype
def unsqueeze(input: Tensor, dim: _b.int) -> Tensor:
    """A view with a new dimension of size 1."""
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
def __getattr__(name: _b.str) -> _Any: ...
