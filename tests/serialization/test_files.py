"""`save` and `load` against PyTorch's, in both directions, and the other formats."""

import errno
import gc
import gzip
import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support import EVERY, assert_same

import rushlight
from rushlight.serialization import atomic, checksums, names, saving, zips
from rushlight.serialization.loading import outline

FIXTURES = Path(__file__).parents[1] / "fixtures"
DTYPES = f"{EVERY} uint16 uint32 uint64".split()
LEGACY = {"_use_new_zipfile_serialization": False}
PAIRS = [(rushlight, rushlight), (rushlight, torch), (torch, rushlight)]
each_way = pytest.mark.parametrize("writer, reader", PAIRS, ids=lambda each: each.__name__)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs modes, links or signals")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def saved(obj, library=rushlight, **options):
    file = io.BytesIO()
    library.save(obj, file, **options)
    return file.getvalue()


def loaded(data, library=rushlight, **options):
    return library.load(io.BytesIO(data), **options)


def rezipped(data, change=lambda name, record: record, **options):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", **options) as new:
        for name in old.namelist():
            new.writestr(name, change(name.partition("/")[2], old.read(name)))
    return file.getvalue()


def same(a, b):
    """Whichever libraries they come from."""

    def plain(value):
        if hasattr(value, "requires_grad"):
            layout = value.is_coalesced() if value.is_sparse else value.stride()
            data = None if value.is_meta else value.detach().to_dense().tolist()
            is_parameter = type(value).__name__ == "Parameter"
            head = str(value.dtype), tuple(value.shape), str(value.device), value.requires_grad
            return is_parameter, head, layout, data, plain(vars(value))
        if isinstance(value, dict):
            extras = plain(vars(value)) if getattr(value, "__dict__", None) else None
            return type(value), [(key, plain(item)) for key, item in value.items()], extras
        return [plain(item) for item in value] if type(value) in (list, tuple) else repr(value)

    assert plain(a) == plain(b)


def every_dtype(lib, dtypes=DTYPES):
    return {name: lib.arange(6).view(2, 3).to(getattr(lib, name)) for name in dtypes}


def model_of(lib):
    model = lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.ReLU(), lib.nn.Linear(3, 1))
    for parameter in model.parameters():
        parameter.data.copy_(lib.arange(parameter.numel()).view(parameter.shape) / 4)
    return model


def checkpoint(lib):
    """The fixture holds this, so nothing in it may change."""
    base, model = lib.arange(12.0), model_of(lib)
    optimizer = lib.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    model(lib.ones(1, 2)).sum().backward()
    optimizer.step()
    noted, parameter = lib.ones(2), lib.nn.Parameter(lib.ones(2), requires_grad=False)
    noted.note = parameter.note = "kept"
    return {
        "dtypes": every_dtype(lib),
        "views": [base, base[2:8].view(2, 3).t(), base[::5], base[3].expand(4), base.data],
        "odd": [lib.tensor(2.5), lib.empty(0, 3), lib.ones(2, requires_grad=True) * 2, noted],
        "parameters": [lib.nn.Parameter(lib.ones(2)), parameter, lib.nn.Buffer(lib.ones(1))],
        "meta": lib.empty(2, 3, device="meta").t(),
        "constants": [lib.Size([2, 300]), lib.float16, lib.device("cuda", 1), lib.strided],
        "python": [None, True, -(2**70), 0.5, 1j, "é", b"\xff", bytearray(b"a"), {1}, (1, [2])],
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "sparse": [
            lib.sparse_coo_tensor([[1, 0, 1]], [1.0, 2.0, 3.0], (4,)),
            lib.eye(2).to_sparse(),
        ],
    }


@each_way
def test_each_library_reads_the_other(writer, reader):
    result = loaded(saved(checkpoint(writer), writer), reader)
    same(result, checkpoint(reader))
    assert result["model"]._metadata[""] == {"version": 1}
    base, *views = result["views"]
    base += 100
    assert [view.flatten()[0].item() for view in views] == [102, 100, 103, 100]


