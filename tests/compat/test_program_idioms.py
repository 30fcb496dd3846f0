"""Calls that public scripts make, many of them in older spellings."""

import pytest
from support import agree


def operands(torch):
    torch.manual_seed(0)
    shapes = {
        "a": (2, 3),
        "b": (3, 2),
        "m": (2, 2),
        "u": (2,),
        "v": (3,),
        "s": (2, 2, 2),
        "x": (200,),
    }
    names = {name: torch.randn(shape) for name, shape in shapes.items()}
    return names | {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}


WORKING = """
m.addmm_(1, -2, a, b)
m.addmm(3, a, b)
torch.addmm(2, m, -3, a, b)
torch.addmm(2, m, a, b)
u.addmv(2, 3, a, v)
torch.addr(2, a, 3, u, v)
s.baddbmm_(2, 3, s.clone(), s.clone())
m.addbmm(2, 3, s, s)
m.requires_grad_().addmm(2, 3, a, b)
torch.chain_matmul(a, b, m), torch.chain_matmul(a)
torch.triangular_solve(a, m).solution.contiguous()
[each.contiguous() for each in s.triangular_solve(m, False, True, True)]
type(torch.qr(m)).__name__
a.resize(3, 2), a.resize_as(b), a.volatile
torch.functional.F.relu(torch.functional.einsum("ij->i", a))
a.is_mps, a.is_xpu, a.is_nested, a.is_quantized, a.is_mkldnn, a.is_pinned()
[torch.typename(each) for each in (a, a.long(), 1, [], len, pytest.approx)]
nn.NLLLoss2d()(s[None], (m > 0).long()[None])
nn.utils.clip_grad_norm([p for p in [a.requires_grad_()] if not p.sum().backward()], 1), a.grad
torch.histogram(x)
x.histogram(7, range=(-1, 1), density=True)
torch.histogram(x, torch.tensor([-1, 0, 0.1, 2]), weight=x.abs())
torch.histogram(torch.ones(3), 2), torch.histogram(x[:0], 2)
torch.histogram(torch.tensor([0, 1, 2, 3, torch.nan]), 2, range=(0, 2))
torch.vander(v), torch.vander(torch.arange(3), 2, True), torch.vander(v, 0)
[each.contiguous() for each in torch.gradient(a) + torch.gradient(torch.arange(4) ** 2, spacing=2)]
torch.gradient(x[:4], spacing=[torch.tensor([0, 1, 3, 3.5])], edge_order=2)
torch.gradient(a, spacing=(0.5,), dim=(-1,), edge_order=2)
torch.istft(x.stft(16, window=x[:16] ** 2 + 1, return_complex=True), 16, window=x[:16] ** 2 + 1)
torch.istft(torch.randn(2, 5, 6, dtype=torch.cfloat), 8, 3, normalized=True, length=30)
torch.istft(torch.randn(4, 3, dtype=torch.cfloat), 4, center=False, return_complex=True)
torch.istft(torch.randn(5, 6, dtype=torch.cfloat), 8, 2, 5)
torch.svd_lowrank(x.view(10, 20), 3, 1)[1], torch.pca_lowrank(x.view(20, 10))[2].abs().contiguous()
torch._foreach_add_([a, v], [a * 2, v], alpha=2), torch._foreach_norm([a, v], 1)
torch._foreach_lerp([a], [a * 2], 0.1), torch._foreach_mul([a, v], [2, 3]), torch._foreach_sqrt([a * a])
torch._foreach_addcmul([a, v], [a, v], [a, v], [2, 3]), torch._foreach_maximum_([u], [-u])
"""
REFUSED = """
torch._foreach_add([a, v], [a])
torch.gradient(u, edge_order=2)
torch.istft(torch.ones(5, 3, dtype=torch.cfloat), 8, window=torch.zeros(8))
torch.istft(torch.ones(4, 3, dtype=torch.cfloat), 8)
torch.pca_lowrank(a, 3)
torch.linalg.lu_factor(m * 0)
torch.lu_unpack(m, torch.tensor([3, 1]).int())
nn.AdaptiveLogSoftmaxWithLoss(8, 6, [4, 2])
nn.AdaptiveLogSoftmaxWithLoss(3, 6, [2], 1)(a, torch.tensor([0, 6]))
m.addmm(1, 2, 3, a, b)
m.addmm(a, b, m)
a.resize(4, 2)
torch.chain_matmul(a, v)
torch.histogram(x, 0)
torch.histogram(x, 3, range=(1, 0))
torch.histogram(x, 3, weight=v)
torch.histogram(x.long())
"""


@pytest.mark.parametrize(
    ("call", "works"),
    [(line, text is WORKING) for text in (WORKING, REFUSED) for line in text.strip().splitlines()],
)
def test_calls(call, works):
    assert agree(lambda torch: eval(call, operands(torch) | {"pytest": pytest})) == works


PADDED = [[1, 1, 2], [3, 0, 0], [2, 3, 2]]


