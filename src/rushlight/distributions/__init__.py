"""Probability distributions. Each loads when it is first named."""

from rushlight.exports import export_lazily

_HOMES = {
    "bernoulli": "Bernoulli",
    "categorical": "Categorical",
    "distribution": "Distribution",
    "exp_family": "ExponentialFamily",
    "normal": "Normal",
}
export_lazily(globals(), _HOMES)