@each_way
def test_the_old_format(writer, reader):
    def contents(lib):
        return checkpoint(lib) | {"dtypes": every_dtype(lib, EVERY.split()), "sparse": None}

    file = io.BytesIO(saved(contents(writer), writer, **LEGACY) + saved(7, writer, **LEGACY))
    same(reader.load(file), contents(reader))
    assert reader.load(file) == 7


def test_files_of_the_first_release_still_load():
    same(rushlight.load(FIXTURES / "checkpoint.pt"), checkpoint(rushlight))
    flat = rushlight.load(FIXTURES / "tensors.safetensors")
    names = sorted({*DTYPES} - {"complex128"})
    same(dict(sorted(flat.items())), every_dtype(rushlight, names))
    same(rushlight.load(FIXTURES / "tensors.h5"), {"group": every_dtype(rushlight)})


@each_way
@pytest.mark.parametrize("options", [{}, LEGACY, {"pickle_protocol": 5}], ids=str)
def test_whole_models(writer, reader, options):
    model = model_of(writer)
    model.functions = [writer.relu, writer.nn.functional.relu, writer.tanh, writer.Tensor.neg]
    extras = writer.optim.Adam(model.parameters()), writer.ones(2).max(0)
    data = saved((model, *extras), writer, **options)
    assert writer is torch or b"rushlight" not in data  # PyTorch may save its own path
    copy, optimizer, best = loaded(data, reader, weights_only=False)
    assert type(copy[0]) is reader.nn.Linear and type(optimizer) is reader.optim.Adam
    assert optimizer.param_groups[0]["params"][0] is copy[0].weight
    x = reader.tensor([[-1.0, 2.0]])
    same(copy(x), model_of(reader)(x))
    same([f(x) for f in copy.functions], [x.relu(), x.relu(), x.tanh(), -x])
    assert best.values.item() == 1


@each_way
def test_generators(writer, reader):
    data = saved(writer.Generator().manual_seed(5), writer)
    generators = loaded(data, reader, weights_only=False), reader.Generator().manual_seed(5)
    same(*(reader.rand(3, generator=each) for each in generators))


@pytest.mark.parametrize("package", ["nn", "optim", "optim.lr_scheduler", "utils.data"])
def test_classes_are_written_under_pytorchs_paths(package):
    theirs = __import__(f"torch.{package}", fromlist=["_"])
    ours = pytest.importorskip(f"rushlight.{package}")
    for name in dir(theirs):
        cls, real = getattr(ours, name, None), getattr(theirs, name)
        if isinstance(cls, type) and names.is_ours(cls) and not name.startswith("_"):
            assert names.path_of(cls) == (real.__module__, real.__qualname__)
            assert names.find(real.__module__, real.__qualname__) is cls


def test_functions_come_back_as_themselves():
    for ours, theirs in (rushlight, torch), (rushlight.nn.functional, torch.nn.functional):
        shared = [name for name in dir(ours) if name[0] != "_" and hasattr(theirs, name)]
        functions = [getattr(ours, name) for name in shared]
        functions = [each for each in functions if isinstance(each, type(saved))]
        assert loaded(saved(functions), weights_only=False) == functions


def test_models_travel_without_pytorch_and_under_the_alias(tmp_path):
    torch.save(model_of(torch), tmp_path / "model.pt")
    program = (
        "import sys, {0} as lib\n"
        "lib.save(lib.load('model.pt', weights_only=False), 'model.pt')\n"
        "assert getattr(sys.modules.get('torch'), '__package__', 'rushlight') == 'rushlight'"
    )
    for start, name in ([], "rushlight"), (["-m", "rushlight", "run"], "torch"):
        subprocess.run(
            [sys.executable, *start, "-c", program.format(name)], cwd=tmp_path, check=True
        )
    model = torch.load(tmp_path / "model.pt", weights_only=False)
    same(model.state_dict(), model_of(torch).state_dict())


