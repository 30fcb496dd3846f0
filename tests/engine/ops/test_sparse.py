"""The sparse_coo layout, compared with PyTorch and with strided tensors."""

import copy
import pickle

import numpy as np
import pytest
from support import agree, assert_same

import rushlight
from rushlight.engine.dispatch.registry import FUNCTIONS, METHODS


def scattered(torch, shape, count, dense=(), seed=0, dtype="float64"):
    """Indices that repeat and are out of order, and values that are not zero."""
    rng = np.random.default_rng(seed)
    indices = np.stack([rng.integers(0, size, count) for size in shape])
    values = rng.uniform(1, 4, (count, *dense)) * rng.choice([-1, 1], (count, *dense))
    values = values * (1 + 0.5j) if "complex" in dtype else values
    return torch.from_numpy(indices), torch.from_numpy(values).to(getattr(torch, dtype))


def sparse(torch, shape, count, dense=(), **options):
    return torch.sparse_coo_tensor(*scattered(torch, shape, count, dense, **options), shape + dense)


def strided(torch, *shape, dtype="float64"):
    return scattered(torch, (1,), shape[0], shape[1:], 5, dtype)[1]


def operands(torch, dtype="float64"):
    s, r = (sparse(torch, (4, 5), 12, seed=seed, dtype=dtype) for seed in (0, 1))
    hybrid = sparse(torch, (4, 3), 9, (2, 3), dtype=dtype)
    d = strided(torch, 4, 5, dtype=dtype)
    return {"torch": torch, "s": s, "r": r, "c": s.coalesce(), "h": hybrid, "d": d}


def lines(text):
    return [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]


