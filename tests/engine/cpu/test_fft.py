"""float32 Fourier transforms against NumPy's in float64, for every route that a length can take."""

import numpy as np
import pytest
import torch

import rushlight

KINDS = ["fft", "ifft", "rfft", "irfft", "fft of reals", "ifft of reals"]
# Each butterfly first and last; odd lengths; large prime factors, alone and doubled.
LENGTHS = [2, 3, 4, 6, 14, 16, 22, 26, 39, 77, 143, 34, 97, 400, 401, 441, 512, 1018, 1024, 2048]
LONG = [400, 441, 1024, 4102, 8196, 16000, 19 * 23 * 29, 4099, 1 << 16]
LONG += [67, 131, 134, 7 * 7 * 7, 2 * 4099, 8 * 8209]  # these are read as no matrix


def signals(kind, shape, dim=-1):
    rng, shape = np.random.default_rng(0), list(shape)
    if kind == "irfft":
        shape[dim] = shape[dim] // 2 + 1
    if kind == "rfft" or "reals" in kind:
        return rng.standard_normal(shape, np.float32)
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def error(found, exact):
    assert found.shape == exact.shape
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def check(kind, x, length, dim=-1, norm=None):
    name = kind.split()[0]
    exact = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), length, dim, norm)
    found = getattr(rushlight.fft, name)(rushlight.from_numpy(x), length, dim, norm).numpy()
    assert found.real.dtype == np.float32
    assert error(found, exact) < 3e-7, (kind, x.shape, x.strides, dim)


@pytest.mark.parametrize("kind", KINDS)
def test_batches_of_rows_and_of_columns(kind):
    for length in LENGTHS:
        count = 19 if length > 30 else 131
        check(kind, signals(kind, (count, length)), length)
        check(kind, signals(kind, (2, length, count), 1), length, 1, "ortho")


@pytest.mark.parametrize("kind", KINDS)
def test_few_long_signals(kind):
    for length in LONG:
        check(kind, signals(kind, (length,)), length)
        check(kind, signals(kind, (2, length))[::-1], length, norm="forward")
        check(kind, signals(kind, (length, 1, 2), 0), length, 0, "ortho")


@pytest.mark.parametrize("kind", KINDS)
def test_a_lone_short_signal_of_each_length(kind):
    for length in range(1, 70):
        check(kind, signals(kind, (length,)), length)


def test_a_replay_transforms_other_values():
    def spectra(x):
        return rushlight.fft.irfft(rushlight.fft.rfft(x, dim=0) * 2, 131, 0)

    compiled = rushlight.compile(spectra, fullgraph=True)
    for x in rushlight.from_numpy(signals("rfft", (5, 131, 2))):
        assert compiled(x).equal(spectra(x))


@pytest.mark.parametrize("kind", KINDS)
def test_any_strides(kind):
    x = signals(kind, (6, 22, 40))
    views = x[::2, 1:], x[:, ::-1], np.asfortranarray(x), np.repeat(x, 2, -1)[..., ::2]
    for view in (*views, x.swapaxes(1, 2).copy().swapaxes(1, 2), x[:, :, None].swapaxes(2, 3)):
        check(kind, view, 40, 2)


@pytest.mark.parametrize("length", [400, 512, 1024, 2048])
def test_as_accurate_as_pytorch(length):
    x = signals("rfft", (64, length))
    exact = np.fft.rfft(x.astype(np.float64))
    ours, theirs = (error(t.fft.rfft(t.from_numpy(x)).numpy(), exact) for t in (rushlight, torch))
    assert ours < 1.2 * theirs


@pytest.mark.parametrize(
    "shape", [(19, 400), (19, 401), (19, 34), (1, 1024), (1, 441), (2, 401), (2, 802)]
)
def test_the_real_frequencies_have_no_imaginary_part(shape):
    ends = [0] if shape[1] % 2 else [0, -1]
    x = rushlight.from_numpy(signals("rfft", shape))
    spectrum = rushlight.fft.rfft(x).numpy()
    assert not spectrum.imag[:, ends].view(np.int32).any()  # not even a negative zero
    assert not rushlight.fft.fft(x).imag[:, [0, shape[1] // 2][: len(ends)]].any()
    spoilt = spectrum.copy()
    spoilt.imag[:, ends] = 1e30
    a, b = (rushlight.fft.irfft(rushlight.from_numpy(x), shape[1]) for x in (spectrum, spoilt))
    assert rushlight.equal(a, b)


@pytest.mark.parametrize("shape", [(19, 400), (3, 401)])
def test_a_nan_stays_in_its_own_signal(shape):
    x = rushlight.from_numpy(signals("rfft", shape))
    x[1, 7] = float("nan")
    assert rushlight.fft.rfft(x).isnan().any(1).nonzero().tolist() == [[1]]


@pytest.mark.parametrize("n_fft", [400, 75])
def test_a_spectrogram_and_its_gradient(n_fft):
    def program(torch):
        x = torch.from_numpy(signals("rfft", (3, 4000))).requires_grad_()
        window = torch.hann_window(n_fft)
        spectrum = torch.stft(x, n_fft, 30, window=window, return_complex=True)
        again = torch.istft(spectrum * spectrum.abs(), n_fft, 30, window=window)
        again.square().sum().backward()
        return [each.detach().numpy() for each in (spectrum, again, x.grad)]

    assert max(map(error, program(rushlight), program(torch))) < 2e-6