def test_importing_rushlight_does_not_load_serialization():
    program = "import sys, rushlight; assert 'rushlight.serialization' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


class Marked(rushlight.Tensor):
    pass


class Settings:
    def __init__(self, rate):
        self.rate = rate


def test_safe_globals():
    serialization = rushlight.serialization
    tensor = rushlight.ones(2).as_subclass(Marked)
    tensor.mark = Settings(3)
    data = saved(tensor)
    with serialization.safe_globals([Marked, Settings]):
        copy = loaded(data)
    assert (type(copy), copy.mark.rate, serialization.get_safe_globals()) == (Marked, 3, [])
    with pytest.raises(pickle.UnpicklingError, match=r"Marked.*weights_only=False"):
        loaded(data)
    serialization.add_safe_globals([rushlight.nn.Linear, (Settings, f"{__name__}.Settings")])
    try:
        assert loaded(saved(torch.nn.Linear(2, 3), torch)).weight.shape == (3, 2)
        assert loaded(saved(Settings(1))).rate == 1
    finally:
        serialization.clear_safe_globals()
    assert serialization.get_safe_globals() == []


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_plain_numpy_data_loads(protocol):
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid, grid.T, grid.astype(">f4"), grid > 2, np.array(["ab", "c"]), np.empty((0, 2))]
    arrays += [np.array(["2020-01-02"], "M8[D]"), np.float32(0.5), np.str_(""), np.bool_(True)]
    for ours, array in zip(loaded(saved(arrays, pickle_protocol=protocol)), arrays, strict=True):
        assert type(ours) is type(array) and ours.dtype.name == array.dtype.name
        np.testing.assert_array_equal(ours, array)


@pytest.mark.parametrize("reader", [rushlight, torch])
def test_only_the_covered_span_is_written(reader):
    base = rushlight.arange(100_000.0)
    views = [base[5001:5003], base.view(rushlight.float64)[2501:2502], base[9:9], base[7:4:-1]]
    data = saved([*views, base.view(rushlight.uint8)[20_001:20_002]])
    assert len(data) < 2000
    floats, doubles, *others, _ = loaded(data, reader)
    assert [each.tolist() for each in (floats, doubles, *others)] == [v.tolist() for v in views]
    doubles.zero_()
    assert floats.tolist() == [5001, 0]


@each_way
def test_storages_and_sparse_leaves(writer, reader):
    base = writer.arange(4.0)
    sparse = writer.eye(2).to_sparse().requires_grad_()
    objects = [base[2:], base.storage(), writer.nn.Parameter(sparse), sparse]
    view, storage, parameter, leaf = loaded(saved(objects, writer), reader)
    storage[3] = 9
    assert (view.tolist(), storage.tolist()) == ([2, 9], [0, 1, 2, 9])
    assert isinstance(parameter, reader.nn.Parameter) and parameter.is_sparse
    assert leaf.requires_grad == (writer is rushlight)
    assert leaf.detach().to_dense().tolist() == [[1, 0], [0, 1]]


def test_lazy_conjugates_and_negations_are_applied():
    z = torch.tensor([1 + 2j, 3 - 4j])
    views = [z, z.conj(), z.conj()[1:]]
    assert [each.tolist() for each in loaded(saved(views, torch))] == [v.tolist() for v in views]
    assert loaded(saved(z.conj().imag, torch)).tolist() == [-2, 4]


def test_what_rushlight_lacks_is_named():
    for thing, name in [
        (torch.ones(1).to(torch.float8_e4m3fn), "float8_e4m3fn"),
        (torch.eye(2).to_sparse_bsr((1, 1)), "sparse_bsr"),
    ]:
        with pytest.raises(NotImplementedError, match=name):
            loaded(saved(thing, torch))


