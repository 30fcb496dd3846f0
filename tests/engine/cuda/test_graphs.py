"""Compiled calls on a GPU replay as graphs, and give what eager calls do."""

import copy
import gc
import threading
from collections import Counter
from contextlib import contextmanager

import pytest
from simulator import nvidia, stream_capture
from simulator.fixtures import gpu, simulated  # noqa: F401

import rushlight as rl
from rushlight import cuda, nn
from rushlight.engine.cuda import graphs, memory, stretches

pytestmark = pytest.mark.usefixtures("gpu")
F = nn.functional
WARM = 10  # calls, after which those with repeating addresses are graphs


@pytest.fixture
def launched(monkeypatch):
    """Counts the graphs that are launched."""
    counts, launch = Counter(), graphs.Graph.launch

    def counting(graph, queue):
        counts["graphs"] += 1
        launch(graph, queue)

    monkeypatch.setattr(graphs.Graph, "launch", counting)
    return counts


@contextmanager
def driver_calls():
    found, before = Counter(), nvidia.driver.counts.copy()
    yield found
    found.update(nvidia.driver.counts - before)


def mlp(*middle):
    rl.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Linear(8, 3)).cuda()


def trainer(model, optimizer):
    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def batches(count, shape=(4, 6)):
    """Each lies at an address of its own."""
    rl.manual_seed(1)
    x, labels = rl.randn(count, *shape).cuda(), rl.randint(3, (count, shape[0])).cuda()
    return [(x[at], labels[at]) for at in range(count)]


def train(model, data, prepare):
    model = copy.deepcopy(model)
    optimizer = rl.optim.Adam(model.parameters(), 0.05)
    step, losses = prepare(trainer(model, optimizer)), []
    rl.manual_seed(2)
    for x, labels in data:
        optimizer.param_groups[0]["lr"] *= 0.9
        losses.append(step(x, labels))
    return losses, model.state_dict(), cuda.get_rng_state()


def whole(function):
    return rl.compile(function, fullgraph=True)


def test_a_step_has_new_rates_new_draws_and_results_that_stay(launched):
    model, data = mlp(nn.BatchNorm1d(8), nn.Dropout(0.3)), batches(1) * 14
    rl.testing.assert_close(train(model, data, whole), train(model, data, lambda step: step))
    assert launched["graphs"] >= 4


def test_inputs_at_ever_new_addresses_leave_the_rest_in_graphs(launched):
    model, data = mlp(), batches(stretches.MOST_MISSES + 14)
    rl.testing.assert_close(train(model, data, whole), train(model, data, lambda step: step))
    assert launched["graphs"] >= 4


def test_a_convolutional_step_is_captured(launched):
    rl.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)
    model, data = nn.Sequential(*layers).cuda(), batches(1, (2, 2, 6, 6)) * 12
    found, wanted = train(model, data, whole), train(model, data, lambda step: step)
    rl.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4)
    assert launched["graphs"] >= 3


def test_a_compiled_module_replays_its_backward_pass(launched):
    model, ((x, labels),) = mlp(nn.LayerNorm(8), nn.Linear(8, 8)), batches(1)
    twin = copy.deepcopy(model)
    compiled = rl.compile(model)
    for _ in range(WARM):
        x.mul_(0.9)
        for each in (compiled, twin):
            each.zero_grad()
            F.cross_entropy(each(x), labels).backward()
        for ours, eager in zip(model.parameters(), twin.parameters(), strict=True):
            rl.testing.assert_close(ours.grad, eager.grad)
    assert launched["graphs"]


def test_a_warm_step_is_one_graph_and_waits_for_nothing(simulated):  # noqa: F811
    model, (batch,) = mlp(nn.Dropout()), batches(1)
    step = whole(trainer(model, rl.optim.Adam(model.parameters())))
    for _ in range(WARM):
        step(*batch)
    with driver_calls() as calls:
        step(*batch)
    assert calls["cuGraphLaunch"] == 1
    queuing = "cuLaunchKernel", "cublasGemmStridedBatchedEx", "copies", "waits", "allocations"
    assert not any(calls[name] for name in queuing)


def test_pointwise_steps_are_fused(simulated):  # noqa: F811
    def function(x):
        return ((x * 2).relu() + x).square().sum()

    x, compiled = rl.randn(8, device="cuda"), whole(function)
    for _ in range(3):
        compiled(x)
    with driver_calls() as calls:
        found = compiled(x)
    assert calls["cuLaunchKernel"] == 1 and found.allclose(function(x))


def agree(a, b):
    """In a graph cuBLAS has a workspace of its own, and so may sum in another order."""
    return a.allclose(b, 1e-3, 1e-4)


