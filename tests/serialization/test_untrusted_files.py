"""Damaged and hostile files get a quick, clear error, and none of their code runs."""

import codecs
import io
import pickle
import random
import struct
import tracemalloc
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

import rushlight
from rushlight import _utils
from rushlight.serialization import zips
from rushlight.serialization.loading import outline

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint.pt"
CLEAN = (RuntimeError, pickle.UnpicklingError)
calls = []


def note(*args):
    calls.append(args)


class Call:
    """Pickles as a call of `function`, then gives the result a state."""

    def __init__(self, function, *args, state=None):
        self.reduced = function, args, state

    def __reduce__(self):
        return self.reduced


def saved(obj, **options):
    file = io.BytesIO()
    rushlight.save(obj, file, **options)
    return file.getvalue()


def zipped(records):
    parts = []
    zips.write_zip(parts.append, "archive", records.items())
    return b"".join(parts)


def records_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def load(data, **options):
    return rushlight.load(io.BytesIO(data), **options)


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 << 20


@pytest.mark.parametrize("legacy", [False, True])
def test_code_runs_only_when_asked(legacy):
    calls.clear()
    data = saved({"x": Call(note, 1)}, _use_new_zipfile_serialization=not legacy)
    with pytest.raises(pickle.UnpicklingError, match=r"\.note.*weights_only"):
        load(data)
    assert ".note" in rushlight.describe(outline(io.BytesIO(data)))
    assert not calls
    load(data, weights_only=False)
    assert calls == [(1,)]


def window(offset, size, stride):
    return Call(_utils._rebuild_tensor_v2, rushlight.ones(4).storage(), offset, size, stride, 0, {})


def with_state(state):
    return Call(_utils._rebuild_parameter_with_state, rushlight.ones(1), False, {}, state)


def sparse(indices, size=(2,), coalesced=False):
    parts = indices, rushlight.ones(1).expand(indices.shape[1]), size, coalesced
    return Call(_utils._rebuild_sparse_tensor, rushlight.sparse_coo, parts)


def array(dtype, shape, data):
    rebuild, args, _ = np.empty(0).__reduce__()
    return Call(rebuild, *args, state=(1, shape, dtype, False, data))


def many_copies():
    text = bytes(100_000)
    return [Call(bytearray, text) for _ in range(5000)]