EVERY_DTYPE = lines("""
    s.to_dense(); h.to_dense(); c.indices(), c.values(); d.to_sparse(); h.to_dense().to_sparse(2)
    s + r; c + r.coalesce(); d + s; s * r; s * d; s * 2; s.t(); s[1]; s[1, 2]; torch.cat([s, r])
    d.sparse_mask(s); s.double(); s.clone().add_(r); s.clone().zero_(); s.sum(); s.sum(0)
""")
PROGRAMS = lines("""
    s - r; s.add(r, alpha=3); d - s; d.clone().sub_(s, alpha=2); d[:1] * s; s * d[0]; s / 4; -s
    s * torch.tensor(2.0); s // 2; s ** 3; h + h * 2; h * h; s + r.float(); d.float() + s
    s.abs().sqrt(); s.relu(); s.tanh(); s.sign(); torch.sin(h); s.isnan(); c.clone().sin_()
    s.clone().mul_(r); s.clone().div_(2); s.clone().neg_(); s.clone().t_(); s.clone().copy_(r)
    s.T; h.permute(1, 0, 3, 2); s.unsqueeze(0); h.unsqueeze(3); h[1]; h[1, -1]
    s[:, 2]; s[..., 1]; s[None]; h.select(2, 1); s.unbind(1); list(s); s.narrow_copy(1, 1, 3)
    s.index_select(1, torch.tensor([4, 0, 4])); c.index_select(0, torch.tensor([3, 1, 1]))
    h.index_select(3, torch.tensor([2])); torch.cat([h, h], 2); torch.stack([s, r], 2)
    torch.vstack([s, r]); torch.hstack([s, r]); s.sparse_mask(r.coalesce()); s.norm(); s.any()
    torch.sparse.sum(s); torch.sparse.sum(s, 1); torch.sparse.sum(h, (0, 3)); torch.sparse.sum(h, 2)
    torch.sparse.sum(h, (0, 1)); s.sum(1, keepdim=True); torch.sum(s, axis=0); h.sum((0, 1))
    torch.sparse.softmax(s, 0); torch.sparse.log_softmax(h, 1); torch.sparse.softmax(h, 3)
    s @ d.t(); d @ s.t(); s @ r.t(); s.mv(d[0]); d[:, 0] @ s; torch.spmm(c, d.t())
    torch.stack([d, d]) @ s.t(); torch.sparse.mm(s.t(), r)
    torch.sparse.addmm(d[:, :4], s, d.t(), beta=2, alpha=3); torch.addmm(d[0, :4], s, d.t())
    torch.bmm(torch.stack([s, r]), torch.stack([d.t(), -d.t()])); torch.nn.functional.linear(s, d)
    torch.Tensor.to_dense(s); torch.Tensor._nnz(s); d[:, :4].clone().addmm_(s, d.t())
    torch.zeros_like(h).sparse_dim(); torch.zeros(2, 3, layout=torch.sparse_coo); s.new_zeros(2)
    torch.zeros_like(s, layout=torch.strided); torch.zeros_like(d, layout=torch.sparse_coo)
    torch.sparse_coo_tensor((2, 3)); torch.sparse_coo_tensor(size=(2,), dtype=torch.int32)
    torch.sparse.DoubleTensor(s._indices(), s._values(), s.shape); torch.sparse.FloatTensor(2, 3)
    s.type(), isinstance(s, torch.sparse.DoubleTensor), isinstance(d, torch.sparse.DoubleTensor)
    s.stride(), s.is_contiguous(), len(s), h.dense_dim(), d.dense_dim(), torch.as_tensor(s) is s
    repr(s); repr(s + r); repr(h.int()); repr(torch.zeros_like(h)); repr(torch.nn.Parameter(c))
    repr(c.requires_grad_() * 2); repr(torch.ones(40, 40).to_sparse()); torch.tensor(3).to_sparse()
    torch.tensor([[2.0]]).to_sparse().item(); torch.tensor(0).to_sparse().to_dense(); f"{s}"
""")
FAILURES = lines("""
    s.values(); s.indices(); d.coalesce(); s + 1; s + s.t(); s / d; s ** 0; s.exp(); s.view(20)
    s[4]; s[0:1]; s[0, 0, 0]; h.transpose(0, 2); h @ d; s @ d; s @ d.t().float(); s.numpy()
    torch.cat([s, d]); torch.cat([s, s.t()]); s.index_select(0, torch.tensor([4])); s.sum(2)
    s.int().mul_(0.5); s.clone().add_(d); s.requires_grad_().mul_(2); d.to_sparse(3); bool(s)
    torch.sparse_coo_tensor([0, 1], [1, 2]); torch.sparse_coo_tensor([[0]], [[1]], (2, 2))
""")


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "complex64", "bfloat16"])
def test_dtypes_agree(dtype):
    for text in EVERY_DTYPE:
        try:
            eval(text, operands(pytest.importorskip("torch"), dtype))
        except RuntimeError:
            continue
        agree(lambda torch, text=text: eval(text, operands(torch, dtype)), strides=False)


@pytest.mark.parametrize("text", PROGRAMS)
def test_programs_agree(text):
    assert agree(lambda torch: eval(text, operands(torch)), strides=False)


@pytest.mark.parametrize("text", FAILURES)
def test_failures_agree(text):
    assert not agree(lambda torch: eval(text, operands(torch)))