def long_function(x, weight):
    return (x.cumsum(1) @ weight).softmax(1).cumsum(0).flip(1)


def test_each_stream_and_each_precision_has_its_own_graph(launched, monkeypatch):
    x, weight, compiled = *rl.randn(2, 64, 64, device="cuda"), whole(long_function)
    for stream, precision in [(None, "none"), (cuda.Stream(), "none"), (None, "tf32")]:
        monkeypatch.setattr(rl.backends.cuda.matmul, "fp32_precision", precision)
        before = launched["graphs"]
        with cuda.stream(stream):
            assert agree(compiled(x, weight), long_function(x, weight))
            assert launched["graphs"] == before
            for _ in range(5):
                assert agree(compiled(x.add_(0.1), weight), long_function(x, weight))
        assert launched["graphs"] > before


def test_a_node_takes_the_kernel_that_suits_its_new_address(launched):
    def function(x):
        return (x * 2).flip(0)[:9].cumsum(0).softmax(0)

    numbers, compiled = rl.randn(17_000, device="cuda"), whole(function)
    for start in (0, 0, 0, 0, 0, 4, 1, 0, 3):
        x = numbers[start:][:16_400]
        assert compiled(x).equal(function(x))
    assert launched["graphs"] >= 4


def test_overlapping_writes_and_libraries_are_replayed(launched):
    def function(x, host):
        x[1:] += x[:-1]
        order = (x.cumsum(0).flip(0) * host.sum()).softmax(0).sort().values
        return order.cpu() + host, (order * host.cuda()).sum().item()

    compiled, host = whole(function), rl.rand(5)
    ours = rl.rand(5, device="cuda") / 100
    eager = ours.clone()
    for _ in range(7):
        rl.testing.assert_close(compiled(ours, host.add_(0.1)), function(eager, host))
    assert ours.equal(eager) and launched["graphs"]


def test_two_gpus_take_part_in_one_replay(launched):
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")

    def function(x, near, far):
        return long_function(long_function(x, near).to("cuda:1"), far)

    x, near, far = *rl.randn(2, 4, 4, device="cuda"), rl.randn(4, 4, device="cuda:1")
    compiled = whole(function)
    for _ in range(6):
        assert agree(compiled(x.add_(1), near, far), function(x, near, far))
    assert launched["graphs"] >= 2


def test_the_current_gpu_is_guarded():
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    compiled = rl.compile(lambda: rl.ones(2, device="cuda") + 1)
    for number in (0, 0, 0, 0, 1):
        with cuda.device(number):
            assert compiled().device.index == number


def test_a_bad_label_in_a_graph_is_raised_at_the_next_read(launched):
    model, ((x, labels),) = mlp(), batches(1)
    step = whole(trainer(model, rl.optim.SGD(model.parameters(), 0.1)))
    for read in (rl.Tensor.item, rl.to_dlpack):
        for _ in range(WARM):
            read(step(x, labels))
        loss = step(x, labels + 7)
        with pytest.raises(IndexError, match="cross_entropy"):
            read(loss)
    assert step(x, labels).isfinite() and launched["graphs"]


def test_a_generator_of_ones_own_moves_on_in_a_graph(launched):
    def draws(prepare):
        generator = rl.Generator("cuda").manual_seed(5)
        function = prepare(
            lambda: long_function(rl.randn(4, 4, generator=generator, device=0), eye)
        )
        return [function().tolist() for _ in range(WARM)], generator.get_offset()

    eye = rl.eye(4, device="cuda")
    assert draws(whole) == draws(lambda function: function) and launched["graphs"]


def on_a_side_stream(stream, event):
    with cuda.stream(stream):
        rl.ones(1, device="cuda")


UNREPEATABLE = {
    "another stream": on_a_side_stream,
    "the current stream": lambda stream, event: cuda.current_stream().cuda_stream,
    "wait_stream": lambda stream, event: cuda.default_stream().wait_stream(stream),
    "Stream.synchronize": lambda stream, event: stream.synchronize(),
    "record": lambda stream, event: event.record(stream),
    "wait": lambda stream, event: event.wait(),
    "query": lambda stream, event: event.query(),
    "Event.synchronize": lambda stream, event: event.synchronize(),
    "synchronize": lambda stream, event: cuda.synchronize(),
    "memory_allocated": lambda stream, event: cuda.memory_allocated(),
    "mem_get_info": lambda stream, event: cuda.mem_get_info(),
    "reset_peak_memory_stats": lambda stream, event: cuda.reset_peak_memory_stats(),
    "empty_cache": lambda stream, event: cuda.empty_cache(),
}


