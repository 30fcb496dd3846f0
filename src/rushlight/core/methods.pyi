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
    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix."""
    @property
    def T(self) -> Tensor:
        """A view with the dimensions in reverse order."""
    def __abs__(self) -> Tensor:
        """The magnitude of each element."""
    def __add__(self, other: Tensor | _Number) -> Tensor: ...
    def __and__(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in both elements of each pair."""
    def __array__(self, dtype: _Any = ..., copy: _b.bool | None = ...) -> _Any: ...
    def __array_wrap__(self, array: _Any, context: _Any = ..., return_scalar: _b.bool = ...) -> Tensor: ...
    def __bool__(self) -> _b.bool: ...
    def __complex__(self) -> _b.complex: ...
    def __contains__(self, element: _Any) -> _b.bool: ...
    def __copy__(self) -> Tensor: ...
    @property
    def __cuda_array_interface__(self) -> _b.dict[_b.str, _Any]: ...
    def __deepcopy__(self, memo: _b.dict[_Any, _Any]) -> Tensor: ...
    def __delitem__(self, key: _Any) -> None: ...
    def __div__(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def __dlpack__(self, *, stream: _Any = ..., max_version: _Any = ..., dl_device: _Any = ..., copy: _b.bool | None = ...) -> _Any: ...
    def __dlpack_device__(self) -> _b.tuple[_b.int, _b.int]: ...
    def __eq__(self, other: Tensor | _Number) -> Tensor:
        """Whether each element equals the other's."""
    def __float__(self) -> _b.float: ...
    def __floordiv__(self, other: Tensor | _Number) -> Tensor:
        """Each quotient rounded down."""
    def __format__(self, format_spec: _b.str) -> _b.str: ...
    def __ge__(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at least the other's."""
    def __getitem__(self, key: _Any) -> Tensor:
        """A view for ints, slices, None and an ellipsis; a copy once tensors or lists take part."""
    def __getstate__(self) -> _Any:
        """The attributes that users and subclasses have added."""
    def __gt__(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is greater than the other's."""
    def __iadd__(self, other: Tensor | _Number) -> Tensor: ...
    def __iand__(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in both elements of each pair."""
    def __idiv__(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def __ifloordiv__(self, other: Tensor | _Number) -> Tensor:
        """Each quotient rounded down."""
    def __ilshift__(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted left. A negative or too large count shifts every bit out."""
    def __imod__(self, other: Tensor | _Number) -> Tensor:
        """The remainder of each division, with the divisor's sign."""
    def __imul__(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def __index__(self) -> _b.int: ...
    def __int__(self) -> _b.int: ...
    def __invert__(self) -> Tensor:
        """Each element with its bits flipped."""
    def __ior__(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in either element of each pair."""
    def __ipow__(self, exponent: Tensor | _Number) -> Tensor:
        """Each element raised to the exponent."""
    def __irshift__(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted right, keeping its sign."""
    def __isub__(self, other: Tensor | _Number) -> Tensor: ...
    def __iter__(self) -> _abc.Iterator[Tensor]: ...
    def __itruediv__(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def __ixor__(self, other: Tensor | _Number) -> Tensor:
        """The bits in which the elements of each pair differ."""
    def __le__(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at most the other's."""
    def __len__(self) -> _b.int: ...
    def __lshift__(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted left. A negative or too large count shifts every bit out."""
    def __lt__(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is less than the other's."""
    def __matmul__(self, other: _Any) -> _Any: ...
    def __mod__(self, other: Tensor | _Number) -> Tensor:
        """The remainder of each division, with the divisor's sign."""
    def __mul__(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def __ne__(self, other: Tensor | _Number) -> Tensor:
        """Whether each element differs from the other's."""
    def __neg__(self) -> Tensor:
        """Each element with its sign changed."""
    def __new__(self, *args: _Any, size: _Any = ..., device: _Any = ...) -> _Any:
        """Uninitialised elements of the given sizes, or the given data, in the default dtype."""
    def __or__(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in either element of each pair."""
    def __pos__(self) -> Tensor:
        """The tensor itself."""
    def __pow__(self, exponent: Tensor | _Number) -> Tensor:
        """Each element raised to the exponent."""
    def __radd__(self, other: Tensor | _Number) -> Tensor: ...
    def __rand__(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in both elements of each pair."""
    def __rdiv__(self, other: _Any) -> Tensor:
        """`other / input`."""
    def __reduce_ex__(self, protocol: _Any) -> _b.tuple[_Any, ...]: ...
    def __repr__(self, *, tensor_contents: _b.str | None = ...) -> _b.str: ...
    def __reversed__(self) -> Tensor: ...
    def __rfloordiv__(self, other: Tensor | _Number) -> Tensor:
        """Each quotient rounded down."""
    def __rlshift__(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted left. A negative or too large count shifts every bit out."""
    def __rmatmul__(self, other: _Any) -> _Any: ...
    def __rmod__(self, other: Tensor | _Number) -> Tensor:
        """The remainder of each division, with the divisor's sign."""
    def __rmul__(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def __ror__(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in either element of each pair."""
    def __rpow__(self, exponent: Tensor | _Number) -> Tensor:
        """Each element raised to the exponent."""
    def __rrshift__(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted right, keeping its sign."""
    def __rshift__(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted right, keeping its sign."""
    def __rsub__(self, other: Tensor | _Number) -> Tensor: ...
    def __rtruediv__(self, other: _Any) -> Tensor:
        """`other / input`."""
    def __rxor__(self, other: Tensor | _Number) -> Tensor:
        """The bits in which the elements of each pair differ."""
    def __setitem__(self, key: _Any, value: _Any) -> None:
        """Write a number, or a tensor, array or list that broadcasts, over what `input[key]` shows."""
    def __sub__(self, other: Tensor | _Number) -> Tensor: ...
    def __truediv__(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def __xor__(self, other: Tensor | _Number) -> Tensor:
        """The bits in which the elements of each pair differ."""
    def _evaluate(self, name: _b.str, *operands: _Any) -> _Any:
        """How `formulas.maths` reaches the op that has one of its functions' names."""
    def _indices(self) -> Tensor:
        """A sparse tensor's indices as they are stored."""
    def _is_view(self) -> _b.bool: ...
    def _nnz(self) -> _b.int:
        """The number of entries that a sparse tensor stores."""
    def _values(self) -> Tensor:
        """A sparse tensor's values as they are stored, with no history."""
    @property
    def _version(self) -> _b.int: ...
    def abs(self) -> Tensor:
        """The magnitude of each element."""
    def abs_(self) -> Tensor:
        """The magnitude of each element."""
    def absolute(self) -> Tensor:
        """The magnitude of each element."""
    def absolute_(self) -> Tensor:
        """The magnitude of each element."""
    def acos(self) -> Tensor:
        """The inverse cosine of each element."""
    def acos_(self) -> Tensor:
        """The inverse cosine of each element."""
    def acosh(self) -> Tensor:
        """The inverse hyperbolic cosine of each element."""
    def acosh_(self) -> Tensor:
        """The inverse hyperbolic cosine of each element."""
    def add(self, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
        """`input + alpha * other`."""
    def add_(self, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
        """`input + alpha * other`."""
    def addbmm(self, batch1: Tensor, batch2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input`, plus `alpha` times the sum of the products of two stacks of matrices."""
    def addbmm_(self, batch1: Tensor, batch2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input`, plus `alpha` times the sum of the products of two stacks of matrices."""
    def addcdiv(self, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: _Number = ...) -> Tensor:
        """`input + value * tensor1 / tensor2`."""
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: _Number = ...) -> Tensor:
        """`input + value * tensor1 / tensor2`."""
    def addcmul(self, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: _Number = ...) -> Tensor:
        """`input + value * tensor1 * tensor2`."""
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *older: Tensor, value: _Number = ...) -> Tensor:
        """`input + value * tensor1 * tensor2`."""
    def addmm(self, mat1: Tensor, mat2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input + alpha * (mat1 @ mat2)`, for two matrices."""
    def addmm_(self, mat1: Tensor, mat2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input + alpha * (mat1 @ mat2)`, for two matrices."""
    def addmv(self, mat: Tensor, vec: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input + alpha * (mat @ vec)`, for a matrix and a vector."""
    def addmv_(self, mat: Tensor, vec: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input + alpha * (mat @ vec)`, for a matrix and a vector."""
    def addr(self, vec1: Tensor, vec2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input + alpha * outer(vec1, vec2)`."""
    def addr_(self, vec1: Tensor, vec2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input + alpha * outer(vec1, vec2)`."""
    def adjoint(self) -> Tensor:
        """The conjugate transpose of each matrix."""
    def all(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ...) -> Tensor:
        """Whether every element is nonzero, over the given dimensions or over all."""
    def allclose(self, other: Tensor, rtol: _b.float = ..., atol: _b.float = ..., equal_nan: _b.bool = ...) -> _b.bool:
        """Whether `isclose` holds for every pair of elements."""
    def amax(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ...) -> Tensor:
        """The largest values over the given dimensions, or over all."""
    def amin(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ...) -> Tensor:
        """The smallest values over the given dimensions, or over all."""
    def aminmax(self, *, dim: _b.int | None = ..., keepdim: _b.bool = ...) -> _Any:
        """The smallest and the largest values along a dimension, or of all."""
    def angle(self) -> Tensor:
        """The argument of each element; of a real one, π if it is negative."""
    def any(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ...) -> Tensor:
        """Whether some element is nonzero, over the given dimensions or over all."""
    def apply_(self, callable: _Any) -> Tensor:
        """Replace each element by a Python function of it. This is slow."""
    def arccos(self) -> Tensor:
        """The inverse cosine of each element."""
    def arccos_(self) -> Tensor:
        """The inverse cosine of each element."""
    def arccosh(self) -> Tensor:
        """The inverse hyperbolic cosine of each element."""
    def arccosh_(self) -> Tensor:
        """The inverse hyperbolic cosine of each element."""
    def arcsin(self) -> Tensor:
        """The inverse sine of each element."""
    def arcsin_(self) -> Tensor:
        """The inverse sine of each element."""
    def arcsinh(self) -> Tensor:
        """The inverse hyperbolic sine of each element."""
    def arcsinh_(self) -> Tensor:
        """The inverse hyperbolic sine of each element."""
    def arctan(self) -> Tensor:
        """The inverse tangent of each element."""
    def arctan2(self, other: Tensor | _Number) -> Tensor:
        """The angle of each point `(other, input)`, from -π to π."""
    def arctan2_(self, other: Tensor | _Number) -> Tensor:
        """The angle of each point `(other, input)`, from -π to π."""
    def arctan_(self) -> Tensor:
        """The inverse tangent of each element."""
    def arctanh(self) -> Tensor:
        """The inverse hyperbolic tangent of each element."""
    def arctanh_(self) -> Tensor:
        """The inverse hyperbolic tangent of each element."""
    def argmax(self, dim: _b.int | None = ..., keepdim: _b.bool = ...) -> Tensor:
        """The index of the first largest element along `dim`, or in the flattened tensor."""
    def argmin(self, dim: _b.int | None = ..., keepdim: _b.bool = ...) -> Tensor:
        """The index of the first smallest element along `dim`, or in the flattened tensor."""
    def argsort(self, dim: _b.int | None = ..., descending: _b.bool = ..., *, stable: _b.bool | None = ...) -> Tensor:
        """The indices that `sort` gives."""
    def argwhere(self) -> Tensor:
        """The coordinates of the non-zero elements, a row for each."""
    def as_strided(self, size: _abc.Sequence[_b.int], stride: _abc.Sequence[_b.int], storage_offset: _b.int | None = ...) -> Tensor:
        """A view of the tensor's storage with any shape, strides and offset that stay inside it."""
    def as_strided_(self, size: _abc.Sequence[_b.int], stride: _abc.Sequence[_b.int], storage_offset: _b.int | None = ...) -> Tensor:
        """Give the tensor another shape, strides and offset within its storage."""
    def as_strided_scatter(self, src: Tensor, size: _abc.Sequence[_b.int], stride: _abc.Sequence[_b.int], storage_offset: _b.int | None = ...) -> Tensor:
        """A copy with `src` in place of what `as_strided` shows of the tensor's storage."""
    def as_subclass(self, cls: _Any) -> Tensor:
        """A view that is an instance of `cls`, with this tensor's history."""
    def asin(self) -> Tensor:
        """The inverse sine of each element."""
    def asin_(self) -> Tensor:
        """The inverse sine of each element."""
    def asinh(self) -> Tensor:
        """The inverse hyperbolic sine of each element."""
    def asinh_(self) -> Tensor:
        """The inverse hyperbolic sine of each element."""
    def atan(self) -> Tensor:
        """The inverse tangent of each element."""
    def atan2(self, other: Tensor | _Number) -> Tensor:
        """The angle of each point `(other, input)`, from -π to π."""
    def atan2_(self, other: Tensor | _Number) -> Tensor:
        """The angle of each point `(other, input)`, from -π to π."""
    def atan_(self) -> Tensor:
        """The inverse tangent of each element."""
    def atanh(self) -> Tensor:
        """The inverse hyperbolic tangent of each element."""
    def atanh_(self) -> Tensor:
        """The inverse hyperbolic tangent of each element."""
    def backward(self, gradient: Tensor | None = ..., retain_graph: _b.bool | None = ..., create_graph: _b.bool = ..., inputs: _Any = ...) -> None:
        """Add this tensor's gradient to the `.grad` of its leaves, or of `inputs` alone."""
    def baddbmm(self, batch1: Tensor, batch2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input + alpha * (batch1 @ batch2)`, for two stacks of matrices."""
    def baddbmm_(self, batch1: Tensor, batch2: Tensor, *older: _Any, beta: _Number = ..., alpha: _Number = ...) -> Tensor:
        """`beta * input + alpha * (batch1 @ batch2)`, for two stacks of matrices."""
    def bernoulli(self, p: _b.float | None = ..., *, generator: _Any = ...) -> Tensor:
        """Ones with the probabilities in `input` (or with probability `p`), and zeros otherwise."""
    def bernoulli_(self, p: Tensor | _b.float = ..., *, generator: _Any = ...) -> Tensor:
        """Fill with ones with probability `p`, and with zeros otherwise."""
    def bfloat16(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.bfloat16."""
    def bincount(self, weights: Tensor | None = ..., minlength: _b.int = ...) -> Tensor:
        """How often each of 0, 1, 2, … occurs, or the sum of the weights of its occurrences."""
    def bitwise_and(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in both elements of each pair."""
    def bitwise_and_(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in both elements of each pair."""
    def bitwise_left_shift(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted left. A negative or too large count shifts every bit out."""
    def bitwise_left_shift_(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted left. A negative or too large count shifts every bit out."""
    def bitwise_not(self) -> Tensor:
        """Each element with its bits flipped."""
    def bitwise_not_(self) -> Tensor:
        """Each element with its bits flipped."""
    def bitwise_or(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in either element of each pair."""
    def bitwise_or_(self, other: Tensor | _Number) -> Tensor:
        """The bits that are set in either element of each pair."""
    def bitwise_right_shift(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted right, keeping its sign."""
    def bitwise_right_shift_(self, other: Tensor | _Number) -> Tensor:
        """Each element shifted right, keeping its sign."""
    def bitwise_xor(self, other: Tensor | _Number) -> Tensor:
        """The bits in which the elements of each pair differ."""
    def bitwise_xor_(self, other: Tensor | _Number) -> Tensor:
        """The bits in which the elements of each pair differ."""
    def bmm(self, mat2: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The products of two equally long stacks of matrices."""
    def bool(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.bool."""
    def broadcast_to(self, size: _abc.Sequence[_b.int]) -> Tensor:
        """A view in which dimensions of size 1 repeat."""
    def byte(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.uint8."""
    def cauchy_(self, median: _b.float = ..., sigma: _b.float = ..., *, generator: _Any = ...) -> Tensor:
        """Fill from a Cauchy distribution."""
    def ccol_indices(self) -> Tensor:
        """Where each column of a `sparse_csc` tensor starts among the entries, and where the last ends."""
    def cdouble(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.complex128."""
    def ceil(self) -> Tensor:
        """Each element rounded up."""
    def ceil_(self) -> Tensor:
        """Each element rounded up."""
    def cfloat(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.complex64."""
    def char(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.int8."""
    def cholesky(self, upper: _b.bool = ...) -> Tensor:
        """The triangular `L` with `L @ L.mH` equal to a positive-definite matrix, or its adjoint."""
    def cholesky_inverse(self, upper: _b.bool = ...) -> Tensor:
        """The inverse of a positive-definite matrix, given its Cholesky factor."""
    def cholesky_solve(self, input2: Tensor, upper: _b.bool = ...) -> Tensor:
        """The `X` with `A @ X = input`, given the Cholesky factor of `A`."""
    def chunk(self, chunks: _b.int, dim: _b.int = ...) -> _Any:
        """At most `chunks` views of one size, of which the last may be shorter."""
    def clamp(self, min: Tensor | _Number | None = ..., max: Tensor | _Number | None = ...) -> Tensor:
        """Each element, brought within the bounds. Where they cross, `max` wins."""
    def clamp_(self, min: Tensor | _Number | None = ..., max: Tensor | _Number | None = ...) -> Tensor:
        """Each element, brought within the bounds. Where they cross, `max` wins."""
    def clamp_max(self, max: Tensor | _Number) -> Tensor:
        """Each element, lowered to at most `max`."""
    def clamp_max_(self, max: Tensor | _Number) -> Tensor:
        """Each element, lowered to at most `max`."""
    def clamp_min(self, min: Tensor | _Number) -> Tensor:
        """Each element, raised to at least `min`."""
    def clamp_min_(self, min: Tensor | _Number) -> Tensor:
        """Each element, raised to at least `min`."""
    def clip(self, min: Tensor | _Number | None = ..., max: Tensor | _Number | None = ...) -> Tensor:
        """Each element, brought within the bounds. Where they cross, `max` wins."""
    def clip_(self, min: Tensor | _Number | None = ..., max: Tensor | _Number | None = ...) -> Tensor:
        """Each element, brought within the bounds. Where they cross, `max` wins."""
    def clone(self, *, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """A copy in memory of its own, through which gradients flow."""
    def coalesce(self) -> Tensor:
        """A sparse tensor with its indices sorted, and the values of repeated ones summed."""
    def col_indices(self) -> Tensor:
        """The column of each entry of a `sparse_csr` tensor."""
    def conj(self) -> Tensor:
        """A view of the complex conjugates; a real tensor is its own."""
    def conj_physical(self) -> Tensor:
        """The complex conjugate, as a copy. A real tensor is returned as it is."""
    def conj_physical_(self) -> Tensor:
        """Replace each element with its complex conjugate."""
    def contiguous(self, memory_format: _devices.memory_format = ...) -> Tensor:
        """The tensor itself if its elements lie in that order, otherwise such a copy."""
    def copy_(self, other: Tensor | _Number, non_blocking: _b.bool = ...) -> Tensor:
        """Overwrite the elements with those of `other`, broadcast and converted."""
    def copysign(self, other: Tensor | _Number) -> Tensor:
        """Each element's magnitude with the other's sign."""
    def copysign_(self, other: Tensor | _Number) -> Tensor:
        """Each element's magnitude with the other's sign."""
    def corrcoef(self) -> Tensor:
        """The Pearson correlation matrix of the rows, which are variables."""
    def cos(self) -> Tensor:
        """The cosine of each element."""
    def cos_(self) -> Tensor:
        """The cosine of each element."""
    def cosh(self) -> Tensor:
        """The hyperbolic cosine of each element."""
    def cosh_(self) -> Tensor:
        """The hyperbolic cosine of each element."""
    def count_nonzero(self, dim: _shapes.Dims = ...) -> Tensor:
        """How many elements are nonzero, over the given dimensions or over all."""
    def cov(self, *, correction: _b.int = ..., fweights: Tensor | None = ..., aweights: Tensor | None = ...) -> Tensor:
        """The covariance matrix of the rows, which are variables."""
    def cpu(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor in main memory."""
    def cross(self, other: Tensor, dim: _b.int | None = ...) -> Tensor:
        """The cross product along `dim`, by default the first dimension of size 3."""
    def crow_indices(self) -> Tensor:
        """Where each row of a `sparse_csr` tensor starts among the entries, and where the last ends."""
    def cuda(self, device: _Any = ..., non_blocking: _b.bool = ..., memory_format: _Any = ...) -> Tensor:
        """The tensor on a CUDA device, by default the current one."""
    def cummax(self, dim: _b.int) -> _Any:
        """The largest value so far along `dim`, and where it last occurred."""
    def cummin(self, dim: _b.int) -> _Any:
        """The smallest value so far along `dim`, and where it last occurred."""
    def cumprod(self, dim: _b.int, *, dtype: _Any = ...) -> Tensor:
        """The running products along `dim`. Integers and bools multiply as int64."""
    def cumprod_(self, dim: _b.int, *, dtype: _Any = ...) -> Tensor:
        """The running products along `dim`. Integers and bools multiply as int64."""
    def cumsum(self, dim: _b.int, *, dtype: _Any = ...) -> Tensor:
        """The running sums along `dim`. Integers and bools add up as int64."""
    def cumsum_(self, dim: _b.int, *, dtype: _Any = ...) -> Tensor:
        """The running sums along `dim`. Integers and bools add up as int64."""
    data: Tensor
    def data_ptr(self) -> _b.int:
        """The address of the first element."""
    def deg2rad(self) -> Tensor:
        """Each angle in radians, from degrees."""
    def deg2rad_(self) -> Tensor:
        """Each angle in radians, from degrees."""
    def dense_dim(self) -> _b.int:
        """The number of dimensions that are stored in full."""
    def det(self) -> Tensor:
        """The determinant of each square matrix."""
    def detach(self) -> Tensor:
        """The same memory, with no history."""
    def detach_(self) -> Tensor:
        """Forget this tensor's history."""
    def diag(self, diagonal: _b.int = ...) -> Tensor:
        """A matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    def diag_embed(self, offset: _b.int = ..., dim1: _b.int = ..., dim2: _b.int = ...) -> Tensor:
        """Square matrices of zeros, with the last dimension's elements on a diagonal."""
    def diagflat(self, offset: _b.int = ...) -> Tensor:
        """A matrix with all the elements on a diagonal."""
    def diagonal(self, offset: _b.int = ..., dim1: _b.int = ..., dim2: _b.int = ...) -> Tensor:
        """A view of a diagonal, as the last dimension. A positive offset lies above the main one."""
    def diagonal_scatter(self, src: Tensor, offset: _b.int = ..., dim1: _b.int = ..., dim2: _b.int = ...) -> Tensor:
        """A copy with `src` in place of a diagonal."""
    def diff(self, n: _b.int = ..., dim: _b.int = ..., prepend: Tensor | None = ..., append: Tensor | None = ..., *, out: Tensor | None = ...) -> Tensor:
        """The differences between neighbours, taken `n` times. For bools, whether they differ."""
    def digamma(self) -> Tensor:
        """The derivative of `lgamma` at each element."""
    def digamma_(self) -> Tensor:
        """The derivative of `lgamma` at each element."""
    def dim(self) -> _b.int:
        """The number of dimensions."""
    def dim_order(self, *, ambiguity_check: _Any = ...) -> _b.tuple[_b.int, ...]:
        """The dimensions as they lie in memory, outermost first."""
    def dist(self, other: Tensor, p: _b.float = ...) -> Tensor:
        """The `p`-norm of the difference of two tensors."""
    def div(self, other: Tensor | _Number, *, rounding_mode: _b.str | None = ...) -> Tensor:
        """The quotient of each pair of elements, which `rounding_mode` may 'trunc' or 'floor'."""
    def div_(self, other: Tensor | _Number, *, rounding_mode: _b.str | None = ...) -> Tensor:
        """The quotient of each pair of elements, which `rounding_mode` may 'trunc' or 'floor'."""
    def divide(self, other: Tensor | _Number, *, rounding_mode: _b.str | None = ...) -> Tensor:
        """The quotient of each pair of elements, which `rounding_mode` may 'trunc' or 'floor'."""
    def divide_(self, other: Tensor | _Number, *, rounding_mode: _b.str | None = ...) -> Tensor:
        """The quotient of each pair of elements, which `rounding_mode` may 'trunc' or 'floor'."""
    def dot(self, tensor: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The inner product of two vectors."""
    def double(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.float64."""
    def dsplit(self, indices_or_sections: _b.int | _abc.Sequence[_b.int]) -> _Any:
        """Views along the third dimension: equal sections, or those between the given indices."""
    def eig(self, eigenvectors: _b.bool = ...) -> _Any:
        """A real matrix's eigenvalues as rows of (real, imaginary), and on request its eigenvectors."""
    def element_size(self) -> _b.int:
        """The number of bytes in an element."""
    def eq(self, other: Tensor | _Number) -> Tensor:
        """Whether each element equals the other's."""
    def eq_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element equals the other's."""
    def equal(self, other: Tensor) -> _b.bool:
        """Whether two tensors have the same shape and the same elements."""
    def erf(self) -> Tensor:
        """The error function of each element."""
    def erf_(self) -> Tensor:
        """The error function of each element."""
    def erfc(self) -> Tensor:
        """`1 - erf(input)`, accurate where that is small."""
    def erfc_(self) -> Tensor:
        """`1 - erf(input)`, accurate where that is small."""
    def erfinv(self) -> Tensor:
        """The inverse error function of each element."""
    def erfinv_(self) -> Tensor:
        """The inverse error function of each element."""
    def exp(self) -> Tensor:
        """e raised to each element."""
    def exp2(self) -> Tensor:
        """2 raised to each element."""
    def exp2_(self) -> Tensor:
        """2 raised to each element."""
    def exp_(self) -> Tensor:
        """e raised to each element."""
    def expand(self, *sizes: _Any, size: _Any = ...) -> Tensor:
        """A view in which dimensions of size 1 repeat. A size of -1 keeps a dimension as it is."""
    def expand_as(self, other: Tensor) -> Tensor:
        """A view that is broadcast to the shape of `other`."""
    def expm1(self) -> Tensor:
        """`exp(input) - 1`, accurate near zero."""
    def expm1_(self) -> Tensor:
        """`exp(input) - 1`, accurate near zero."""
    def exponential_(self, lambd: _b.float = ..., *, generator: _Any = ...) -> Tensor:
        """Fill from the exponential distribution of rate `lambd`."""
    def fft(self, signal_ndim: _b.int, normalized: _b.bool = ...) -> Tensor:
        """The Fourier transform of a tensor whose last dimension is (real, imaginary)."""
    def fill_(self, value: Tensor | _Number) -> Tensor:
        """Set every element to `value`."""
    def fill_diagonal_(self, fill_value: Tensor | _Number, wrap: _b.bool = ...) -> Tensor:
        """Fill the main diagonal. With `wrap`, a tall matrix's starts again after skipping a row."""
    def fix(self) -> Tensor:
        """Each element rounded towards zero."""
    def fix_(self) -> Tensor:
        """Each element rounded towards zero."""
    def flatten(self, start_dim: _b.int = ..., end_dim: _b.int = ...) -> Tensor:
        """Merge a range of dimensions into one: a view if the strides allow, otherwise a copy."""
    def flip(self, *given: _Any, dims: _Any = ...) -> Tensor:
        """A copy in reverse order along the given dimensions."""
    def fliplr(self) -> Tensor:
        """A copy with the columns in reverse order."""
    def flipud(self) -> Tensor:
        """A copy with the rows in reverse order."""
    def float(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.float32."""
    def float_power(self, exponent: Tensor | _Number) -> Tensor:
        """Each element raised to the exponent, in double precision."""
    def float_power_(self, exponent: Tensor | _Number) -> Tensor:
        """Each element raised to the exponent, in double precision."""
    def floor(self) -> Tensor:
        """Each element rounded down."""
    def floor_(self) -> Tensor:
        """Each element rounded down."""
    def floor_divide(self, other: Tensor | _Number) -> Tensor:
        """Each quotient rounded down."""
    def floor_divide_(self, other: Tensor | _Number) -> Tensor:
        """Each quotient rounded down."""
    def fmax(self, other: Tensor | _Number) -> Tensor:
        """The larger of each pair of elements, ignoring a NaN."""
    def fmin(self, other: Tensor | _Number) -> Tensor:
        """The smaller of each pair of elements, ignoring a NaN."""
    def fmod(self, other: Tensor | _Number) -> Tensor:
        """The remainder of each division, with the dividend's sign."""
    def fmod_(self, other: Tensor | _Number) -> Tensor:
        """The remainder of each division, with the dividend's sign."""
    def frac(self) -> Tensor:
        """The fractional part of each element, with its sign."""
    def frac_(self) -> Tensor:
        """The fractional part of each element, with its sign."""
    def frexp(self) -> _Any:
        """Mantissas of a size in [0.5, 1), and the powers of two that scale them to the input."""
    def gather(self, dim: _b.int, index: Tensor, *, sparse_grad: _b.bool = ..., out: Tensor | None = ...) -> Tensor:
        """For each element of `index`, the input's at its position, with it as coordinate `dim`."""
    def gcd(self, other: Tensor | _Number) -> Tensor:
        """The greatest common divisor of each pair of elements."""
    def gcd_(self, other: Tensor | _Number) -> Tensor:
        """The greatest common divisor of each pair of elements."""
    def ge(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at least the other's."""
    def ge_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at least the other's."""
    def geometric_(self, p: _b.float, *, generator: _Any = ...) -> Tensor:
        """Fill with the number of trials up to a first success, which has probability `p`."""
    def geqrf(self) -> _Any:
        """A QR factorisation: `R` with the reflections that make `Q` beneath it, and their scales."""
    def ger(self, vec2: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The matrix of every product of an element of one vector with one of another."""
    def get_device(self) -> _b.int:
        """The index of the tensor's device, or -1 if that has none."""
    grad: Tensor | None
    @property
    def grad_fn(self) -> _Any:
        """The node of the op that made this tensor."""
    def greater(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is greater than the other's."""
    def greater_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is greater than the other's."""
    def greater_equal(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at least the other's."""
    def greater_equal_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at least the other's."""
    def gt(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is greater than the other's."""
    def gt_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is greater than the other's."""
    def half(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.float16."""
    def hardshrink(self, lambd: _b.float = ...) -> Tensor:
        """See `nn.functional.hardshrink`."""
    def hash_tensor(self, dim: _shapes.Dims = ..., *, keepdim: _b.bool = ..., mode: _b.int = ...) -> Tensor:
        """The exclusive or of the elements' bits, each widened to 64, over the dimensions or over all."""
    def heaviside(self, values: Tensor | _Number) -> Tensor:
        """0 below zero, 1 above it, and `values` at zero."""
    def heaviside_(self, values: Tensor | _Number) -> Tensor:
        """0 below zero, 1 above it, and `values` at zero."""
    def histc(self, bins: _b.int = ..., min: _b.float = ..., max: _b.float = ...) -> Tensor:
        """The counts in equal bins from `min` to `max`; if those are equal, over the data's range."""
    def histogram(self, bins: _b.int | Tensor = ..., *, range: _b.tuple[_b.float, _b.float] | None = ..., weight: Tensor | None = ..., density: _b.bool = ...) -> _Any:
        """The count or weight in each bin, and the edges. `bins` is a number of equal bins, or the edges."""
    def hsplit(self, indices_or_sections: _b.int | _abc.Sequence[_b.int]) -> _Any:
        """Views of some columns each: equal sections, or those between the given indices."""
    def hypot(self, other: Tensor | _Number) -> Tensor:
        """`sqrt(input ** 2 + other ** 2)`, without overflow."""
    def hypot_(self, other: Tensor | _Number) -> Tensor:
        """`sqrt(input ** 2 + other ** 2)`, without overflow."""
    def i0(self) -> Tensor:
        """The modified Bessel function of the first kind and order 0."""
    def i0_(self) -> Tensor:
        """The modified Bessel function of the first kind and order 0."""
    def ifft(self, signal_ndim: _b.int, normalized: _b.bool = ...) -> Tensor:
        """The inverse of `fft(input, signal_ndim)`."""
    def igamma(self, other: Tensor | _Number) -> Tensor:
        """The regularised lower incomplete gamma function of shape `input`, up to `other`."""
    def igamma_(self, other: Tensor | _Number) -> Tensor:
        """The regularised lower incomplete gamma function of shape `input`, up to `other`."""
    def igammac(self, other: Tensor | _Number) -> Tensor:
        """`1 - igamma(input, other)`, accurate where that is small."""
    def igammac_(self, other: Tensor | _Number) -> Tensor:
        """`1 - igamma(input, other)`, accurate where that is small."""
    imag: Tensor
    def index_add(self, dim: _b.int, index: Tensor, source: Tensor, *, alpha: _Number = ...) -> Tensor:
        """As `index_add_`, on a copy."""
    def index_add_(self, dim: _b.int, index: Tensor, source: Tensor, *, alpha: _Number = ...) -> Tensor:
        """Add `alpha` times each slice of `source` across `dim` to the slice that `index` names."""
    def index_copy(self, dim: _b.int, index: Tensor, source: Tensor) -> Tensor:
        """As `index_copy_`, on a copy."""
    def index_copy_(self, dim: _b.int, index: Tensor, source: Tensor) -> Tensor:
        """Copy each slice of `source` across `dim` over the slice that `index` names."""
    def index_fill(self, dim: _b.int, index: Tensor, value: Tensor | _Number) -> Tensor:
        """As `index_fill_`, on a copy."""
    def index_fill_(self, dim: _b.int, index: Tensor, value: Tensor | _Number) -> Tensor:
        """Fill the slices across `dim` that `index` names."""
    def index_put(self, indices: _abc.Sequence[Tensor], values: Tensor, accumulate: _b.bool = ...) -> Tensor:
        """As `index_put_`, on a copy."""
    def index_put_(self, indices: _abc.Sequence[Tensor], values: Tensor, accumulate: _b.bool = ...) -> Tensor:
        """`input[indices] = values`; with `accumulate` they are added, duplicates included."""
    def index_reduce(self, dim: _b.int, index: Tensor, source: Tensor, reduce: _b.str, *, include_self: _b.bool = ...) -> Tensor:
        """As `index_reduce_`, on a copy."""
    def index_reduce_(self, dim: _b.int, index: Tensor, source: Tensor, reduce: _b.str, *, include_self: _b.bool = ...) -> Tensor:
        """Merge the slices of `source` into those that `index` names, as `scatter_reduce` does."""
    def index_select(self, dim: _b.int, index: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The slices across `dim` that `index` lists."""
    def indices(self) -> Tensor:
        """A coalesced sparse tensor's indices, a column for each entry."""
    def inner(self, other: Tensor) -> Tensor:
        """Sum products over the last dimensions; with a 0-dim operand, the plain product."""
    def int(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.int32."""
    def inverse(self) -> Tensor:
        """The inverse of each square matrix."""
    def is_coalesced(self) -> _b.bool:
        """Whether a sparse tensor's indices are known to be sorted and distinct."""
    def is_complex(self) -> _b.bool:
        """Whether the dtype is complex."""
    def is_conj(self) -> _b.bool:
        """Whether this is a view that conjugates its memory."""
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
    def is_inference(self) -> _b.bool:
        """Whether the tensor's memory was made under `inference_mode`."""
    @property
    def is_ipu(self) -> _Any: ...
    @property
    def is_leaf(self) -> _b.bool:
        """Whether the tensor has no recorded history."""
    @property
    def is_maia(self) -> _Any: ...
    @property
    def is_meta(self) -> _b.bool:
        """Whether the tensor has a shape and a dtype, but no elements."""
    @property
    def is_mkldnn(self) -> _Any: ...
    @property
    def is_mps(self) -> _Any: ...
    @property
    def is_mtia(self) -> _Any: ...
    def is_neg(self) -> _b.bool:
        """Whether this is a view that negates its memory, as `conj().imag` does."""
    @property
    def is_nested(self) -> _Any: ...
    def is_nonzero(self) -> _b.bool:
        """Whether the one element is not zero."""
    def is_pinned(self, device: _Any = ...) -> _b.bool:
        """Whether the memory is page-locked for an accelerator."""
    @property
    def is_quantized(self) -> _Any: ...
    def is_same_size(self, other: Tensor) -> _b.bool:
        """Whether two tensors have one shape."""
    def is_set_to(self, tensor: Tensor) -> _b.bool:
        """Whether both are the same view of the same memory."""
    def is_shared(self) -> _b.bool:
        """Whether the storage is in shared memory."""
    def is_signed(self) -> _b.bool:
        """Whether the dtype has negative values."""
    @property
    def is_sparse(self) -> _b.bool:
        """Whether the layout is `sparse_coo`."""
    @property
    def is_sparse_csr(self) -> _b.bool:
        """Whether the layout is `sparse_csr`."""
    @property
    def is_vulkan(self) -> _Any: ...
    @property
    def is_xla(self) -> _Any: ...
    @property
    def is_xpu(self) -> _Any: ...
    def isclose(self, other: Tensor, rtol: _b.float = ..., atol: _b.float = ..., equal_nan: _b.bool = ...) -> Tensor:
        """Whether `|input - other| <= atol + rtol * |other|`, for each pair of elements."""
    def isfinite(self) -> Tensor:
        """Whether each element is neither infinite nor NaN."""
    def isinf(self) -> Tensor:
        """Whether each element is infinite."""
    def isnan(self) -> Tensor:
        """Whether each element is NaN."""
    def isneginf(self) -> Tensor:
        """Whether each element is negative infinity."""
    def isposinf(self) -> Tensor:
        """Whether each element is positive infinity."""
    def isreal(self) -> Tensor:
        """Whether each element has no imaginary part."""
    def istft(self, n_fft: _b.int, hop_length: _b.int | None = ..., win_length: _b.int | None = ..., window: Tensor | None = ..., center: _b.bool = ..., normalized: _b.bool = ..., onesided: _b.bool | None = ..., length: _b.int | None = ..., return_complex: _b.bool = ...) -> Tensor:
        """The signal whose `stft` is nearest to the given one."""
    def item(self) -> _Any:
        """The one element as a Python number."""
    @property
    def itemsize(self) -> _b.int:
        """The number of bytes in an element."""
    def kron(self, other: Tensor) -> Tensor:
        """The Kronecker product: a copy of `other` for each element of `input`, scaled by it."""
    def kthvalue(self, k: _b.int, dim: _b.int | None = ..., keepdim: _b.bool = ...) -> _Any:
        """The `k`-th smallest element along `dim`, counted from 1, and its index."""
    def lcm(self, other: Tensor | _Number) -> Tensor:
        """The least common multiple of each pair of elements."""
    def lcm_(self, other: Tensor | _Number) -> Tensor:
        """The least common multiple of each pair of elements."""
    def ldexp(self, other: Tensor | _Number) -> Tensor:
        """`input * 2 ** other`."""
    def ldexp_(self, other: Tensor | _Number) -> Tensor:
        """`input * 2 ** other`."""
    def le(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at most the other's."""
    def le_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at most the other's."""
    def lerp(self, end: Tensor | _Number, weight: Tensor | _Number) -> Tensor:
        """`input + weight * (end - input)`, exact at both ends."""
    def lerp_(self, end: Tensor | _Number, weight: Tensor | _Number) -> Tensor:
        """`input + weight * (end - input)`, exact at both ends."""
    def less(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is less than the other's."""
    def less_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is less than the other's."""
    def less_equal(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at most the other's."""
    def less_equal_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is at most the other's."""
    def lgamma(self) -> Tensor:
        """The logarithm of the gamma function's magnitude, for each element."""
    def lgamma_(self) -> Tensor:
        """The logarithm of the gamma function's magnitude, for each element."""
    def log(self) -> Tensor:
        """The natural logarithm of each element."""
    def log10(self) -> Tensor:
        """Each element's logarithm to base 10."""
    def log10_(self) -> Tensor:
        """Each element's logarithm to base 10."""
    def log1p(self) -> Tensor:
        """`log(1 + input)`, accurate near zero."""
    def log1p_(self) -> Tensor:
        """`log(1 + input)`, accurate near zero."""
    def log2(self) -> Tensor:
        """Each element's logarithm to base 2."""
    def log2_(self) -> Tensor:
        """Each element's logarithm to base 2."""
    def log_(self) -> Tensor:
        """The natural logarithm of each element."""
    def log_normal_(self, mean: _b.float = ..., std: _b.float = ..., *, generator: _Any = ...) -> Tensor:
        """Fill with numbers whose logarithms are normal, with this mean and standard deviation."""
    def log_softmax(self, dim: _b.int, dtype: _Any = ...) -> Tensor:
        """The logarithm of `softmax`, accurate even where that underflows."""
    def logaddexp(self, other: Tensor | _Number) -> Tensor:
        """`log(exp(input) + exp(other))`, without overflow."""
    def logaddexp2(self, other: Tensor | _Number) -> Tensor:
        """`log2(2 ** input + 2 ** other)`, without overflow."""
    def logcumsumexp(self, dim: _b.int) -> Tensor:
        """The logarithms of the running sums of the exponentials, without overflow."""
    def logdet(self) -> Tensor:
        """The logarithm of each determinant; NaN where a real one is negative."""
    def logical_and(self, other: Tensor | _Number) -> Tensor:
        """Whether both elements of each pair are non-zero."""
    def logical_and_(self, other: Tensor | _Number) -> Tensor:
        """Whether both elements of each pair are non-zero."""
    def logical_not(self) -> Tensor:
        """Whether each element is zero."""
    def logical_not_(self) -> Tensor:
        """Whether each element is zero."""
    def logical_or(self, other: Tensor | _Number) -> Tensor:
        """Whether either element of each pair is non-zero."""
    def logical_or_(self, other: Tensor | _Number) -> Tensor:
        """Whether either element of each pair is non-zero."""
    def logical_xor(self, other: Tensor | _Number) -> Tensor:
        """Whether just one element of each pair is non-zero."""
    def logical_xor_(self, other: Tensor | _Number) -> Tensor:
        """Whether just one element of each pair is non-zero."""
    def logit(self, eps: _b.float | None = ...) -> Tensor:
        """The inverse of `sigmoid`, of each element clamped to `[eps, 1 - eps]`."""
    def logit_(self, eps: _b.float | None = ...) -> Tensor:
        """The inverse of `sigmoid`, of each element clamped to `[eps, 1 - eps]`."""
    def logsumexp(self, dim: _shapes.Dims, keepdim: _b.bool = ...) -> Tensor:
        """The logarithm of the sum of the exponentials, without overflow."""
    def long(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.int64."""
    def lt(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is less than the other's."""
    def lt_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element is less than the other's."""
    def lu(self, pivot: _b.bool = ..., get_infos: _b.bool = ...) -> _b.tuple[Tensor, ...]:
        """As `linalg.lu_factor`; `get_infos` adds where each `U` first has a zero, counted from 1."""
    def lu_solve(self, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
        """`linalg.lu_solve`, with the right-hand side first."""
    @property
    def mH(self) -> Tensor:
        """The conjugate transpose of each matrix."""
    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
    def map_(self, tensor: Tensor, callable: _Any) -> Tensor:
        """Replace each element by a Python function of it and the other's. This is slow."""
    def masked_fill(self, mask: Tensor | _Number, value: Tensor | _Number) -> Tensor:
        """The tensor with `value` wherever the mask holds."""
    def masked_fill_(self, mask: Tensor | _Number, value: Tensor | _Number) -> Tensor:
        """The tensor with `value` wherever the mask holds."""
    def masked_scatter(self, mask: Tensor, source: Tensor) -> Tensor:
        """A copy in which the elements where the mask is true are the first ones of `source`."""
    def masked_scatter_(self, mask: Tensor, source: Tensor) -> Tensor:
        """Overwrite the elements at which the mask is true with the first ones of `source`."""
    def masked_select(self, mask: Tensor) -> Tensor:
        """The elements at which the mask is true, as a vector. The two broadcast."""
    def matmul(self, other: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The matrix product. Leading dimensions broadcast, and a vector acts as one row or column."""
    def matrix_exp(self) -> Tensor:
        """The exponential of each square matrix."""
    def matrix_power(self, n: _b.int) -> Tensor:
        """Each square matrix multiplied by itself `n` times; a negative `n` inverts it first."""
    def max(self, dim: _Any = ..., keepdim: _b.bool = ..., *, other: Tensor | None = ...) -> _Any:
        """The largest element; along `dim`, the values and indices; of two tensors, `maximum`."""
    def maximum(self, other: Tensor | _Number) -> Tensor:
        """The larger of each pair of elements, or NaN if either is."""
    def mean(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ..., out: Tensor | None = ...) -> Tensor:
        """The average over the given dimensions, or over all."""
    def median(self, dim: _b.int | None = ..., keepdim: _b.bool = ...) -> _Any:
        """The lower middle element, or NaN if there is one; along `dim`, the values and indices."""
    def min(self, dim: _Any = ..., keepdim: _b.bool = ..., *, other: Tensor | None = ...) -> _Any:
        """The smallest element; along `dim`, the values and indices; of two tensors, `minimum`."""
    def minimum(self, other: Tensor | _Number) -> Tensor:
        """The smaller of each pair of elements, or NaN if either is."""
    def mm(self, mat2: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The product of two matrices."""
    def mode(self, dim: _b.int = ..., keepdim: _b.bool = ...) -> _Any:
        """The smallest of the most frequent values along `dim`, and where it last occurs."""
    def module_load(self, other: Tensor, assign: _b.bool = ...) -> Tensor:
        """What `load_state_dict` swaps in for this tensor, if `__future__` has it swap."""
    def moveaxis(self, source: _shapes.Dims, destination: _shapes.Dims) -> Tensor:
        """A view with some dimensions in new places, and the others in their old order."""
    def movedim(self, source: _shapes.Dims, destination: _shapes.Dims) -> Tensor:
        """A view with some dimensions in new places, and the others in their old order."""
    def msort(self) -> Tensor:
        """The elements in order along the first dimension."""
    def mul(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def mul_(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def multinomial(self, num_samples: _b.int, replacement: _b.bool = ..., *, generator: _Any = ...) -> Tensor:
        """For each row of weights, indices drawn in proportion to them."""
    def multiply(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def multiply_(self, other: Tensor | _Number) -> Tensor:
        """The product of each pair of elements."""
    def mv(self, vec: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The product of a matrix and a vector."""
    def mvlgamma(self, p: _b.int) -> Tensor:
        """The logarithm of the multivariate gamma function of dimension `p`."""
    def mvlgamma_(self, p: _b.int) -> Tensor:
        """The logarithm of the multivariate gamma function of dimension `p`."""
    def nan_to_num(self, nan: _b.float | None = ..., posinf: _b.float | None = ..., neginf: _b.float | None = ...) -> Tensor:
        """The tensor with NaN and the infinities replaced, by default with 0 and the dtype's limits."""
    def nan_to_num_(self, nan: _b.float | None = ..., posinf: _b.float | None = ..., neginf: _b.float | None = ...) -> Tensor:
        """The tensor with NaN and the infinities replaced, by default with 0 and the dtype's limits."""
    def nanmean(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ...) -> Tensor:
        """The average of the elements that are not NaN."""
    def nanmedian(self, dim: _b.int | None = ..., keepdim: _b.bool = ...) -> _Any:
        """As `median`, among the elements that are not NaN."""
    def nanquantile(self, q: Tensor | _b.float, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, interpolation: _b.str = ...) -> Tensor:
        """As `quantile`, among the elements that are not NaN."""
    def nansum(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ...) -> Tensor:
        """As `sum`, with NaN counted as zero."""
    def narrow(self, dim: _b.int, start: _b.int | Tensor, length: _b.int) -> Tensor:
        """A view of `length` positions along a dimension, from `start`."""
    def narrow_copy(self, dim: _b.int, start: _b.int, length: _b.int) -> Tensor:
        """A contiguous copy of what `narrow` shows."""
    @property
    def nbytes(self) -> _b.int:
        """The number of bytes in all the elements."""
    def ndimension(self) -> _b.int:
        """The number of dimensions."""
    def ne(self, other: Tensor | _Number) -> Tensor:
        """Whether each element differs from the other's."""
    def ne_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element differs from the other's."""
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
    def new(self, *args: _Any, size: _Any = ..., device: _Any = ...) -> Tensor:
        """As `Tensor(...)`, with this tensor's dtype and device."""
    def new_empty(self, *size: _Any, **options: _Any) -> Tensor:
        """An uninitialised tensor with this one's dtype and device."""
    def new_empty_strided(self, size: _abc.Sequence[_b.int], stride: _abc.Sequence[_b.int], **options: _Any) -> Tensor:
        """An uninitialised tensor with the given strides, and this one's dtype and device."""
    def new_full(self, size: _abc.Sequence[_b.int], fill_value: Tensor | _Number, **options: _Any) -> Tensor:
        """One number throughout, with this tensor's dtype and device."""
    def new_ones(self, *size: _Any, **options: _Any) -> Tensor:
        """Ones with this tensor's dtype and device."""
    def new_tensor(self, data: _Any, *, dtype: _dtypes.dtype | None = ..., device: _Any = ..., requires_grad: _b.bool = ..., pin_memory: _b.bool = ...) -> Tensor:
        """As `tensor`, with this tensor's dtype and device unless others are given."""
    def new_zeros(self, *size: _Any, **options: _Any) -> Tensor:
        """Zeros with this tensor's dtype and device."""
    def nextafter(self, other: Tensor) -> Tensor:
        """The float next to each element, in the direction of the other's."""
    def nextafter_(self, other: Tensor) -> Tensor:
        """The float next to each element, in the direction of the other's."""
    def nonzero(self, *, as_tuple: _b.bool = ...) -> _Any:
        """The coordinates of the non-zero elements: a row for each, or a tensor for each dimension."""
    def nonzero_static(self, *, size: _b.int, fill_value: _b.int = ...) -> Tensor:
        """The first `size` rows of `nonzero`, with rows of `fill_value` if there are fewer."""
    def norm(self, p: _Any = ..., dim: _shapes.Dims = ..., keepdim: _b.bool = ..., dtype: _Any = ...) -> Tensor:
        """The `p`-norm of the elements as one vector, or along `dim`; 'nuc' is the nuclear norm."""
    def normal_(self, mean: _b.float = ..., std: _b.float = ..., *, generator: _Any = ...) -> Tensor:
        """Fill from a normal distribution."""
    def not_equal(self, other: Tensor | _Number) -> Tensor:
        """Whether each element differs from the other's."""
    def not_equal_(self, other: Tensor | _Number) -> Tensor:
        """Whether each element differs from the other's."""
    def numel(self) -> _b.int:
        """The number of elements."""
    def numpy(self, *, force: _b.bool = ...) -> _Any:
        """An array over the tensor's memory. `force` first detaches it and moves it to the CPU."""
    def orgqr(self, input2: Tensor) -> Tensor:
        """`linalg.householder_product`, under LAPACK's name."""
    def ormqr(self, input2: Tensor, input3: Tensor, left: _b.bool = ..., transpose: _b.bool = ...) -> Tensor:
        """`Q @ input3`, or `input3 @ Q` if not `left`, for the `Q` that `geqrf` gave or its adjoint."""
    def outer(self, vec2: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The matrix of every product of an element of one vector with one of another."""
    def permute(self, *order: _Any, dims: _Any = ...) -> Tensor:
        """A view with the dimensions in another order."""
    def pin_memory(self, device: _Any = ...) -> Tensor:
        """The tensor in page-locked memory, from which a GPU can copy while the host works on."""
    def pinverse(self, rcond: _b.float = ...) -> Tensor:
        """`linalg.pinv` with a relative tolerance."""
    def polygamma(self, n: _b.int) -> Tensor:
        """The `n`-th derivative of `digamma` at each element."""
    def polygamma_(self, n: _b.int) -> Tensor:
        """The `n`-th derivative of `digamma` at each element."""
    def positive(self) -> Tensor:
        """The tensor itself."""
    def pow(self, exponent: Tensor | _Number) -> Tensor:
        """Each element raised to the exponent."""
    def pow_(self, exponent: Tensor | _Number) -> Tensor:
        """Each element raised to the exponent."""
    def prelu(self, weight: Tensor) -> Tensor:
        """See `nn.functional.prelu`."""
    def prod(self, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, dtype: _Any = ...) -> Tensor:
        """The product along `dim`, or of all elements. Integers and bools multiply as int64."""
    def put(self, index: Tensor, source: Tensor, accumulate: _b.bool = ...) -> Tensor:
        """As `put_`, on a copy."""
    def put_(self, index: Tensor, source: Tensor, accumulate: _b.bool = ...) -> Tensor:
        """Write, or add, `source` at the given positions in the flattened input."""
    def qr(self, some: _b.bool = ...) -> _Any:
        """`linalg.qr`, reduced if `some` and otherwise complete."""
    def quantile(self, q: Tensor | _b.float, dim: _b.int | None = ..., keepdim: _b.bool = ..., *, interpolation: _b.str = ...) -> Tensor:
        """The values below which the fractions `q` of the elements lie, along `dim` or of all."""
    def rad2deg(self) -> Tensor:
        """Each angle in degrees, from radians."""
    def rad2deg_(self) -> Tensor:
        """Each angle in degrees, from radians."""
    def random_(self, *bounds: _b.int | None, generator: _Any = ..., **keywords: _b.int | None) -> Tensor:
        """Fill with integers: `random_(to)`, `random_(from, to)`, or from 0 to the dtype's limit."""
    def ravel(self) -> Tensor:
        """The elements as a contiguous vector."""
    real: Tensor
    def reciprocal(self) -> Tensor:
        """One over each element."""
    def reciprocal_(self) -> Tensor:
        """One over each element."""
    def record_stream(self, s: _Any) -> None:
        """Keep the memory from being reused until the work that is queued on a stream has run."""
    def register_hook(self, hook: _abc.Callable[[Tensor], Tensor | None]) -> _Any:
        """Call `hook` with this tensor's whole gradient; it may return a replacement."""
    def register_post_accumulate_grad_hook(self, hook: _abc.Callable[[Tensor], None]) -> _Any:
        """Call `hook` with this leaf each time that its `.grad` has been updated."""
    def relu(self) -> Tensor:
        """Each element, or 0 if it is negative."""
    def relu_(self) -> Tensor:
        """Each element, or 0 if it is negative."""
    def remainder(self, other: Tensor | _Number) -> Tensor:
        """The remainder of each division, with the divisor's sign."""
    def remainder_(self, other: Tensor | _Number) -> Tensor:
        """The remainder of each division, with the divisor's sign."""
    def renorm(self, p: _b.float, dim: _b.int, maxnorm: _b.float) -> Tensor:
        """Each slice along `dim` scaled down, if need be, to a `p`-norm of `maxnorm`."""
    def renorm_(self, p: _b.float, dim: _b.int, maxnorm: _b.float) -> Tensor:
        """`renorm` in place."""
    def repeat(self, *counts: _Any, repeats: _Any = ...) -> Tensor:
        """So many copies of the whole tensor along each dimension, new leading ones included."""
    def repeat_interleave(self, repeats: _Any = ..., dim: _b.int | None = ..., *, output_size: _b.int | None = ...) -> Tensor:
        """Each slice, or each element, several times in a row. Counts alone repeat their positions."""
    requires_grad: _b.bool
    def requires_grad_(self, requires_grad: _b.bool = ...) -> Tensor:
        """Start or stop recording ops on this leaf."""
    def reshape(self, *sizes: _Any, shape: _Any = ...) -> Tensor:
        """The same elements in another shape: a view if the strides allow, otherwise a copy."""
    def reshape_as(self, other: Tensor) -> Tensor:
        """The same elements in the shape of `other`."""
    def resize(self, *sizes: _b.int) -> Tensor:
        """`reshape`, under its older name."""
    def resize_(self, *size: _Any, memory_format: _devices.memory_format = ...) -> Tensor:
        """Read the storage in a new shape, growing it if need be. New elements are uninitialised."""
    def resize_as(self, tensor: Tensor) -> Tensor:
        """`reshape_as`, under its older name."""
    def resize_as_(self, the_template: Tensor, *, memory_format: _devices.memory_format = ...) -> Tensor:
        """`resize_` to the shape of another tensor."""
    def resolve_conj(self) -> Tensor:
        """A copy if `is_conj()`, otherwise the tensor itself."""
    def resolve_neg(self) -> Tensor:
        """A copy if `is_neg()`, otherwise the tensor itself."""
    def retain_grad(self) -> None:
        """Have `backward` fill in this tensor's `.grad`, although it is not a leaf."""
    @property
    def retains_grad(self) -> _b.bool:
        """Whether `retain_grad` was called on this non-leaf."""
    def roll(self, shifts: _b.int | _abc.Sequence[_b.int], dims: _shapes.Dims = ...) -> Tensor:
        """A copy shifted in a circle along the given dimensions, or as if it were flat."""
    def rot90(self, k: _b.int = ..., dims: _abc.Sequence[_b.int] = ...) -> Tensor:
        """A copy turned by `k` right angles, from the first dimension towards the second."""
    def round(self, *, decimals: _b.int = ...) -> Tensor:
        """Each element rounded to that many decimal places. Halves go to the even neighbour."""
    def round_(self, *, decimals: _b.int = ...) -> Tensor:
        """Each element rounded to that many decimal places. Halves go to the even neighbour."""
    def row_indices(self) -> Tensor:
        """The row of each entry of a `sparse_csc` tensor."""
    def rsqrt(self) -> Tensor:
        """One over the square root of each element."""
    def rsqrt_(self) -> Tensor:
        """One over the square root of each element."""
    def scatter(self, dim: _b.int, index: Tensor, src: Tensor | _Number | None = ..., *, value: _Number | None = ..., reduce: _b.str | None = ...) -> Tensor:
        """As `scatter_`, on a copy."""
    def scatter_(self, dim: _b.int, index: Tensor, src: Tensor | _Number | None = ..., *, value: _Number | None = ..., reduce: _b.str | None = ...) -> Tensor:
        """Write `src`, or a number, where `gather` would read. `reduce` is 'add' or 'multiply'."""
    def scatter_add(self, dim: _b.int, index: Tensor, src: Tensor) -> Tensor:
        """As `scatter_add_`, on a copy."""
    def scatter_add_(self, dim: _b.int, index: Tensor, src: Tensor) -> Tensor:
        """Add `src` where `gather` would read."""
    def scatter_reduce(self, dim: _b.int, index: Tensor, src: Tensor, reduce: _b.str, *, include_self: _b.bool = ...) -> Tensor:
        """As `scatter_reduce_`, on a copy."""
    def scatter_reduce_(self, dim: _b.int, index: Tensor, src: Tensor, reduce: _b.str, *, include_self: _b.bool = ...) -> Tensor:
        """Merge `src` where `gather` would read, by 'sum', 'prod', 'mean', 'amax' or 'amin'."""
    def select(self, dim: _b.int, index: _b.int) -> Tensor:
        """A view of one position along a dimension, without that dimension."""
    def select_scatter(self, src: Tensor, dim: _b.int, index: _b.int) -> Tensor:
        """A copy with `src` in place of `select(dim, index)`."""
    def set_(self, source: _Any = ..., storage_offset: _b.int = ..., size: _Any = ..., stride: _Any = ...) -> Tensor:
        """Point the tensor at the memory of a tensor or a storage, or else at none."""
    def sgn(self) -> Tensor:
        """Each element divided by its magnitude, or 0."""
    def sgn_(self) -> Tensor:
        """Each element divided by its magnitude, or 0."""
    def share_memory_(self) -> Tensor:
        """Move the storage to shared memory, so that other processes see writes to it."""
    def short(self, memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor as torch.int16."""
    def sigmoid(self) -> Tensor:
        """The logistic function of each element."""
    def sigmoid_(self) -> Tensor:
        """The logistic function of each element."""
    def sign(self) -> Tensor:
        """-1, 0 or 1 for each element; 0 for NaN."""
    def sign_(self) -> Tensor:
        """-1, 0 or 1 for each element; 0 for NaN."""
    def signbit(self) -> Tensor:
        """Whether each element's sign bit is set, as that of -0.0 is."""
    def sin(self) -> Tensor:
        """The sine of each element."""
    def sin_(self) -> Tensor:
        """The sine of each element."""
    def sinc(self) -> Tensor:
        """`sin(πx) / (πx)` of each element, and 1 at zero."""
    def sinc_(self) -> Tensor:
        """`sin(πx) / (πx)` of each element, and 1 at zero."""
    def sinh(self) -> Tensor:
        """The hyperbolic sine of each element."""
    def sinh_(self) -> Tensor:
        """The hyperbolic sine of each element."""
    def size(self, dim: _b.int | None = ...) -> _Any:
        """The shape, or the size of one dimension."""
    def slice_scatter(self, src: Tensor, dim: _b.int = ..., start: _b.int | None = ..., end: _b.int | None = ..., step: _b.int = ...) -> Tensor:
        """A copy with `src` in place of a slice along `dim`."""
    def slogdet(self) -> _Any:
        """The sign of each determinant, and the logarithm of its magnitude."""
    def softmax(self, dim: _b.int, dtype: _Any = ...) -> Tensor:
        """The exponentials of the elements, scaled to add up to 1 along `dim`."""
    def sort(self, dim: _b.int | None = ..., descending: _b.bool = ..., *, stable: _b.bool | None = ...) -> _Any:
        """The elements in order along `dim`, and where they came from. It is always stable."""
    def sparse_dim(self) -> _b.int:
        """The number of dimensions that are addressed by stored indices."""
    def sparse_mask(self, mask: Tensor) -> Tensor:
        """A sparse tensor of the elements at the indices that `mask` stores."""
    def split(self, split_size: _b.int | _abc.Sequence[_b.int], dim: _b.int = ...) -> _Any:
        """Views of one size, of which the last may be shorter, or of each of the given sizes."""
    def split_with_sizes(self, split_sizes: _abc.Sequence[_b.int], dim: _b.int = ...) -> _Any:
        """Views of the given sizes, which add up to that of the dimension."""
    def sqrt(self) -> Tensor:
        """The square root of each element."""
    def sqrt_(self) -> Tensor:
        """The square root of each element."""
    def square(self) -> Tensor:
        """The square of each element."""
    def square_(self) -> Tensor:
        """The square of each element."""
    def squeeze(self, dim: _shapes.Dims = ..., *more: _b.int, axis: _shapes.Dims = ...) -> Tensor:
        """A view without those of the given dimensions that have size 1; by default, without any."""
    def squeeze_(self, dim: _shapes.Dims = ..., *more: _b.int) -> Tensor:
        """Remove dimensions of size 1 in place."""
    def std(self, dim: _shapes.Dims = ..., unbiased: _b.bool | None = ..., keepdim: _b.bool = ..., *, correction: _b.float | None = ...) -> Tensor:
        """The square root of `var`."""
    def stft(self, n_fft: _b.int, hop_length: _b.int | None = ..., win_length: _b.int | None = ..., window: Tensor | None = ..., center: _b.bool = ..., pad_mode: _b.str = ..., normalized: _b.bool = ..., onesided: _b.bool | None = ..., return_complex: _b.bool | None = ...) -> Tensor:
        """The Fourier transforms of overlapping frames, as frequencies by frames."""
    def storage(self) -> _Any:
        """The elements that this tensor and its views share."""
    def storage_offset(self) -> _b.int:
        """How many elements of its storage precede the tensor's first."""
    def stride(self, dim: _b.int | None = ...) -> _Any:
        """How many elements apart neighbours lie in memory, in every dimension or in one."""
    def sub(self, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
        """`input - alpha * other`."""
    def sub_(self, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
        """`input - alpha * other`."""
    def subtract(self, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
        """`input - alpha * other`."""
    def subtract_(self, other: _Any, *older: Tensor, alpha: _Number = ...) -> Tensor:
        """`input - alpha * other`."""
    def sum(self, dim: _shapes.Dims = ..., keepdim: _b.bool = ..., *, dtype: _Any = ...) -> Tensor:
        """The sum over the given dimensions, or over all. Integers and bools add up as int64."""
    def sum_to_size(self, *size: _Any) -> Tensor:
        """Undo a broadcast from `size`, by summing."""
    def svd(self, some: _b.bool = ..., compute_uv: _b.bool = ...) -> _Any:
        """`linalg.svd` with `V` in place of `Vh`; without `compute_uv`, both factors are zeros."""
    def swapaxes(self, axis0: _b.int, axis1: _b.int) -> Tensor:
        """A view with two dimensions swapped."""
    def swapaxes_(self, dim0: _b.int, dim1: _b.int) -> Tensor:
        """Swap two dimensions in place."""
    def swapdims(self, dim0: _b.int, dim1: _b.int) -> Tensor:
        """A view with two dimensions swapped."""
    def swapdims_(self, dim0: _b.int, dim1: _b.int) -> Tensor:
        """Swap two dimensions in place."""
    def t(self) -> Tensor:
        """The transpose of a matrix, as a view. Vectors and scalars stay as they are."""
    def t_(self) -> Tensor:
        """Transpose a matrix in place, by changing its strides."""
    def take(self, index: Tensor, *, out: Tensor | None = ...) -> Tensor:
        """The elements at the given positions in the flattened input."""
    def take_along_dim(self, indices: Tensor, dim: _b.int | None = ...) -> Tensor:
        """`gather` with broadcasting; without `dim`, both tensors are flattened."""
    def tan(self) -> Tensor:
        """The tangent of each element."""
    def tan_(self) -> Tensor:
        """The tangent of each element."""
    def tanh(self) -> Tensor:
        """The hyperbolic tangent of each element."""
    def tanh_(self) -> Tensor:
        """The hyperbolic tangent of each element."""
    def tensor_split(self, indices_or_sections: _Any = ..., dim: _b.int = ..., *, sections: _b.int | None = ..., indices: _abc.Sequence[_b.int] | None = ..., tensor_indices_or_sections: Tensor | None = ...) -> _Any:
        """So many views of nearly equal size, or the views between the given indices."""
    def tile(self, *counts: _Any, dims: _Any = ...) -> Tensor:
        """As `repeat`, but leading dimensions may go without a count."""
    def to(self, *args: _Any, device: _Any = ..., dtype: _Any = ..., non_blocking: _b.bool = ..., copy: _b.bool = ..., memory_format: _devices.memory_format | None = ...) -> Tensor:
        """The tensor with another device, dtype or both, given in that order or by another tensor."""
    def to_dense(self, dtype: _Any = ..., *, masked_grad: _b.bool | None = ...) -> Tensor:
        """The tensor in the strided layout."""
    def to_sparse(self, sparse_dim: _b.int | None = ..., *, layout: _Any = ..., blocksize: _Any = ..., dense_dim: _b.int | None = ...) -> Tensor:
        """The non-zero elements, or slices over all but the first `sparse_dim` dimensions."""
    def to_sparse_bsc(*args: _Any, **kwargs: _Any) -> Tensor:
        """Raises, since there are no layouts of blocks."""
    def to_sparse_bsr(*args: _Any, **kwargs: _Any) -> Tensor:
        """Raises, since there are no layouts of blocks."""
    def to_sparse_coo(self) -> Tensor:
        """The tensor in the layout `sparse_coo`."""
    def to_sparse_csc(self, dense_dim: _b.int | None = ...) -> Tensor:
        """The tensor in the layout `sparse_csc`. Dimensions before its matrices' are a batch."""
    def to_sparse_csr(self, dense_dim: _b.int | None = ...) -> Tensor:
        """The tensor in the layout `sparse_csr`. Dimensions before its matrices' are a batch."""
    def tolist(self) -> _Any:
        """The elements as nested lists of Python numbers."""
    def topk(self, k: _b.int, dim: _b.int | None = ..., largest: _b.bool = ..., sorted: _b.bool = ...) -> _Any:
        """The `k` largest or smallest elements along `dim` and their indices, always in order."""
    def trace(self) -> Tensor:
        """The sum of a matrix's diagonal."""
    def transpose(self, dim0: _b.int, dim1: _b.int) -> Tensor:
        """A view with two dimensions swapped."""
    def transpose_(self, dim0: _b.int, dim1: _b.int) -> Tensor:
        """Swap two dimensions in place."""
    def triangular_solve(self, A: Tensor, upper: _b.bool = ..., transpose: _b.bool = ..., unitriangular: _b.bool = ...) -> _Any:
        """The `X` for which `A @ X = input`, and a copy of `A`. See `linalg.solve_triangular`."""
    def tril(self, diagonal: _b.int = ...) -> Tensor:
        """A copy of each matrix with zeros above a diagonal."""
    def tril_(self, diagonal: _b.int = ...) -> Tensor:
        """Write zeros above a diagonal of each matrix."""
    def triu(self, diagonal: _b.int = ...) -> Tensor:
        """A copy of each matrix with zeros below a diagonal."""
    def triu_(self, diagonal: _b.int = ...) -> Tensor:
        """Write zeros below a diagonal of each matrix."""
    def true_divide(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def true_divide_(self, other: Tensor | _Number) -> Tensor:
        """The quotient of each pair of elements."""
    def trunc(self) -> Tensor:
        """Each element rounded towards zero."""
    def trunc_(self) -> Tensor:
        """Each element rounded towards zero."""
    def type(self, dtype: _Any = ..., non_blocking: _b.bool = ..., *, memory_format: _Any = ...) -> _Any:
        """The name of the tensor's type; or the tensor converted to a dtype, a type or its name."""
    def type_as(self, other: Tensor) -> Tensor:
        """The tensor with the dtype and device of `other`."""
    def unbind(self, dim: _b.int = ...) -> _Any:
        """A view for each position along a dimension, without that dimension."""
    def unflatten(self, dim: _b.int, sizes: _abc.Sequence[_b.int]) -> Tensor:
        """A view with one dimension divided into several, where one size may be -1."""
    def unfold(self, dimension: _b.int, size: _b.int, step: _b.int) -> Tensor:
        """A view of the windows that slide along a dimension; their elements form a new last one."""
    def uniform_(self, from_: _b.float = ..., to: _b.float = ..., *, generator: _Any = ..., **keywords: _b.float) -> Tensor:
        """Fill with numbers drawn evenly from [from, to)."""
    def unique(self, sorted: _b.bool = ..., return_inverse: _b.bool = ..., return_counts: _b.bool = ..., dim: _b.int | None = ...) -> _Any:
        """The distinct elements, or slices along `dim`, always in order."""
    def unique_consecutive(self, return_inverse: _b.bool = ..., return_counts: _b.bool = ..., dim: _b.int | None = ...) -> _Any:
        """As `unique`, but merging only neighbours."""
    def unsafe_chunk(self, chunks: _b.int, dim: _b.int = ...) -> _Any:
        """`chunk`, with pieces that may be written in place though they require gradients."""
    def unsafe_split(self, split_size: _b.int, dim: _b.int = ...) -> _Any:
        """`split`, with pieces that may be written in place though they require gradients."""
    def unsafe_split_with_sizes(self, split_sizes: _abc.Sequence[_b.int], dim: _b.int = ...) -> _Any:
        """`split_with_sizes`, with pieces that may be written in place though they require gradients."""
    def unsqueeze(self, dim: _Any = ..., *, axis: _Any = ...) -> Tensor:
        """A view with a new dimension of size 1."""
    def unsqueeze_(self, dim: _b.int) -> Tensor:
        """Insert a dimension of size 1 in place."""
    def untyped_storage(self) -> _Any:
        """The bytes that this tensor and its views share."""
    def values(self) -> Tensor:
        """A coalesced sparse tensor's values, with their history."""
    def var(self, dim: _shapes.Dims = ..., unbiased: _b.bool | None = ..., keepdim: _b.bool = ..., *, correction: _b.float | None = ...) -> Tensor:
        """The variance over the given dimensions, dividing by their size less `correction` (1)."""
    def vdot(self, other: Tensor) -> Tensor:
        """The inner product of two vectors, the first conjugated."""
    def view(self, *sizes: _Any, size: _Any = ..., dtype: _Any = ...) -> Tensor:
        """The same memory in another shape, where one size may be -1, or as another dtype."""
    def view_as(self, other: Tensor) -> Tensor:
        """A view in the shape of `other`."""
    volatile: _b.bool
    def vsplit(self, indices_or_sections: _b.int | _abc.Sequence[_b.int]) -> _Any:
        """Views of some rows each: equal sections, or those between the given indices."""
    def where(self, condition: Tensor, other: Tensor | _Number) -> Tensor:
        """The tensor's elements where the condition holds, else `other`'s."""
    def xlogy(self, other: Tensor | _Number) -> Tensor:
        """`input * log(other)`, or 0 where `input` is 0."""
    def xlogy_(self, other: Tensor | _Number) -> Tensor:
        """`input * log(other)`, or 0 where `input` is 0."""
    def zero_(self) -> Tensor:
        """Set every element to zero."""
