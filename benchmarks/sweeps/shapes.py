"""The common ops over many sizes, shapes, layouts and dtypes."""

import math

from sweeps import written

MATRICES = """
a, b, t, v, c = data(h, w), data(h, w), data(w, h).t(), data(w), data(h, 1)
n, m, p, f, o = h * w, a > 0, a.abs() + 0.1, a.view(-1), b.clone()
i, u, d, x, y = (a * 100).long(), (p * 200).byte(), a.double(), a.half(), a.bfloat16()
z, zz, q = torch.complex(a, b), torch.complex(d, b.double()), a.clone().requires_grad_()
G = lambda result: torch.autograd.grad(result, q, b)
j, r = data(h, w, low=0, high=w - 1).long(), data(h, low=0, high=h - 1).long()
k, counts, bins = data(n, low=0, high=n - 1).long(), data(n, low=0, high=3).long(), i.view(-1).abs()
steps, edges = torch.arange(n) * 200 // n, f[:1000].sort().values
"""
ON_MATRICES = {
    "Pointwise": """
        a + b ; a * c ; a + t ; t * 2 ; a[:, 1:] - a[:, :-1] ; a[:, ::2] * 2 ; a[::2] + 1
        o.add_(t) ; a / p ; a.relu() ; a.clamp(0, 0.5) ; a.sigmoid() ; a.tanh() ; F.gelu(a)
        F.silu(a) ; p.rsqrt() ; torch.where(m, a, 0.0) ; a == b ; m & m ; ~m ; i + i ; i % 7
        i * a ; u + u ; u / 255 ; u > 7 ; d * d ; d.sigmoid() ; x + x ; x.exp() ; y * y ; y + 1
        y.sigmoid() ; z * z ; z.abs() ; z.sqrt() ; zz * zz ; zz + zz ; zz.abs() ; zz.exp()
        z == z ; G(q.tanh()) ; G(q * b) ; G(q.relu()) ; torch.addcmul(a, a, b)
        torch.lerp(a, b, 0.3) ; torch.maximum(a, b) ; a.isnan() ; a % 0.3 ; a.round() ; c * v
        """,
    "Reductions": """
        a.sum() ; a.sum(0) ; a.sum(1) ; t.sum(1) ; a[:, ::2].sum() ; a.amax(1) ; a.max(1)
        a.min(0) ; a.argmax() ; a.argmax(0) ; a.var(0) ; a.std(1) ; a.norm() ; a.norm(dim=1)
        a.norm(p=1, dim=0) ; m.sum() ; m.sum(1) ; m.any(1) ; i.sum() ; i.max() ; u.sum()
        u.amax(0) ; d.sum() ; d.mean(0) ; x.sum(1) ; y.mean() ; z.sum() ; a.prod(1)
        a.softmax(1) ; t.softmax(1) ; d.softmax(1) ; y.softmax(1) ; a.logsumexp(0) ; f.cumsum(0)
        d.cumsum(1) ; i.cumsum(1) ; a.cumprod(1) ; G(q.softmax(1)) ; torch.equal(a, a + 0)
        a.count_nonzero()
        """,
    "Copies": """
        a.clone() ; t.contiguous() ; d.t().contiguous() ; u.t().contiguous() ; x.t().contiguous()
        a[:, ::2].contiguous() ; a.half() ; a.bfloat16() ; y.float() ; u.float() ; a.long()
        m.float() ; i.float() ; z.to(torch.complex128) ; zz.clone() ; z.real.contiguous()
        v.expand(h, w).contiguous() ; torch.cat([a, b], 1) ; torch.cat([a, t])
        torch.stack([t, t]) ; torch.stack([a[:, ::2], b[:, ::2]], -1) ; a.flip(0) ; a.roll(5, 0)
        a.triu() ; F.pad(a, (1, 2, 1, 2)) ; a.repeat(2, 1) ; a.repeat_interleave(2, 0)
        """,
    "Gather and masks": """
        a.gather(1, j) ; a.gather(0, j % h) ; a.scatter_add(1, j, b) ; a.scatter(1, j, b) ; a[r]
        t[r] ; a[:, j[0]] ; f[k] ; f.index_add(0, k, f) ; a.index_add(0, r, b) ; a[m] ; u[m]
        a[m[:, 0]] ; m.nonzero() ; a.masked_fill(m, 1.0) ; a.masked_scatter(m, b) ; a[r, r % w]
        G(q.gather(1, j)) ; G(q[r]) ; f.repeat_interleave(counts) ; F.one_hot(r, w + h)
        """,
    "Sorting": """
        f.sort() ; a.sort(1) ; a.sort(0) ; f.argsort(descending=True) ; i.sort(1)
        u.view(-1).sort() ; d.sort(1) ; y.sort(1) ; a.topk(5) ; a.topk(50) ; a.topk(3, 0)
        f.topk(100) ; a.kthvalue(9) ; f.median() ; i.unique() ; f.unique()
        i.unique(return_counts=True) ; steps.unique_consecutive()
        steps.unique_consecutive(return_counts=True) ; bins.bincount() ; bins.bincount(f)
        f.histc(50) ; torch.searchsorted(edges, f) ; f.quantile(0.3) ; torch.isin(i, r)
        """,
    "Random fills": """
        torch.rand(n) ; torch.randn(n) ; torch.randn(n, dtype=torch.float64)
        torch.rand(n, dtype=torch.bfloat16) ; torch.randint(10, (n,)) ; o.uniform_(-1, 1)
        o.t().normal_() ; o.bernoulli_(0.3) ; F.dropout(a, 0.2) ; F.dropout(y, 0.2)
        torch.normal(a, p) ; torch.randperm(n // 8)
        """,
    "Factories": """
        torch.zeros(n) ; torch.ones(h, w) ; torch.full((n,), 3) ; torch.zeros(n, dtype=torch.bool)
        torch.ones_like(t) ; torch.arange(n) ; torch.arange(0, n, 1.0) ; torch.linspace(0, 1, n)
        torch.eye(h) ; o.zero_() ; o.fill_(2) ; o[:, ::2].fill_(1)
        """,
}

