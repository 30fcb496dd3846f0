"""What programs ask on a CPU, the names that libraries probe, and small utilities."""

import struct
from collections import OrderedDict, defaultdict, deque, namedtuple
from functools import reduce
from importlib import import_module

import numpy as np
import pytest
from support import agree

import rushlight
from rushlight.compat import probed

QUERIES = """
accelerator.is_available accelerator.current_accelerator accelerator.device_count
accelerator.synchronize cpu.is_available cpu.device_count cpu.current_device cpu.synchronize
cuda.is_available cuda.is_initialized cuda.is_bf16_supported cuda.device_count cuda.empty_cache
cuda.max_memory_allocated cuda.get_rng_state_all cuda.seed_all cuda.synchronize cuda.current_device
cuda.get_device_name backends.cuda.is_built backends.cuda.flash_sdp_enabled
backends.cudnn.is_available backends.cudnn.version backends.mps.is_available xpu.is_available
xpu.device_count compiler.is_compiling compiler.is_exporting jit.is_scripting jit.is_tracing
onnx.is_in_onnx_export distributed.is_initialized are_deterministic_algorithms_enabled
get_float32_matmul_precision is_autocast_enabled is_autocast_cache_enabled get_autocast_gpu_dtype
"""


def named(library, path):
    return reduce(getattr, path.split("."), library)


@pytest.mark.parametrize("path", QUERIES.split())
def test_queries_answer_as_pytorchs_cpu_build_does(path):
    import torch

    if torch.version.cuda or torch.accelerator.is_available():
        pytest.skip("this PyTorch is not the CPU build")
    named(rushlight, path)
    agree(lambda t: named(t, path)())


@pytest.mark.parametrize("module", [name for name in probed.TABLE if name])
def test_every_probed_name_can_be_imported(module):
    imported = import_module(f"rushlight.{module}")
    assert named(rushlight, module) is imported
    for names in probed.TABLE[module]:
        assert all(hasattr(imported, name) for name in names.split())
    assert not hasattr(imported, "no_such_name")


@pytest.mark.parametrize(
    "path", ["onnx.export", "jit.trace", "fx.Proxy", "distributed.tensor.DTensor"]
)
def test_using_a_missing_feature_names_it(path):
    with pytest.raises(NotImplementedError, match=path):
        named(rushlight, path)(rushlight.ones(1))


def test_missing_dtypes_can_only_be_named():
    assert agree(lambda t: [t.finfo(t.float8_e4m3fn), t.finfo(t.float8_e5m2), t.float8_e5m2])
    for use in (rushlight.ones(2).to, lambda dtype: rushlight.zeros(2, dtype=dtype)):
        with pytest.raises(NotImplementedError, match="float8_e4m3fn"):
            use(rushlight.float8_e4m3fn)


def test_kinds_of_tensor_that_are_absent():
    def program(t):
        tensors = t.eye(2), t.eye(2).to_sparse()
        return [(x.is_mps, x.is_nested, x.is_quantized, x.is_xpu, x.is_pinned()) for x in tensors]

    assert agree(program)


def test_handles_for_other_libraries_hooks():
    def program(t):
        hooks, marks = OrderedDict(), OrderedDict()
        handle = import_module(f"{t.__name__}.utils.hooks").RemovableHandle(hooks, extra_dict=marks)
        before = len(hooks)
        hooks[handle.id] = marks[handle.id] = abs
        handle.remove()
        return before, len(hooks), len(marks)

    assert agree(program)


def test_other_names_are_absent():
    assert not hasattr(rushlight, "no_such_name")
    with pytest.raises(ModuleNotFoundError):
        import_module("rushlight.fx.no_such_module")


def test_hints_return_what_they_are_given():
    t, model = rushlight, rushlight.nn.ReLU()
    for decorator in (t.jit.script, t.jit.ignore(), t.compiler.allow_in_graph):
        assert decorator(model) is model


def test_hints_keep_targets_that_are_not_callable():
    jit = rushlight.jit
    for hint in (jit.unused, jit.ignore(True), jit.script):
        for target in (property(abs), classmethod(abs), {"a": 1}):
            assert hint(target) is target


def test_a_custom_backend_is_refused():
    for use in (rushlight.compile, rushlight.compiler.compile, rushlight._dynamo.optimize):
        with pytest.raises(NotImplementedError, match="custom backend"):
            use(backend=lambda graph, inputs: graph)


def test_a_profiler_that_is_off_is_accepted():
    with rushlight.autograd.profiler.profile(enabled=False) as profile:
        assert profile is None
    with pytest.raises(NotImplementedError, match="emit_nvtx"):
        rushlight.autograd.profiler.emit_nvtx()


def test_settings_are_remembered():
    def program(t):
        cudnn = t.backends.cudnn
        with cudnn.flags(enabled=True, benchmark=True):
            inside = cudnn.benchmark
        t.use_deterministic_algorithms(True)
        t.set_float32_matmul_precision("high")
        chosen = t.are_deterministic_algorithms_enabled(), t.get_float32_matmul_precision()
        permitted = t.backends.cuda.matmul.allow_tf32
        t.use_deterministic_algorithms(False)
        t.set_float32_matmul_precision("highest")
        return inside, cudnn.benchmark, chosen, permitted

    assert agree(program)
    assert not agree(lambda t: t._check(False, lambda: "why"))
    assert not agree(lambda t: t._assert(t.tensor(False), "why"))


