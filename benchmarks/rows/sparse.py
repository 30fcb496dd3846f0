from row import Row, rows


def _setup(size, count):
    return f"""
rng = np.random.default_rng(0)
i, j = (torch.from_numpy(rng.integers(0, {size}, (2, {count}))) for _ in range(2))
v, x = data({count}), data({size}, 16)
s = torch.sparse_coo_tensor(i, v, ({size}, {size}))
"""


_COALESCED = "c, r = s.coalesce(), torch.sparse_coo_tensor(j, v, s.shape).coalesce()\n"
_TRAINING = "w = x.clone().requires_grad_()\n"
_EMBEDDING = """
w = data(100_000, 64).requires_grad_(); rows = data(4096, dtype="int64", low=0, high=100_000)
optimizer = torch.optim.SparseAdam([w])
"""

ROWS = rows(
    "Sparse",
    _setup(10**5, 10**6) + _COALESCED + _TRAINING,
    """
    s @ x
    c @ x
    c @ x[:, 0]
    s.coalesce()
    c + r
    c * r
    c * 2
    torch.sparse.sum(c, 0)
    torch.sparse.softmax(c, 1)
    torch.autograd.grad(c @ w, w, x)
    """,
    "1M entries",
)
ROWS += rows(
    "Sparse",
    _setup(10**5, 10**6) + _TRAINING + "csr = s.coalesce().to_sparse_csr()",
    """
    csr @ x
    torch.sparse.mm(csr, x, "amax")
    torch.sparse.sampled_addmm(csr, x, x.t()).values()
    torch.autograd.grad(csr @ w, w, x)
    """,
    "1M entries",
)
ROWS += rows("Sparse", _setup(10**6, 10**7), "s @ x", "10M entries")
ROWS += rows("Sparse", _setup(10**6, 10**7) + "c = s.coalesce()", "c @ x", "10M entries")
ROWS += rows(
    "Sparse", _setup(2000, 20_000) + _COALESCED, "c @ x\nc @ r\nc.to_dense()", "20k entries"
)
ROWS += rows("Sparse", "d = data(1000, 1000).relu()", "d.to_sparse()")
ROWS += rows(
    "Sparse", _setup(8, 12) + _COALESCED, "c @ x\nc + r\ns.coalesce()\ns.to_dense()", "tiny"
)
ROWS.append(
    Row(
        "Sparse",
        "w.grad = None; torch.embedding(w, rows, sparse=True).sum().backward(); optimizer.step()",
        _EMBEDDING,
        "sparse embedding and SparseAdam",
        check="w",
    )
)