@pytest.mark.parametrize("name", UNREPEATABLE)
def test_no_replay_skips_a_wait_or_keeps_an_old_answer(name):
    stream, x, effect = cuda.Stream(), rl.ones(2, device="cuda"), UNREPEATABLE[name]
    event = stream.record_event()
    compiled = whole(lambda x: (effect(stream, event), x + 1)[1])
    with pytest.raises(Exception, match="it (uses a CUDA stream|waits for a GPU|looks at a GPU)"):
        for _ in range(4):
            compiled(x)


def test_a_bad_index_is_raised_after_each_call_on_the_way_to_a_graph():
    x, bad = rl.rand(4, 4, device="cuda"), rl.tensor([0, 1, 2, 4], device="cuda")
    compiled = whole(lambda x, index: long_function(x.gather(1, index.expand(4, 4)), x))
    for _ in range(WARM):
        result = compiled(x, bad)
        with pytest.raises(RuntimeError, match="gather: index 4"):
            result.tolist()


def test_replays_that_overlap_have_temporaries_of_their_own():
    arena = memory.Arena(rl.device("cuda", 0), 4096)
    first, second = arena.lease(4096), arena.lease(4096)
    shared = first.address
    assert second.address != shared
    del first, second
    assert arena.lease(4096).address == shared


def test_what_cupy_reads_is_not_replayed():
    compiled = rl.compile(lambda x: x.unique() + 1)
    for n in range(5):
        assert compiled(rl.tensor([n, 0, n], device="cuda")).tolist() == sorted({1, n + 1})


def test_threads_share_a_compiled_function():
    compiled, weight, wrong = rl.compile(long_function), rl.randn(4, 4, device="cuda"), []

    def work(x):
        wanted = long_function(x, weight)
        wrong.extend(at for at in range(25) if not agree(compiled(x, weight), wanted))
        wrong.append("finished")

    threads = [threading.Thread(target=work, args=[x]) for x in rl.randn(3, 4, 4, device="cuda")]
    [each.start() for each in threads], [each.join() for each in threads]
    assert wrong == ["finished"] * 3


FUNCTIONS = "cuStreamBeginCapture_v2 cuStreamGetCaptureInfo_v2 cuGraphInstantiateWithFlags"


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_without_a_graph_the_kernels_are_launched_one_by_one(simulated, monkeypatch, name):  # noqa: F811
    monkeypatch.setitem(nvidia.failing, name, 801)
    x, weight, compiled = *rl.randn(2, 4, 4, device="cuda"), whole(long_function)
    with pytest.warns(RuntimeWarning, match=name) as warned:
        for _ in range(7):
            assert agree(compiled(x.add_(1), weight), long_function(x, weight))
    assert len(warned) == 1 and gc.isenabled()


def test_a_step_holds_one_set_of_gradients():
    def step(x):
        optimizer.zero_grad()
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
        return loss

    model, x = nn.Linear(128, 128, bias=False).cuda(), rl.ones(1, 128, device="cuda")
    optimizer, compiled = rl.optim.SGD(model.parameters(), 0.1), whole(step)
    gc.collect()
    before = cuda.memory_allocated()
    for _ in range(4):
        cuda.reset_peak_memory_stats()
        compiled(x)
    assert cuda.max_memory_allocated() - before < 1.5 * model.weight.nbytes


def test_a_gradient_that_a_result_has_saved_is_not_overwritten():
    weight, scale = rl.ones(2, 8192, device="cuda").unbind()
    weight, scale = weight.requires_grad_(), scale.requires_grad_()

    def step(x):
        old, weight.grad = weight.grad, None
        (weight * x).sum().backward()
        return (scale * old).sum()

    weight.grad, compiled = rl.zeros_like(weight), whole(step)
    for n in range(1, 7):
        result = compiled(rl.full_like(weight, n).detach())
        assert rl.autograd.grad(result, scale)[0].unique().tolist() == [n - 1]


def test_graphs_and_temporaries_go_with_their_function(launched):
    x, weight = rl.randn(2, 4, 4, device="cuda")
    gc.collect(), cuda.empty_cache()
    before = cuda.memory_allocated(), len(stream_capture.graphs), len(stream_capture.executables)
    compiled = whole(lambda: long_function(x, weight))
    for at in range(WARM):
        assert agree(compiled(), long_function(x, weight))
        if at == 6:
            cuda.empty_cache()
    del compiled
    gc.collect()
    after = cuda.memory_allocated(), len(stream_capture.graphs), len(stream_capture.executables)
    assert after == before and launched["graphs"]