HOSTILE = {
    "past the end": lambda: window(1, (4,), (1,)),
    "wide stride": lambda: window(0, (2, 2), (3, 1)),
    "negative stride": lambda: window(0, (2,), (-1,)),
    "negative offset": lambda: window(-1, (1,), (1,)),
    "negative size": lambda: window(0, (-1,), (1,)),
    "overflow": lambda: window(0, (1 << 62, 4), (0, 0)),
    "unequal ranks": lambda: window(0, (1, 1), (1,)),
    "fractional size": lambda: window(0, (4.0,), (1,)),
    "tensor's slot": lambda: with_state((None, {"_offset": 1 << 40})),
    "tensor's method": lambda: with_state({"to": 1}),
    "tensor's data": lambda: with_state((None, {"data": rushlight.ones(1)})),
    "built tensor": lambda: Call(rushlight.nn.Parameter, rushlight.ones(1), state={"a": 1}),
    "dict's method": lambda: Call(OrderedDict, state={"items": 1}),
    "shared constant": lambda: Call(rushlight.serialization._get_layout, "strided", state={"a": 1}),
    "indirect call": lambda: Call(
        _utils._rebuild_from_type_v2, rushlight.Tensor, rushlight.Tensor, (10**10,), None
    ),
    "huge tensor": lambda: Call(rushlight.FloatTensor, 10**10),
    "huge storage": lambda: Call(rushlight.UntypedStorage, 10**10),
    "huge bytearray": lambda: Call(bytearray, 10**12),
    "huge bytes": lambda: Call(bytes, 10**12),
    "many copies": many_copies,
    "codec": lambda: Call(codecs.encode, "a", "rot13"),
    "iterated tensor": lambda: Call(set, rushlight.ones(1).expand(10**12)),
    "sparse index": lambda: sparse(rushlight.tensor([[2]])),
    "sparse order": lambda: sparse(rushlight.tensor([[1, 0]]), coalesced=True),
    "endless indices": lambda: sparse(rushlight.tensor(0).expand(1, 10**12)),
    "object array": lambda: np.array([None]),
    "record array": lambda: np.zeros(1, [("a", "O")]),
    "array from a buffer": lambda: Call(np.ndarray, (1,), "O", b"12345678"),
    "huge array": lambda: array(np.dtype("f8"), (10**12,), b""),
    "dtype with fields": lambda: Call(
        np.dtype,
        "f8",
        False,
        True,
        state=(3, "<", None, ("a",), {"a": (np.dtype("i8"), 99)}, 8, 1, 0),
    ),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_objects(name, little_memory):
    data = saved(HOSTILE[name]())
    with pytest.raises(CLEAN):
        load(data)


def test_a_dtype_cannot_claim_to_hold_objects():
    state = (3, "<", None, None, None, -1, -1, 63)
    values = load(saved(array(Call(np.dtype, "i8", False, True, state=state), (1,), b"\1" * 8)))
    assert not values.dtype.hasobject and values.tolist() == [0x0101010101010101]


OPCODES = {
    "state of a class": b"ctorch\nTensor\n}Vnumel\nK\1sb.",
    "state of a function": b"ctorch._utils\n_rebuild_tensor_v2\n}V__doc__\nK\1sb.",
    "items of a class": b"ccollections\nOrderedDict\nK\1K\1s.",
    "dotted name": b"\x80\4Vtorch\nVTensor.numel\n\x93.",
    "instance": b"(icollections\nOrderedDict\n.",
    "extension": b"\x82\1.",
    "long bytes": b"\x8e" + struct.pack("<Q", 1 << 40),
    "long bytearray": b"\x96" + struct.pack("<Q", 1 << 40),
    "deep key": b"})" + b"\x85" * 100_000 + b"Ns.",
    "doubling key": b"})" + b"2\x86" * 40 + b"Ns.",
    "colliding keys": b"}("
    + b"".join(b"L%d\nN" % (n * (2**61 - 1)) for n in range(30_000))
    + b"u.",
    "no end": b"K\1",
}


@pytest.mark.parametrize("name", OPCODES)
def test_hostile_opcodes(name, little_memory):
    with pytest.raises(pickle.UnpicklingError):
        load(zipped({"data.pkl": OPCODES[name]}))


def test_a_huge_memo_index_costs_nothing(little_memory):
    assert load(zipped({"data.pkl": b"K\7r\xff\xff\xff\x7f."})) == 7


def patched(data, name, at, form, *values):
    """Overwrite a field of a record's entry in the directory."""
    changed = bytearray(data)
    struct.pack_into(form, changed, data.rindex(f"archive/{name}".encode()) - 46 + at, *values)
    return bytes(changed)


def deflated(records):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, record in records.items():
            archive.writestr(f"archive/{name}", record)
    return file.getvalue()


def test_damage_is_named(little_memory):
    data = saved([rushlight.ones(50), rushlight.ones(50)])
    records, legacy = records_of(data), saved(rushlight.ones(9), _use_new_zipfile_serialization=0)
    first = zipfile.ZipFile(io.BytesIO(data)).getinfo("archive/data/0").header_offset
    for damaged, cause in [
        (b"", "empty"),
        (data[:-30], "truncated"),
        (legacy[:-1], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "HTML"),
        (pickle.dumps(1), "plain pickle"),
        (zipped({"other": b""}), "not a checkpoint"),
        (zipped(records | {"constants.pkl": b""}), "TorchScript"),
        (data.replace(b"\0\0\x80\x3f", b"\0\0\x80\x40", 1), "data/0.*CRC"),
        (zipped({"data.pkl": records["data.pkl"]}), "data/0.*missing"),
        (zipped(records | {"data/1": b"1234"}), "claims 50 elements"),
        (patched(data, "data/1", 42, "<I", first), "overlaps"),
        (patched(deflated(records), "data/0", 24, "<I", 1 << 31), "claims 2147"),
        (patched(deflated(records), "data.pkl", 24, "<I", 5), "does not hold"),
        (deflated({"data.pkl": b"N" * 5_000_000}), "bomb"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            load(damaged)


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        length = rng.choice([1, 1, 2, 4, 8, 40])
        pieces = [rng.randbytes(length), b"\xff" * length, bytes(length), data[other:][:length]]
        data[at : at + rng.choice([length, length, length, 0])] = rng.choice([*pieces, b""])
    return bytes(data)


def touch(value):
    """Every tensor that a load returns must lie inside its storage."""
    if isinstance(value, rushlight.Tensor) and not value.is_sparse and value.numel():
        end = (value._offset + value._spec.last + 1) * value.itemsize
        assert value._offset >= 0 and min(value.stride(), default=0) >= 0
        assert end <= value._storage.nbytes


@pytest.mark.parametrize("target", ["zip", "deflated", "legacy", "pickle", "safetensors"])
def test_fuzzing(target, rounds=600):
    rng, outcomes = random.Random(target), set()
    whole = rushlight.load(FIXTURE)
    parts = [[*whole[key]] for key in ("views", "odd", "parameters", "sparse", "python")]
    parts += [[whole["model"], whole["constants"]], [np.arange(3), np.float32(1), np.array("a")]]
    files = {
        "zip": saved,
        "deflated": lambda part: deflated(records_of(saved(part))),
        "legacy": lambda part: saved(part, _use_new_zipfile_serialization=False),
        "pickle": lambda part: records_of(saved(part)),
        "safetensors": lambda part: saved({"a": whole["views"][0]}, format="safetensors"),
    }
    seeds = [files[target](part) for part in parts]
    for _ in range(rounds):
        seed = rng.choice(seeds)
        if target == "pickle":  # with the right CRC, so that the damage reaches the unpickler
            data = zipped(seed | {"data.pkl": mutated(seed["data.pkl"], rng)})
        else:
            data = mutated(seed, rng)
        for read in rushlight.load, outline:
            try:
                result = read(io.BytesIO(data))
            except CLEAN as error:
                assert "not enough memory" not in str(error)
                outcomes.add("error")
            else:
                outcomes.add("result")
                rushlight.describe(result)
                for value in result if type(result) is list else []:
                    touch(value)
    assert outcomes == {"error", "result"}
