"""Libraries that run the training loop. They import much more where mpi4py is installed."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from programs import ROOT, program

os.environ.setdefault("UCX_TLS", "self,sm")  # Lightning starts MPI, which needs no network here


def points(count=32):
    return TensorDataset(torch.randn(count, 6), torch.randint(3, (count,)))


def classifier():
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


def tiny_bert():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    return BertForSequenceClassification(BertConfig(vocab_size=50, intermediate_size=32, **sizes))


@program(tolerance=1e-5)
def lightning():
    import lightning as L
    import torchmetrics
    from lightning.pytorch import callbacks

    class Classifier(L.LightningModule):
        def __init__(self, rate=0.1):
            super().__init__()
            self.save_hyperparameters()
            self.net, self.accuracy = (
                classifier(),
                torchmetrics.Accuracy("multiclass", num_classes=3),
            )
            self.example_input_array = torch.ones(2, 6)

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch):
            return F.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch):
            self.accuracy(logits := self(batch[0]), batch[1])
            self.log_dict({"loss": F.cross_entropy(logits, batch[1]), "accuracy": self.accuracy})

        def predict_step(self, batch):
            return self(batch[0])

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), self.hparams.rate, momentum=0.9)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    L.seed_everything(0)
    loaders = DataLoader(points(), 8, shuffle=True), DataLoader(points(), 16)
    first = L.Trainer(max_epochs=2)
    first.fit(Classifier(), *loaders)
    extras = [callbacks.EarlyStopping("loss"), callbacks.LearningRateMonitor()]
    second = L.Trainer(
        max_epochs=4, gradient_clip_val=0.5, accumulate_grad_batches=2, callbacks=extras
    )
    second.fit(Classifier(), *loaders, ckpt_path=first.checkpoint_callback.best_model_path)
    model = Classifier.load_from_checkpoint(second.checkpoint_callback.best_model_path)
    (metrics,) = second.validate(model, loaders[1])
    return {"logits": torch.cat(second.predict(model, loaders[1])), **metrics, **model.state_dict()}


@program(tolerance=1e-5)
def fabric():
    import lightning as L

    fabric = L.Fabric()
    with fabric.init_module():
        model = classifier()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.1))
    for x, y in fabric.setup_dataloaders(DataLoader(points(), 8, shuffle=True)):
        optimizer.zero_grad()
        fabric.backward(F.cross_entropy(model(x), y))
        optimizer.step()
    fabric.save("fabric.ckpt", {"model": model, "optimizer": optimizer})
    fabric.load("fabric.ckpt", {"model": (fresh := classifier())})
    return dict(fresh.state_dict())


@program(tolerance=1e-5)
def accelerate():
    from accelerate import Accelerator, init_empty_weights, load_checkpoint_and_dispatch

    accelerator = Accelerator(gradient_accumulation_steps=2)
    model = classifier()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    loader = DataLoader(points(), 8, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for x, y in loader:
        with accelerator.accumulate(model):
            accelerator.backward(F.cross_entropy(model(x), y))
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    accelerator.save_state("state")
    accelerator.load_state("state")
    accelerator.save_model(model, "model")
    with init_empty_weights():
        empty = classifier()
    places = {"0": "cpu", "1": "cpu", "2": "cpu", "3": "disk"}
    loaded = load_checkpoint_and_dispatch(empty, "model", places, offload_folder="offload").eval()
    return {"logits": loaded(x), **accelerator.unwrap_model(model).state_dict()}


@program(tolerance=1e-4)
def transformers_trainer():
    from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments

    rows = [{"input_ids": torch.randint(50, (7,)), "labels": at % 2} for at in range(16)]
    options = {"per_device_train_batch_size": 4, "logging_steps": 1, "save_steps": 4}
    arguments = TrainingArguments("run", num_train_epochs=2, report_to="none", **options)
    Trainer(tiny_bert(), arguments, train_dataset=rows).train()
    trainer = Trainer(tiny_bert(), arguments, train_dataset=rows, eval_dataset=rows)
    trainer.train(resume_from_checkpoint="run/checkpoint-4")
    trainer.model.save_pretrained("bert")
    model = AutoModelForSequenceClassification.from_pretrained("bert")
    return {
        "losses": [step["loss"] for step in trainer.state.log_history if "loss" in step],
        "evaluation": trainer.evaluate()["eval_loss"],
        "predictions": trainer.predict(rows).predictions,
        "reloaded": model(rows[0]["input_ids"][None]).logits,
    }


@program(tolerance=1e-5)
def peft():
    import peft

    configs = {
        "lora": peft.LoraConfig(task_type="SEQ_CLS", r=2),
        "dora": peft.LoraConfig(task_type="SEQ_CLS", r=2, use_dora=True),
        "ia3": peft.IA3Config(task_type="SEQ_CLS"),
    }
    tokens, labels, results = torch.randint(50, (4, 7)), torch.tensor([0, 1, 1, 0]), {}
    tiny_bert().save_pretrained("base")
    load = type(tiny_bert()).from_pretrained
    for name, config in configs.items():
        model = peft.get_peft_model(load("base"), config).train()
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        for _ in range(3):
            optimizer.zero_grad()
            model(tokens, labels=labels).loss.backward()
            optimizer.step()
        model.save_pretrained(name)
        merged = peft.PeftModel.from_pretrained(load("base"), name).merge_and_unload()
        results[name] = merged(tokens).logits
    return results


@program(tolerance=1e-4)
def keras():
    os.environ |= {"KERAS_BACKEND": "torch", "KERAS_HOME": "keras"}
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    x, y = np.random.rand(16, 8, 8, 1).astype("float32"), np.random.randint(3, size=16)
    results = {}
    for optimizer in ("adam", "sgd", "rmsprop"):
        convolution = [layers.Conv2D(4, 3, activation="relu"), layers.BatchNormalization()]
        sequence = [layers.MaxPooling2D(), layers.Reshape((9, 4)), layers.LSTM(5)]
        head = [layers.Dropout(0.2), layers.Dense(3, activation="softmax")]
        model = keras.Sequential([keras.Input((8, 8, 1)), *convolution, *sequence, *head])
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        history = model.fit(x, y, batch_size=4, epochs=2, validation_split=0.25, verbose=0)
        model.save("model.keras")
        results[f"{optimizer} losses"] = history.history["loss"] + history.history["val_loss"]
        results[optimizer] = keras.saving.load_model("model.keras").predict(x, verbose=0)
    return results


@program(tolerance=1e-5)
def mmengine():
    from mmcv.cnn import ConvModule
    from mmcv.cnn.bricks.transformer import FFN
    from mmengine.evaluator import BaseMetric
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.conv = ConvModule(1, 3, 2, norm_cfg={"type": "BN"})
            self.head = FFN(6, 8)

        def forward(self, x, y, mode):
            logits = self.head(self.conv(x.view(-1, 1, 2, 3)).flatten(1))
            return {"loss": F.cross_entropy(logits, y)} if mode == "loss" else [logits]

    class Mean(BaseMetric):
        def process(self, batch, outputs):
            self.results.append(outputs[0].mean())

        def compute_metrics(self, results):
            return {"mean": sum(results) / len(results)}

    runner = Runner(
        Model(),
        "work",
        train_dataloader=DataLoader(points(), 8, shuffle=True),
        train_cfg={"by_epoch": True, "max_epochs": 2},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1}, "clip_grad": {"max_norm": 1}},
        param_scheduler={"type": "MultiStepLR", "milestones": [1]},
        val_dataloader=DataLoader(points(), 16),
        val_cfg={},
        val_evaluator=[Mean(prefix="logits")],
        custom_hooks=[{"type": "EMAHook"}],
        randomness={"seed": 0},
    )
    return dict(runner.train().state_dict()) | runner.val()


def one_rank():
    """Lightning and transformers, each averaging its gradients over the ranks."""
    import lightning as L
    from transformers import Trainer, TrainingArguments

    class Classifier(L.LightningModule):
        def __init__(self, automatic):
            super().__init__()
            self.net, self.automatic_optimization = classifier(), automatic

        def training_step(self, batch):
            loss = F.cross_entropy(self.net(batch[0]), batch[1])
            if not self.automatic_optimization:
                self.optimizers().zero_grad()
                self.manual_backward(loss)
                self.optimizers().step()
            return loss

        def validation_step(self, batch):
            self.log("loss", F.cross_entropy(self.net(batch[0]), batch[1]), sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    results, loader = {}, DataLoader(points(), 8)
    for automatic in (True, False):
        trainer = L.Trainer(max_epochs=2, accelerator="cpu", devices=2, strategy="ddp")
        trainer.fit(model := Classifier(automatic), loader)
        results[f"loss {automatic}"] = trainer.validate(model, loader)[0]["loss"]
        results[f"weight {automatic}"] = model.net[0].weight
    rows = [{"input_ids": torch.randint(50, (7,)), "labels": at % 2} for at in range(16)]
    arguments = TrainingArguments("run", use_cpu=True, per_device_train_batch_size=4)
    trainer = Trainer(tiny_bert(), arguments, train_dataset=rows)
    results["bert loss"] = trainer.train().training_loss
    results["bert predictions"] = trainer.predict(rows).predictions
    torch.distributed.destroy_process_group()
    os.chdir(os.environ["RANK"])
    return results


@program(tolerance=1e-4, needs="mpi4py")
def two_ranks():
    """rushlight's ranks start under MPI. PyTorch's get the variables that torchrun would set."""
    command = [ROOT / "tests_clients/run_program.py", "training.one_rank", "results.npz"]
    for rank in "01":
        Path(rank).mkdir()
    if hasattr(torch, "install_as_torch"):
        jobs = [subprocess.Popen([sys.executable, "-m", "rushlight", "run", "--nproc=2", *command])]
    else:
        with socket.create_server(("127.0.0.1", 0)) as free:
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
        shared = os.environ | meeting | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, *command, Path(torch.__file__).parents[1]]
        jobs = [subprocess.Popen(command, env=shared | {"RANK": r, "LOCAL_RANK": r}) for r in "01"]
    assert {job.wait() for job in jobs} == {0}
    saved = {rank: np.load(f"{rank}/results.npz") for rank in "01"}
    names = set(saved["0"]) - {"is_rushlight"}
    return {f"{rank} {name}": saved[rank][name] for rank in saved for name in names}
