"""Kernels whose items belong to whole blocks of threads."""

import pytest
from simulator.fixtures import gpu  # noqa: F401

import rushlight as rl
from rushlight.core.element_types import I64, U32
from rushlight.engine.cuda import launch
from rushlight.engine.language.control import call
from rushlight.engine.runtime.program import Call

pytestmark = pytest.mark.usefixtures("gpu")


def spec(*shape):
    return rl.empty(shape, dtype=rl.int64, device="cuda")._spec


@pytest.mark.parametrize("team", [64, 96, 512, 1024])
def test_a_team_of_several_warps_is_a_block(team):
    def kernel(thread):
        out = thread.pointer(I64)
        for item in thread.items():
            width = call("llvm.nvvm.read.ptx.sreg.ntid.x", U32).to(I64)
            out[item * team + thread.lane] = width + thread.lane

    found = launch.bind(Call("test", [spec(3, team)]), (kernel,), items=3, team=team)()
    assert found.tolist() == [[*range(team, 2 * team)]] * 3


def test_a_kernel_takes_hundreds_of_tensors():
    """As an optimizer's does."""

    def kernel(thread):
        targets, sources = ([thread.pointer(I64) for _ in range(count)] for count in (360, 120))
        for item in thread.items():
            for at, target in enumerate(targets):
                target[item] = sources[at // 3][item]

    tensors = rl.arange(480, device="cuda").view(480, 1)
    call = Call("test", [spec(1)] * 360, [spec(1)] * 120, in_place=True)
    launch.bind(call, (kernel,), items=1)(*tensors)
    assert tensors[:360, 0].tolist() == [360 + at // 3 for at in range(360)]
