"""Tensors that share memory: conjugate views, overlapping windows and sparse indices."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from simulator.fixtures import gpu  # noqa: F401
from support import agree, assert_same

import rushlight


def numbers(torch, *shape, dtype="complex64"):
    real, imaginary = np.random.default_rng(len(shape)).uniform(-2, 2, (2, *shape))
    return torch.from_numpy((real + 1j * imaginary).astype(dtype))


VIEWS = """
    x.conj(); x.H; x.mH; x.adjoint(); x.conj().conj(); x.conj()[1:]; x.conj()[:, 1]; x.mH[0];
    x.conj().real; x.conj().imag; x.H.imag[1]; x.conj().unbind()[1]; x.conj().diagonal();
    x.conj().detach(); x.conj().data; x.conj().view(-1); x.conj().contiguous(); x.conj()[:0];
    x.conj().detach().conj(); x.conj().resolve_conj(); x.conj().imag.resolve_neg(); x.conj()[1, 1]
"""
WRITES = """
    v.mul_(2); v.add_(w); v.copy_(w); v.fill_(w.sum()); v.exp_(); v.cumsum_(0); v.zero_();
    torch.mul(w, 3, out=v); v.__setitem__(w.real > 0, w[w.real > 0]); v.masked_fill_(w.real > 0, 1);
    w.__setitem__(w.real > 0, v[w.real > 0]); w.__setitem__(w.real < 9, v.flatten()); x.add_(2j)
"""


def listed(text):
    return [each.strip() for each in text.split(";")]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("view", listed(VIEWS))
def test_writes_pass_through_conjugate_views_both_ways(view, dtype):
    def program(torch):
        x = numbers(torch, 3, 4, dtype=dtype)
        v = eval(view, {"x": x})
        w = v.clone().sin()
        eval(write, {"torch": torch, "x": x, "v": v, "w": w})
        return x, v, w, v.is_conj(), v.is_neg(), v.tolist() == v.clone().tolist()

    for write in listed(WRITES):  # noqa: B007
        agree(program, strides=False)


@pytest.mark.parametrize("view", [each for each in listed(VIEWS) if "unbind" not in each])
@pytest.mark.parametrize("base", ["leaf * 2", "leaf.detach().clone().conj().detach()"])
def test_gradients_follow_writes_through_conjugate_views(view, base):
    def program(torch):
        leaf = numbers(torch, 3, 4, dtype="complex128").requires_grad_()
        x = eval(base, {"leaf": leaf})
        v = eval(view, {"x": x})
        v.add_(leaf[0, 0].imag if not v.is_complex() else leaf[0, 0] * 1j)
        x.add_(leaf.sin())
        loss = (x * leaf).imag.sum() + (v * v * (1 + 2j)).real.sum()
        (first,) = torch.autograd.grad(loss, leaf, create_graph=True)
        return x, first, torch.autograd.grad((first * first).imag.sum(), leaf)

    if "detach" in base:  # PyTorch's own gradients are wrong for such a base
        check_by_differences(view, base)
    else:
        assert agree(program, strides=False)


def check_by_differences(view, base):
    def function(leaf):
        x = eval(base, {"leaf": numbers(rushlight, 3, 4, dtype="complex128")})
        v = eval(view, {"x": x})
        v.add_(leaf[0] * 1j if v.is_complex() else leaf[0].imag)
        x.add_(leaf[1].sin())
        return x * 1, v * 1

    if "detach" not in view and "data" not in view:
        leaf = numbers(rushlight, 2, dtype="complex128").requires_grad_()
        assert rushlight.autograd.gradcheck(function, leaf)


def test_a_conjugate_view_sees_writes_by_numpy_and_shares_its_version():
    x = numbers(rushlight, 3)
    view = x.conj()
    x.numpy()[0] = 5j
    view[1] = 7j
    assert (view[0].item(), x[1].item()) == (-5j, -7j)
    assert view._version == x._version == 1 and view.data_ptr() == x.data_ptr()


def test_a_conjugate_view_follows_a_storage_that_grows():
    x = numbers(rushlight, 3).clone()
    view, data = x.conj(), x.conj().data
    x.resize_(1000).fill_(1j)
    assert view.tolist() == data.tolist() == [-1j] * 3


USES = """
    c.numpy(); c.imag.numpy(); c.real.numpy(); c.numpy(force=True); c.imag.numpy(force=True);
    torch.view_as_real(c); c.view(torch.float32); c.__dlpack__(); str(c); str(c.imag);
    torch.tensor(c); torch.tensor([c[0, 0], c[1, 1]]); torch.tensor([c.imag[0, 0], c.imag[1, 1]]);
    torch.cat([c] * 70); torch.stack([c.imag[0, 0]] * 70); c.expand(5, 2, 2).sum(0); c @ c.H;
    copy.deepcopy([x, c, c.imag]); copy.copy(c); pickle.loads(pickle.dumps([x, c, c.imag]));
    torch.nn.Parameter(c); x.add_(x.mH.clone()); x.copy_(c); c.to_sparse().conj(); c.storage().tolist();
    setattr(x, 'data', c) or x; c.requires_grad_().conj().grad_fn.name()
"""


@pytest.mark.parametrize("use", listed(USES))
def test_uses_of_a_conjugate_view(use):
    def program(torch):
        x = numbers(torch, 2, 2)
        return eval(use, {"torch": torch, "x": x, "c": x.conj(), "copy": copy, "pickle": pickle})

    agree(program, strides=False)


def test_adding_its_adjoint_to_a_matrix_reads_it_first():
    x = numbers(rushlight, 3, 3)
    wanted = x + x.mH
    assert rushlight.equal(x.add_(x.mH), wanted)


@pytest.mark.parametrize("suffix", ["pt", "safetensors", "npz", "h5"])
def test_conjugate_views_are_saved_with_their_values(tmp_path, suffix):
    def views(torch):
        x = numbers(torch, 2, 3)
        return {"x": x, "conj": x.conj(), "H": x.H, "imag": x.conj().imag, "one": x.H.imag[0, 0]}

    path = tmp_path / f"views.{suffix}"
    rushlight.save(views(rushlight), path)
    found = rushlight.load(path)
    for name, wanted in views(torch).items():
        assert_same(found[name], wanted, strides=False)
    if suffix == "pt":
        assert_same(views(rushlight), torch.load(path), strides=False)


def test_a_conjugate_view_reaches_another_process_with_its_values():
    import rushlight.multiprocessing

    view = numbers(rushlight, 3).conj()
    for each in (view, view.imag):
        assert pickle.loads(ForkingPickler.dumps(each)).tolist() == each.tolist()


@pytest.mark.usefixtures("gpu")
def test_conjugate_views_on_a_gpu():
    def program(x, y):
        x.conj().mul_(2j)
        x.H.imag[0].add_(1)
        y.conj().copy_(x)
        return x.conj().cpu(), x.conj().imag @ x.H.imag, x @ x.H, x.conj()[0, 0].item(), y

    found = program(numbers(rushlight, 2, 3).cuda(), numbers(rushlight, 2, 3))
    assert_same(found, program(numbers(torch, 2, 3), numbers(torch, 2, 3)), strides=False)
