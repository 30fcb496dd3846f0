"""Convolution and attention by cuDNN agree with the CPU's, and give way where they might not."""

import contextlib
import itertools
import math
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from simulator import cudnn as stand_in
from simulator import deviceless, driver, simulated_gpus
from simulator.fixtures import check_compiles

import rushlight as rl
from rushlight import nn
from rushlight.core.plans import forget_plans
from rushlight.engine.cuda.cudnn import attention, conv, graphs, library
from rushlight.nn.attention import SDPBackend, sdpa_kernel
from rushlight.utils.checkpoint import checkpoint
from rushlight.utils.flop_counter import FlopCounterMode

F, cudnn = nn.functional, rl.backends.cudnn
attend = F.scaled_dot_product_attention
# Of the largest value. 16-bit engines round their weights too, and TF32 has float16's digits.
ERRORS = {rl.float32: 1e-5, rl.float16: 4e-3, rl.bfloat16: 3e-2}
CONVOLUTIONS, ATTENTION = ["conv_dgrad", "conv_fprop", "conv_wgrad"], ["sdpa", "sdpa_backward"]


@pytest.fixture(scope="module", params=["simulated", "deviceless", "hardware"])
def device(request):
    with contextlib.ExitStack() as stack:
        if request.param == "hardware":
            if not cudnn.is_available():
                pytest.skip("needs an NVIDIA GPU, CuPy and cuDNN")
        elif sys.platform != "linux":
            pytest.skip("the simulated GPU needs Linux")
        else:
            if request.param == "deviceless":
                if not deviceless.is_installed():
                    pytest.skip("needs cuDNN, and a driver or its stub")
                stack.enter_context(deviceless.planned_by_cudnn())
            stack.enter_context(simulated_gpus(check_compiles))
        stack.enter_context(cudnn.flags(enabled=True, allow_tf32=False))
        yield request.param


@pytest.fixture
def ran(device):
    """Gives the sorted names of the operations that cuDNN has run since it was last asked."""
    names, plan_graph = [], graphs._executor

    def executor(call, graph):
        name = {1: "conv", 2: "sdpa", 3: "sdpa_backward"}[len(call.results) - 1]

        def execute(*args, **kwargs):
            names.append(name)
            graph.execute(*args, **kwargs)

        return plan_graph(call, SimpleNamespace(execute=execute))

    def taken():
        found, names[:] = sorted(names), []
        return found

    forget_plans()
    with mock.patch.object(graphs, "_executor", executor):
        yield taken
    forget_plans()


@pytest.fixture
def simulated(device):
    if device != "simulated":
        pytest.skip("looks into the stand-in")
    stand_in.state.runs.clear()
    yield stand_in.state
    stand_in.state.lacking.clear()
    graphs._build.cache_clear()
    forget_plans()


def data(*shape, dtype=rl.bfloat16, seed=0):
    return rl.tensor(np.random.default_rng([seed, *shape]).standard_normal(shape)).to(dtype)


def with_gradients(program, tensors, rounded):
    leaves = [each.detach().requires_grad_(each.is_floating_point()) for each in tensors]
    result = program(*leaves)
    seed = data(*result.shape, dtype=rounded, seed=1).to(result)
    return [result, *rl.autograd.grad(result, [x for x in leaves if x.requires_grad], seed)]


def assert_near(ours, exact, error=None):
    for found, wanted in zip(ours, exact, strict=True):
        assert found.shape == wanted.shape
        wanted = wanted.detach().cpu().double()
        bound = (error or ERRORS[found.dtype]) * wanted.abs().max()
        assert (found.detach().cpu().double() - wanted).abs().max() <= bound


def check(program, *tensors, error=None):
    """Against float64 on the CPU. Returns the result and the gradients."""
    dtype = tensors[0].dtype
    ours = with_gradients(program, [each.cuda() for each in tensors], dtype)
    wide = [each.double() if each.is_floating_point() else each for each in tensors]
    assert_near(ours, with_gradients(program, wide, dtype), error)
    assert all(each.dtype is dtype for each in ours)
    return ours


