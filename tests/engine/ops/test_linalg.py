"""Decompositions whose vectors have an arbitrary sign or phase, failures, and old spellings."""

import numpy as np
import pytest
from support import T, agree

import rushlight


def eigh_projector(torch, a):
    values, vectors = torch.linalg.eigh(a @ a.mH)
    return values, vectors[..., :1] @ vectors[..., :1].mH


def eig_function(torch, a):
    values, vectors = torch.linalg.eig(a @ a.mT.flip(-1) / 20)
    return (vectors * values.exp().unsqueeze(-2) @ torch.linalg.inv(vectors),)


def svd_parts(torch, a):
    u, values, vh = torch.linalg.svd(a)
    return values, u[..., :2] @ vh[..., :2, :], u[..., 0].abs()


def old_svd(torch, a):
    u, values, v = torch.svd(a)
    return (u * values.unsqueeze(-2) ** 2 @ v.mH,)


def cholesky_solution(torch, a):
    lower = torch.linalg.cholesky(a @ a.mH + torch.eye(a.size(-2)))
    return torch.cholesky_solve(a, lower), torch.cholesky_inverse(lower.mH, upper=True)


def least_squares(torch, a):
    return (torch.linalg.lstsq(a, a.flip(-2) ** 2).solution,)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(3, 5), (2, 4, 3)])
@pytest.mark.parametrize(
    "function", [eigh_projector, eig_function, svd_parts, old_svd, cholesky_solution, least_squares]
)
def test_values_and_two_orders_of_gradients(function, shape, dtype):
    def program(torch):
        a = T(*shape).build(torch, dtype, np.random.default_rng(0), "contiguous").requires_grad_()
        results = function(torch, a)
        loss = sum((each.real * each.real.detach().tanh()).sum() for each in results)
        (first,) = torch.autograd.grad(loss, a, create_graph=True)
        return results, first, torch.autograd.grad(first.real.sum(), a)

    assert agree(program, strides=False, slack=1e4)


def test_the_gradient_of_a_singular_determinant_is_the_cofactors():
    a = rushlight.tensor([[1.0, 2.0], [2.0, 4.0]], requires_grad=True)
    a.det().backward()
    np.testing.assert_allclose(a.grad.numpy(), [[4, -2], [-2, 1]], 1e-5)


def test_failures_are_reported_for_each_matrix():
    def program(torch):
        stack = torch.tensor([[[2.0, 0], [0, 1]], [[1, 2], [2, 4]], [[0, 0], [0, 1]]])
        return torch.linalg.cholesky_ex(stack).info, torch.linalg.inv_ex(stack).info

    assert agree(program)
    with pytest.raises(rushlight.linalg.LinAlgError, match="linalg.inv: singular"):
        rushlight.zeros(2, 2).inverse()


def test_a_zero_on_a_triangle_gives_infinity():
    assert agree(
        lambda torch: torch.linalg.solve_triangular(
            torch.tensor([[0.0, 1], [0, 2]]), torch.ones(2, 1), upper=True
        )
    )


def test_an_empty_matrix_has_a_condition_number_of_zero():
    assert agree(lambda torch: torch.linalg.cond(torch.ones(2, 0, 3)))


def test_old_eig_packs_conjugate_pairs():
    a = rushlight.tensor([[0.0, -2.0], [3.0, 1.0]])
    values, vectors = rushlight.eig(a, eigenvectors=True)
    value, vector = complex(*values[0].tolist()), vectors[:, 0] + 1j * vectors[:, 1]
    np.testing.assert_allclose(a.numpy() @ vector.numpy(), value * vector.numpy(), atol=1e-6)
    assert values[0, 1] == -values[1, 1] > 0 and rushlight.eig(a).eigenvectors.shape == (0,)


def test_old_fft_works_on_pairs():
    pairs = np.random.default_rng(0).random((2, 3, 4, 2))
    wanted = np.fft.fft2(pairs[..., 0] + 1j * pairs[..., 1], norm="ortho")
    spectrum = rushlight.fft(rushlight.from_numpy(pairs), 2, normalized=True)
    np.testing.assert_allclose(spectrum.numpy(), np.stack([wanted.real, wanted.imag], -1))
    np.testing.assert_allclose(rushlight.ifft(spectrum, 2, True).numpy(), pairs)
    with pytest.raises(RuntimeError, match="real, imaginary"):
        rushlight.fft(rushlight.ones(3), 1)