NARROW = """
a, b, v, c = data(n, k), data(k, n), data(k), data(n, 1)
j, r, m = data(n, 1, low=0, high=k - 0.1).long(), data(n, low=0, high=n - 1).long(), a[:, 0] > 0
"""
ON_NARROW = {
    "Pointwise": "a + v ; a * c ; a[:, 0] * a[:, 1] ; a[:, 1:].exp() ; a[:, :-1].mul_(1)",
    "Reductions": """
        a.sum(1) ; a.sum(0) ; a.max(1) ; a.amax(0) ; a.norm(dim=1) ; a.var(1) ; a.softmax(1)
        a.cumsum(1) ; a.cumsum(0) ; b.sum(0) ; b.argmax(0) ; b.softmax(0) ; a.softmax(0)
        """,
    "Copies": """
        a.t().contiguous() ; b.t().contiguous() ; torch.cat([a, c], 1) ; a.flip(1)
        a[:, :-1].contiguous()
        """,
    "Gather and masks": "a.gather(1, j) ; a[r] ; a[m] ; a.index_add(0, r, a)",
    "Sorting": "a.sort(1) ; a.topk(2)",
}

IMAGES = """
a, c, s = data(*shape), data(shape[1], 1, 1), data(*shape[:2], 1, 1)
last = a.contiguous(memory_format=torch.channels_last); u = (last * 100 + 100).byte()
"""
ON_IMAGES = {
    "Pointwise": """
        a * c ; last * c ; a + last ; a * s ; last * s ; a[:, :, 1:, 1:] + 1 ; a[:, :, ::2, ::2] + 1
        """,
    "Reductions": """
        a.mean((2, 3)) ; last.mean((2, 3)) ; a.sum((0, 2, 3)) ; last.sum((0, 2, 3))
        a.var((0, 2, 3)) ; a.amax(1) ; last.amax(1) ; a.softmax(1) ; a.argmax(1)
        """,
    "Copies": """
        last.contiguous() ; a.contiguous(memory_format=torch.channels_last) ; u.contiguous()
        a.transpose(1, 2).contiguous() ; a.transpose(2, 3).contiguous()
        torch.cat([last, last], 1) ; a.flip(3) ; a.flip(1) ; F.pad(a, (1, 1, 1, 1), 'reflect')
        """,
}

