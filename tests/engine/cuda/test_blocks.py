"""Kernels whose items belong to whole blocks of threads."""

import shutil
import subprocess
from operator import add

import numpy as np
import pytest
from simulator.fixtures import gpu, simulated  # noqa: F401
from simulator.processor import traffic

import rushlight as rl
from rushlight.core.element_types import ADDRESS, BOOL, F64, I64, U32
from rushlight.engine.cuda import launch
from rushlight.engine.cuda.thread import SHARED_BYTES, entry
from rushlight.engine.language import ptx
from rushlight.engine.language.builder import trace
from rushlight.engine.language.control import call, cases, when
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


def by_blocks(body, team=64, items=3):
    """What `body(thread, item)` gives in each thread."""

    def kernel(thread):
        out = thread.pointer(I64)
        for item in thread.items():
            out[item * team + thread.lane] = body(thread, item)

    return launch.bind(Call("test", [spec(items, team)]), (kernel,), items=items, team=team)()


def reverser(written=True, first_barrier=True, second_barrier=True, shift=0):
    def body(thread, item):
        slots, _neighbour = thread.shared(I64, thread.team), thread.shared(I64, thread.team)
        with when((thread.lane > 0) | written):
            slots[thread.lane] = item + thread.lane
        if first_barrier:
            thread.barrier()
        found = slots[thread.team - 1 - thread.lane + shift]
        if second_barrier:
            thread.barrier()
        return found

    return body


@pytest.fixture
def few_blocks(monkeypatch):
    monkeypatch.setattr(launch, "MOST_BLOCKS", 2)  # so that a block takes several items


@pytest.mark.parametrize("team", [64, 160, 1024])
def test_threads_share_memory(team, few_blocks):
    found = by_blocks(reverser(), team, 5)
    assert found.tolist() == [[*range(item, item + team)][::-1] for item in range(5)]


@pytest.mark.parametrize(
    ("team", "width", "apart"),
    [
        (32, 32, 1),
        (32, 4, 1),
        (32, 32, 8),
        (64, 64, 1),
        (256, 256, 2),
        (256, 256, 32),
        (1024, 1024, 1),
    ],
)
def test_a_team_combines_its_states(team, width, apart, few_blocks):
    def body(thread, item):
        number = item * team + thread.lane
        state = number * number, number.to(F64), number % 67 == 0
        found = thread.across_team(state, lambda *x: tuple(map(add, x[:3], x[3:])), width, apart)
        assert found[2].type is BOOL
        return found[0] + found[1].to(I64) + found[2].to(I64)

    numbers = np.arange(5 * team).reshape(-1, width // apart, apart)
    wanted = (numbers**2 + numbers).sum(1, keepdims=True) + (numbers % 67 == 0).any(
        1, keepdims=True
    )
    found = by_blocks(body, team, 5).cpu().numpy()
    np.testing.assert_array_equal(found.reshape(numbers.shape), wanted + 0 * numbers)


def write_after_a_write(thread, item):
    thread.shared(I64, 1)[0] = thread.lane
    return item


def read_too_early(thread, item):
    """Even though the simulator happens to run the write first."""
    slot = thread.shared(I64, 1)
    with when(thread.lane == 32):
        slot[0] = item
    return slot[0]


def left_by_another_block(thread, item):
    slots = thread.shared(I64, thread.team)
    with when(item > 0):
        slots[thread.lane] = item
    return slots[thread.lane]


def misaligned(thread, item):
    (thread.shared(U32, 4 * thread.team) + (4 * thread.lane + 1)).cast(I64)[0] = item
    return item


def barrier_for(count):
    def body(thread, item):
        with when(thread.lane < count):
            thread.barrier()
        return item

    return body


def two_barriers(thread, item):
    for _ in cases(thread.lane < 32):
        thread.barrier()
    return item


def two_shuffles(thread, item):
    for _ in cases(thread.lane % 2 == 0):
        thread.across_team([item], add, 2)
    return item


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (reverser(shift=1), "outside an array of shared"),
        (reverser(shift=-1), "outside an array of shared"),
        (reverser(shift=64), "outside an array of shared"),
        (misaligned, "misaligned"),
        (reverser(written=False), "has not written"),
        (left_by_another_block, "has not written"),
        (reverser(first_barrier=False), "has not written"),
        (reverser(second_barrier=False), "race for shared"),
        (write_after_a_write, "race for shared"),
        (read_too_early, "race for shared"),
        (barrier_for(5), "reached a barrier"),
        (barrier_for(32), "reached a barrier"),
        (two_barriers, "reached a barrier"),
        (two_shuffles, "reached a shuffle"),
    ],
)
@pytest.mark.usefixtures("simulated")
def test_the_simulator_catches_faulty_blocks(body, fault, few_blocks):
    with pytest.raises(SystemError, match=fault):
        by_blocks(body)
    assert by_blocks(lambda thread, item: thread.across_team([item], add)[0])[2, 0] == 128


def test_shared_memory_is_limited():
    with pytest.raises(AssertionError, match="too much shared memory"):
        by_blocks(lambda thread, item: thread.shared(I64, SHARED_BYTES // 8 + 1)[0])


@pytest.mark.usefixtures("simulated")
def test_the_simulator_counts_traffic():
    x, y = rl.ones(100, device="cuda"), rl.ones(100, dtype=rl.float64, device="cuda")
    with traffic(x) as found:
        x + y
    wanted = {"loaded": 1200, "stored": 800, "watched": 400, "accesses": 300, "launches": 1}
    assert vars(found) == wanted


@pytest.mark.parametrize("capability", [75, 90])
@pytest.mark.usefixtures("simulated")
def test_a_block_becomes_the_gpus_own_instructions(capability, tmp_path):
    def kernel(thread):
        thread.pointer(I64)[thread.lane] = reverser()(thread, thread.count)

    code = ptx.assembly(
        trace(target := ptx.target_for(capability), entry, [ADDRESS], 0, 512, kernel).text(), target
    )
    for wanted in (b".maxntid 512", b"st.shared", b"ld.shared", b"bar.sync"):
        assert wanted in code
    if not shutil.which("ptxas"):
        pytest.skip("needs ptxas")
    (tmp_path / "in.ptx").write_bytes(code)
    command = ["ptxas", "-v", f"-arch=sm_{capability}", "in.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "4096 bytes smem" in done.stderr, done.stderr
