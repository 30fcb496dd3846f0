"""The real cuDNN, where it is installed, plans for an H100 that is only described to it.

Each call goes to it and to the stand-in. So NVIDIA's code checks each graph and says whether it has
an engine, and the stand-in then does the work. Its attention engines need a `libcuda.so.1` to be
there, for which the CUDA toolkit's stub is enough.
"""

import ctypes
import json
import sys
from contextlib import contextmanager
from enum import Enum
from functools import cache
from importlib.machinery import PathFinder
from unittest import mock

from rushlight.engine.cuda.cudnn import library
from simulator import cudnn as stand_in

H100 = {
    "deviceName": "NVIDIA H100 80GB HBM3",
    "deviceVer": 900,
    "driverVer": 13000,
    "cudaDeviceId": 0,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "supportCoopLaunch": 1,
    "multiProcessorCount": 132,
    "warpSize": 32,
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "maxBlockSize": [1024, 1024, 64],
    "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048,
    "regsPerBlock": 65536,
    "maxRegistersPerSM": 65536,
    "maxSharedMemoryPerBlock": 48 << 10,
    "maxSharedMemoryPerBlockOptin": 227 << 10,
    "reservedSharedMemoryPerBlock": 1024,
    "oversizedSharedMemoryPerBlock": 0,
    "memoryBusWidth": 5120,
    "l2CacheSize": 50 << 20,
    "totalGlobalMem": 79 << 30,
    "smClockRateKHz": 1_980_000,
    "memClockRateKHz": 2_619_000,
}


def is_installed():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return PathFinder.find_spec("cudnn") is not None


@cache
def real():
    """To be called first while no stand-in has the name."""
    module = library.frontend.__wrapped__()
    library.load_dependencies()
    return module


def one_side(value, side):
    """An argument as the real library (0) or the stand-in (1) takes it."""
    if isinstance(value, Both):
        return value.pair[side]
    if type(value) in (list, tuple):
        return type(value)(one_side(each, side) for each in value)
    if isinstance(value, Enum) and not side:
        return getattr(getattr(real(), type(value).__name__), value.name)
    return value


class Both:
    """A graph or a tensor."""

    def __init__(self, *pair):
        self.pair = pair

    def __getattr__(self, name):
        def call(*args, **kwargs):
            found = []
            for side, owner in enumerate(self.pair):
                named = {key: one_side(each, side) for key, each in kwargs.items()}
                sys.modules["cudnn"] = stand_in if side else real()  # it imports itself
                try:
                    found.append(getattr(owner, name)(*one_side(args, side), **named))
                except real().cudnnGraphNotSupportedError as error:
                    raise stand_in.cudnnGraphNotSupportedError(*error.args) from None
                finally:
                    sys.modules["cudnn"] = stand_in
            if type(found[1]) is list:
                return [*map(Both, *found)]
            return Both(*found) if type(found[1]) is stand_in.tensor else found[1]

        needs_a_gpu = name in ("build_plans", "get_workspace_size", "execute")
        return getattr(self.pair[1], name) if needs_a_gpu else call


@contextmanager
def planned_by_cudnn():
    described, simulated = real().create_device_properties(json.dumps(H100)), stand_in.pygraph

    def pygraph(*, handle, **types):
        named = {key: one_side(each, 0) for key, each in types.items()}
        graph = real().pygraph(
            device_property=described, sm_version=H100["deviceVer"] // 10, **named
        )
        return Both(graph, simulated(handle=handle, **types))

    with mock.patch.object(stand_in, "pygraph", pygraph):
        yield