DIFFERENTIABLE = lines("""
    s; s.coalesce().values(); s - 2 * r; s * r; s * d; d[0] * s; s / d[0, 0]; s * d[0, 0]; d + s
    s + d; -s.t(); s.sin(); s ** 2; s[1]; s[1, 2]; s.sum(); s.sum(0); torch.sparse.sum(s, 1)
    torch.stack([s, r]); s.index_select(1, torch.tensor([0, 0, 3])); torch.sparse.softmax(s, 1)
    torch.sparse.log_softmax(s, 0); d.sparse_mask(s); s.sparse_mask(r); d.to_sparse(1); s @ d.t()
    d @ s.t(); s @ r.t(); s @ d[0]; s @ torch.stack([d.t(), -d.t()])
    torch.sparse.mm(s * r, d.t()); s.clone().mul_(r).add_(s)
    d.clone().add_(s); torch.bmm(torch.stack([s, r]), torch.stack([d.t(), d.t()])); s.norm()
""")


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("text", DIFFERENTIABLE)
def test_gradients_match_finite_differences(text, dtype):
    (i, v), (j, w) = (scattered(rushlight, (3, 4), 6, (), seed, dtype) for seed in (0, 1))
    dtype = "float64" if "softmax" in text else dtype

    def program(v, w, d):
        s, r = (rushlight.sparse_coo_tensor(*pair, (3, 4)) for pair in ((i, v), (j, w)))
        s = s.real if "softmax" in text and s.is_complex() else s
        return eval(text, {"torch": rushlight, "s": s, "r": r, "d": d}).to_dense()

    leaves = [each.requires_grad_() for each in (v, w, strided(rushlight, 3, 4, dtype=dtype))]
    assert rushlight.autograd.gradcheck(program, leaves)
    assert dtype != "float64" or rushlight.autograd.gradgradcheck(program, leaves)


@pytest.mark.parametrize(
    "text",
    lines("""
        torch.sparse.mm(s, d.t()); s @ d.t(); d @ s.t(); s.to_dense(); s.sum(); torch.sparse.sum(s)
        s.coalesce().values(); (s * 2 + r).to_dense(); s.to_dense() + d
    """),
)
def test_sparse_leaves_accumulate(text):
    def program(torch):
        names = operands(torch)
        leaf = names["s"].requires_grad_()
        for _ in range(2):
            eval(text, names).square().sum().backward()
        return leaf.grad

    assert agree(program)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "float16", "complex64"])
@pytest.mark.parametrize("width", [0, 1, 3, 37])
def test_products_match_strided_ones(dtype, width):
    s = sparse(rushlight, (700, 60), 5000, dtype=dtype)
    d = strided(rushlight, 60, width, dtype=dtype)
    wide = rushlight.complex128
    expected = (s.to(wide).to_dense() @ d.to(wide)).numpy()
    for each in (s, s.coalesce()):
        found = (each @ d).to(wide).numpy()
        np.testing.assert_allclose(found, expected, atol=0.2 if dtype == "float16" else 1e-4)


def test_products_do_not_depend_on_the_thread_count():
    s = sparse(rushlight, (3000, 500), 60_000, dtype="float32")
    d, before, results = strided(rushlight, 500, 16).float(), rushlight.get_num_threads(), set()
    try:
        for count in (1, 2, 3):
            rushlight.set_num_threads(count)
            results.add((s @ d).numpy().tobytes() + (s.coalesce() @ d).numpy().tobytes())
    finally:
        rushlight.set_num_threads(before)
    assert len(results) == 1


@pytest.mark.parametrize("size", [10**6, 10**12])
def test_costs_follow_the_stored_values(size):
    indices = [[size - 1, 0, size - 1], [5, size - 1, 5]]
    values = rushlight.tensor([1.0, 2.0, 3.0], requires_grad=True)
    s = rushlight.sparse_coo_tensor(indices, values, (size, size))
    assert s.coalesce().values().tolist() == [2, 4]
    assert (s @ s).coalesce().indices().tolist() == [[0], [5]]
    assert s[size - 1, 5].item() == 4
    rushlight.sparse.sum((s * s + rushlight.t(s)).sum(0)).backward()
    assert values.grad.tolist() == [9, 5, 9]


def test_large_tensors_coalesce_as_in_pytorch():
    def program(torch):
        s, r = (sparse(torch, (90, 80), 4000, seed=seed) for seed in (0, 1))
        results = s.coalesce(), s.coalesce() + r.coalesce(), (s * r).coalesce()
        return [(each.indices(), each.values()) for each in results]

    assert agree(program, strides=False)