@pytest.mark.parametrize(
    ("targets", "durations", "lengths", "options", "works"),
    [
        (PADDED, [7, 4, 5], [3, 1, 3], {}, True),
        ([1, 1, 2, 0, 2], [7, 4, 5], [3, 0, 2], {"blank": 3, "reduction": "none"}, True),
        (PADDED, [3, 4, 5], [3, 1, 3], {"zero_infinity": True, "reduction": "sum"}, True),
        (PADDED, [8, 4, 5], [3, 1, 3], {}, False),
        (PADDED, [7, 4, 5], [4, 1, 3], {}, False),
        (PADDED, [7, 4, 5], [3, 1, 3], {"blank": 4}, False),
        ([1, 2], [7, 4, 5], [1, 1, 1], {}, False),
    ],
)
def test_ctc_loss(targets, durations, lengths, options, works):
    def program(torch):
        torch.manual_seed(0)
        scores = torch.randn(7, 3, 4).log_softmax(2).requires_grad_()
        loss = torch.nn.CTCLoss(**options)(scores, torch.tensor(targets), durations, lengths)
        return loss, torch.autograd.grad(loss.sum(), scores)

    assert agree(program, strides=False) == works


def test_ctc_loss_of_one_sequence_is_infinite_if_it_cannot_fit():
    def program(torch):
        scores, target = torch.zeros(4, 3).log_softmax(1), torch.tensor([1, 1])
        lengths = [(torch.tensor(steps), torch.tensor(2)) for steps in (2, 3)]
        return [torch.nn.functional.ctc_loss(scores, target, *n, reduction="none") for n in lengths]

    assert agree(program)


TRANSFORMS = """
grad(grad(torch.sin))(u[0])
grad(lambda p, q: ((p @ q).sum(), p), (0, 1), has_aux=True)(a, b)
func.grad_and_value(lambda p, q: p.sum(), 1)(a, b)
vmap(grad(loss), (None, 0))(weights, a)
vmap(grad(loss), (None, 0))(dict(model.named_parameters()), a)
torch.autograd.grad(grad(lambda p: model(p).tanh().sum())(a).square().sum(), model.weight)
torch.no_grad()(grad(lambda p: model(p).sum()))(a)
torch.vmap(torch.dot, (0, 1))(a, b), vmap(lambda p: {"p": p, "q": (p * 2,)}, out_dims=1)(s)
vmap(lambda p: p + torch.rand(3), randomness="same")(a)
func.jacrev(lambda p, q: (p @ q, p.sum()), (0, 1))(a, v), func.jacfwd(torch.exp)(v)
func.hessian(lambda p: p.prod())(v)
func.jvp(lambda p, q: p.sin() @ q, (a, v), (a * 2, v + 1))
func.vjp(torch.mm, a, b)[1](m)
vmap(lambda *state: func.functional_call(model, state, a))(*func.stack_module_state([model, model]))
func.functional_call(model, {"bias": u}, a), model(a), list(model.state_dict())
func.functional_call(nn.Sequential(square, square), {"0.weight": m}, (u,))
"""
REFUSED_TRANSFORMS = """
grad(torch.sin)(u)
grad(torch.sum, 1)(u)
vmap(torch.add)(a, b)
vmap(torch.sin, 2)(a)
vmap(F.dropout)(a)
func.functional_call(model, {"bias": u}, a, strict=True)
func.functional_call(nn.Sequential(square, square), {"0.weight": m, "1.weight": m + 1}, u)
"""


@pytest.mark.parametrize(
    ("call", "works"),
    [
        (line, text is TRANSFORMS)
        for text in (TRANSFORMS, REFUSED_TRANSFORMS)
        for line in text.strip().splitlines()
    ],
)
def test_function_transforms(call, works):
    def program(torch):
        names, func, model = operands(torch), torch.func, torch.nn.Linear(3, 2)
        names |= {"func": func, "grad": func.grad, "vmap": func.vmap, "model": model}
        names["square"] = torch.nn.Linear(2, 2)
        names["weights"] = dict(model.state_dict())
        names["loss"] = lambda weights, x: func.functional_call(model, weights, x).square().sum()
        return eval(call, names)

    assert agree(program, strides=False) == works


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 3), (2, 4), (2, 4, 2)])
def test_lu_factors_and_their_gradients(shape, dtype):
    def program(torch):
        torch.manual_seed(0)
        a = torch.randn(shape, dtype=getattr(torch, dtype), requires_grad=True)
        factors, packed = torch.linalg.lu(a), torch.linalg.lu_factor(a)
        results = [*factors, *packed, *torch.lu_unpack(*packed), *(a * 0).lu(get_infos=True)]
        if shape[-1] == shape[-2]:
            b = torch.randn_like(a)
            results += [b.lu_solve(*packed), torch.linalg.lu_solve(*packed, b, left=False)]
        size = sum(each.abs().square().sum() for each in (factors.L, factors.U, packed.LU))
        return [each.detach() for each in results], torch.autograd.grad(size, a)

    assert agree(program, strides=False)


def test_adaptive_softmax():
    def program(torch):
        torch.manual_seed(0)
        layer, rows = torch.nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 4, 7], 2.0), torch.randn(4, 8)
        result = layer(rows, torch.tensor([0, 3, 8, 2]))
        result.loss.backward()
        grads = {name: each.grad for name, each in layer.named_parameters()}
        single = layer(rows[0], torch.tensor(5))
        return repr(layer), result, grads, single, layer.log_prob(rows), layer.predict(rows)

    assert agree(program)
