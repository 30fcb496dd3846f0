"""A small GPT learns a text one character at a time. This is an ordinary PyTorch program:

rushlight run examples/char_gpt.py [FILE]

Without a file it reads the Python language reference, which the standard library ships for `help()`.
"""

import argparse
import time
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean

import torch
from torch import nn
from torch.nn import functional

CONTEXT, WIDTH, HEADS, LAYERS = 64, 96, 4, 2
BATCH_SIZE = 16
REPORTS = 10


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.to_heads = nn.Linear(WIDTH, 3 * WIDTH)
        self.from_heads = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        heads = self.to_heads(self.norm(x)).unflatten(-1, (3, HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class GPT(nn.Module):
    def __init__(self, vocabulary):
        super().__init__()
        self.characters = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocabulary))
        for table in (self.characters, self.positions):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, codes):
        x = self.characters(codes) + self.positions(torch.arange(codes.size(1)))
        return self.head(self.blocks(x))

    @torch.no_grad()
    def continued(self, codes, count, temperature=0.7):
        for _ in range(count):
            scores = self(codes[None, -CONTEXT:])[0, -1]
            codes = torch.cat([codes, torch.multinomial((scores / temperature).softmax(0), 1)])
        return codes


def loss_on_a_batch(model, codes):
    """How badly the model predicts each next character of some random passages."""
    starts = torch.randint(len(codes) - CONTEXT, (BATCH_SIZE, 1))
    passages = codes[starts + torch.arange(CONTEXT + 1)]
    scores = model(passages[:, :-1])
    return functional.cross_entropy(scores.flatten(0, 1), passages[:, 1:].flatten())


def learn(model, optimizer, codes):
    loss = loss_on_a_batch(model, codes)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


def main():
    parser = argparse.ArgumentParser(description="Train a character-level GPT, and sample from it.")
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text to learn")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--sample", type=int, default=400, help="characters to write afterwards")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="compile the training step")
    options = parser.parse_args()
    torch.manual_seed(options.seed)

    if options.file:
        text = options.file.read_text(encoding="utf-8")
    else:
        text = " ".join(" ".join(topics.values()).split())
    held_out = len(text) // 10
    if held_out <= CONTEXT:
        parser.error(f"the text needs {10 * (CONTEXT + 1)} characters, and has {len(text)}")
    alphabet = sorted(set(text))
    code_of = {character: code for code, character in enumerate(alphabet)}
    codes = torch.tensor([code_of[character] for character in text])
    train, test = codes[:-held_out], codes[-held_out:]

    model = GPT(len(alphabet))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=options.steps)
    print(f"{len(text):,} characters, {sum(p.numel() for p in model.parameters()):,} parameters")
    training_step = torch.compile(learn) if options.compile else learn
    start = time.perf_counter()
    for step in range(1, options.steps + 1):
        loss = training_step(model, optimizer, train)
        schedule.step()
        if step % max(options.steps // REPORTS, 1) == 0:
            with torch.no_grad():
                unseen = fmean(loss_on_a_batch(model, test).item() for _ in range(4))
            print(f"step {step:4}: loss {loss.item():.3f}, on unseen text {unseen:.3f}", flush=True)
    print(f"Trained on {torch.__package__} in {time.perf_counter() - start:.1f} s.\n")
    print("".join(alphabet[code] for code in model.continued(test[:8], options.sample).tolist()))


if __name__ == "__main__":
    main()
