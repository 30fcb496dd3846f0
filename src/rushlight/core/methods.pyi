# Written by tools/stubs.py.
# mypy: disable-error-code="override, misc, no-untyped-def, type-arg"
import builtins as _b
import collections.abc as _abc
from typing import Any as _Any

from rushlight.core import devices as _devices, dtypes as _dtypes, shapes as _shapes
from rushlight.core.tensor import Number as _Number, Tensor as Tensor

class Methods:
    shape: _shapes.Size
    dtype: _dtypes.dtype
    device: _devices.device
    layout: _devices.layout
    ndim: _b.int
    def __add__(self, other: Tensor | _Number) -> Tensor: ...
    def __bool__(self) -> _b.bool: ...
    def __complex__(self) -> _b.complex: ...
    def __float__(self) -> _b.float: ...
    def __iadd__(self, other: Tensor | _Number) -> Tensor: ...
    def __imul__(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def __index__(self) -> _b.int: ...
    def __int__(self) -> _b.int: ...
    def __isub__(self, other: Tensor | _Number) -> Tensor: ...
    def __itruediv__(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def __len__(self) -> _b.int: ...
    def __matmul__(self, other: _Any) -> _Any: ...
    def __mul__(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def __neg__(self) -> Tensor:
        """Each element with its sign changed."""
    def __radd__(self, other: Tensor | _Number) -> Tensor: ...
    def __rmatmul__(self, other: _Any) -> _Any: ...
    def __rmul__(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def __rsub__(self, other: Tensor | _Number) -> Tensor: ...
    def __sub__(self, other: Tensor | _Number) -> Tensor: ...
    def __truediv__(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def _evaluate(self, name: _b.str, *operands: _Any) -> _Any:
        """How `kernels.maths` reaches the op that has one of its functions' names."""
    @property
    def _version(self) -> _b.int: ...
    def add(self, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
        """`input + alpha * other`."""
    def add_(self, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
        """`input + alpha * other`."""
    def backward(self, gradient: Tensor | None = ..., retain_graph: _b.bool | None = ..., create_graph: _b.bool = ..., inputs: _Any = ...) -> None:
        """Add this tensor's gradient to the `.grad` of its leaves, or of `inputs` alone."""
    def bfloat16(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.bfloat16."""
    def bmm(self, mat2: Tensor) -> Tensor:
        """The products of two equally long stacks of matrices."""
    def bool(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.bool."""
    def byte(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.uint8."""
    def cdouble(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.complex128."""
    def cfloat(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.complex64."""
    def char(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.int8."""
    def clone(self, *, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """A copy in memory of its own, through which gradients flow."""
    def contiguous(self, memory_format: _devices.memory_format = ...) -> Tensor:
        """The tensor itself if its elements lie in that order, otherwise such a copy."""
    def copy_(self, other: Tensor | _Number, non_blocking: _b.bool = ...) -> Tensor:
        """Overwrite the elements with those of `other`, broadcast and converted."""
    def cpu(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor in main memory."""
    data: Tensor
    def data_ptr(self) -> _b.int:
        """The address of the first element."""
    def detach(self) -> Tensor:
        """The same memory, with no history."""
    def detach_(self) -> Tensor:
        """Forget this tensor's history."""
    def dim(self) -> _b.int:
        """The number of dimensions."""
    def div(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def div_(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def divide(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def divide_(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def dot(self, tensor: Tensor) -> Tensor:
        """The inner product of two vectors."""
    def double(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.float64."""
    def element_size(self) -> _b.int:
        """The number of bytes in an element."""
    def expand(self, *sizes: _Any, size: _Any = ...) -> Tensor:
        """A view in which dimensions of size 1 repeat. A size of -1 keeps a dimension as it is."""
    def fill_(self, value: Tensor | _Number) -> Tensor:
        """Set every element to `value`."""
    def float(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.float32."""
    grad: Tensor | None
    @property
    def grad_fn(self) -> _Any:
        """The node of the op that made this tensor."""
    def half(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.float16."""
    def int(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.int32."""
    def is_complex(self) -> _b.bool:
        """Whether the dtype is complex."""
    def is_contiguous(self, memory_format: _devices.memory_format = ...) -> _b.bool:
        """Whether the elements lie without gaps, in that order."""
    @property
    def is_cpu(self) -> _b.bool:
        """Whether the tensor is in main memory."""
    @property
    def is_cuda(self) -> _b.bool:
        """Whether the tensor is on a CUDA device."""
    def is_floating_point(self) -> _b.bool:
        """Whether the dtype is a real floating-point type."""
    @property
    def is_leaf(self) -> _b.bool:
        """Whether the tensor has no recorded history."""
    @property
    def is_meta(self) -> _b.bool:
        """Whether the tensor has a shape and a dtype, but no elements."""
    @property
    def is_sparse(self) -> _b.bool:
        """Whether the layout is `sparse_coo`."""
    def item(self) -> _Any:
        """The one element as a Python number."""
    @property
    def itemsize(self) -> _b.int:
        """The number of bytes in an element."""
    def long(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.int64."""
    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
    def matmul(self, other: Tensor) -> Tensor:
        """The matrix product. Leading dimensions broadcast, and a vector acts as one row or column."""
    def mean(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ...) -> Tensor:
        """The average over the given dimensions, or over all."""
    def mm(self, mat2: Tensor) -> Tensor:
        """The product of two matrices."""
    def mul(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def mul_(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def multiply(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def multiply_(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def mv(self, vec: Tensor) -> Tensor:
        """The product of a matrix and a vector."""
    @property
    def nbytes(self) -> _b.int:
        """The number of bytes in all the elements."""
    def ndimension(self) -> _b.int:
        """The number of dimensions."""
    def neg(self) -> Tensor:
        """Each element with its sign changed."""
    def neg_(self) -> Tensor:
        """Each element with its sign changed."""
    def negative(self) -> Tensor:
        """Each element with its sign changed."""
    def negative_(self) -> Tensor:
        """Each element with its sign changed."""
    def nelement(self) -> _b.int:
        """The number of elements."""
    def numel(self) -> _b.int:
        """The number of elements."""
    def numpy(self) -> _Any:
        """An array over the tensor's memory."""
    def permute(self, *order: _Any, dims: _Any = ...) -> Tensor:
        """A view with the dimensions in another order."""
    def register_hook(self, hook: _abc.Callable[[Tensor], Tensor | None]) -> _Any:
        """Call `hook` with this tensor's whole gradient; it may return a replacement."""
    def register_post_accumulate_grad_hook(self, hook: _abc.Callable[[Tensor], None]) -> _Any:
        """Call `hook` with this leaf each time that its `.grad` has been updated."""
    requires_grad: _b.bool
    def requires_grad_(self, requires_grad: _b.bool = ...) -> Tensor:
        """Start or stop recording ops on this leaf."""
    def reshape(self, *sizes: _Any, shape: _Any = ...) -> Tensor:
        """The same elements in another shape: a view if the strides allow, otherwise a copy."""
    def resize_(self, *size: _Any, memory_format: _devices.memory_format = ...) -> Tensor:
        """Read the storage in a new shape, growing it if need be. New elements are uninitialised."""
    def retain_grad(self) -> None:
        """Have `backward` fill in this tensor's `.grad`, although it is not a leaf."""
    @property
    def retains_grad(self) -> _b.bool:
        """Whether `retain_grad` was called on this non-leaf."""
    def short(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.int16."""
    def size(self, dim: _b.int | None = ...) -> _Any:
        """The shape, or the size of one dimension."""
    def storage_offset(self) -> _b.int:
        """How many elements of its storage precede the tensor's first."""
    def stride(self, dim: _b.int | None = ...) -> _Any:
        """How many elements apart neighbours lie in memory, in every dimension or in one."""
    def sub(self, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
        """`input - alpha * other`."""
    def sub_(self, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
        """`input - alpha * other`."""
    def subtract(self, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
        """`input - alpha * other`."""
    def subtract_(self, other: Tensor | _Number, *, alpha: _Number = ...) -> Tensor:
        """`input - alpha * other`."""
    def sum(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ...) -> Tensor:
        """The sum over the given dimensions, or over all. Integers and bools add up as int64."""
    def sum_to_size(self, *size: _Any) -> Tensor:
        """Undo a broadcast from `size`, by summing."""
    def swapaxes(self, dim0: _b.int, dim1: _b.int) -> Tensor:
        """A view with two dimensions swapped."""
    def swapdims(self, dim0: _b.int, dim1: _b.int) -> Tensor:
        """A view with two dimensions swapped."""
    def t(self) -> Tensor:
        """The transpose of a matrix, as a view. Vectors and scalars stay as they are."""
    def to(self, *args: _Any, device: _Any = ..., dtype: _Any = ..., non_blocking: _b.bool = ..., copy: _b.bool = ..., memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor with another device, dtype or both, given in that order or by another tensor."""
    def tolist(self) -> _Any:
        """The elements as nested lists of Python numbers."""
    def transpose(self, dim0: _b.int, dim1: _b.int) -> Tensor:
        """A view with two dimensions swapped."""
    def true_divide(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def true_divide_(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def type_as(self, other: Tensor) -> Tensor:
        """The tensor with the dtype and device of `other`."""
    def unsqueeze(self, dim: _b.int) -> Tensor:
        """A view with a new dimension of size 1."""
    def view(self, *size: _Any) -> Tensor:
        """The same memory in another shape, where one size may be -1."""
    def zero_(self) -> Tensor:
        """Set every element to zero."""
