import pytest
import torch

import rushlight


@pytest.mark.parametrize("lengths", [(3,), (2, 0, 5), (0, 0), (4, 4, 1)])
@pytest.mark.parametrize("rest", [(), (2,), (0, 3)])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_values_and_gradients(lengths, rest, side, batch_first):
    def outcome(library):
        given = [library.ones(n, *rest).cumsum(0).mul(n).requires_grad_() for n in lengths]
        padded = library.nn.utils.rnn.pad_sequence(given, batch_first, -1.0, side)
        padded.backward(library.arange(float(padded.numel())).view(padded.shape))
        grads = [each.grad.tolist() for each in given]
        return padded.tolist(), padded.stride(), type(padded.grad_fn).__name__, grads

    assert outcome(rushlight) == outcome(torch)
