"""Pyro's variational inference, MCMC and normalizing flows."""

import torch

from programs import program


def regression(x, y=None):
    import pyro
    from pyro import distributions as dist

    weights = pyro.sample("weights", dist.Normal(0, 1).expand([2]).to_event(1))
    noise = pyro.sample("noise", dist.HalfCauchy(1.0))
    with pyro.plate("rows", len(x)):
        return pyro.sample("y", dist.Normal(x @ weights, noise), obs=y)


def observations():
    x = torch.randn(30, 2)
    return x, x @ torch.tensor([1.5, -0.5]) + 0.3 * torch.randn(30)


@program(tolerance=1e-3, quick=True)
def variational_inference():
    import pyro
    from pyro.infer import SVI, Predictive, Trace_ELBO, TraceMeanField_ELBO, autoguide

    x, y = observations()
    results = {}
    for kind, loss in [
        (autoguide.AutoNormal, TraceMeanField_ELBO()),
        (autoguide.AutoMultivariateNormal, Trace_ELBO(num_particles=2)),
        (autoguide.AutoLowRankMultivariateNormal, Trace_ELBO()),
    ]:
        pyro.clear_param_store()
        guide = kind(regression)
        svi = SVI(regression, guide, pyro.optim.Adam({"lr": 0.05}), loss)
        results[f"{kind.__name__} losses"] = [svi.step(x, y) / len(x) for _ in range(30)]
        results[f"{kind.__name__} y"] = Predictive(regression, guide=guide, num_samples=3)(x)["y"]
    return results


@program(tolerance=1e-3)
def enumerated_mixture():
    import pyro
    from pyro import distributions as dist
    from pyro.infer import SVI, TraceEnum_ELBO, autoguide, config_enumerate

    @config_enumerate
    def model(data):
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2)))
        with pyro.plate("components", 2):
            centres = pyro.sample("centres", dist.Normal(0.0, 5.0))
        with pyro.plate("rows", len(data)):
            choice = pyro.sample("choice", dist.Categorical(shares))
            pyro.sample("data", dist.Normal(centres[choice], 1.0), obs=data)

    data = torch.randn(20) + 4 * torch.randint(2, (20,))
    guide = autoguide.AutoDelta(pyro.poutine.block(model, hide=["choice"]))
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1}), TraceEnum_ELBO())
    return {"losses": [svi.step(data) for _ in range(20)], **guide.median()}


@program(tolerance=1e-5)
def nuts():
    from pyro.infer import MCMC, NUTS

    torch.set_default_dtype(torch.float64)  # a chain amplifies rounding errors
    chain = MCMC(NUTS(regression), num_samples=20, warmup_steps=25, disable_progbar=True)
    chain.run(*observations())
    return {**chain.get_samples(), "n_eff": chain.diagnostics()["weights"]["n_eff"]}


@program(tolerance=1e-4)
def normalizing_flow():
    from pyro import distributions as dist

    steps = [dist.transforms.spline_coupling(2), dist.transforms.affine_autoregressive(2)]
    flow = dist.TransformedDistribution(dist.Normal(torch.zeros(2), 1).to_event(1), steps)
    optimizer = torch.optim.SGD(torch.nn.ModuleList(steps).parameters(), lr=0.01)
    data, losses = observations()[0], []
    for _ in range(3):  # each step multiplies the rounding error by four, in both libraries
        optimizer.zero_grad()
        losses.append(-flow.log_prob(data).mean())
        losses[-1].backward()
        optimizer.step()
        flow.clear_cache()
    return {"losses": torch.stack(losses), "samples": flow.sample((4,))}