def last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("seed", range(24))
def test_convolutions(ran, seed):
    draw = random.Random(seed)
    dims, dtype, transposed = 1 + seed % 3, [*ERRORS][seed // 3 % 3], seed % 4 == 3
    groups, taken, made = draw.choice([(1, 3, 8), (1, 8, 16), (2, 4, 3), (8, 1, 1), (1, 1, 1)])
    kernel, stride, dilation = ([draw.randint(1, n) for _ in range(dims)] for n in (3, 2, 2))
    padding = [draw.randint(0, 1) for _ in range(dims)]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    channels = (groups * taken, made) if transposed else (groups * made, taken)
    if transposed:
        options["output_padding"] = [draw.randrange(step) for step in stride]
    layouts = [draw.choice([last, last, rl.clone, lambda x: x.mT.contiguous().mT]) for _ in "xw"]
    x = data(draw.randint(1, 2), groups * taken, *[draw.randint(5, 6)] * dims, dtype=dtype)
    tensors = [layouts[0](x), layouts[1](data(*channels, *kernel, dtype=dtype))]
    tensors += [data(groups * made, dtype=dtype)] * draw.randint(0, 1)

    def program(*tensors):
        return getattr(F, f"conv{'_transpose' * transposed}{dims}d")(*tensors, **options)

    ours = check(program, *tensors)
    assert ran() == ["conv"] * 3
    on_cpu = with_gradients(program, tensors, dtype)
    assert [each.stride() for each in ours] == [each.stride() for each in on_cpu]


def test_a_slice_may_start_anywhere(ran):
    def shifted(flat, *shape):
        return flat[1:].view(shape)

    check(lambda x, w: F.conv2d(shifted(x, 1, 2, 5, 5), shifted(w, 3, 2, 3, 3)), data(51), data(55))
    check(lambda x: attend(*[shifted(x, 1, 2, 16, 8)] * 3), data(257))
    assert ran() == ["conv"] * 3 + ATTENTION


def test_second_derivatives_of_a_convolution(ran):
    def program(x, w):
        (grad,) = rl.autograd.grad(F.conv2d(x, w, stride=2).square().sum(), x, create_graph=True)
        return grad

    check(program, data(2, 2, 6, 6, dtype=rl.float32), data(3, 2, 3, 3, dtype=rl.float32))
    assert len(ran()) == 6


def test_convolutions_that_are_left_to_cublas(ran):
    x, w = data(2, 4, 6, 6), data(4, 4, 2, 2)
    check(lambda x, w: F.conv2d(x, w, padding="same"), x, w)
    check(lambda x, w: F.conv_transpose2d(x, w, output_padding=1, dilation=2), x, w)
    check(F.conv2d, x.double(), w.double(), error=1e-12)
    assert F.conv2d(x[:0].cuda(), w.cuda()).shape == (0, 4, 5, 5)
    with cudnn.flags(enabled=False):
        check(F.conv2d, x, w)
    assert ran() == []
    check(F.conv2d, x, w)
    assert ran() == ["conv"] * 3


def test_tf32_is_used_only_where_it_is_allowed(device):
    x, w = data(8, 64, 16, 16, dtype=rl.float32), data(64, 64, 3, 3, dtype=rl.float32)
    exact, x, w = F.conv2d(x.double(), w.double()), x.cuda(), w.cuda()

    def is_rough():
        error = (F.conv2d(x, w).cpu() - exact).abs().max() / exact.abs().max()
        assert error < ERRORS[rl.float16]
        return error > ERRORS[rl.float32]

    assert not is_rough()
    with cudnn.flags(enabled=True):
        assert is_rough() or device == "hardware"  # where it is permitted, but not promised
        for owner in (cudnn.conv, cudnn, rl.backends):
            with mock.patch.object(owner, "fp32_precision", "ieee"):
                assert not is_rough()


@pytest.mark.parametrize("switch", ["flag", "algorithms"])
def test_deterministic_engines(simulated, switch):
    def notes():
        simulated.runs.clear()
        check(F.conv2d, data(1, 2, 4, 4), data(2, 2, 3, 3))
        check(attend, *[data(1, 1, 16, 8)] * 3)
        return {each.name for each in simulated.runs if "NONDETERMINISTIC" in each.notes}

    with cudnn.flags(enabled=True, deterministic=switch == "flag"):
        rl.use_deterministic_algorithms(switch == "algorithms")
        try:
            assert notes() == set()
        finally:
            rl.use_deterministic_algorithms(False)
    assert notes() == {*CONVOLUTIONS, "sdpa_backward"}


def test_deterministic_results_repeat(ran):
    x, w, heads = data(4, 16, 12, 12).cuda(), data(16, 16, 3, 3).cuda(), data(1, 2, 300, 16).cuda()
    with cudnn.flags(enabled=True, deterministic=True):
        for program, tensors in ((F.conv2d, [x, w]), (attend, [heads] * 3)):
            first, second = (with_gradients(program, tensors, x.dtype) for _ in range(2))
            assert all(map(rl.equal, first, second))
    assert {*ran()} == {"conv", *ATTENTION}


def test_without_an_engine_the_other_routes_serve(simulated):
    simulated.lacking |= {"conv_dgrad", "sdpa_backward"}
    check(F.conv2d, data(1, 2, 4, 4), data(2, 2, 3, 3))
    check(attend, *[data(1, 1, 16, 8)] * 3)
    assert [each.name for each in simulated.runs] == ["conv_fprop", "conv_wgrad"]
    attend(*[data(1, 1, 16, 8).cuda()] * 3)
    assert simulated.runs[-1].name == "sdpa"


def test_volta_does_without(simulated):
    graphs._build.cache_clear()
    with mock.patch.object(driver.Device, "compute_capability", "70"):
        check(F.conv2d, data(1, 3, 4, 4, dtype=rl.float32), data(1, 3, 2, 2, dtype=rl.float32))
    assert simulated.runs == []


@pytest.mark.parametrize(
    ("capability", "version", "faulty"),
    [
        ("90", 92301, []),
        ("86", 92301, ["eng5"]),
        ("86", 92401, []),
        ("120", 92401, ["eng58", "eng63"]),
    ],
)
def test_what_is_known_to_go_wrong_on_a_gpu_is_avoided(simulated, capability, version, faulty):
    graphs._build.cache_clear()
    x = data(1, 1, 16, 136).cuda()
    with (
        mock.patch.object(attention, "capability_of", lambda where: int(capability)),
        mock.patch.object(conv, "capability_of", lambda where: int(capability)),
        mock.patch.object(stand_in, "backend_version", lambda: version),
    ):
        F.conv2d(x, x).cpu(), attend(x, x, x).cpu()
    assert simulated.runs[0].deselected == faulty
    assert len(simulated.runs) == 1 + (capability == "90")


@pytest.mark.parametrize("stack", [(65535, 1), (65536, 1), (1, 65536)])
def test_a_batch_may_be_larger_than_a_grid(device, stack):
    """Only hardware is quick enough to run it."""
    x = rl.empty(*stack, 16, 8, dtype=rl.float16, device="cuda")
    assert attention.is_trusted(x._spec, 0.0) == (65535 in stack)
    if device == "hardware":
        assert_near([attend(x.normal_(), x, x)], [attend(*[x.float()] * 3)])


def test_other_errors_are_raised(simulated):
    x = data(1, 1, 16, 8).cuda()
    with mock.patch.object(stand_in.pygraph, "build_plans", side_effect=RuntimeError("NVRTC")):
        for program in (lambda: F.conv2d(x, x), lambda: attend(x, x, x)):
            with pytest.raises(RuntimeError, match="NVRTC"):
                program()


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (mock.patch.dict(sys.modules, cudnn=None), None),
        (mock.patch.object(stand_in, "__version__", "1.35.1"), "can't call"),
        (mock.patch.object(stand_in, "backend_version", lambda: 92000), "older"),
        (mock.patch.object(stand_in, "backend_version", side_effect=RuntimeError), "missing"),
    ],
)
def test_without_a_usable_cudnn(simulated, change, warning):
    assert cudnn.version() == 92401 and cudnn.is_acceptable(data(1).cuda())
    library.frontend.cache_clear()
    try:
        with change, pytest.warns(match=warning) if warning else contextlib.nullcontext():
            check(F.conv2d, data(1, 2, 4, 4), data(2, 2, 3, 3))
            check(attend, *[data(1, 1, 16, 8)] * 3)
            assert (cudnn.is_available(), cudnn.version(), simulated.runs) == (False, None, [])
    finally:
        library.frontend.cache_clear()


