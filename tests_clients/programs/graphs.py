"""PyTorch Geometric, on small random graphs."""

import torch
import torch.nn.functional as F

from programs import program


def random_graph(nodes, edges):
    from torch_geometric.data import Data

    return Data(
        x=torch.randn(nodes, 6),
        edge_index=torch.randint(nodes, (2, edges)),
        y=torch.randint(3, (nodes,)),
    )


def fit(model, loss_of, steps=5):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@program(tolerance=1e-5)
def node_classification():
    from torch_geometric.nn import GAT, GCN, GIN, GraphSAGE
    from torch_geometric.transforms import Compose, NormalizeFeatures, ToUndirected

    graph = Compose([ToUndirected(), NormalizeFeatures()])(random_graph(20, 50))
    results = {"edges": graph.edge_index}
    for cls, options in ((GCN, {}), (GAT, {"heads": 2}), (GraphSAGE, {}), (GIN, {})):
        model = cls(6, 8, num_layers=2, out_channels=3, dropout=0.2, **options)
        results[cls.__name__] = fit(
            model, lambda model: F.cross_entropy(model(graph.x, graph.edge_index), graph.y)
        )
        results[f"{cls.__name__} logits"] = model.eval()(graph.x, graph.edge_index)
    return results


@program(tolerance=1e-5)
def graph_batches():
    from torch_geometric import nn, utils
    from torch_geometric.loader import DataLoader

    graphs = [random_graph(4 + number, 12) for number in range(6)]
    layers = [
        (nn.SAGEConv(-1, 8), "x, edges -> x"),
        (nn.GraphNorm(8), "x, batch -> x"),
        (nn.TransformerConv(8, 4, heads=2), "x, edges -> x"),
        (nn.global_mean_pool, "x, batch -> x"),
        torch.nn.Linear(8, 3),
    ]
    model = nn.Sequential("x, edges, batch", layers)
    results = {}
    for number, batch in enumerate(DataLoader(graphs, batch_size=3, shuffle=True)):
        scores = model(batch.x, batch.edge_index, batch.batch)
        scores.square().sum().backward()
        results[f"scores {number}"] = scores
    torch.save(batch, "batch.pt")
    batch = torch.load("batch.pt", weights_only=False)
    return results | {
        "gradient": model[0].lin_l.weight.grad,
        "first graph": batch.to_data_list()[0].edge_index,
        "dense": utils.to_dense_batch(batch.x, batch.batch)[0],
        "adjacency": utils.to_dense_adj(batch.edge_index, batch.batch),
        "maxima": nn.MaxAggregation()(batch.x, ptr=batch.ptr),
        "softmax": utils.softmax(batch.x, ptr=batch.ptr),
        "kept": nn.TopKPooling(6)(batch.x, batch.edge_index, batch=batch.batch)[0],
    }