@pytest.mark.parametrize("mmap", [False, True])
def test_variants_of_the_zip_file(tmp_path, mmap):
    tensors, path = every_dtype(rushlight), tmp_path / "file"
    widths = [tensor.dtype.element.bytes for tensor in tensors.values()]

    def big_endian(name, record):
        if name.startswith("data/"):
            return np.frombuffer(record, f"u{widths[int(name[5:])]}").byteswap().tobytes()
        return b"big" if name == "byteorder" else record

    data = saved(tensors)
    torch.serialization.set_crc32_options(False)
    try:
        unsummed = saved(every_dtype(torch), torch)
    finally:
        torch.serialization.set_crc32_options(True)
    deflated = rezipped(data, compression=zipfile.ZIP_DEFLATED)
    others = saved(tensors, _disable_byteorder_record=True), saved(tensors, **LEGACY)
    for variant in data, rezipped(data), deflated, rezipped(data, big_endian), unsummed, *others:
        path.write_bytes(variant)
        same(rushlight.load(path, mmap=mmap), tensors)
        assert path.read_bytes() == variant


def test_zip64_fields(monkeypatch, tmp_path):
    monkeypatch.setattr(zips, "_NARROW_LIMIT", 20)
    data = saved(every_dtype(rushlight))
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.testzip() is None
        assert len(archive.getinfo("archive/data/5").extra) == 4 + 3 * 8
    for reader in rushlight, torch:
        same(loaded(data, reader), every_dtype(reader))


def test_the_fast_crc_is_zlibs():
    data = memoryview(np.random.default_rng(0).bytes(70_000))
    for start, stop, crc in (0, 65_536, 0), (1, 70_000, 0xFFFFFFFF), (3, 65_794, 0x87654321):
        assert checksums.crc32(data[start:stop], crc) == zlib.crc32(data[start:stop], crc)


def test_large_records_are_summed_in_parts(tmp_path):
    a, b = b"first", bytes(range(256)) * 9
    assert checksums.joined(zlib.crc32(a), zlib.crc32(b), len(b)) == zlib.crc32(a + b)
    tensor, path = rushlight.arange(1_000_003.0), tmp_path / "large.pt"
    rushlight.save(tensor, path)
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    for copy in rushlight.load(path), loaded(path.read_bytes()), torch.load(path, mmap=True):
        assert np.array_equal(copy.numpy(), tensor.numpy())
    data = bytearray(path.read_bytes())
    data[3_500_000] ^= 1
    with pytest.raises(RuntimeError, match="CRC"):
        loaded(data)


def test_file_objects(tmp_path):
    tensor, path = rushlight.arange(3), tmp_path / "file"
    for opener in open, gzip.open, lambda *args: open(*args, buffering=0):  # noqa: SIM115
        with opener(path, "wb") as file:
            file.write(b"head")
            rushlight.save(tensor, file)
        with opener(path, "rb") as file:
            file.read(4)
            same(rushlight.load(file), tensor)
    with pytest.raises(ValueError, match="mmap"):
        loaded(saved(tensor), mmap=True)
    outlet, inlet = os.pipe()
    with open(inlet, "wb") as file:
        rushlight.save(tensor, file)
    with open(outlet, "rb") as file:
        same(rushlight.load(file), tensor)


def test_a_pickle_module_of_the_callers():
    class Module:
        class Pickler(pickle.Pickler):
            def reducer_override(self, obj):
                return (range, (2,)) if isinstance(obj, Settings) else NotImplemented

        class Unpickler(pickle.Unpickler):
            def find_class(self, module, name):
                return str if name == "xrange" else super().find_class(module, name)

    data = saved([Settings(1), rushlight.ones(1)], pickle_module=Module)
    same(loaded(data, pickle_module=Module), ["2", rushlight.ones(1)])
    with pytest.raises(RuntimeError, match="pickle_module"):
        loaded(data, pickle_module=Module, weights_only=True)


