from row import Row

SETUP = """
if torch.__package__ == "rushlight":
    torch.install_as_torch()
import models
"""


def training(name, model, inputs, labels, optimizer="Adam(model.parameters())"):
    setup = f"""{SETUP}
model, inputs, labels = models.{model}, {inputs}, {labels}
optimizer = torch.optim.{optimizer}
"""
    statement = "models.training_step(model, optimizer, inputs, labels)"
    return Row("Training steps", statement, setup, name)


def inference(name, model, inputs, statement="model(x)"):
    setup = f"{SETUP}model = torch.no_grad()(models.{model}.eval())\n{inputs}"
    return Row("Inference", statement, setup, name)


PROMPT = "x = torch.randint(50257, (1, 64))"
SENTENCES = """
x = torch.randint(30522, (16, 32))
present = torch.arange(32) < torch.randint(8, 33, (16, 1))
"""

ROWS = [
    training(
        "MLP 784-512-256-10, batch 128", "mlp()", "data(128, 784)", "torch.randint(10, (128,))"
    ),
    training(
        "CNN on 3×32×32, batch 64",
        "cnn()",
        "data(64, 3, 32, 32)",
        "torch.randint(10, (64,))",
        "SGD(model.parameters(), lr=0.01, momentum=0.9)",
    ),
    training(
        "LSTM, 2 × 256, 32 × 35 tokens",
        "LSTMLanguageModel()",
        "torch.randint(2000, (32, 35))",
        "torch.randint(2000, (32 * 35,))",
    ),
    training(
        "Transformer with dropout, 4 × 256, 8 × 128 tokens",
        "TransformerLanguageModel()",
        "torch.randint(2000, (8, 128))",
        "torch.randint(2000, (8 * 128,))",
        "AdamW(model.parameters())",
    ),
    inference("ResNet-18 on 3×224×224, batch 1", "resnet18()", "x = data(1, 3, 224, 224)"),
    inference("ResNet-18 on 3×224×224, batch 8", "resnet18()", "x = data(8, 3, 224, 224)"),
    inference(
        "MiniLM, 16 sentences of up to 32 tokens", "MiniLM()", SENTENCES, "model(x, present)"
    ),
    inference("GPT-2 (6 layers), a prompt of 64 tokens", "GPT2()", PROMPT, "model(x)[0]"),
    inference(
        "GPT-2 (6 layers), one token after 64",
        "GPT2()",
        f"{PROMPT}; token, cache = x[:, :1], model(x)[1]",
        "model(token, cache)[0]",
    ),
]