SEQUENCES = """
a, g, v, m, k = data(b, t, c), data(b, t, c), data(c), data(b, t, 1) > 0, data(b, 1, c) > 0
q, w, o, i = a.clone().requires_grad_(), v.clone().requires_grad_(), g.clone(), (a * 50 + 50).long()
u, p, heads = i.byte(), a.permute(2, 0, 1), a.view(b, t, -1, 10)
r, each = data(b, low=0, high=t - 1).long(), torch.arange(b)
G = lambda result, leaf=q: torch.autograd.grad(result, leaf, torch.ones_like(result))
"""
ON_SEQUENCES = {
    "Pointwise": """
        a * m ; m & k ; G(q.abs()) ; G(q**2) ; G(q / g) ; G(q.clamp(0, 1)) ; o[:, :, ::2].add_(1)
        o.clamp_(-1, 1) ; a.diff() ; u // 3 ; u << 1 ; i.clamp(3, 9) ; i // 7 ; a.nan_to_num()
        """,
    "Reductions": """
        G(a * w, w) ; G(q.mean(1)) ; G(q.max(1)[0]) ; G(q.amax(2)) ; G(q.var(2)) ; G(q.norm(dim=2))
        G(q.cumsum(1)) ; p.reshape(c, -1).sum(1) ; p.softmax(0) ; p.argmax(0) ; p.cumsum(0)
        a.mean(1) ; a.std((0, 1)) ; a.aminmax() ; a.logsumexp(2) ; a.cummax(1) ; i.float().mean()
        (i == 3).sum() ; (i == 3).any() ; u.max(2) ; u.argmax(1) ; heads.softmax(3) ; heads.sum(2)
        a.unfold(1, 3, 1).sum(3) ; torch.allclose(a, a) ; a.isfinite().all()
        F.normalize(a, dim=2) ; F.cosine_similarity(a, g, 2)
        """,
    "Copies": """
        G(q[:, 1:]) ; G(q[:, 0]) ; G(torch.cat([q, q], 2)) ; o[:, :, ::2].copy_(a[:, :, 1::2])
        o.transpose(1, 2).copy_(p.transpose(0, 1)) ; p.contiguous()
        torch.stack([-a[..., 1::2], a[..., ::2]], -1)
        torch.cat([-a[..., c // 2 :], a[..., : c // 2]], -1) ; heads.transpose(1, 2).contiguous()
        a.unfold(2, 5, 2).contiguous() ; a.tril() ; a.roll(1, 2) ; a.roll((1, 1), (1, 2))
        a.rot90(1, (1, 2))
        """,
    "Gather and masks": """
        a.masked_fill(m, 0) ; torch.where(k, a, g) ; o.masked_fill_(m, 0) ; a[each, r]
        a[m[..., 0]] ; a[a > 0.9] ; torch.where(a > 0.9)
        """,
    "Sorting": "G(q.topk(4)[0]) ; a.median(1) ; a.argsort(1)",
    "Matmul": "torch.einsum('btc,c->bt', a, v) ; torch.einsum('btc,btc->b', a, g) ; a.mT @ g",
}

