"""Stands in for `cudnn`, the module of `nvidia-cudnn-frontend`, on an H100.

It computes from the dims, strides and data types that it is told. What cuDNN has no engine for is
refused in cuDNN's way, and what would be undefined there fails an assertion or gives NaN.
"""

from enum import Enum
from types import SimpleNamespace

import numpy as np

from simulator import cublas, cudnn_maths, driver, nvidia

__version__ = "1.26.0"
data_type = Enum("data_type", "NOT_SET HALF BFLOAT16 FLOAT INT64")
heur_mode = Enum("heur_mode", "A B FALLBACK")
diagonal_alignment = Enum("diagonal_alignment", "TOP_LEFT BOTTOM_RIGHT")
numerical_note = Enum(
    "numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS FFT NONDETERMINISTIC WINOGRAD"
)
STORED = {"HALF": np.float16, "BFLOAT16": np.uint16, "FLOAT": np.float32, "INT64": np.int64}
# Each engine's numerical notes, in the order in which the heuristics offer them.
CONVOLUTION_ENGINES = "WINOGRAD", "FFT", "TENSOR_CORE NONDETERMINISTIC", "TENSOR_CORE", ""
STAGES = "validate build_operation_graph create_execution_plans check_support build_plans".split()

# `runs` gains each graph that is executed. There is no engine for the operations in `lacking`.
state = SimpleNamespace(runs=[], lacking=set(), handles={}, loaded=set())
pathfinder = SimpleNamespace(load_nvidia_dynamic_lib=state.loaded.add)


