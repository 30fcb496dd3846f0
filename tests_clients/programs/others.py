"""Well-known libraries of many kinds, each with a tiny, randomly initialised model."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from programs import program


def classifier():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))


def samples(count=32):
    return torch.randn(count, 6), torch.randint(3, (count,))


def with_gradient(model, output):
    """An output, and the first gradient that it gives the model."""
    output.square().mean().backward()
    first = next(each.grad for each in model.parameters() if each.grad is not None)
    return {"output": output, "gradient": first}


@program(tolerance=0)
def torchinfo():
    from torchinfo import summary

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(2), nn.LSTM(36, 5))
    return {"text": list(str(summary(model, (2, 3, 8, 8), verbose=0)).encode())}


@program(tolerance=1e-5)
def skorch():
    from skorch import NeuralNetClassifier
    from skorch.callbacks import Checkpoint, LRScheduler

    x, y = (each.numpy() for each in samples(40))
    callbacks = [Checkpoint(), LRScheduler("StepLR", step_size=1)]
    net = NeuralNetClassifier(
        classifier(), criterion=nn.CrossEntropyLoss, max_epochs=3, callbacks=callbacks
    )
    net.fit(x, y)
    return {"probabilities": net.predict_proba(x), "losses": net.history[:, "valid_loss"]}


@program(tolerance=1e-5)
def ignite():
    from ignite import engine, handlers, metrics

    model, loader = classifier(), DataLoader(TensorDataset(*samples()), 8, shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trainer = engine.create_supervised_trainer(model, optimizer, F.cross_entropy)
    saver = handlers.ModelCheckpoint(".", require_empty=False)
    trainer.add_event_handler(engine.Events.EPOCH_COMPLETED, saver, {"model": model})
    trainer.run(loader, max_epochs=2)
    measures = {
        "accuracy": metrics.Accuracy(),
        "loss": metrics.Loss(F.cross_entropy),
        "confusion": metrics.ConfusionMatrix(3),
    }
    scores = engine.create_supervised_evaluator(model, measures).run(loader).metrics
    return scores | torch.load(saver.last_checkpoint)


@program(tolerance=1e-4)
def gpytorch():
    import gpytorch

    class Regression(gpytorch.models.ExactGP):
        def __init__(self, x, y):
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    x = torch.linspace(0, 1, 15)
    y = (6 * x).sin() + 0.1 * torch.randn(15)
    model = Regression(x, y)
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(5):
        optimizer.zero_grad()
        loss = -evidence(model(x), y)
        loss.backward()
        optimizer.step()
    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        prediction = model.eval().likelihood(model(torch.rand(5)))
        return {"loss": loss, "mean": prediction.mean, "variance": prediction.variance}


@program(tolerance=1e-3)
def botorch():
    from botorch.acquisition import LogExpectedImprovement, qUpperConfidenceBound
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    x = torch.rand(8, 2, dtype=torch.float64)
    y = -(x - 0.4).square().sum(1, keepdim=True)
    model = SingleTaskGP(x, y)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    bounds = torch.tensor([[0, 0], [1, 1]], dtype=torch.float64)
    improvement = LogExpectedImprovement(model, y.max())
    point, value = optimize_acqf(improvement, bounds, q=1, num_restarts=2, raw_samples=16)
    bound = qUpperConfidenceBound(model, beta=1)(x.view(4, 2, 2) / 2)
    return {"point": point, "value": value, "bound": bound}


@program(tolerance=1e-5)
def captum():
    from captum import attr

    model, (x, y) = classifier(), samples(4)
    methods = (
        attr.IntegratedGradients(model),
        attr.Saliency(model),
        attr.DeepLift(model),
        attr.GuidedBackprop(model),
        attr.FeatureAblation(model),
        attr.LayerConductance(model, model[0]),
    )
    return {type(each).__name__: each.attribute(x, target=y) for each in methods}


@program(tolerance=1e-5)
def opacus():
    from opacus import PrivacyEngine

    model, privacy = classifier(), PrivacyEngine(accountant="rdp")
    model, optimizer, loader = privacy.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1),
        data_loader=DataLoader(TensorDataset(*samples()), 8),
        noise_multiplier=1.0,
        max_grad_norm=1.0,
    )
    for x, y in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return {"epsilon": privacy.get_epsilon(1e-5), **model.state_dict()}


@program(tolerance=1e-4)
def segmentation_models():
    import segmentation_models_pytorch as smp

    model = smp.Unet(
        "resnet18", encoder_depth=3, encoder_weights=None, decoder_channels=(8, 8, 4), classes=2
    )
    logits, labels = model(torch.randn(2, 3, 32, 32)), torch.randint(2, (2, 32, 32))
    loss = smp.losses.DiceLoss("multiclass")(logits, labels)
    return with_gradient(model, loss) | {"logits": logits}


@program(tolerance=1e-4)
def open_clip():
    import open_clip

    vision = {"layers": 1, "width": 16, "head_width": 8, "patch_size": 8, "image_size": 16}
    model = open_clip.CLIP(8, vision, {"layers": 1, "width": 16, "heads": 2})
    text = open_clip.tokenize(["a lighthouse", "a candle"])
    images, texts, scale = model(torch.randn(2, 3, 16, 16), text)
    loss = open_clip.ClipLoss()(images, texts, scale)
    return with_gradient(model, loss) | {"images": images, "texts": texts}


@program(tolerance=1e-4)
def x_transformers():
    from x_transformers import AutoregressiveWrapper, Decoder, TransformerWrapper

    layers = Decoder(dim=16, depth=2, heads=2, rotary_pos_emb=True, ff_glu=True, use_rmsnorm=True)
    model = AutoregressiveWrapper(
        TransformerWrapper(num_tokens=20, max_seq_len=12, attn_layers=layers)
    )
    tokens = torch.randint(20, (2, 8))
    return with_gradient(model, model(tokens)) | {"generated": model.generate(tokens[:, :3], 4)}


@program(tolerance=1e-4)
def vit_pytorch():
    from vit_pytorch import ViT

    model = ViT(
        image_size=16, patch_size=4, num_classes=3, dim=16, depth=2, heads=2, mlp_dim=8, dropout=0.1
    )
    return with_gradient(model, model(torch.randn(2, 3, 16, 16)))


@program(tolerance=1e-4)
def torchsde():
    import torchsde

    class Equation(nn.Module):
        noise_type, sde_type = "diagonal", "stratonovich"

        def __init__(self):
            super().__init__()
            self.drift = nn.Linear(3, 3)

        def f(self, t, y):
            return self.drift(y)

        def g(self, t, y):
            return 0.3 * y.sigmoid()

    equation, noise = Equation(), torchsde.BrownianInterval(0, 1, (2, 3), entropy=1)
    path = torchsde.sdeint_adjoint(equation, torch.ones(2, 3), [0, 0.5, 1], noise, dt=0.125)
    return with_gradient(equation, path)


@program(tolerance=1e-4)
def fastai():
    import fastai.callback.schedule  # noqa: F401  (it gives Learner its fit_one_cycle)
    from fastai.data.core import DataLoaders
    from fastai.learner import Learner
    from fastai.losses import CrossEntropyLossFlat
    from fastai.metrics import accuracy
    from fastai.torch_core import set_seed

    set_seed(0)
    datasets = (list(zip(*samples(), strict=True)) for _ in range(2))
    loaders = DataLoaders.from_dsets(*datasets, bs=8, num_workers=0)
    learner = Learner(loaders, classifier(), CrossEntropyLossFlat(), metrics=accuracy)
    learner.fit_one_cycle(2, 0.01)
    learner.save("model")
    return {"log": learner.recorder.values, "predictions": learner.load("model").get_preds()[0]}


@program(tolerance=1e-5)
def metric_learning():
    from pytorch_metric_learning import losses, miners

    model, (x, y) = classifier(), samples(12)
    embeddings = model(x)
    pairs = miners.MultiSimilarityMiner()(embeddings, y)
    functions = (losses.TripletMarginLoss(), losses.NTXentLoss(), losses.SupConLoss())
    values = torch.stack([function(embeddings, y, pairs) for function in functions])
    return with_gradient(model, values / 10) | {"pairs": torch.cat(pairs)}


@program(tolerance=1e-4)
def tabnet():
    from pytorch_tabnet.tab_model import TabNetClassifier

    x, y = (each.numpy() for each in samples())
    model = TabNetClassifier(n_steps=2, optimizer_fn=torch.optim.SGD)
    model.fit(x, y, [(x, y)], max_epochs=2, batch_size=16, virtual_batch_size=8)
    return {"probabilities": model.predict_proba(x), "importances": model.feature_importances_}


@program(tolerance=1e-4)
def zuko():
    import zuko

    flow = zuko.flows.NSF(3, 2, transforms=2, hidden_features=[8])
    density = flow(torch.randn(2))
    return with_gradient(flow, density.log_prob(torch.randn(5, 3))) | {
        "draws": density.sample((4,))
    }


@program(tolerance=1e-5)
def snntorch():
    import snntorch
    from snntorch import spikegen, surrogate

    layer, neuron = nn.Linear(6, 4), snntorch.Leaky(0.9, spike_grad=surrogate.fast_sigmoid())
    membrane, spikes = neuron.init_leaky(), []
    for inputs in spikegen.rate(torch.rand(3, 6), num_steps=8):
        spike, membrane = neuron(layer(inputs), membrane)
        spikes.append(spike)
    return with_gradient(layer, torch.stack(spikes)) | {"membrane": membrane}
