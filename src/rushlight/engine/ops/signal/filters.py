"""The loops of torchaudio's recursive filters. They write their results into their arguments."""

from __future__ import annotations

from rushlight.core.plans import Launch, planner
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.engine.backend import Call
from rushlight.engine.dispatch.fused import plan_copying
from rushlight.engine.ops.shape.joining import cat


@planner
def _plan(inputs: Spec, earlier: Spec, coefficients: Spec) -> Launch:
    specs = [inputs, earlier, coefficients]
    fits = inputs.ndim == earlier.ndim == 3 and earlier.shape[:2] == inputs.shape[:2]
    if not fits or coefficients.shape != earlier.shape[1:]:
        raise RuntimeError(f"lfilter: the signals, past outputs and coefficients differ: {specs}")
    dtype = inputs.dtype
    if (
        not dtype.is_floating_point
        or dtype.itemsize < 4
        or any(x.dtype is not dtype for x in specs)
    ):
        raise RuntimeError(f"lfilter: {specs} must all be float32, or all float64")
    outputs = inputs.fresh(shape=(*inputs.shape[:2], earlier.shape[2] + inputs.shape[2]))
    return plan_copying("filters.feed_back", Call("lfilter", [outputs], specs))


def _fed_back(inputs: Tensor, earlier: Tensor, coefficients: Tensor) -> Tensor:
    return _plan(inputs._spec, earlier._spec, coefficients._spec)(inputs, earlier, coefficients)


def lfilter_core_loop(inputs: Tensor, flipped: Tensor, outputs: Tensor) -> Tensor:
    """`outputs` starts with the filter's past. `flipped` is the denominator, oldest delay first."""
    return outputs.copy_(
        _fed_back(inputs, outputs[..., : flipped.shape[-1] - 1], flipped[..., :-1])
    )


def overdrive_core_loop(
    waveform: Tensor, distorted: Tensor, last_in: Tensor, last_out: Tensor, output: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Takes the constant offset out of the distorted signal, and mixes that with the clean one."""
    inputs = cat([last_in[:, None], distorted.detach()], 1)
    pole = waveform.new_full((1, 1), -0.995)
    filtered = _fed_back(inputs.diff()[:, None], last_out[:, None, None], pole)[:, 0]
    output.copy_(waveform.detach() * 0.5 + filtered[:, 1:] * 0.75)
    return last_in.copy_(inputs[:, -1]), last_out.copy_(filtered[:, -1]), output
