"""Two simulated GPUs behind a stand-in for CuPy, so that the CUDA backend runs without hardware.

They show that the kernels and the planning are right. They can't show that LLVM's GPU code, the
driver and CuPy behave as they are documented to, nor how fast any of it is.
"""

import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from rushlight.core.devices import defaults
from rushlight.core.plans import forget_plans
from rushlight.engine.capture.observing import trust
from rushlight.engine.cuda import graphs as cuda_graphs
from rushlight.engine.cuda import heap, launch, libraries, runtime
from rushlight.engine.cuda.cudnn import graphs, library
from rushlight.engine.language import jit, ptx
from simulator import arrays, cublas, cudnn, driver, nvidia, stream_capture

_made = {}  # in place of `runtime.made`


def _forget():
    for remembering in (runtime._survey, launch._function, launch._module):
        remembering.cache_clear()
    library.frontend.cache_clear()
    graphs._build.cache_clear()
    runtime.used.clear()
    forget_plans()


def _is_unseen(filename, is_trusted=trust.is_trusted_file):
    """CuPy is compiled, so `compile` can't notice its calls by watching Python."""
    return filename == driver.__file__ or is_trusted(filename)


@contextmanager
def simulated_gpus(each_kernel=None):
    """`each_kernel` is given the LLVM IR of every kernel that is loaded."""

    def code_of(builder):
        ptx.check_calls(builder)
        if each_kernel:
            each_kernel(builder.text())
        return builder.text().encode()

    modules = {"cupy": arrays, "cupyx": SimpleNamespace(errstate=arrays.errstate)}
    modules |= {"cudnn": cudnn, "cuda.pathfinder": cudnn.pathfinder}
    before, current = {name: sys.modules.get(name) for name in modules}, defaults.gpu
    sys.modules.update(modules)
    _forget()
    try:
        with (
            mock.patch.object(ptx, "code_of", code_of),
            mock.patch.object(libraries, "_open", nvidia.LIBRARIES.get),
            mock.patch.object(runtime, "made", _made),
            mock.patch.object(trust, "is_trusted_file", _is_unseen),
            mock.patch.object(heap, "checker", (jit.address_of(driver.mark), heap.GRAIN)),
            mock.patch.object(cuda_graphs, "HOPPERS_WORKSPACE", 1 << 16),
        ):
            yield
    finally:
        for name, module in before.items():
            del sys.modules[name]
            sys.modules.update({name: module} if module else {})
        defaults.gpu = current
        _forget()
