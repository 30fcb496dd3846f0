"""Programs in which every step has sizes that the process has not met.

Each takes three steps to load its kernels. The rest are timed once, with all the planning that they
need. A row is left out if its library is not installed.
"""

import random
from importlib.util import find_spec

from row import Row
from rows.vision import vision

ROWS = []


def program(title, sizes, needs=None):
    """Adds a row. The function returns `step(size)`, which gets each size once, in random order."""
    first, middle, last = sizes[0], sizes[len(sizes) // 2], sizes[-1]
    rest = [size for size in sizes if size not in (first, middle, last)]
    random.Random(0).shuffle(rest)

    def add(function):
        def setup(torch):
            if needs:
                vision(torch)  # from then on, `import torch` gives this library
            step = function(torch)

            def run(sizes):
                for size in sizes:
                    result = step(size)
                return result

            return {"run": run, "few": (first, middle, last), "rest": rest}

        if not needs or find_spec(needs):
            name = f"{title}, {len(rest)} steps"
            ROWS.append(Row("New sizes", "run(rest)", setup, name, warm_up="run(few)"))
        return function

    return add


def trainer(torch, *modules):
    optimizer = torch.optim.Adam(torch.nn.ModuleList(modules).parameters(), 1e-4)

    def descend(loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    return descend


def random_boxes(torch, count):
    corners = torch.rand(count, 2) * 600
    return torch.cat([corners, corners + torch.rand(count, 2) * 160], 1)


@program("torch_geometric: training on sampled graphs", range(100, 603), "torch_geometric")
def sampled_graphs(torch):
    from torch_geometric.nn import GCNConv, SAGEConv
    from torch_geometric.utils import subgraph

    features, labels = torch.randn(2000, 32), torch.randint(8, (2000,))
    links = torch.randint(2000, (2, 30_000))
    first, second = SAGEConv(32, 64), GCNConv(64, 8)
    descend = trainer(torch, first, second)

    def step(count):
        nodes = torch.randperm(2000)[:count]
        edges, _ = subgraph(nodes, links, relabel_nodes=True, num_nodes=2000)
        scores = second(first(features[nodes], edges).relu(), edges)
        return descend(torch.nn.functional.cross_entropy(scores, labels[nodes]))

    return step


@program("torchvision: detections from proposals", range(20, 1023), "torchvision")
def detections(torch):
    from torchvision.models.detection.roi_heads import RoIHeads
    from torchvision.ops import boxes

    # PyPI's torchvision has no `nms` beside PyTorch's CPU build, so both libraries only sort.
    boxes.nms = lambda corners, scores, threshold: scores.argsort(descending=True)
    heads = RoIHeads(None, None, None, 0.5, 0.5, 512, 0.25, None, 0.5, 0.5, 100)

    def step(count):
        logits, offsets = torch.randn(count, 5) * 2, torch.randn(count, 20)
        proposals = [random_boxes(torch, count)]
        return heads.postprocess_detections(logits, offsets, proposals, [(600, 700)])

    return step


@program("transformers: generate 16 tokens", range(4, 4 + 16 * 33, 16), "transformers")
def generation(torch):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 500, "hidden_size": 64, "intermediate_size": 128}
    heads = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, **heads, eos_token_id=None)).eval()

    def step(length):
        prompt = torch.randint(500, (1, length))
        mask = torch.ones_like(prompt)
        return model.generate(prompt, attention_mask=mask, max_new_tokens=16, do_sample=False)

    return step


@program("ragged sequences: training with attention", range(30, 533))
def ragged_sequences(torch):
    nn, functional = torch.nn, torch.nn.functional
    embed, project, classify = nn.Embedding(1000, 32), nn.Linear(32, 96), nn.Linear(32, 4)
    norm = nn.LayerNorm(32)
    descend = trainer(torch, embed, project, norm, classify)

    def step(longest):
        lengths = [longest, longest // 2, longest // 3]
        sequences = torch.randint(1, 1000, (sum(lengths),)).split(lengths)
        tokens = nn.utils.rnn.pad_sequence(sequences, batch_first=True)
        real, hidden = tokens != 0, embed(tokens)
        query, key, value = project(hidden).unsqueeze(1).chunk(3, -1)
        mixed = functional.scaled_dot_product_attention(query, key, value, real[:, None, None])
        hidden = norm(hidden + mixed.squeeze(1)) * real.unsqueeze(-1)
        scores = classify(hidden.sum(1) / real.sum(1, keepdim=True))
        return descend(functional.cross_entropy(scores, torch.randint(4, (3,))))

    return step


@program("message passing: training", range(100, 1103))
def message_passing(torch):
    first, second = torch.nn.Linear(32, 64), torch.nn.Linear(64, 8)
    descend = trainer(torch, first, second)

    def step(nodes):
        sources, targets = torch.randint(nodes, (2, 4 * nodes))
        hidden = first(torch.randn(nodes, 32))
        hidden = torch.zeros_like(hidden).index_add_(0, targets, hidden[sources]).relu()
        labels = torch.randint(8, (nodes,))
        return descend(torch.nn.functional.cross_entropy(second(hidden), labels))

    return step


@program("filtering boxes", range(20, 2023))
def box_filtering(torch):
    def step(count):
        boxes, scores = random_boxes(torch, count), torch.rand(count)
        sides = boxes[:, 2:] - boxes[:, :2]
        kept = (scores > 0.3) & (sides[:, 0] * sides[:, 1] > 400)
        scores, order = scores[kept].sort(descending=True)
        boxes = boxes[kept][order].clamp(0, 640)
        corners = torch.max(boxes[:1, :2], boxes[:, :2]), torch.min(boxes[:1, 2:], boxes[:, 2:])
        apart = (corners[1] - corners[0]).clamp(min=0).prod(1) < 100
        return torch.cat([boxes[apart], scores[apart].unsqueeze(1)], 1)

    return step


@program("seven tiny ops", [(m, n) for m in range(2, 400) for n in range(2, 400) if m * n < 2000])
def tiny_ops(torch):
    def step(shape):
        x = torch.ones(shape)
        y = (x * 2 + x).relu()
        return torch.cat([x, y])[1:].sum()

    return step


@program(
    "a small CNN: training on images", [(h, w) for h in range(32, 72, 2) for w in range(32, 72, 2)]
)
def images(torch):
    nn = torch.nn
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3)]
    model = nn.Sequential(*layers, nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    descend = trainer(torch, model)
    return lambda size: descend(model(torch.randn(2, 3, *size)).square().mean())
