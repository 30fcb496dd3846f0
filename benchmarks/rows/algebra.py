from row import rows

ROWS = [
    *rows(
        "Tiny ops",
        "a, v = data(4, 4), data(4)",
        "torch.addmm(v, a, a)\ntorch.einsum('ij,j->i', a, v)\ntorch.outer(v, v)",
    ),
    *rows(
        "Other products",
        "q, k, a, b, v = data(8, 6, 130, 64), data(8, 6, 130, 64), data(700, 96), data(96, 500), data(500)",
        """
        torch.einsum('bhqd,bhkd->bhqk', q, k)
        torch.addmm(v, a, b)
        torch.tensordot(q, k, ([0, 1, 2], [0, 1, 2]))
        torch.cdist(a, b.t())
        torch.cdist(a, b.t(), 1)
        torch.cov(b)
        """,
    ),
    *rows(
        "FFT and LAPACK",
        "x, b, s = data(256, 1024), data(300, 300), data(4, 4); p = b @ b.t() + 300 * torch.eye(300)",
        """
        torch.fft.rfft(x)
        torch.fft.fft2(x)
        torch.fft.fft(s)
        torch.linalg.inv(p)
        torch.linalg.inv(s)
        torch.linalg.solve(p, b)
        torch.linalg.cholesky(p)
        torch.linalg.qr(b)
        torch.linalg.eigvalsh(p)
        torch.linalg.svdvals(b)
        """,
    ),
]
ROWS += rows(
    "FFT and LAPACK",
    "frames, wave, w = data(1000, 400), data(160000), torch.hann_window(1024); "
    "spectra = torch.fft.rfft(frames)",
    """
    torch.fft.rfft(frames)
    torch.fft.irfft(spectra)
    torch.fft.rfft(wave)
    torch.stft(wave, 1024, 256, window=w, return_complex=True)
    """,
)
