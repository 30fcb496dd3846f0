"""The int8 product is exact, with each processor's instructions, and splits evenly."""

import numpy as np
import pytest

import rushlight
from rushlight.core import plans
from rushlight.core.element_types import I8, I16, I32, U8
from rushlight.engine.cpu import quantized, task
from rushlight.engine.cpu.launch import job_of
from rushlight.engine.language import builder, byte_products, jit
from rushlight.engine.language.target import Target
from rushlight.engine.language.values import larger, smaller
from rushlight.engine.ops.layers.quantized import _plan, pack, quantized_linear, unpack
from rushlight.engine.runtime.tracing import program_of

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "sse2": Target(X86, "x86-64", ""),
    "avx2": Target(X86, "haswell", "+avx2"),
    "avx-vnni": Target(X86, "alderlake", "+avx2,+avxvnni"),
    "avx512": Target(X86, "skylake-avx512", "+avx2,+avx512bw"),
    "avx512-vnni": Target(X86, "cascadelake", "+avx2,+avx512bw,+avx512vnni"),
    "neon": Target(ARM, "cortex-a72", "+neon"),
    "neon-dot": Target(ARM, "neoverse-n1", "+neon,+dotprod"),
}


def expected(x, levels, scales, bias):
    """The documented arithmetic, with sums in int64."""
    low, high = x.min(1, keepdims=True, initial=0), x.max(1, keepdims=True, initial=0)
    step = np.maximum(high / 127 - low / 127, np.float32(2.0**-126))
    bottom = np.rint(low * (1 / step))
    rounded = np.minimum(np.rint(x * (1 / step)), bottom + 127).astype(np.int64)
    return (rounded @ levels.astype(np.int64).T).astype(np.float32) * scales * step + bias


def check(rows, depth, columns, largest):
    """The first rows and columns give the largest sums that there can be, of both signs."""
    rng = np.random.default_rng(depth)
    x = rng.standard_normal((rows, depth), np.float32)
    levels = rng.integers(-largest, min(largest, 127), (columns, depth), np.int8, endpoint=True)
    x[0], x[1:2], levels[0], levels[1:2] = 1, -1, -largest, min(largest, 127)
    levels[16:32] //= 4  # panels differ in their runs
    scales, bias = rng.random((2, columns), np.float32)
    packed = pack(rushlight.from_numpy(levels), rushlight.from_numpy(scales))
    np.testing.assert_array_equal(unpack(packed), levels)
    found = quantized_linear(rushlight.from_numpy(x), rushlight.from_numpy(bias), *packed)
    np.testing.assert_array_equal(found, expected(x, levels, scales, bias))
    return packed.runs[0].item()


@pytest.mark.parametrize(
    "shape", [(1, 65, 1), (4, 64, 16), (13, 100, 47), (300, 800, 70), (9, 64, 1100)]
)
@pytest.mark.parametrize(
    "largest, run", [(15, 32), (16, 16), (31, 16), (32, 8), (63, 8), (64, 4), (128, 4)]
)
def test_sums_are_exact_up_to_the_heaviest_weights_of_each_run(shape, largest, run):
    assert check(*shape, largest) == run


def test_any_number_of_rows_is_exact():
    for rows in range(1, 18):
        check(rows, 70, 47, 128)


def test_the_deepest_layer_is_exact_and_a_deeper_one_is_refused():
    check(2, 2**17, 2, 128)
    with pytest.raises(NotImplementedError, match="in_features"):
        check(2, 2**17 + 1, 2, 128)


def products(unsigned, signed):
    wide = unsigned.bits_as(U8).to(I32) * signed.bits_as(I8).to(I32)
    return byte_products._pair_sums(wide, I32)


# What x86's manual says that each instruction does.
EMULATED = {
    "byte_pairs": lambda a, b: larger(smaller(products(a, b), 32767), -32768).to(I16),
    "word_pairs": lambda words: byte_products._pair_sums(words, I32),
    "mixed_byte_quads": lambda a, b, total: total + byte_products._pair_sums(products(a, b), I32),
    "in_order": lambda total: total,
}


@pytest.mark.parametrize("name", ["avx2", "avx-vnni", "avx512", "avx512-vnni", "neon"])
def test_other_processors_tiles_give_the_same_bits(name, monkeypatch):
    tile = quantized.Tile.of(TARGETS[name])
    monkeypatch.setattr(quantized.Tile, "of", lambda cpu: tile)
    monkeypatch.setattr(quantized, "target", lambda: TARGETS[name])
    monkeypatch.setattr(jit, "loaded", {})
    for instruction, emulated in EMULATED.items():
        monkeypatch.setattr(byte_products, instruction, emulated)
    plans.forget_plans()
    try:
        check(11, 70, 47, 128)
    finally:
        plans.forget_plans()


@pytest.mark.skipif(not jit.host().is_x86, reason="needs x86's assembler")
@pytest.mark.parametrize("name", TARGETS)
def test_the_product_compiles_for_other_processors(name):
    text = builder.trace(TARGETS[name], task.entry, quantized.multiply_kernel, False).text()
    assert ("vpdpbusd" in text, "sdot" in text) == ("vnni" in name, "dot" in name)
    assert jit.machine_code(text, TARGETS[name])


@pytest.mark.parametrize(
    "shape", [(1, 1536, 1536), (1, 576, 4096), (128, 768, 768), (512, 768, 40)]
)
def test_the_product_splits_evenly_for_16_threads(shape, monkeypatch):
    monkeypatch.setattr(quantized.threads, "count", lambda: 16)
    rows, depth, columns = shape
    packed = pack(rushlight.ones(columns, depth, dtype=rushlight.int8), rushlight.ones(1))
    specs = [each._spec for each in packed[:4]]
    plans.forget_plans()
    launch = _plan(rushlight.empty(rows, depth)._spec, depth, *specs)
    job = job_of(program_of(launch).steps[-1].action)
    assert job.pieces >= 32
    assert job.items / 16 / -(-job.items // 16) > 0.85
