"""Stands in for `cupy`'s arrays and functions. It has only what CuPy has, and refuses what CuPy does."""

import ctypes
import operator
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from simulator import driver, processor
from simulator.processor import ORIGIN

settings = SimpleNamespace(linalg="ignore")
# The NumPy functions that may be given a device array. CuPy has one of each name.
FUNCTIONS = """
angle around clip cumprod cumsum diag empty_like imag ones_like real round where zeros_like
fft.fft fft.fftn fft.ifft fft.ifftn fft.irfft fft.irfftn fft.rfft fft.rfftn
linalg.cholesky linalg.det linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.inv
linalg.matrix_rank linalg.qr linalg.slogdet linalg.solve linalg.svd
""".split()
METHODS = {  # and their keywords
    "swapaxes": "",
    "any": "axis",
    "argmax": "axis",
    "argmin": "axis",
    "astype": "dtype copy",
    "compress": "axis",
    "conj": "",
    "copy": "order",
    "min": "axis",
    "nonzero": "",
    "prod": "axis",
    "reshape": "",
    "sort": "axis",
    "sum": "axis dtype",
}


@contextmanager
def errstate(*, linalg):
    before, settings.linalg = settings.linalg, linalg
    try:
        yield
    finally:
        settings.linalg = before


def unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (tuple, list):
        return type(value)(map(unwrapped, value))
    if not isinstance(value, ndarray):
        return value
    if value.device.id != driver.current.device:
        raise ValueError("The device where the array resides is different from the current device")
    return value._host


def wrapped(value, *sources):
    """NumPy's scalars are 0-dim arrays in CuPy."""
    if isinstance(value, tuple):
        return tuple(wrapped(each, *sources) for each in value)
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    at = np.asarray(value).ctypes.data - processor.memory.ctypes.data
    for source in sources if value.size else ():
        if (
            isinstance(source, ndarray)
            and 0 <= ORIGIN + at - source.data.mem.ptr < source.data.mem.size
        ):
            start = driver.MemoryPointer(source.data.mem, ORIGIN + at - source.data.mem.ptr)
            return ndarray(value.shape, value.dtype, start, value.strides)
    array = ndarray(value.shape, value.dtype)
    array._host[...] = value
    return array


def on_device(function):
    def call(*args, **kwargs):
        named = {key: unwrapped(value) for key, value in kwargs.items()}
        with np.errstate(all="ignore"):
            return wrapped(function(*unwrapped(args), **named), *args, *kwargs.get("out", ()))

    return call


def solver(function):
    def call(a, *args, **kwargs):
        if function is np.linalg.solve and a.shape[:-1] != args[0].shape[:-1]:
            raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
        try:
            return on_device(function)(a, *args, **kwargs)
        except np.linalg.LinAlgError:
            if settings.linalg == "raise":
                raise
            return on_device(np.zeros_like)(args[0] if args else a)

    return call


class ndarray:
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.shape, self.dtype, self.ndim = tuple(shape), np.dtype(dtype), len(shape)
        self.size = int(np.prod(shape))
        self.data = memptr or driver.alloc(self.size * self.dtype.itemsize)
        self.device, block = driver.Device(self.data.mem.device_id), self.data.mem
        span = driver.device_bytes(block.ptr, block.size, self.device.id)
        self._host = np.ndarray(shape, dtype, span, self.data.ptr - block.ptr, strides)
        self.strides = self._host.strides

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return on_device(ufunc)(*inputs, **kwargs) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, args, kwargs):
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        if name not in FUNCTIONS:
            return NotImplemented
        return (solver if "linalg" in name else on_device)(function)(*args, **kwargs)

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(name)

        def method(*args, **kwargs):
            assert kwargs.keys() <= {*METHODS[name].split()}, f"CuPy's {name} may lack {kwargs}"
            return on_device(getattr(np.ndarray, name))(self, *args, **kwargs)

        return method

    def item(self):
        return self._host.item()

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self._host)

    def __int__(self):
        return int(self._host)

    def __float__(self):
        return float(self._host)

    def __str__(self):
        return str(self._host)

    @property
    def __cuda_array_interface__(self):
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": self.strides}
        return {"version": 3, "data": (self.data.ptr, False), "stream": 1, **layout}

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert stream != 0 and (max_version is None or type(max_version) is tuple)
        capsule = self._host.view(Kept).keeping(self).__dlpack__(max_version=max_version)
        data, device = fields_of(capsule)
        data.value, device[:] = self.data.ptr, self.__dlpack_device__()
        return capsule


class Kept(np.ndarray):
    def keeping(self, owner):
        self.owner = owner
        return self


for name in "add sub mul truediv pow and or xor matmul".split():
    for side in ("", "r"):
        setattr(ndarray, f"__{side}{name}__", on_device(getattr(np.ndarray, f"__{side}{name}__")))
for name in "neg abs invert eq ne lt le gt ge getitem setitem".split():
    setattr(ndarray, f"__{name}__", on_device(getattr(operator, name)))
for name in ("real", "imag"):
    part = getattr(np.ndarray, name)
    setattr(ndarray, name, property(on_device(part.__get__), on_device(part.__set__)))


def fields_of(capsule):
    """A DLPack capsule's address and device."""
    name = b"dltensor_versioned" if "versioned" in repr(capsule) else b"dltensor"
    read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    at = read(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name) + 32 * (len(name) > 8)
    return ctypes.c_uint64.from_address(at), (ctypes.c_int32 * 2).from_address(at + 8)


def over(host, owner):
    """The array over part of the device's memory."""
    low, high = np.lib.array_utils.byte_bounds(host)
    at = low - processor.memory.ctypes.data
    block = driver.UnownedMemory(ORIGIN + at, high - low, owner, at // processor.CAPACITY)
    start = driver.MemoryPointer(block, host.ctypes.data - low)
    return ndarray(host.shape, host.dtype, start, host.strides)


def from_dlpack(array):
    capsule = array.__dlpack__() if hasattr(array, "__dlpack__") else array
    data, device = fields_of(capsule)
    assert device[0] == 2
    data.value, device[:] = data.value - ORIGIN + processor.memory.ctypes.data, (1, 0)
    host = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    return over(host, host)


def asarray(a):
    """An array on another device is copied to the current one."""
    if isinstance(a, ndarray):
        return a if a.device.id == driver.current.device else wrapped(a._host)
    if not hasattr(a, "__cuda_array_interface__"):
        return wrapped(np.asarray(a))
    said = a.__cuda_array_interface__
    assert said.get("stream") != 0
    at = said["data"][0] - ORIGIN
    host = np.ndarray(said["shape"], said["typestr"], processor.memory, at, said["strides"])
    return asarray(over(host, a))


def asnumpy(a):
    return a._host.copy()


def get_default_memory_pool():
    return driver.pools[driver.current.device]


argsort = on_device(lambda a, axis=-1: np.argsort(a, axis, "stable"))
arange, broadcast_to, cumsum, exp, searchsorted = map(
    on_device, (np.arange, np.broadcast_to, np.cumsum, np.exp, np.searchsorted)
)
linalg = SimpleNamespace(solve=solver(np.linalg.solve), slogdet=solver(np.linalg.slogdet))
cuda = driver