def test_loading_the_frontend_leaves_pytorch_alone(tmp_path):
    """The real one tries to import it, if it is installed; else this imitation does."""
    imitation = "try:\n    import torch\nexcept ImportError:\n    pass\n"
    (tmp_path / "cudnn.py").write_text(imitation)
    program = f"""
import importlib.util, sys
from rushlight.engine.cuda.cudnn import library
sys.path.append({str(tmp_path)!r})
library.frontend()
assert "cudnn" in sys.modules and "torch" not in sys.modules and importlib.util.find_spec("torch")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_streams_and_devices(simulated):
    """The stand-in asserts that its handle has the current ones."""
    x = data(1, 1, 16, 8)
    for index, stream in itertools.product((1, 0), (True, False)):
        with rl.cuda.stream(rl.cuda.Stream(index) if stream else None):
            assert_near([attend(*[x.cuda(index)] * 3)], [attend(x, x, x)])
    with ThreadPoolExecutor(1) as pool:  # a new thread has no context
        assert_near([pool.submit(attend, *[x.cuda(1)] * 3).result()], [attend(x, x, x)])
    assert [each.device for each in simulated.runs] == [1, 1, 0, 0, 1]


def heads_of(layout, batch, heads, length, width, dtype, seed):
    """A tensor, and the view of it that has the shape [batch, heads, length, width]."""
    shape, view = {
        "bhsd": ((batch, heads, length, width), lambda x: x),
        "bshd": ((batch, length, heads, width), lambda x: x.transpose(1, 2)),
        "sb3hd": ((length, batch, 3, heads, width), lambda x: x[:, :, 1].permute(1, 2, 0, 3)),
        "bhds": ((batch, heads, width, length), lambda x: x.mT),
        "gaps": ((batch, heads, length, width + 3), lambda x: x[..., :width]),
        "shared": ((1, heads, length, width), lambda x: x.expand(batch, -1, -1, -1)),
    }[layout]
    return data(*shape, dtype=dtype, seed=seed), view


@pytest.mark.parametrize("seed", range(12))
def test_attention(ran, seed):
    draw, dtype = random.Random(seed), (rl.bfloat16, rl.float16)[seed % 2]
    layouts = ["bhsd", "bshd", "sb3hd", "bhds", "gaps", "shared"] * 3
    batch, heads, group = draw.randint(1, 2), draw.randint(1, 2), draw.choice([1, 1, 3])
    queries, keys = draw.choice([(16, 16), (33, 33), (17, 40), (40, 2), (130, 67)])
    width = draw.choice([8, 24, 64, 128])
    sizes = (heads * group, queries), (heads, keys), (heads, keys)
    tensors, views = zip(
        *[heads_of(layouts[seed + at], batch, *sizes[at], width, dtype, at) for at in range(3)],
        strict=True,
    )
    options = {
        "is_causal": seed % 3 == 1,
        "scale": draw.choice([None, 0.1]),
        "enable_gqa": group > 1,
    }

    def program(*tensors):
        return attend(*[view(x) for view, x in zip(views, tensors, strict=True)], **options)

    check(program, *tensors)
    assert ran() == ATTENTION


def test_the_result_and_the_gradients_lie_as_the_operands_do(ran):
    x = data(2, 16, 2, 8).transpose(1, 2)
    assert {each.stride() for each in check(attend, x, x, x)} == {x.stride()}
    check(lambda *tensors: attend(*tensors).sum(), x, x, x)
    assert ran() == sorted(ATTENTION * 2)


@pytest.mark.parametrize(
    "shape", [(2, 2, 20, 150), (2, 1, 20, 150), (20, 150), (2, 1, 1, 150), (2, 20, 1), (150,)]
)
def test_masks(ran, shape):
    """Some rows see nothing, and the others nothing of the first 130 keys."""
    mask = data(*shape, seed=2) > -0.5
    mask[..., : shape[-1] - 20] = False
    if len(shape) > 1:
        mask[1] = False
    tensors = data(2, 2, 20, 16), data(2, 2, 150, 16), data(2, 2, 150, 16, seed=1)
    result, *_ = check(attend, *tensors, mask)
    assert not result.cpu()[~mask.expand(2, 2, 20, 150).any(-1)].any()
    check(lambda *given: attend(*given[:3], given[3].expand(2, 2, 20, 150)), *tensors, mask)
    assert ran() == sorted(ATTENTION * 2)


def test_a_mask_may_change_before_the_backward_pass(ran):
    def program(x, mask):
        result = attend(x, x, x, mask := mask.clone())
        mask.logical_not_()
        return result

    check(program, data(1, 1, 16, 8), data(16, 16) > 0)
    assert ran() == ATTENTION


def test_attention_that_is_composed(ran):
    x, mask = data(1, 2, 16, 8), data(16, 16) > 0
    lowest = rl.zeros(16, 16, dtype=x.dtype).masked_fill(~mask, rl.finfo(x.dtype).min)
    check(attend, x, x, x, lowest)
    check(lambda *given: attend(*given, is_causal=True), x, x, x, mask)
    check(lambda *given: attend(*given, scale=-1.0), x, x, x)
    check(attend, x[:, :, :1], x, x)
    check(attend, x, x[:, :1], x[:, :1])
    check(attend, x, x, data(1, 2, 16, 16))
    check(attend, x, *[data(1, 2, 64, 8)] * 2, data(64) > 0)
    for other in (x.float(), x[0], x[..., :4], data(1, 1, 16, 264) / 4):
        check(attend, other, other, other)
    for block in (cudnn.flags(enabled=False), sdpa_kernel(SDPBackend.MATH)):
        with block:
            check(attend, x, x, x)
    assert not attend(*[x.cuda()] * 3, dropout_p=1.0).any()
    assert ran() == []
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        check(attend, x, x, x)
    assert ran() == ATTENTION


@pytest.mark.parametrize("is_causal", [False, True])
def test_dropout(ran, is_causal):
    """With the identity as values, the result is the weights, and shows which were kept."""
    q, k, v = (data(2, 2, 32, 32, dtype=rl.float16, seed=seed) for seed in range(3))
    identity = rl.eye(32, dtype=q.dtype).expand_as(v).cuda()

    def dropped(*tensors, seed=0):
        if seed is not None:
            rl.manual_seed(seed)
        return attend(*tensors, dropout_p=0.25, is_causal=is_causal)

    kept = dropped(0 * q.cuda(), k.cuda(), identity).cpu() != 0
    assert not rl.equal(kept, dropped(0 * q.cuda(), k.cuda(), identity, seed=None).cpu() != 0)
    seen = rl.ones_like(kept).tril() if is_causal else rl.ones_like(kept)
    assert abs(kept.sum() / seen.sum() - 0.75) < 0.04

    def program(q, k, v):
        if q.is_cuda:
            return dropped(q, k, v)
        return (q @ k.mT / 32**0.5).masked_fill(~seen, -math.inf).softmax(-1) * kept / 0.75 @ v

    check(program, q, k, v)
    assert ran() == ["sdpa"] * 3 + ["sdpa_backward"]
    check(lambda *x: rl.autograd.grad(program(*x).sum(), x[0], create_graph=True)[0], q, k, v)


@pytest.mark.parametrize(("dropout_p", "runs"), [(0.02, []), (0.1, []), (0.125, ["sdpa"])])
def test_dropout_has_the_probability_that_was_asked_for(ran, dropout_p, runs):
    zeros, identity = rl.zeros(4, 4, 32, 32).half().cuda(), rl.eye(32).half().cuda()
    rl.manual_seed(0)
    weights = attend(zeros, zeros, identity.expand_as(zeros), dropout_p=dropout_p).cpu()
    assert abs((weights == 0).float().mean() - dropout_p) < 0.01 and ran() == runs


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("keys", [32, 64])
def test_a_checkpoint_drops_the_same_weights_again(device, keys, reentrant):
    """With a mask and 64 keys, cuDNN could do the forward pass, but not the backward one."""
    q, k, mask = data(1, 1, 16, 8).cuda(), data(1, 1, keys, 8).cuda(), data(keys).cuda() > -1

    def dropped(v):
        return attend(q, k, v, mask, 0.5)

    found = []
    for program in (dropped, lambda v: checkpoint(dropped, v, use_reentrant=reentrant)):
        rl.manual_seed(0)
        (result := program(v := k.clone().requires_grad_())).sum().backward()
        found.append([result, v.grad])
    assert_near(*found)


def test_transforms_of_attention(ran):
    x, mask = data(1, 2, 16, 8, dtype=rl.float16), data(16, 16) > 0

    def squares(x, mask):
        return attend(x, x, x, mask).square().sum((0, 2, 3))

    check(lambda *x: rl.autograd.grad(squares(*x).sum(), x[0], create_graph=True)[0], x, mask)
    for transform in (
        lambda x, mask: rl.func.jacrev(squares)(x, mask),
        lambda x, mask: rl.func.jvp(lambda x: squares(x, mask), (x,), (x,))[1],
        lambda x, mask: rl.vmap(lambda x: attend(x, x, x, mask))(x),
    ):
        assert_near([transform(x.cuda(), mask.cuda())], [transform(x.double(), mask)])
        assert "sdpa" in ran()


def test_saved_tensors_may_come_back_with_other_strides(ran):
    def program(x, mask):
        with rl.autograd.graph.saved_tensors_hooks(lambda x: x.mT.contiguous(), lambda x: x.mT):
            return attend(*[x.transpose(1, 2)] * 3, mask)

    check(program, data(2, 16, 2, 8), data(16, 16) > 0)
    assert ran() == ATTENTION


def test_attention_holds_no_scores(device):
    x, mask = data(1, 1, 1024, 8).cuda(), (data(1024) > 0).cuda().expand(1, 1, 1024, 1024)
    rl.cuda.reset_peak_memory_stats()
    before = rl.cuda.memory_allocated()
    with_gradients(attend, [x, x, x, mask], x.dtype)
    assert rl.cuda.max_memory_allocated() - before < 1024 * 1024


def test_flops_are_counted(ran):
    counts = []
    for x in (data(1, 1, 16, 8), data(1, 1, 16, 8).cuda()):
        with FlopCounterMode(display=False) as counter:
            with_gradients(lambda x: F.conv2d(attend(x, x, x), x[..., :3, :3]), [x], x.dtype)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] and len(ran()) == 5


def test_a_compiled_step_replays_cudnn_and_follows_its_settings(device):
    def step(x, w):
        y = F.conv2d(x, w, padding=1).relu()
        loss = attend(y, y, y, dropout_p=0.125, is_causal=True).float().square().mean()
        return loss, *rl.autograd.grad(loss, [x, w])

    compiled, results = rl.compile(step, fullgraph=True), []
    for seed, enabled in enumerate([True] * 5 + [False] * 4 + [True]):
        x, w = data(1, 2, 16, 8, seed=seed), data(2, 2, 3, 3, seed=seed) / 4
        with cudnn.flags(enabled=enabled, deterministic=True):
            for function in (compiled, step):
                rl.manual_seed(seed)
                results.append(function(x.cuda().requires_grad_(), w.cuda().requires_grad_()))
        assert_near(*results[-2:], error=1e-2)  # the two routes drop other weights


def test_a_cuda_graph_holds_cudnns_work(device):
    """With a mask, and with operands that must first be copied to aligned addresses."""

    def program(flat, mask):
        x = flat[1:].view(1, 2, 16, 8)
        return F.conv2d(attend(x, x, x, mask), x[..., :3, :3])

    compiled, (flat, mask) = rl.compile(program, fullgraph=True), (data(257), data(16, 16) > 0)
    inputs = flat.cuda(), mask.cuda()
    for seed in range(10):
        inputs[0].copy_(flat := data(257, seed=seed))
        before = driver.counts.copy()
        assert_near([compiled(*inputs)], [program(flat.double(), mask)])
    calls = driver.counts - before
    assert device == "hardware" or (calls["cuGraphLaunch"], calls["cudnnBackendExecute"]) == (1, 0)
