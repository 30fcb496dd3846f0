"""Saving while tensors change, over files that are open, and when killed. Runs on Windows too."""

import gc
import io
import os
import subprocess
import sys
import tempfile
import zipfile

import pytest

import rushlight
from rushlight.cli import main

each_format = pytest.mark.parametrize("format", ["torch", "safetensors", "hdf5"])


@pytest.mark.parametrize("count", [10, 20_000, 2_000_000])
def test_a_tensor_that_changes_during_a_save_still_loads(count):
    weights = rushlight.zeros(count)

    class Training(io.BytesIO):
        def write(self, data):
            weights.add_(1)
            super().write(data)
            weights.add_(1)

    rushlight.save({"w": weights}, file := Training())
    assert zipfile.ZipFile(file).testzip() is None
    assert rushlight.load(io.BytesIO(file.getvalue()))["w"].shape == (count,)


@each_format
def test_saving_over_a_mapped_file(tmp_path, format):
    path = tmp_path / "mödel 模型"
    rushlight.save(rushlight.arange(5000), path)
    mapped = rushlight.load(path, mmap=True)
    mapped[0] = -1
    assert rushlight.load(path)[0] == 0
    for step in 1, 2:
        rushlight.save(mapped + step, path, format=format)
        assert rushlight.load(path).tolist() == [step - 1, *range(1 + step, 5000 + step)]
    assert mapped.tolist() == [-1, *range(1, 5000)]
    del mapped
    gc.collect()
    assert os.listdir(tmp_path) == [path.name]


@each_format
def test_saving_over_an_open_file(tmp_path, format):
    path = tmp_path / "file"
    rushlight.save(rushlight.arange(5000), path)
    with open(path, "rb"):
        rushlight.save(rushlight.arange(3), path, format=format)
        assert rushlight.load(path).tolist() == [0, 1, 2]
    assert os.listdir(tmp_path) == ["file"]


def test_a_file_both_open_and_mapped_never_changes_under_its_tensors(tmp_path):
    path = tmp_path / "file"
    rushlight.save(rushlight.ones(5000), path)
    mapped, expected = rushlight.load(path, mmap=True), 0
    with open(path, "rb"):
        try:
            rushlight.save(rushlight.zeros(5000), path)
        except OSError:
            assert sys.platform == "win32"
            expected = 5000
    assert (mapped.sum(), rushlight.load(path).sum()) == (5000, expected)
    assert os.listdir(tmp_path) == ["file"]


@each_format
def test_saving_to_a_temporary_file_by_its_name(tmp_path, format):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        for count in 3, 4:
            rushlight.save(rushlight.arange(count), file.name, format=format)
            assert rushlight.load(file.name).tolist() == [*range(count)]
    assert not os.listdir(tmp_path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        rushlight.load(tmp_path / "absent")


@each_format
@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="no file vanishes by itself")
def test_a_killed_save_leaves_no_hidden_copy(tmp_path, format):
    program = f"""if True:
        import time, rushlight
        from rushlight.serialization import atomic
        def stall(*_):
            print(flush=True)
            time.sleep(60)
        def stalling(*args, **options):
            file = open(*args, **options)
            file.flush = stall  # by now the tensors have been written
            return file
        atomic.open = stalling
        rushlight.save(rushlight.ones(100_000), "file", format={format!r})
    """
    rushlight.save("old", tmp_path / "file")
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as child:
        assert child.stdout.readline()
        child.kill()
    assert (os.listdir(tmp_path), rushlight.load(tmp_path / "file")) == (["file"], "old")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_verify_finds_damage_in_any_record(tmp_path, capsys, compression):
    path = tmp_path / "file"
    rushlight.save([rushlight.rand(600_000), rushlight.rand(5)], file := io.BytesIO())
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
        new.writestr("archive/unused", b"no tensor needs this")
    assert main(["inspect", str(path), "--verify"]) == 0
    assert capsys.readouterr().out.endswith("6 CRCs verified\n")
    whole = path.read_bytes()
    for record in new.infolist():
        damaged = bytearray(whole)
        damaged[record.header_offset + 30 + len(record.filename) + record.compress_size // 2] ^= 1
        path.write_bytes(damaged)
        assert main(["inspect", "--verify", str(path)]) == 1
        assert record.filename.removeprefix("archive/") in capsys.readouterr().err


def test_verify_says_what_it_could_not_check(tmp_path, capsys):
    path = str(tmp_path / "file")
    rushlight.save(rushlight.ones(3), path, format="safetensors")
    assert main(["inspect", "--verify", path]) == 0
    assert "not verified" in capsys.readouterr().out
    rushlight.serialization.set_crc32_options(False)
    try:
        rushlight.save(rushlight.ones(3), path)
    finally:
        rushlight.serialization.set_crc32_options(True)
    assert main(["inspect", "--verify", path]) == 0
    assert "0 CRCs verified; 4 records have none" in capsys.readouterr().out