def test_map_location():
    tensor, seen = rushlight.arange(3.0), []

    def move(name, record):
        return record.replace(b"\3\0\0\0cpu", b"\7\0\0\0cuda:99")

    data = rezipped(saved(tensor), move)
    for nowhere in None, {"cuda:0": "cpu"}, lambda storage, location: seen.append(location):
        with pytest.raises(RuntimeError, match="cuda:99.*map_location"):
            loaded(data, map_location=nowhere)
    assert seen == ["cuda:99"]
    for cpu in "cpu", rushlight.device("cpu"), {"cuda:99": "cpu"}, lambda storage, _: storage.cpu():
        same(loaded(data, map_location=cpu), tensor)
    for meta in "meta", {"cuda:99": "meta"}:
        same(loaded(data, map_location=meta), tensor.to("meta"))


def test_loaded_tensors_are_freed_at_once():
    tensor = loaded(saved(rushlight.ones(300_000)))
    owner, reference, unshared = tensor._storage, weakref.ref(tensor), object()
    del tensor
    assert reference() is None and sys.getrefcount(owner) == sys.getrefcount(unshared)


@posix_only
def test_saving_keeps_links_permissions_and_mappings(tmp_path):
    path, link = tmp_path / "real.pt", tmp_path / "link.pt"
    link.symlink_to(path)
    for format in "torch", "safetensors", "hdf5":
        rushlight.save(rushlight.arange(5000), path)
        path.chmod(0o640)
        mapped = rushlight.load(link, mmap=True)
        rushlight.save(mapped[-2:], link, format=format)
        mapped += 1
        assert (mapped[-1].item(), rushlight.load(path).tolist()) == (5000, [4998, 4999])
        assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert len(os.listdir(tmp_path)) == 2
    with pytest.raises(RuntimeError, match="folder does not exist"):
        rushlight.save(1, tmp_path / "missing" / "file.pt")