FACTORS = """
*batch, m, k, n = sizes
a, b, at, bt = (data(*batch, *each) for each in ((m, k), (k, n), (k, m), (n, k)))
a, b, at, bt = (each.to(getattr(torch, dtype)) for each in (a, b, at.mT, bt.mT))
"""
PRODUCTS = """
    100×100×100 300×300×300 777×555×999 1×1000×1000 1×4096×2048 4×768×768 16×1024×1024 32×784×128
    1000×1000×1 5000×3×3 20000×64×10 10×50000×10 64×20000×64 1×1000000×1 2000×8×2000 1000×1×1000
    512×512×100 256×128×80 10000×3×3×3 5000×4×4×1 1000×8×8×8 500×17×19×23 96×50×64×50 96×50×50×64
    16×200×64×200 256×1×64×100 256×1×100×64
"""

FILTERS = """
batch, inputs, outputs, side, size, stride, groups = sizes
x, w = data(batch, inputs, side, side + 1), data(outputs, inputs // groups, size, size)
last, bias = x.contiguous(memory_format=torch.channels_last), data(outputs)
conv = lambda x, w=w: F.conv2d(x, w, bias.to(x.dtype), stride, size // 2, 1, groups)
leaves, grad = (x.clone().requires_grad_(), w.clone().requires_grad_()), conv(x)
xd, wd, xy, wy = x.double(), w.double(), x.bfloat16(), w.bfloat16()
"""
CONVOLUTIONS = """
    1×3×16×32×3×1×1 32×1×32×28×3×1×1 8×48×80×27×3×1×1 1×256×256×13×3×1×1 4×96×192×30×3×2×1
    4×3×64×112×7×2×1 32×4×32×84×8×4×1 8×144×40×28×1×1×1 1×512×1024×7×1×1×1 4×128×256×28×1×2×1
    4×96×96×55×3×1×96 4×240×240×28×5×2×240 4×128×128×28×3×1×32 16×6×16×14×5×1×1
"""


def _shape(label):
    return tuple(map(int, label.split("×")))


def _every():
    for label in ("61×83", "237×255", "650×777", "2900×2777"):
        for group, statements in ON_MATRICES.items():
            if (group, label) != ("Sorting", "2900×2777"):
                yield from written(group, f"h, w = {_shape(label)}{MATRICES}", statements, label)
    narrow = [f"{n // k}×{k}" for n in (60_000, 2_000_000) for k in (2, 3, 4, 10, 33)]
    for names, setup, by_group, labels in (
        ("n, k", NARROW, ON_NARROW, narrow),
        ("shape", IMAGES, ON_IMAGES, ("8×3×97×101", "32×64×7×7", "16×48×28×28", "32×96×56×56")),
        ("b, t, c", SEQUENCES, ON_SEQUENCES, ("6×79×130", "16×197×320")),
    ):
        for label in labels:
            for group, statements in by_group.items():
                yield from written(group, f"{names} = {_shape(label)}{setup}", statements, label)
    for dtype in ("float32", "float64", "bfloat16", "float16", "complex64"):
        for label in PRODUCTS.split():
            sizes = _shape(label)
            flops = (
                2 * math.prod(sizes) * {"float32": 1, "float64": 2, "complex64": 4}.get(dtype, 0)
            )
            if dtype != "float16" or math.prod(sizes) < 3e7:  # PyTorch would take seconds
                statements = "a @ b ; a @ bt" + " ; at @ b ; at @ bt" * (dtype == "float32")
                setup = f"sizes, dtype = {sizes}, {dtype!r}{FACTORS}"
                for case in written("Matmul", setup, statements, dtype, flops):
                    yield case._replace(title=f"{case.title}  [{label}]")
    for label in CONVOLUTIONS.split():
        statements = """
            conv(x) ; conv(last) ; conv(xd, wd) ; conv(xy, wy)
            torch.autograd.grad(conv(*leaves), leaves, grad)
            """
        yield from written("Convolution", f"sizes = {_shape(label)}{FILTERS}", statements, label)


def cases(wanted, options):
    return [case for case in _every() if wanted(case.key)]
