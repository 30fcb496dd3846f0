"""The `cuda` module, transfers, exchange with other libraries, and bad input."""

import copy
import io
import pickle
import subprocess
import sys
import threading
from types import SimpleNamespace

import gpu_check
import numpy as np
import pytest
from simulator import cublas
from simulator.fixtures import gpu  # noqa: F401

import rushlight as rl
from rushlight import cuda, nn
from rushlight.engine.capture.recording.record import record
from rushlight.engine.capture.replaying.lowering import Lowered
from rushlight.engine.capture.replaying.replay import EAGER, bind
from rushlight.engine.runtime.program import Call
from rushlight.utils.checkpoint import checkpoint
from rushlight.utils.data import DataLoader, TensorDataset
from rushlight.utils.data.containers import DataContainer, collate, scatter

on_gpu = pytest.mark.usefixtures("gpu")


@pytest.fixture
def simulated(gpu):  # noqa: F811
    if gpu != "simulated":
        pytest.skip("looks inside the simulated device")


@pytest.fixture
def two_gpus(gpu):  # noqa: F811
    if cuda.device_count() < 2:
        pytest.skip("needs two GPUs")


def numbers(*shape, **options):
    return rl.arange(float(np.prod(shape)), **options).view(shape)


def test_without_cupy_there_is_a_clear_error():
    program = """
import sys
import rushlight as rl
from rushlight.engine.runtime.program import Call
rl.manual_seed(0), rl.cuda.manual_seed_all(0), rl.cuda.empty_cache(), rl.backends.cuda.matmul
assert "cupy" not in sys.modules and "llvmlite" not in sys.modules
sys.modules["cupy"] = None
assert not rl.cuda.is_available()
for attempt in (rl.ones(1).cuda, lambda: rl.ones(1, device="cuda"), rl.cuda.synchronize):
    try:
        attempt()
    except RuntimeError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count("CuPy is not installed; install rushlight[cuda12]") == 3, done.stderr


def test_the_simulator_catches_faulty_kernels(simulated):
    from rushlight.engine.cuda.launch import bind
    from rushlight.engine.language.control import when

    def run(body, team=1):
        def kernel(thread):
            out = thread.pointer(rl.int64.element)
            for at in thread.items():
                body(thread, out, at)

        bind(
            Call("test", [rl.zeros(4, device=0).long()._spec]),
            (kernel,),
            items=4,
            team=team,
        )()

    def lonely_shuffle(thread, out, at):
        with when(thread.lane == 0):
            thread.across_team([at], lambda a, b: a + b)

    with pytest.raises(SystemError, match="outside"):
        run(lambda thread, out, at: out.__setitem__(at + 1, at))
    with pytest.raises(SystemError, match="race"):
        run(lambda thread, out, at: out.__setitem__(at, out[3 - at]))
    with pytest.raises(SystemError, match="shuffle"):
        run(lonely_shuffle, 32)


@on_gpu
def test_transfers_convert_broadcast_and_keep_strides():
    x = numbers(2, 3, 4)
    views = x, x.permute(2, 0, 1), x[:, ::2, 1:], x[0, 0].expand(3, 4), x[1, 1, 1], x[:0]
    for view in (*views, rl.from_numpy(x.numpy()[::-1])):
        there = view.to("cuda", rl.int16)
        assert there.device == rl.device("cuda", 0) and there.stride() == view.clone().stride()
        assert there.cpu().equal(view.short()) and there.tolist() == view.tolist()
    for start, end in (("cpu", "cuda"), ("cuda", "cpu")):
        target = rl.zeros(3, 8, device=end)
        target[:, ::2].copy_(numbers(4, device=start).long())
        assert target.sum(0).tolist() == [0, 0, 3, 0, 6, 0, 9, 0] and target._version == 1
        assert target.fill_(rl.tensor(2, device=start)).sum().item() == 48
    assert rl.tensor(1 + 2j, device="cuda").item() == 1 + 2j


@on_gpu
def test_gradients_cross_devices():
    x, scale = numbers(3).requires_grad_(), rl.tensor(2.0, requires_grad=True)
    (x.cuda() * scale).square().sum().cpu().backward()
    assert (x.grad.tolist(), x.grad.is_cpu) == ([0, 8, 16], True)
    assert (scale.grad.item(), scale.grad.is_cpu) == (20, True)


@on_gpu
def test_indices_may_be_on_the_cpu():
    def program(x):
        x[[0, 2], 1] = rl.tensor([7.0, 8.0], device=x.device)
        x[rl.tensor([True, False, False])] = 1
        x[1] = rl.tensor(5.0)
        return (
            x[rl.tensor([2, 0])],
            x[np.array([1])],
            x[rl.tensor(1)],
            x[:, [-1]],
            x[x.argmax() // 4],
        )

    gpu_check.assert_alike(program(numbers(3, 4).cuda()), program(numbers(3, 4)))


@on_gpu
def test_printing_and_types():
    x = rl.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    assert repr(x) == "tensor([1., 2.], device='cuda:0', requires_grad=True)"
    assert repr(rl.arange(2000, device=0)).endswith("..., 1997, 1998, 1999], device='cuda:0')")
    assert (x.type(), x.get_device(), f"{x[0]:.1f}") == ("torch.cuda.FloatTensor", 0, "1.0")
    assert isinstance(x, cuda.FloatTensor) and not isinstance(x, rl.FloatTensor)
    assert cuda.LongTensor([1, 2]).is_cuda and rl.ones(2).type(cuda.HalfTensor).is_cuda
    assert x.new(3).is_cuda and x.type(rl.FloatTensor).is_cpu and x.cuda() is x
    assert x.detach().clone().resize_(9)[:2].tolist() == [1, 2]


@on_gpu
def test_bad_input_leaves_the_device_usable():
    x, host = numbers(3, 3).cuda(), numbers(3, 3)
    mixed = [
        lambda: x + host,
        lambda: x @ host,
        lambda: rl.cat([x, host]),
        lambda: host[0, 0].add_(x[0, 0]),
        lambda: x.index_select(0, rl.tensor([0])),
        lambda: nn.Linear(3, 3)(x),
        lambda: rl.addmm(host, x, x),
        lambda: rl.linalg.solve(x, host),
    ]
    for attempt in mixed:
        with pytest.raises(RuntimeError, match="cpu and cuda:0"):
            attempt()
    with pytest.raises(cuda.OutOfMemoryError, match="out of memory on cuda:0"):
        rl.empty(1 << 42, device="cuda")
    with pytest.raises(RuntimeError, match="no device cuda:99"):
        x.to("cuda:99")
    with pytest.raises(TypeError, match="cpu"):
        x.numpy()
    with pytest.raises(rl.linalg.LinAlgError):
        rl.linalg.inv(x * 0)
    with pytest.raises(NotImplementedError, match="cuda"):
        x.to_sparse()
    with pytest.raises(NotImplementedError, match="cuda"):
        host.to_sparse().cuda()
    assert x.cpu().equal(host)


@on_gpu
def test_writes_are_guarded_and_recorded():
    x = numbers(6, device="cuda")
    x[1:] += x[:-1]
    assert x.tolist() == [0, 1, 3, 5, 7, 9]
    result = x.requires_grad_().exp()
    result.add_(1)
    with pytest.raises(RuntimeError, match="in.?place"):
        result.sum().backward()


@on_gpu
def test_seeds_and_states():
    def draw(**options):
        return rl.rand(4, device="cuda", **options).tolist()

    rl.manual_seed(1)
    on_cpu, state, first, second = rl.get_rng_state(), cuda.get_rng_state(), draw(), draw()
    assert first != second and rl.get_rng_state().equal(on_cpu) and cuda.initial_seed() == 1
    cuda.set_rng_state(state)
    with rl.random.fork_rng():
        assert draw() == first
    with rl.random.fork_rng([0]):
        assert draw() == first
    assert draw() == first
    own = rl.Generator("cuda").manual_seed(1)
    assert draw(generator=own) == first and own.device == rl.device("cuda:0")
    for twin in (pickle.loads(pickle.dumps(own)), own.clone_state(), own):
        assert draw(generator=twin) == second
    with pytest.raises(RuntimeError, match="CPU"):
        rl.rand(4, generator=own)
    with pytest.raises(RuntimeError, match="CPU"):
        draw(generator=rl.Generator())


@on_gpu
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_draws_the_same_again(reentrant):
    x = rl.ones(64, device="cuda", requires_grad=True)
    result = checkpoint(nn.functional.dropout, x, use_reentrant=reentrant)
    rl.rand(1, device="cuda")
    state = cuda.get_rng_state()
    result.sum().backward()
    assert x.grad.equal(result) and cuda.get_rng_state().equal(state)


def test_several_devices(two_gpus):
    def made():
        return {rl.ones(2, device="cuda").device.index, rl.ones(2).cuda().device.index}

    first = numbers(2, 2, device="cuda")
    with cuda.device(1):
        seen = []
        thread = threading.Thread(target=lambda: seen.append(made()))
        thread.start(), thread.join()
        assert (made(), seen, cuda.current_device()) == ({1}, [{0}], 1)
        assert rl.randn_like(first, device="cuda").device.index == 1
        assert (first @ first).inverse().unique().device.index == 0
    assert made() == {0}
    second = first.t().to("cuda:1")
    assert second.sort().values.tolist() == [[0, 2], [1, 3]]
    with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
        first + second
    samples = [
        {"img": DataContainer(numbers(1, 2, 2), True), "meta": DataContainer(n, cpu_only=True)}
        for n in range(4)
    ]
    shares = scatter(collate(samples, 2), [0, 1])
    assert [(each["img"].device.index, each["meta"]) for each in shares] == [
        (0, [0, 1]),
        (1, [2, 3]),
    ]


@on_gpu
def test_pinned_memory():
    made = rl.ones(3, pin_memory=True), rl.tensor([1], pin_memory=True), numbers(3).pin_memory()
    assert all(each.is_pinned() and each[1:].is_pinned() for each in made)
    assert made[0].pin_memory() is made[0] and not made[0].clone().is_pinned()
    assert made[2].cuda(non_blocking=True).tolist() == [0, 1, 2]
    for workers in (0, 1):
        (batch,) = DataLoader(TensorDataset(numbers(2, 3)), 2, num_workers=workers, pin_memory=True)
        assert batch[0].is_pinned() and batch[0].equal(numbers(2, 3))
    with pytest.raises(RuntimeError, match="CPU"):
        rl.ones(3, device="cuda", pin_memory=True)


def test_only_non_blocking_copies_outlast_their_call(simulated):
    x, target = numbers(3, device="cuda"), rl.zeros(3, pin_memory=True)
    target.copy_(x, non_blocking=True)
    assert target.tolist() == [0, 0, 0] and not cuda.current_stream().query()
    cuda.synchronize()
    assert target.tolist() == x.to("cpu", non_blocking=True).tolist() == [0, 1, 2]
    assert target.copy_(x + 1).tolist() == [1, 2, 3]


@on_gpu
def test_streams_events_and_memory():
    side, (start, end) = cuda.Stream(), (cuda.Event(enable_timing=True) for _ in range(2))
    before = cuda.memory_allocated()
    cuda.reset_peak_memory_stats()
    start.record()
    with cuda.stream(side):
        assert cuda.current_stream() == side != cuda.default_stream()
        x = rl.ones(1024, device="cuda")
    cuda.current_stream().wait_stream(side)
    x.record_stream(cuda.current_stream())
    end.record(), end.synchronize()
    assert cuda.current_stream() == cuda.default_stream() and start.elapsed_time(end) >= 0
    assert cuda.memory_allocated() == before + 4096 <= cuda.memory_reserved()
    del x
    cuda.empty_cache()
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (before, before + 4096)
    assert cuda.mem_get_info()[1] == cuda.get_device_properties(0).total_memory


@on_gpu
def test_writing_a_number_keeps_no_memory():
    x, index = rl.zeros(3, 41, device="cuda"), rl.tensor([1], device="cuda")
    before = cuda.memory_allocated()
    x[index] = 1
    assert cuda.memory_allocated() == before


@on_gpu
@pytest.mark.parametrize("op", [rl.fft.fft, rl.inverse, rl.unique, rl.argsort, rl.nonzero])
def test_what_cupy_computed_counts_as_allocated(op):
    x = rl.eye(4, device="cuda")
    op(x)
    before, result = cuda.memory_allocated(), op(x)
    assert cuda.memory_allocated() == before + 512
    del result
    assert cuda.memory_allocated() == before


@on_gpu
def test_exchange_with_cupy():
    cupy, x = sys.modules["cupy"], numbers(2, 3, device="cuda").t()
    foreign = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    for array in (cupy.from_dlpack(x), cupy.asarray(x)):
        assert cupy.asnumpy(array).tolist() == x.tolist()
        for back in (rl.from_dlpack(array), rl.as_tensor(array), rl.asarray(foreign)):
            assert (back.data_ptr(), back.stride(), back.device) == (x.data_ptr(), (1, 3), x.device)
        assert rl.tensor(array).data_ptr() != x.data_ptr()
    narrow = rl.from_dlpack(rl.to_dlpack(x.bfloat16()))
    assert narrow.dtype is rl.bfloat16 and narrow.tolist() == x.tolist()
    assert not hasattr(x.cpu(), "__cuda_array_interface__")


@pytest.mark.parametrize("share", [rl.as_tensor, rl.asarray])
def test_an_array_on_the_second_gpu_stays_there(two_gpus, share):
    x = numbers(2, 3, device="cuda:1")
    foreign = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    for array in (sys.modules["cupy"].from_dlpack(x), foreign):
        numbers(1, device="cuda:0")  # which becomes CuPy's current device
        shared = share(array)
        assert (shared.device, shared.data_ptr()) == (x.device, x.data_ptr())
        numbers(1, device="cuda:0")
        assert rl.tensor(array).device == x.device


@on_gpu
def test_saving_and_loading():
    import torch

    x, file = numbers(2, 3, device="cuda"), io.BytesIO()
    rl.save([x, x[1]], file)
    whole, row = rl.load(io.BytesIO(file.getvalue()))
    assert whole.equal(x) and row.data_ptr() == whole[1].data_ptr()
    assert rl.load(io.BytesIO(file.getvalue()), "cpu")[1].is_cpu
    seen = []
    theirs = torch.load(io.BytesIO(file.getvalue()), lambda storage, at: seen.append(at) or storage)
    assert seen == ["cuda:0"] and theirs[0].tolist() == x.tolist()
    assert pickle.loads(pickle.dumps(x)).equal(x) and copy.deepcopy(x).equal(x)

    model = nn.Linear(3, 2)
    optimizer = rl.optim.Adam(model.parameters())
    model(x.cpu()).sum().backward()
    optimizer.step()
    resumed = rl.optim.Adam(model.cuda().parameters())
    resumed.load_state_dict(optimizer.state_dict())
    resumed.step()
    assert resumed.state[model.weight]["exp_avg"].is_cuda and model.weight.grad.is_cuda


@on_gpu
@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16])
def test_autocast_and_scaling(dtype):
    model, x = nn.Linear(4, 3).cuda(), numbers(2, 4, device="cuda") / 8
    optimizer, scaler = rl.optim.SGD(model.parameters(), 0.1), rl.GradScaler(init_scale=8)
    before = model.weight.detach().clone()
    with rl.autocast("cuda", dtype):
        scores = model(x)
        loss = nn.functional.cross_entropy(scores, rl.tensor([0, 2], device="cuda"))
        found = scores, scores.softmax(1), scores.sum(), loss, x.cpu() @ x.cpu().t()
    assert [each.dtype for each in found] == [dtype, *[rl.float32] * 4]
    assert scores.sum().dtype is dtype
    scaler.scale(loss).backward()
    scaler.step(optimizer), scaler.update()
    assert 0 < (model.weight - before).abs().max() < 0.1


def test_cublas_gets_the_settings_and_whole_batches(simulated, monkeypatch):
    x, flags = numbers(3, 4, 4, device="cuda"), rl.backends.cuda.matmul
    cublas.products.clear()
    x @ x, x @ x[0], x.half() @ x.half()
    monkeypatch.setattr(flags, "allow_tf32", True)
    monkeypatch.setattr(flags, "allow_bf16_reduced_precision_reduction", False)
    x @ x, x.bfloat16() @ x.bfloat16()
    wanted = [(0, 68, 0, 3), (0, 68, 0, 1), (2, 68, 0, 3), (0, 77, 0, 3), (14, 68, 16, 3)]
    assert cublas.products == wanted and not any(each.mode for each in cublas.handles.values())


@on_gpu
def test_shortcuts_for_large_results_and_integers_stay_on_the_device():
    def program(device):
        a, out = numbers(200, 200, device=device), rl.empty(200, 200, device=device)
        index = rl.tensor([3, 1], device=device)
        version = index._version  # the transfer that made it counts as a write
        return [
            rl.addr(a, a[0], a[1], out=out).tolist(),
            rl.diag(a[0], out=out).tolist(),
            rl.index_copy(a, 0, index, a[:2], out=out).tolist(),
            (index.floor_() // index).tolist(),
            index._version - version,
        ]

    assert program("cuda") == program("cpu")


@on_gpu
def test_plans_are_programs_that_only_queue_work():
    layers = nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(12), nn.Linear(12, 4)
    model = nn.Sequential(*layers).cuda()
    labels = rl.tensor([1, 3], device="cuda")

    def gradients(x):
        loss = nn.functional.cross_entropy(model(x), labels)
        return rl.autograd.grad(loss, [*model.parameters()])

    x = rl.randn(2, 2, 6, 6, device="cuda")
    recording = record(lambda: gradients(x), [x])
    program = recording.program(recording.result)
    actions = [work.action for work in Lowered(program).works]
    assert all(each.kind == "kernel" or each.only_queues for each in actions)
    x = rl.randn(2, 2, 6, 6, device="cuda")
    for replayed, direct in zip(bind(program)(x), gradients(x), strict=True):
        rl.testing.assert_close(replayed, direct)


@on_gpu
def test_a_replay_that_fails_a_check_leaves_everything_as_it_was():
    total, limit = rl.zeros(4, device="cuda"), rl.tensor(9.0, device="cuda")

    def step():
        return total * 2 if total.add_(rl.rand(4, device="cuda")).sum() < limit else total

    recording = record(step, [total, limit])
    replay = bind(recording.program([recording.result]))
    before, state, version = total.clone(), cuda.get_rng_state(), total._version
    assert replay(total, limit * 0) is EAGER and total._version == version
    assert total.equal(before) and cuda.get_rng_state().equal(state)
    (found,) = replay(total, limit)
    cuda.set_rng_state(state)
    assert found.equal((before + rl.rand(4, device="cuda")) * 2) and total._version > version
    total[rl.tensor([4], device="cuda")]
    with pytest.raises(IndexError, match="index 4"):  # no eager call would raise it again
        replay(total, limit)


@on_gpu
def test_conjugated_views_are_read_and_written():
    def results(z):
        negated = z.conj().imag
        found = (
            negated @ negated,
            negated.sum(0),
            negated.sort().values,
            z.conj().to("cpu", copy=True),
        )
        z.conj().add_(1j)
        return [each.tolist() for each in (*found, z)], negated[1, 1].item()

    z = rl.complex(numbers(2, 2), numbers(2, 2) + 1)
    assert results(z.cuda()) == results(z)


@on_gpu
def test_supplied_operators_give_their_results_on_the_gpu():
    def results(device):
        vision, images = rl.ops.torchvision, numbers(1, 2, 3, 3, device=device)
        rois = rl.tensor([[0, 0, 0, 2, 2], [0, 0.1, 0, 2, 2]], device=device)
        filtered = rl.zeros(1, 2, 10, device=device)
        rl.ops.torchaudio._lfilter_core_loop(images.flatten(2), rois[:, 1:3], filtered)
        weight, offset = images[..., :2, :2], numbers(1, 8, 2, 2, device=device) / 20
        geometry = 1, 1, 0, 0, 1, 1, 1, 1, False
        return [
            filtered,
            vision.nms(rois[:, 1:], rois[:, 1], 0.5),
            *vision.roi_pool(images, rois, 1, 2, 2),
            vision.deform_conv2d(images, weight, offset, offset, rois[0, :1], *geometry),
        ]

    for found, expected in zip(results("cuda"), results("cpu"), strict=True):
        assert found.is_cuda and rl.allclose(found.cpu(), expected)
