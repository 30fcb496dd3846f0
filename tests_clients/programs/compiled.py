"""Libraries' models under `compile`, for enough steps to be replayed. PyTorch runs them eagerly."""

import torch
from torch.nn import functional as F

from programs import program

IS_RUSHLIGHT = hasattr(torch, "install_as_torch")
if not IS_RUSHLIGHT:
    torch.compiler.set_stance("force_eager")


def exercised(name, model, batch, scores_of=lambda result: result):
    """Train with the module compiled, then with the whole step compiled, then evaluate."""
    optimizer, compiled = torch.optim.SGD(model.parameters(), 1e-5, 0.9), torch.compile(model)

    def step(model, *inputs):
        optimizer.zero_grad()
        loss = scores_of(model(*inputs)).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    model.train()
    whole = torch.compile(step)
    losses = [step(compiled, *batch()) for _ in range(6)]
    losses += [whole(model, *batch()) for _ in range(6)]
    model.eval()
    with torch.no_grad():
        scores = [scores_of(compiled(*batch())) for _ in range(6)]
    for each in (compiled, whole) if IS_RUSHLIGHT else ():
        print(name, torch.compiler.explain(each))
    return {f"{name} losses": torch.stack(losses), f"{name} scores": torch.stack(scores)}


def images():
    """In float64, as normalising so small a batch magnifies rounding from step to step."""
    return [torch.randn(4, 3, 32, 32).double()]


@program(tolerance=1e-4, quick=True)
def transformers():
    import transformers

    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    results = {}
    for kind in ("bert", "gpt2", "llama"):
        config = transformers.AutoConfig.for_model(kind, **sizes, intermediate_size=32)
        model = transformers.AutoModel.from_config(config)
        results |= exercised(kind, model, lambda: [torch.randint(50, (2, 7))], lambda x: x[0])
    return results


@program(tolerance=1e-4)
def timm():
    import timm

    results = {}
    for name in ("test_vit", "test_convnext", "test_efficientnet", "test_resnet"):
        size = {"img_size": 32} if "vit" in name else {}
        model = timm.create_model(name, num_classes=4, drop_path_rate=0.1, **size).double()
        results |= exercised(name, model, images)
    return results


@program(tolerance=1e-6)
def torchvision():
    from torchvision import models

    results = {}
    for name in ("resnet18", "mobilenet_v3_small"):
        model = models.get_model(name, num_classes=4).double()
        results |= exercised(name, model, images)
    return results


@program(tolerance=1e-4)
def diffusers():
    import diffusers

    unet = diffusers.UNet2DModel(
        8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    return exercised(
        "unet",
        unet,
        lambda: [torch.randn(2, 3, 8, 8), torch.randint(999, (2,))],
        lambda x: x.sample,
    )


@program(tolerance=1e-4)
def graphs():
    from torch_geometric.nn import GAT, GCN, GraphSAGE

    def graph():
        return torch.randn(10, 4), torch.randint(10, (2, 30))

    results = {}
    for kind in (GCN, GraphSAGE, GAT):
        results |= exercised(kind.__name__, kind(4, 8, 2), graph)
    return results


@program(tolerance=1e-4)
def tensordict():
    from tensordict import TensorDict
    from tensordict.nn import TensorDictModule

    model = TensorDictModule(torch.nn.Linear(3, 2), ["x"], ["y"])
    return exercised(
        "keyed", model, lambda: [TensorDict(x=torch.randn(4, 3), batch_size=[4])], lambda x: x["y"]
    )


@program(tolerance=1e-5)
def trainers():
    import accelerate
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh())

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            loss = F.mse_loss(self(batch[0]), batch[1])
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    model, batches = Regression(), [(torch.randn(4, 3), torch.randn(4, 8)) for _ in range(12)]
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    loader = torch.utils.data.DataLoader(batches, None)
    lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet).fit(torch.compile(model), loader)
    accelerator = accelerate.Accelerator(cpu=True)
    net, optimizer = accelerator.prepare(torch.compile(model.net), model.configure_optimizers())
    for x, y in batches:
        optimizer.zero_grad()
        accelerator.backward(F.mse_loss(net(x), y))
        optimizer.step()
    return accelerator.unwrap_model(net, keep_torch_compile=False).state_dict()