@pytest.mark.parametrize("indices", [[[2]], [[-1]], [[1, 0]], [[1, 1]]])
def test_construction_checks_indices(indices):
    with pytest.raises(RuntimeError, match="sparse_coo_tensor"):
        rushlight.sparse_coo_tensor(indices, [1.0] * len(indices[0]), (2,), is_coalesced=True)


@pytest.mark.parametrize("index", [-1, 5, 1 << 40])
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", "sc")
def test_indices_that_were_overwritten_raise(index, dim, name):
    names = operands(rushlight)
    names["s"] = names[name]
    names["s"]._indices()[dim, 3] = index
    for text in lines("s @ d.t(); d.t() @ s; s.to_dense(); s * r; d + s; s @ r.t()"):
        with pytest.raises(RuntimeError, match="out of range"):
            eval(text, names)


def test_values_are_shared_and_watched():
    values, d = rushlight.tensor([1.0, 2.0]), rushlight.ones(2, 2, requires_grad=True)
    s = rushlight.sparse_coo_tensor([[0, 1], [1, 0]], values)
    for change in (lambda: s.mul_(2), lambda: s.add_(s.t())):
        loss = (s @ d).sum()
        change()
        with pytest.raises(RuntimeError, match="modified"):
            loss.backward()
    assert values.tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="clone"):
        (s.requires_grad_() * 2).coalesce().values().mul_(2)


@pytest.mark.parametrize(
    "make", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies(make):
    s = sparse(rushlight, (4, 5), 6, (2,))
    for original in (s, s.coalesce(), rushlight.nn.Parameter(s)):
        original.note = 1
        twin = make(original)
        assert (repr(twin), type(twin), twin.note) == (repr(original), type(original), 1)


def test_modules_hold_sparse_tensors():
    def program(torch):
        module = torch.nn.Module()
        module.weight = torch.nn.Parameter(sparse(torch, (4, 5), 9))
        module.register_buffer("graph", sparse(torch, (3, 4), 5))
        module.float()
        optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.5)
        for _ in range(2):
            optimizer.zero_grad()
            hidden = torch.sparse.mm(module.weight, torch.ones(5, 2))
            (module.graph @ hidden).square().sum().backward()
            optimizer.step()
        other = torch.nn.Module()
        other.weight = torch.nn.Parameter(sparse(torch, (4, 5), 2))
        other.register_buffer("graph", sparse(torch, (3, 4), 2))
        other.float().load_state_dict(
            {key: 2 * value for key, value in module.state_dict().items()}
        )
        return module.state_dict(), other.state_dict(), isinstance(other.weight, torch.nn.Parameter)

    assert agree(program)


def test_functions_save_and_return_sparse_tensors():
    def program(torch):
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, s, d):
                ctx.save_for_backward(s)
                return s @ d, s * 2

            @staticmethod
            def backward(ctx, grad, unused):
                return None, ctx.saved_tensors[0].t() @ grad

        d = strided(torch, 5, 2).requires_grad_()
        product, doubled = Product.apply(sparse(torch, (4, 5), 9), d)
        product.sum().backward()
        return d.grad, doubled

    assert agree(program)


@pytest.mark.parametrize(
    "text",
    lines("""
        SGD(p, 0.1); SGD(p, 0.1, momentum=0.9, nesterov=True); Adagrad(p, 0.1, lr_decay=0.1)
        SparseAdam(p, 0.1); SparseAdam(p, 0.1, maximize=True); Adam(p); RMSprop(p)
    """),
)
def test_optimizers_take_sparse_gradients(text):
    def program(torch):
        weight = strided(torch, 6, 3).requires_grad_()
        optimizer = eval(f"optim.{text}", {"optim": torch.optim, "p": [weight]})
        for batch in ([[1, 4], [1, 0]], [[2, 4], [5, 5]], [[0, 0], [0, 0]]):
            optimizer.zero_grad(set_to_none=batch[0][0] != 2)
            for rows in batch:
                found = torch.nn.functional.embedding(torch.tensor(rows), weight, 0, sparse=True)
                found.square().sum().backward()
            optimizer.step()
        return weight, weight.grad

    assert agree(program) == text.startswith(("S", "Adagrad"))