def test_cuda_amp_turns_itself_off():
    with pytest.warns(UserWarning, match="no CUDA"):
        scaler, block = rushlight.cuda.amp.GradScaler(), rushlight.cuda.amp.autocast()
    with block:
        y = scaler.scale(rushlight.ones(2, 2) @ rushlight.ones(2, 2))
    assert (y.dtype, y[0, 0].item()) == (rushlight.float32, 2)


def test_models_on_the_meta_device():
    def program(t):
        nn = t.nn
        with t.device("meta"):
            model = nn.Sequential(
                nn.Embedding(9, 4), nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.MaxPool1d(1),
                nn.LayerNorm(4), nn.TransformerEncoderLayer(4, 2, 8), nn.GELU(), nn.LSTM(4, 3),
            )  # fmt: skip
            out = model(t.zeros(2, 4, dtype=t.long))[0]
        out.sum().backward()
        facts = [(p.device, p.shape, p.grad.shape) for p in model.parameters()]
        return facts, out.shape, next(model.to_empty(device="cpu").parameters()).device

    assert agree(program)


Point = namedtuple("Point", "x y")


def test_pytrees():
    def program(t):
        trees = import_module(f"{t.__name__}.utils._pytree")

        class Box:
            def __init__(self, *items):
                self.items = items

        trees.register_pytree_node(Box, lambda box: (box.items, None), lambda items, _: Box(*items))
        tree = {"b": [1, Point(2, 3.0)], "a": OrderedDict(z=deque([4]), y=defaultdict(int, k=5))}
        leaves, spec = trees.tree_flatten(tree)
        return (
            leaves,
            (spec.num_leaves, spec == trees.tree_structure(tree)),
            repr(trees.tree_unflatten(leaves[::-1], spec)),
            repr(trees.tree_map(lambda a, b: a + b, tree, dict(reversed(tree.items())))),
            repr(trees.tree_map_only(float, str, tree)),
            [trees.keystr(path) for path, _ in trees.tree_flatten_with_path(tree)[0]],
            trees.tree_map(abs, Box(-1, [-2])).items,
            trees.tree_leaves([None, t.ones(2, 2).max(0)]),
            trees.tree_leaves([[1], 2], is_leaf=lambda node: node == [1]),
        )

    assert agree(program)
    assert not agree(lambda t: t.utils._pytree.tree_map(max, [1], (1,)))


@pytest.mark.parametrize(
    ("pair", "options"),
    [
        (lambda t: (t.ones(2), t.ones(2) + 1e-6), {}),
        (lambda t: (t.ones(2), t.ones(2) + 1e-4), {}),
        (lambda t: (t.ones(2), t.ones(2) + 1e-4), {"atol": 1e-3, "rtol": 0}),
        (lambda t: (t.ones(2), t.ones(2)), {"atol": 1e-3}),
        (lambda t: (t.ones(2), t.ones(1)), {}),
        (lambda t: (t.ones(2), t.ones(2).double()), {}),
        (lambda t: (t.ones(2), t.ones(2).half() + 1e-3), {"check_dtype": False}),
        (lambda t: (t.ones(2, 2), t.ones(2, 2).T), {"check_stride": True}),
        (lambda t: (t.tensor(t.nan), t.tensor(t.nan)), {}),
        (lambda t: (t.tensor(t.nan), t.tensor(t.nan)), {"equal_nan": True}),
        (lambda t: (t.tensor(2**60), t.tensor(2**60 + 1)), {}),
        (lambda t: (t.eye(2).to_sparse(), t.eye(2).to_sparse()), {}),
        (lambda t: ({"a": [1.0, None]}, {"a": (1.00000001, None)}), {}),
        (lambda t: ({"a": 1}, {"b": 1}), {}),
        (lambda t: (1, 1.0), {}),
        (lambda t: (np.ones(2), np.ones(2)), {}),
        (lambda t: (t.ones(()), 1.0), {}),
        (lambda t: (t.nn.Parameter(t.ones(1)), t.ones(1)), {"allow_subclasses": False}),
    ],
)
def test_assert_close(pair, options):
    agree(lambda t: t.testing.assert_close(*pair(t), **options))


def test_tensorboard_takes_tensors(tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    from rushlight.utils.tensorboard import SummaryWriter

    weights = rushlight.arange(4.0, requires_grad=True)
    with SummaryWriter(log_dir=tmp_path) as writer:
        writer.add_scalar("loss", weights.sum(), global_step=3)
        writer.add_histogram("weights", weights.bfloat16(), 3)
        writer.add_hparams({"lr": 0.1}, {"score": weights.max()}, run_name="run")
    data, values = next(tmp_path.glob("events*")).read_bytes(), {}
    while data:  # a record is its length, a checksum, the event and another checksum
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        values |= {value.tag: value for value in event.summary.value}
    assert (values["loss"].simple_value, values["weights"].histo.sum) == (6, 6)
    assert any((tmp_path / "run").iterdir())
