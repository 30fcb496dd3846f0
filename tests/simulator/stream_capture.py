"""Stands in for the driver's stream capture and graphs."""

import ctypes
from ctypes import c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from itertools import count

from simulator.driver import current
from simulator.nvidia import KernelRun, exported, give, require, stream_of, submit

ILLEGAL_STATE, UNSUPPORTED, INVALIDATED = 401, 900, 901
graphs, executables, _handles = {}, {}, count(1 << 20)


class Graph:
    """A chain of nodes."""

    def __init__(self):
        self.device, self.nodes, self.is_spoilt = current.device, {}, False
        self.newest = c_void_p()

    def add(self, work):
        self.newest.value = next(_handles)
        self.nodes[self.newest.value] = work


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        ("func", c_void_p),
        ("shape", c_uint * 7),
        *((name, c_void_p) for name in ("kernelParams", "extra", "kern", "ctx")),
    )


@exported(c_void_p, c_int)
def cuStreamBeginCapture_v2(handle, mode):
    stream = stream_of(handle)
    require(handle > 1, UNSUPPORTED)
    require(stream.capture is None, ILLEGAL_STATE)
    assert mode == 2 and not stream.is_blocking, "other threads' calls would fail meanwhile"
    stream.capture = Graph()


@exported(*[c_void_p] * 6)
def cuStreamGetCaptureInfo_v2(handle, status, number, graph, nodes, size):
    capture = stream_of(handle).capture
    c_int.from_address(status).value = 0 if capture is None else 1 + capture.is_spoilt
    if capture is not None and not capture.is_spoilt:
        give(nodes, ctypes.addressof(capture.newest))
        c_size_t.from_address(size).value = bool(capture.nodes)


@exported(c_void_p, c_void_p)
def cuStreamEndCapture(handle, result):
    stream = stream_of(handle)
    graph, stream.capture = stream.capture, None
    give(result, 0)
    require(graph is not None, ILLEGAL_STATE)
    require(not graph.is_spoilt, INVALIDATED)
    give(result, number := next(_handles))
    graphs[number] = graph


@exported(c_void_p, c_void_p, c_ulonglong)
def cuGraphInstantiateWithFlags(result, graph, flags):
    require(graph in graphs and not flags)
    give(result, number := next(_handles))
    executables[number] = graph, graphs[graph].device, dict(graphs[graph].nodes)


@exported(c_void_p, c_void_p, c_void_p)
def cuGraphExecKernelNodeSetParams_v2(executable, node, address):
    require(executable in executables)
    (graph, device, nodes), given = executables[executable], KernelNode.from_address(address)
    require(graph in graphs and type(nodes.get(node)) is KernelRun and not given.kern)
    run = KernelRun(given.func, given.shape[:], given.kernelParams, given.extra)
    require(run.device == device)
    nodes[node] = run


@exported(c_void_p, c_void_p)
def cuGraphLaunch(executable, handle):
    require(executable in executables)
    _, device, nodes = executables[executable]
    assert device == current.device, "the wrong context"
    for work in [*nodes.values()]:
        submit(handle, work)


@exported(c_void_p)
def cuGraphDestroy(graph):
    require(graphs.pop(graph, None))


@exported(c_void_p)
def cuGraphExecDestroy(executable):
    require(executables.pop(executable, None))