@pytest.mark.parametrize("format", ["torch", "safetensors", "hdf5"])
def test_an_empty_file_is_filled_for_whoever_holds_it(tmp_path, format):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        rushlight.save(rushlight.arange(3), file.name, format=format)
        assert rushlight.load(file).tolist() == [0, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_saving_to_odd_paths_leaves_no_stray_file(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        path = f"/proc/self/fd/{file.fileno()}"
        rushlight.save("first", path)
        with pytest.raises(OSError, match="no name"):
            rushlight.save("second", path)
        assert rushlight.load(file) == "first"
    with pytest.raises(RuntimeError, match="lacks a file name"):
        rushlight.save(1, f"{tmp_path}/folder/")
    with pytest.raises(ValueError, match="regular file"):
        rushlight.save(rushlight.ones(1), os.devnull, format="hdf5")
    assert not os.listdir(tmp_path)


def test_only_a_new_file_is_preallocated(tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(saving, "reserve", lambda file, nbytes: sizes.append(nbytes))
    for count in 1, 2:
        rushlight.save(rushlight.ones(count), tmp_path / "file")
    assert sizes == [4]


@pytest.mark.parametrize("nameless", [True, False])
def test_a_full_disk_leaves_the_previous_file(tmp_path, monkeypatch, nameless):
    def writer(file):
        def write(data):
            file.write(data[:100])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return write

    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    rushlight.save("old", tmp_path / "file")
    monkeypatch.setattr(saving, "writer", writer)
    with pytest.raises(OSError, match="No space"):
        rushlight.save(rushlight.ones(9), tmp_path / "file")
    assert (os.listdir(tmp_path), rushlight.load(tmp_path / "file")) == (["file"], "old")
    (tmp_path / "empty").touch()
    with pytest.raises(OSError, match="No space"):
        rushlight.save(rushlight.ones(9), tmp_path / "empty")
    assert (tmp_path / "empty").read_bytes() == b""


@posix_only
def test_a_save_removes_what_killed_saves_left(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with atomic.replacing(str(tmp_path / "stalled")):
        for name in (".killed.rushlight-tmp", ".foreign.tmp"):
            (tmp_path / name).write_bytes(b"half")
        for each in tmp_path.iterdir():
            os.utime(each, (0, 0))
        (tmp_path / ".recent.rushlight-tmp").touch()
        atomic._remove_abandoned.cache_clear()  # as in a new process
        rushlight.save(1, tmp_path / "file")
    assert set(os.listdir(tmp_path)) == {".foreign.tmp", ".recent.rushlight-tmp", "file", "stalled"}


@posix_only
def test_a_kill_or_a_size_limit_leaves_the_previous_file(tmp_path):
    program = """if True:
        import os, resource, signal, rushlight
        tensor = rushlight.ones(1 << 20)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        for format in "torch", "safetensors", "hdf5":
            try:
                rushlight.save(tensor, "file", format=format)
            except OSError:
                print(format, os.listdir(), flush=True)
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        rushlight.save(tensor, "file")
    """
    rushlight.save("old", tmp_path / "file")
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.count(b"['file']")) == (-signal.SIGKILL, 3)
    assert rushlight.load(tmp_path / "file") == "old"


def test_safetensors(tmp_path):
    library = pytest.importorskip("safetensors.torch")  # it does not load under Wine
    names, path = sorted({*DTYPES} - {"complex128"}), tmp_path / "misnamed.pt"
    rushlight.save(every_dtype(rushlight, names), path, format="safetensors")
    same(dict(sorted(library.load_file(path).items())), every_dtype(torch, names))
    theirs = library.save(every_dtype(torch, names))
    assert_same(dict(sorted(loaded(theirs).items())), every_dtype(torch, names))
    with pytest.raises(RuntimeError, match="truncated"):
        loaded(theirs[:-1])
    rushlight.save(1, tmp_path / "a.safetensors")
    assert zipfile.is_zipfile(tmp_path / "a.safetensors")


def test_hdf5(tmp_path):
    path = tmp_path / "file"
    rushlight.save({"z": every_dtype(rushlight), "a": {}}, path, format="hdf5")
    same(rushlight.load(path), {"z": every_dtype(rushlight), "a": {}})
    with h5py.File(path, "a") as file:
        assert file["z/int16"][1].tolist() == [3, 4, 5]
        file.create_dataset("big-endian", data=np.array([1, 2], ">i4"), compression="gzip")
    assert rushlight.load(path)["big-endian"].tolist() == [1, 2]
    for add, problem in [
        (lambda file: file.create_dataset("x", (1 << 40,), "f4", chunks=(64,)), "claims"),
        (lambda file: file.update(x=h5py.ExternalLink("other", "/")), "another file"),
        (lambda file: file.update(x=file), "contain themselves"),
    ]:
        with h5py.File(path, "w") as file:
            add(file)
        with pytest.raises(pickle.UnpicklingError, match=problem):
            rushlight.load(path)


@pytest.mark.parametrize("format", ["safetensors", "hdf5"])
def test_other_formats_take_any_dense_tensor(format):
    grid = rushlight.arange(6.0, requires_grad=True).view(2, 3)
    for tensor in grid.t(), grid[0, 1], grid[:0], grid[::-1], grid[0].expand(2, 3):
        data = saved(tensor, format=format)
        same(loaded(data), rushlight.tensor(tensor.tolist()).view(tensor.shape))
    assert loaded(data, map_location="meta").is_meta
    for bad in [grid], {"a": 1}, {1: grid}, {"a": grid.detach().to_sparse()}:
        with pytest.raises((TypeError, ValueError), match=format):
            saved(bad, format=format)


def test_hdf5_says_what_to_install(monkeypatch):
    data = saved({}, format="hdf5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    for action in lambda: saved({}, format="hdf5"), lambda: loaded(data):
        with pytest.raises(ImportError, match=r"pip install 'rushlight\[hdf5\]'"):
            action()


class Reduced:
    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("source", ["cpu_tensor", "numpy"])
def test_tensors_from_a_device_without_storages(source, weights_only):
    rebuild = getattr(torch._utils, f"_rebuild_device_tensor_from_{source}")
    values = torch.arange(6.0).view(2, 3)
    values = values.numpy() if source == "numpy" else values
    data = saved(Reduced(rebuild, values, torch.bfloat16, "xla:0", True), torch)
    expected = loaded(data, torch, map_location="cpu", weights_only=False)
    for where in "cpu", {"xla:0": "cpu"}, lambda storage, location: storage:
        same(loaded(data, map_location=where, weights_only=weights_only), expected)
    assert loaded(data, map_location="meta", weights_only=weights_only).is_meta
    with pytest.raises(RuntimeError, match="map_location='cpu'"):
        loaded(data, weights_only=weights_only)
    assert "[2, 3]  bfloat16  xla:0" in rushlight.describe(outline(io.BytesIO(data)))


def test_converting_a_saved_tensor_is_bounded_by_the_files_size():
    rebuild = torch._utils._rebuild_device_tensor_from_cpu_tensor
    data = saved(Reduced(rebuild, torch.ones(1).expand(1 << 40), torch.half, "cpu", False), torch)
    with pytest.raises(RuntimeError, match="far more memory"):
        loaded(data)


@pytest.mark.parametrize("weights_only", [True, False])
def test_subclasses_as_older_releases_saved_them(weights_only):
    function, args = torch.ones(2).__reduce_ex__(2)
    old = Reduced(torch._tensor._rebuild_from_type, function, torch.nn.Parameter, args, {"a": 1})
    data = saved(old, torch)
    same(loaded(data, weights_only=weights_only), loaded(data, torch, weights_only=False))
    assert "[2]  float32" in rushlight.describe(outline(io.BytesIO(data)))


@pytest.mark.parametrize("size", [512, 1024, 1 << 16])
def test_hdf5_after_a_user_block(tmp_path, size):
    with h5py.File(tmp_path / "file", "w", userblock_size=size) as file:
        file["x"] = np.arange(3)
    with open(tmp_path / "file", "r+b") as file:
        file.write(b"<notes/>")
    assert rushlight.load(tmp_path / "file")["x"].tolist() == [0, 1, 2]


def test_hdf5_datasets_that_no_tensor_can_hold(tmp_path):
    plain = {"title": "é", "names": [["a", "bc"]], "nothing": None, "none": [], "fixed": ["a", "é"]}
    records = np.array([(1, 2.5)], "i4,f8")
    with h5py.File(tmp_path / "file", "w") as file:
        file.update(x=np.arange(3), title="é", names=plain["names"], nothing=h5py.Empty("f"))
        file.update(fixed=np.array([b"a", "é".encode()]), records=records, type=records.dtype)
        file.create_dataset("none", (0,), h5py.string_dtype())
    found = rushlight.load(tmp_path / "file")
    assert {name: found[name] for name in plain} == plain
    assert (found["x"].tolist(), found["records"].tolist()) == ([0, 1, 2], [(1, 2.5)])
    assert found["type"] == records.dtype
    assert "[1, 2]  str" in rushlight.describe(outline(tmp_path / "file"))


def test_safetensors_keep_their_order_and_must_fill_the_file():
    tensors = {
        "b": rushlight.ones(3, dtype=rushlight.int8),
        "é": rushlight.ones(0),
        "a": rushlight.ones(2),
    }
    data = saved(tensors, format="safetensors")
    same(loaded(data), tensors)
    for old, new in (
        (b"[8,11]", b"[7,10]"),
        (b"[3]", b"[4]"),
        (b'"I8"', b"null"),
        (b"\1\1\1", b"1234"),
    ):
        assert old in data
        with pytest.raises(RuntimeError, match="damaged"):
            loaded(data.replace(old, new))


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("options", [{}, LEGACY])
def test_a_file_in_memory_is_freed_without_the_collector(weights_only, options):
    file = io.BytesIO()
    alive = weakref.ref(file)
    gc.disable()
    try:
        rushlight.save({"x": rushlight.ones(3)}, file, **options)
        file.seek(0)
        loaded = rushlight.load(file, weights_only=weights_only)
        del file
        assert alive() is None
    finally:
        gc.enable()
    assert loaded["x"].tolist() == [1, 1, 1]