def test_sparse_gradients_meet_strided_ones():
    def program(torch):
        weight, rows = strided(torch, 4, 2).requires_grad_(), torch.tensor([3, 1, 3])
        found = [torch.nn.functional.embedding(rows, w, sparse=True) for w in (weight, weight * 2)]
        found[0].sum().backward(retain_graph=True)
        (sum(found).sum() + weight.exp().sum()).backward()
        return weight.grad

    assert agree(program)


def test_other_layouts_are_named():
    d = rushlight.ones(2, 2)
    for text in lines("""
        d.to_sparse_bsr(1); d.to_sparse(layout=torch.sparse_bsr); torch.sparse_bsr_tensor([0], [], [])
        torch.zeros(2, layout=torch.sparse_bsr)
    """):
        with pytest.raises(NotImplementedError, match="sparse_bsr"):
            eval(text, {"torch": rushlight, "d": d})


# These differ between the layouts by design, change global state, or have no fixed result.
UNCOMPARED = """
__cuda_array_interface__
    type typename __repr__ stride is_contiguous is_sparse sparse_dim dense_dim __reduce_ex__ __iter__
    empty_like new_empty new sparse_mask set_printoptions set_default_tensor_type __new__ _evaluate
    _is_param __getstate__ register_hook __format__ is_sparse_csr
    fill_ crow_indices col_indices
"""
ARGUMENTS = lines(
    "s,; s, s; s, d; d, s; s, 1; s, 0, 1; d, d, s; d, s, d; s, d, d; [s, s],; d, 0, s"
)


@pytest.mark.parametrize("layout", [rushlight.sparse_coo, rushlight.sparse_csr], ids=str)
def test_every_op_is_right_or_refuses(layout):
    faults = []
    for name, member in (
        *((name, FUNCTIONS[name]) for name in FUNCTIONS | FUNCTIONS.waiting),
        *((name, None) for name in METHODS),
    ):
        for text in () if name in UNCOMPARED.split() else ARGUMENTS:

            def call(s, name=name, member=member, text=text):
                first, *rest = eval(text, {"s": s, "d": strided(rushlight, 3, 3)})
                if member:
                    return member(first, *rest)
                found = getattr(first, name)
                return found(*rest) if callable(found) else found

            if text.startswith("[") and not member:
                continue
            s = sparse(rushlight, (3, 3), 7, dtype="int64").double()  # casts keep whole numbers
            s, twin = s.to_sparse(layout=layout), s.to_dense()
            try:
                rushlight.manual_seed(0)
                found = call(s)
            except (RuntimeError, TypeError, IndexError, ValueError, BufferError) as error:
                if "this operation" in str(error):
                    faults.append(f"{name}({text}) is not named")
                continue
            except AttributeError as error:
                faults.append(f"{name}({text}): {error}")
                continue
            if name in ("indices", "values", "coalesce", "is_coalesced") or name[:2] in "_i_v_n":
                continue
            try:
                rushlight.manual_seed(0)
                assert_same(_plain(found), _plain(call(twin)))
            except Exception as error:
                faults.append(f"{name}({text}) differs: {error!r:.80}")
    assert not faults, "\n".join(faults)


def _plain(value):
    if isinstance(value, (tuple, list)):
        return [*map(_plain, value)]
    if isinstance(value, rushlight.Tensor):
        return [value.dtype, value.detach().to_dense().cdouble().numpy()]
    return value


def test_checks_can_not_be_turned_off():
    with rushlight.sparse.check_sparse_tensor_invariants(False), pytest.raises(RuntimeError):
        rushlight.sparse_coo_tensor([[2]], [1.0], (2,), check_invariants=False)