class cudnnGraphNotSupportedError(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise cudnnGraphNotSupportedError(reason)


def backend_version():
    return 92401


def create_handle():
    if "cudart" not in state.loaded:
        raise RuntimeError("Unable to load any libcudart.so.* library.")
    address = 2000 + len(state.handles)
    state.handles[address] = SimpleNamespace(device=driver.runtime.getDevice(), stream=0)
    return address


def set_stream(handle, stream):
    assert type(stream) is int
    state.handles[handle].stream = stream


def setter(field):
    def set(self, value):
        setattr(self, field, value)
        return self

    return set


class tensor:
    def __init__(self, dim=(), stride=(), data_type=data_type.NOT_SET, is_real=False):
        self.dim, self.stride, self.data_type, self.is_real = dim, stride, data_type, is_real
        self.uid = None

    set_dim, set_stride, set_data_type, set_output, set_uid = map(
        setter, ("dim", "stride", "data_type", "is_real", "uid")
    )

    @property
    def itemsize(self):
        return np.dtype(STORED[self.data_type.name]).itemsize

    @property
    def nbytes(self):
        return int(np.dot(np.subtract(self.dim, 1), self.stride) + 1) * self.itemsize

    def follows(self, order):
        steps = np.cumprod([1, *[self.dim[dim] for dim in order[:0:-1]]])[::-1]
        return [self.stride[dim] for dim in order] == steps.tolist()

    def at(self, address):
        assert address % 16 == 0, "a tensor must be aligned to 16 bytes"
        steps = [each * self.itemsize for each in self.stride]
        span = driver.device_bytes(address, self.nbytes)
        return np.ndarray(self.dim, STORED[self.data_type.name], span, 0, steps)


def store(array, values):
    assert array.shape == values.shape
    if array.dtype == np.uint16:
        bits = np.where(np.isnan(values), np.nan, values).astype(np.float32).view(np.uint32)
        values = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    array[...] = values


def as_tf32(values):
    return (values.astype(np.float32).view(np.uint32) + 0x1000 >> 13 << 13).view(np.float32)


def check_convolution(image, weight, output, padding, stride, dilation):
    rank, three = len(image.dim), (image, weight, output)
    require(rank in (4, 5), "only 2-D and 3-D convolutions are supported")
    assert len(padding) == len(stride) == len(dilation) == rank - 2
    groups, rest = divmod(image.dim[1], weight.dim[1])
    assert not rest and not weight.dim[0] % groups
    spans = np.multiply(np.subtract(weight.dim[2:], 1), dilation) + 1
    sizes = (np.add(image.dim[2:], np.multiply(padding, 2)) - spans) // stride + 1
    assert output.dim == [image.dim[0], weight.dim[0], *sizes], "CUDNN_STATUS_BAD_PARAM"
    require(len({each.data_type for each in three}) == 1, "mixed data types")
    orders = [*range(rank)], [0, *range(2, rank), 1]
    is_alike = any(all(each.follows(order) for each in three) for order in orders)
    require(is_alike, "the tensors must be packed, and all in one layout")


def check_attention(wide, stats, bias, dropout):
    """`wide`: the query, key, value and result, and in the backward pass their gradients."""
    q, k, v = wide[:3]
    assert all(len(each.dim) == 4 and each.data_type is q.data_type for each in wide)
    assert (stats.dim, stats.data_type) == ([*q.dim[:3], 1], data_type.FLOAT)
    assert stats.follows([0, 1, 2, 3]) and k.dim[::2] == v.dim[::2] and k.dim[0] == q.dim[0]
    require(q.data_type.name in ("HALF", "BFLOAT16"), "attention takes 16-bit types")
    require(all(each.stride[3] == 1 for each in wide), "the last stride must be 1")
    # cuDNN doesn't check this, and then gives wrong results.
    assert all(step > 0 and step % 8 == 0 for each in wide for step in each.stride[:3])
    assert max(q.dim[:2]) <= 65535, "the launch fails, as the grid is too large"
    require(q.dim[1] % k.dim[1] == q.dim[1] % v.dim[1] == 0, "the heads must divide the query's")
    require(q.dim[3] == v.dim[3] <= 256 and q.dim[3] % 8 == 0, "unsupported head size")
    if bias:
        assert bias.data_type is q.data_type and bias.follows([0, 1, 2, 3])
        assert bias.dim[3] == k.dim[2] and all(n in (1, m) for n, m in zip(bias.dim, q.dim[:3]))  # noqa: B905
    if dropout:
        assert type(dropout) is tuple and type(dropout[0]) is float and 0 < dropout[0] < 1
        assert [(x.dim, x.data_type) for x in dropout[1:]] == [([1] * 4, data_type.INT64)] * 2


class pygraph:
    """Holds one operation: `compute` takes the values of `inputs`, and gives those of `outputs`."""

    def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        assert intermediate_data_type is compute_data_type is data_type.FLOAT
        assert io_data_type in data_type
        self.device, self.stage, self.name = state.handles[handle].device, 0, None
        assert self.device == driver.runtime.getDevice()

    def tensor(self, *, dim, stride, data_type):
        return tensor(dim, stride, data_type, True)

    def _convolution(self, name, a, b, roles, sliding):
        assert self.name is None and sliding.keys() == {"padding", "stride", "dilation"}
        result = tensor()
        three = [(a, b, result)[at] for at in roles]
        self.name, self.inputs, self.outputs = name, [a, b], [result]
        self.engines = [{numerical_note[x] for x in each.split()} for each in CONVOLUTION_ENGINES]
        self.check = lambda: check_convolution(*three, **sliding)

        def compute(*values):
            assert not self.notes & {"WINOGRAD", "FFT"}, "its errors are not a window's own"
            if a.data_type is data_type.FLOAT and "TENSOR_CORE" in self.notes:
                values = [as_tf32(each).astype(float) for each in values]
            shapes = [each.dim for each in three]
            return [getattr(cudnn_maths.Convolution(*shapes, **sliding), name)(*values)]

        self.compute = compute
        return result

    def conv_fprop(self, *, image, weight, **sliding):
        return self._convolution("conv_fprop", image, weight, (0, 1, 2), sliding)

    def conv_dgrad(self, *, loss, filter, **sliding):
        return self._convolution("conv_dgrad", loss, filter, (2, 1, 0), sliding)

    def conv_wgrad(self, *, image, loss, **sliding):
        return self._convolution("conv_wgrad", image, loss, (0, 2, 1), sliding)

    def _attention(
        self,
        name,
        inputs,
        outputs,
        *,
        attn_scale=1.0,
        bias=None,
        diagonal_alignment=diagonal_alignment.TOP_LEFT,
        diagonal_band_right_bound=None,
        dropout=None,
    ):
        assert self.name is None and type(attn_scale) is float
        assert diagonal_alignment.name == "TOP_LEFT"
        self.name, self.outputs, self.engines = name, outputs, [{numerical_note.TENSOR_CORE}]
        self.inputs = [*inputs, *[bias] * bool(bias), *(dropout or ())[1:]]
        both = inputs + outputs
        stats = both.pop(4 if name == "sdpa" else 5)
        self.check = lambda: check_attention(
            both[: 4 if name == "sdpa" else 8], stats, bias, dropout
        )

        def compute(q, k, v, *values):
            drops = dropout and (dropout[0], *[int(each.item()) for each in values[-2:]])
            added = values[len(inputs) - 3] if bias else 0
            options = attn_scale, added, diagonal_band_right_bound, drops
            found = getattr(cudnn_maths.Attention(q, k, v, *options), name)(
                *values[: len(inputs) - 3]
            )
            return found[: len(outputs)]

        self.compute = compute

    def sdpa(self, *, q, k, v, generate_stats, rng_dump=None, **options):
        assert generate_stats is True
        outputs = [tensor(), tensor()]
        self._attention("sdpa", [q, k, v], outputs + [rng_dump] * bool(rng_dump), **options)
        return outputs

    def sdpa_backward(self, *, q, k, v, o, dO, stats, use_deterministic_algorithm=False, **options):
        outputs = [tensor(), tensor(), tensor()]
        self._attention("sdpa_backward", [q, k, v, o, dO, stats], outputs, **options)
        if not use_deterministic_algorithm:
            self.engines[0].add(numerical_note.NONDETERMINISTIC)
        return outputs

    def _enter(self, stage):
        assert STAGES[self.stage] == stage, f"{STAGES[self.stage]} comes before {stage}"
        self.stage += 1

    def validate(self):
        self._enter("validate")
        tensors = self.inputs + self.outputs
        assert len({each.uid for each in tensors} - {None}) == len(tensors)
        for each in tensors:
            assert each.is_real and len(each.dim) == len(each.stride) > 0
            assert all(type(n) is int and n > 0 for n in each.dim + each.stride)
        self.check()

    def build_operation_graph(self):
        self._enter("build_operation_graph")

    def create_execution_plans(self, modes):
        self._enter("create_execution_plans")
        assert modes and all(each in heur_mode for each in modes)
        require(self.name not in state.lacking, "no valid engine configs")

    def deselect_numeric_notes(self, notes):
        assert STAGES[self.stage] == "check_support", "before there are plans it does nothing"
        self.engines = [each for each in self.engines if each.isdisjoint(notes)]

    def deselect_engines(self, names):
        assert STAGES[self.stage] == "check_support" and type(names) is list
        self.deselected = names

    def check_support(self):
        self._enter("check_support")
        require(self.engines, "no execution plans support the graph")

    def build_plans(self):
        self._enter("build_plans")
        self.notes = {each.name for each in self.engines[0]}

    def get_workspace_size(self):
        assert self.stage == len(STAGES)
        return self.inputs[0].nbytes if self.name != "sdpa" else 0

    def execute(self, addresses, workspace, *, handle):
        """Given anything but ints, the real one imports PyTorch to see whether it is a tensor."""
        assert all(type(each) is int for each in (*addresses, *addresses.values(), workspace))
        assert addresses.keys() == {each.uid for each in self.inputs + self.outputs}
        assert self.stage == len(STAGES) and workspace % 128 == 0
        own = state.handles[handle]
        assert own.device == self.device == driver.runtime.getDevice()
        assert own.stream == driver.get_current_stream().ptr
        driver.counts["cudnnBackendExecute"] += 1
        nvidia.submit(own.stream, lambda stream: self.run(addresses, workspace))

    def run(self, addresses, workspace):
        state.runs.append(self)
        inputs = [each.at(addresses[each.uid]) for each in self.inputs]
        outputs = [each.at(addresses[each.uid]) for each in self.outputs]
        scratch = driver.device_bytes(workspace, self.get_workspace_size())
        written = [*outputs, scratch]
        for at, array in enumerate(written):
            assert not any(np.may_share_memory(array, each) for each in inputs + written[:at])
        scratch.fill(255)
        with np.errstate(all="ignore"):
            values = [x if x.dtype == np.int64 else cublas.numbers(x) for x in inputs]
            for array, found in zip(outputs, self.compute(*values), strict=True):
                store(array, found)
