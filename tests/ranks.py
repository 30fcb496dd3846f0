"""Checks that each rank of a job runs, for test_distributed.py. Arguments name the checks."""

import copy
import io
import os
import sys
from contextlib import nullcontext
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close
from torch.utils.benchmark import throughput
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, build_dataloader

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
RANKS, Op = range(SIZE), dist.ReduceOp


def raises(kind, text, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"{function} did not raise")


def of(rank, *shape, dtype=torch.float32):
    """Small whole numbers that any rank can compute."""
    return torch.randint(0, 5, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def same(ours, wanted):
    assert_close(ours, wanted, rtol=0, atol=0, equal_nan=True)


def reductions():
    functions = {
        Op.SUM: torch.add,
        Op.PRODUCT: torch.mul,
        Op.MIN: torch.minimum,
        Op.MAX: torch.maximum,
        Op.BAND: torch.bitwise_and,
        Op.BOR: torch.bitwise_or,
        Op.BXOR: torch.bitwise_xor,
    }
    cases = [(op, torch.int32) for op in functions] + [(Op.MAX, torch.bfloat16)]
    others = "bool uint8 int64 float16 bfloat16 float32 float64 complex64"
    for op, dtype in cases + [(Op.SUM, getattr(torch, name)) for name in others.split()]:
        for length in (0, 1, 70_001):
            wanted = of(0, length, dtype=dtype)
            for rank in RANKS[1:]:
                wanted = functions[op](wanted, of(rank, length, dtype=dtype))
            x = of(RANK, length, dtype=dtype)
            assert dist.all_reduce(x, op) is None
            same(x, wanted)
    for rows in (3, 20_001):
        x = of(RANK, rows, 4)
        dist.reduce(x[:, 1:].t(), SIZE - 1)
        wanted = of(RANK, rows, 4)
        if RANK == SIZE - 1:
            wanted[:, 1:] = sum(of(rank, rows, 4) for rank in RANKS)[:, 1:]
        same(x, wanted)
    x = torch.tensor(60_000.0, dtype=torch.float16)
    dist.all_reduce(x, Op.AVG)
    assert x == 60_000
    x = torch.tensor([float("nan") if RANK else 1.0])
    dist.all_reduce(x, Op.MAX)
    assert x.isnan()
    x = of(RANK, 4, 2).to_sparse()
    dist.all_reduce(x)
    same(x.to_dense(), sum(of(rank, 4, 2) for rank in RANKS))
    total, x, y = sum(of(rank, SIZE, 2) for rank in RANKS), torch.empty(2), of(RANK, SIZE, 2)
    dist.reduce_scatter(x, list(y))
    dist.reduce_scatter_tensor(y[0], y.view(-1))
    same((x, y[0]), (total[RANK], total[RANK]))


def movements():
    from torch.distributed import transfers

    transfers.PIECE = 200  # as if the tensors were longer than MPI can count
    x = of(RANK, 9, 40, dtype=torch.bfloat16).t()
    dist.broadcast(x, 1)
    same(x, of(1, 9, 40, dtype=torch.bfloat16).t())
    uneven = [torch.empty(60 * rank) for rank in RANKS]
    dist.all_gather(uneven, of(RANK, 60 * RANK))
    same(uneven, [of(rank, 60 * rank) for rank in RANKS])
    whole = torch.stack([of(rank, 3) for rank in RANKS])
    table = torch.empty(3, SIZE).t()
    dist.all_gather_into_tensor(table, of(RANK, 1, 3))
    same(table, whole)
    table.zero_()
    dist.gather(of(RANK, 3), list(table) if RANK == 1 else None, 1)
    same(table, whole * (RANK == 1))
    dist.scatter(x := torch.empty(3), list(whole) if RANK == 0 else None)
    same(x, whole[RANK])
    x = torch.arange(SIZE) + 10 * RANK
    dist.all_to_all_single(x, x)
    same(x, torch.arange(SIZE) * 10 + RANK)

    dist.all_gather_object(items := [None] * SIZE, {"rank": of(RANK, 99 * RANK)})
    same(items, [{"rank": of(rank, 99 * rank)} for rank in RANKS])
    dist.gather_object(RANK, items if RANK == 1 else None, 1)
    assert RANK != 1 or items == list(RANKS)
    dist.broadcast_object_list(items := [RANK, "a" * RANK], 1)
    assert items == [1, "a"]
    dist.scatter_object_list(items, ["b" * rank for rank in RANKS])
    assert items[0] == "b" * RANK
    transfers.PIECE = 1 << 30


def gradients():
    """Each collective's values, and that its gradient is its adjoint: <Ax, y> = <x, A'y>."""
    F, last = dist.nn.functional, SIZE - 1
    everyone = torch.stack([of(rank, SIZE, 2) for rank in RANKS])
    column, blank = everyone[:, RANK], torch.empty(SIZE, 2)
    cases = [
        (lambda x: F.broadcast(x, last), everyone[last]),
        (lambda x: F.reduce(x, last) * (last == RANK), everyone.sum(0) * (last == RANK)),
        (F.all_reduce, everyone.sum(0)),
        (lambda x: F.all_reduce(x, Op.AVG), everyone.mean(0)),
        (lambda x: torch.stack(F.all_gather(x)), everyone),
        (lambda x: F.reduce_scatter(blank[0], x.unbind()), column.sum(0)),
        (lambda x: torch.stack(F.gather(x, last)), everyone * (last == RANK)),
        (lambda x: F.scatter(x.unbind(), last), column[last]),
        (lambda x: torch.stack(F.all_to_all(blank.unbind(), x.unbind())), column),
        (lambda x: F.all_to_all_single(blank, x), column),
    ]
    for collective, wanted in cases:
        x = of(RANK, SIZE, 2).requires_grad_()
        assert_close(result := collective(x), wanted)
        product = (result * of(RANK + 9, *result.shape)).sum()
        product.backward()
        dist.all_reduce(sides := torch.stack([product, (x * x.grad).sum()]).detach())
        assert_close(*sides)
    raises(NotImplementedError, "MAX", F.all_reduce(x, Op.MAX).sum().backward)


def driven_by_a_library():
    """As Lightning does for evaluation, and for manual optimization."""
    torch.manual_seed(RANK)
    model = nn.Linear(2, 1)
    dist.utils._sync_module_states(model, None, 1 << 20, 0, {"bias"})
    weights, biases = (dist.nn.all_gather(each) for each in model.parameters())
    assert weights[0].equal(weights[1]) and not biases[0].equal(biases[1])
    wrapped = DDP(model)
    loss = model(of(RANK, 2))
    wrapped.reducer.prepare_for_backward([])
    loss.backward()
    assert_close(model.weight.grad[0], sum(of(rank, 2) for rank in RANKS) / SIZE)
    assert isinstance(Op.SUM, Op.RedOpType)


def asynchrony():
    after, before = (RANK + 1) % SIZE, (RANK - 1) % SIZE
    x, y = torch.ones(50_000, 2)[:, 0], torch.zeros(1)
    if RANK == 1:  # rank 0 sends only after it has begun the collectives
        assert dist.recv(y) == 0 and y == 7
    works = [dist.all_reduce(x, async_op=True) for _ in range(2)]
    if RANK == 0:
        dist.send(y + 7, 1)
    assert works[1].wait() and works[0].is_completed()
    assert (works[1].get_future().wait()[0] == SIZE**2).all()
    small, large = torch.empty(2), torch.empty(90_000)
    works = [dist.isend(of(RANK, 2), after, tag=1), dist.isend(of(RANK, 90_000), after, tag=2)]
    dist.recv(large, before, tag=2)
    dist.recv(small, before, tag=1)
    assert all(work.wait() for work in works)
    same((small, large), (of(before, 2), of(before, 90_000)))


def groups():
    assert (dist.get_rank(), dist.get_world_size(), dist.get_backend()) == (RANK, SIZE, "gloo")
    group = dist.new_group(RANKS[1:])
    assert (dist.get_rank(group), dist.get_world_size(group)) == (
        RANK - 1,
        SIZE - 1 if RANK else -1,
    )
    if RANK:
        dist.broadcast(x := torch.tensor(RANK), SIZE - 1, group)
        assert x == SIZE - 1
        raises(ValueError, "not in the group", dist.broadcast, x, 0, group)
        dist.destroy_process_group(group)
        raises(ValueError, "destroyed", dist.barrier, group)
    dist.destroy_process_group()
    assert not dist.is_initialized()
    raises(ValueError, "all the data", build_dataloader, [1, 2], 1, 0)
    raises(ValueError, "MPI says", dist.init_process_group, rank=RANK, world_size=SIZE + 1)
    dist.init_process_group("nccl", "tcp://127.0.0.1:1", rank=RANK, world_size=SIZE)


def mistakes():
    x = torch.ones(2)
    raises(RuntimeError, "2 float32", dist.all_reduce, torch.ones(2 + RANK))
    raises(RuntimeError, "2 int32", dist.all_reduce, x.int() if RANK else x)
    raises(RuntimeError, "MAX", dist.all_reduce, x, Op.MAX if RANK else Op.SUM)
    raises(RuntimeError, "from rank 0", dist.broadcast, x, RANK)
    raises(RuntimeError, "barrier", dist.barrier if RANK else lambda: dist.all_reduce(x))
    raises(RuntimeError, "BAND", dist.all_reduce, x, Op.BAND)
    raises(RuntimeError, "overlaps itself", dist.all_reduce, x[:1].expand(2))
    raises(RuntimeError, "1 tensors", dist.all_gather, [x], x)
    raises(TypeError, "list", dist.all_reduce, [x])
    raises(RuntimeError, "weight float32[2, 2]", DDP, nn.Linear(1 + RANK, 2))
    same(x, torch.ones(2))
    loss = (torch.ones(2, requires_grad=True) * x).sum()
    dist.all_reduce(x)
    raises(RuntimeError, "inplace", loss.backward)
    group = dist.new_group()
    if RANK == 0:
        raises(RuntimeError, "timed out", dist.barrier, group, timeout=timedelta(seconds=0.01))
        raises(RuntimeError, "unusable", dist.barrier, group)
    elif RANK == 1:
        dist.send(x, 0, dist.new_group([0, 1]))
    if RANK == 0:
        raises(RuntimeError, "sent 2 float32", dist.recv, x[:1], 1, dist.new_group([0, 1]))


class Net(nn.Module):
    """Has tied weights, a large layer, a frozen one, a saved buffer and a checkpointed part."""

    def __init__(self, reentrant):
        super().__init__()
        self.first, self.wide = nn.Linear(6, 200), nn.Linear(200, 200)
        self.frozen, self.tied = nn.Linear(200, 6).requires_grad_(False), nn.Linear(6, 200)
        self.tied.weight, self.reentrant = self.first.weight, reentrant
        self.wide.weight = nn.Parameter(self.wide.weight.detach().t())
        self.register_buffer("scale", torch.rand(200))

    def forward(self, x):
        x = self.wide(self.first(x) * self.scale)
        return checkpoint(
            lambda x: self.tied(self.frozen(x.tanh())), x, use_reentrant=self.reentrant
        )


def pair(build, **options):
    """A wrapped model that was seeded differently on each rank, and a plain copy of rank 0's."""
    torch.manual_seed(RANK)
    wrapped = DDP(build(), **options)
    torch.manual_seed(0)
    return wrapped, build()


def same_gradients(wrapped, plain):
    assert_close(*([each.grad for each in model.parameters()] for model in (wrapped, plain)))


def training():
    for reentrant, options in (
        (False, {}),
        (True, {"bucket_cap_mb": 0.001}),
        (False, {"gradient_as_bucket_view": True}),
    ):
        wrapped, plain = pair(lambda: Net(reentrant), **options)  # noqa: B023
        optimizers = [torch.optim.SGD(m.parameters(), 0.1, 0.9) for m in (wrapped, plain)]
        for step, batches in enumerate(torch.randn(4, 3, SIZE, 5, 6)):
            with wrapped.no_sync() if step % 2 else nullcontext():
                wrapped(batches[0, RANK]).square().mean().backward()
            sum(wrapped(each[RANK]).square().mean() for each in batches[1:]).backward()
            sum(plain(each.flatten(0, 1)).square().mean() for each in batches).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad(set_to_none=step < 2)
        wanted = {f"module.{name}": value for name, value in plain.state_dict().items()}
        assert_close(dict(wrapped.state_dict()), wanted, rtol=0, atol=1e-5)
        dist.all_gather_object(states := [None] * SIZE, wrapped.state_dict())
        same(states[0], states[-1])
    torch.save(wrapped, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (loaded, copy.deepcopy(wrapped)):
        twin.zero_grad()
        with twin.no_sync():
            twin(of(RANK, 1, 6)).sum().backward()
        dist.all_gather_object(states, twin.module.first.bias.grad)
        assert not states[0].equal(states[1])
        twin(of(RANK, 1, 6)).sum().backward()
        dist.all_gather_object(states, twin.module.first.bias.grad)
        same(states[0], states[1])


class Heads(nn.ModuleList):
    def forward(self, x, *chosen):
        return [self[at](x).sum() if at is not None else x.sum() for at in chosen]


def unused():
    def heads():
        return Heads(nn.Linear(2, 2) for _ in range(SIZE + 1))

    x = torch.ones(2, requires_grad=True)
    for choices in (list(RANKS), [0] + [None] * (SIZE - 1)):
        wrapped, plain = pair(heads, find_unused_parameters=True)
        for _ in range(2):
            wrapped(x, choices[RANK])[0].backward()
            (sum(plain(x, *choices)) / SIZE).backward()
        same_gradients(wrapped, plain)
        assert wrapped.module[SIZE].weight.grad is None
    wrapped, plain = pair(heads)
    for loss in wrapped(x * RANK, *range(SIZE + 1))[::-1]:
        loss.backward(retain_graph=True)
    sum(plain(x * (SIZE - 1) / 2, *range(SIZE + 1))).backward()
    same_gradients(wrapped, plain)
    wrapped(x, RANK)[0].backward()
    raises(RuntimeError, "find_unused_parameters", wrapped, x, RANK)

    wrapped, plain = pair(lambda: nn.Embedding(5, 2, sparse=True))
    wrapped(torch.tensor([RANK, 4])).sum().backward()
    (plain(torch.tensor([[rank, 4] for rank in RANKS])).sum() / SIZE).backward()
    assert wrapped.module.weight.grad.is_sparse
    assert_close(wrapped.module.weight.grad.to_dense(), plain.weight.grad.to_dense())


def batch_norm():
    for broadcast in (True, False):
        wrapped = DDP(nn.BatchNorm1d(2), broadcast_buffers=broadcast)
        wrapped(of(RANK, 4, 2)).sum().backward()
        wrapped.eval()(torch.ones(1, 2))
        assert_close(wrapped.module.running_mean, of(0 if broadcast else RANK, 4, 2).mean(0) / 10)

    def layers():
        return nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3))

    for sizes in ([2 + rank for rank in RANKS], [3 * rank for rank in RANKS]):
        wrapped = pair(lambda: nn.SyncBatchNorm.convert_sync_batchnorm(layers()).double())[0]
        torch.manual_seed(0)
        plain = layers().double()
        x = torch.randn(sum(sizes), 2, 4, dtype=torch.float64) + 100
        ours, wanted = wrapped(x.split(sizes)[RANK]), plain(x)
        assert_close(ours, wanted.split(sizes)[RANK])
        (ours.exp().sum() * SIZE).backward()
        wanted.exp().sum().backward()
        same_gradients(wrapped, plain)
        assert_close(wrapped.module.state_dict(), plain.state_dict())


def loading():
    data, shares = torch.arange(6.0 * SIZE), [None] * SIZE
    for loader in (
        DataLoader(data, 2, sampler=DistributedSampler(data), num_workers=1),
        build_dataloader(data, 2, 0, dist=True),
    ):
        dist.all_gather_object(shares, torch.cat(list(loader)))
        same(torch.cat(shares).sort().values, data)
    result = throughput(torch.exp, loader, warmup=1, repeats=2, log_interval=None)
    assert (result.samples, result.runs[0].samples) == (8 * SIZE, 4 * SIZE)
    assert result.fps == result.samples / max(rank.seconds for rank in result.ranks)
    if RANK == 0:
        assert (
            throughput(torch.exp, loader, warmup=1, log_interval=None, all_ranks=False).samples == 4
        )


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    for name in sys.argv[1:]:
        globals()[name]()
        dist.barrier()
        if RANK == 0:
            print(name)
    dist.destroy_process_group()
