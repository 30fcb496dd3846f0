"""Tiny calls as programs spell them."""

from sweeps import written

SETUP = """
nn, dev, n = torch.nn, torch.device("cpu"), np.ones(4, np.float32)
a, b, o, v, s, z = data(4, 4), data(4, 4), data(4, 4), data(4), data(1)[0], torch.zeros(4, 4)
w, L, B = (data(*shape).requires_grad_() for shape in ((4, 4), (32, 4), (16, 32, 64)))
i, m, p, c = torch.tensor([0, 2, 1, 3]), a > 0, v.softmax(0), torch.complex(a, b)
j, sp, lin, relu = i[:, None].clone(), (a * m).to_sparse(), nn.Linear(4, 4), nn.ReLU()
row = o[1]
net = nn.Sequential(nn.Linear(4, 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU(), nn.Linear(100, 2))
"""
STATEMENTS = """
a.shape[0] ; a.shape[-1] ; a.size(0) ; a.size() ; a.shape[:-1] ; len(a) ; a.dim() ; a.numel()
a.requires_grad ; w.grad ; w.data ; a.device ; a.is_contiguous() ; a.stride()
a.add_(b, alpha=0.0) ; a.add(b, alpha=2) ; torch.add(a, b, alpha=2) ; torch.add(a, 2, out=o)
a.addcmul_(a, z, value=0.1) ; a.lerp_(a, 0.5) ; torch.div(i, 2, rounding_mode='floor') ; i // 2
i % 2 ; (w * 1).mul_(b) ; (w * 1).add_(b) ; (w * 1).relu_() ; o.normal_() ; o.uniform_()
o.uniform_(-1, 1) ; o.fill_(1.0) ; o.zero_() ; o.copy_(a)
torch.full((4, 4), 1.0, dtype=torch.float32) ; torch.zeros(4, 4)
torch.zeros(4, 4, dtype=torch.long, device='cpu') ; torch.zeros((4, 4), device=dev)
torch.ones(4) ; torch.empty(4, 4) ; torch.zeros_like(a) ; a.new_zeros(4) ; torch.arange(8)
torch.arange(0, 8, dtype=torch.long, device=dev) ; torch.randn(4, 4) ; torch.rand(4)
torch.randint(0, 4, (4,)) ; torch.randperm(8) ; torch.multinomial(p, 1) ; torch.eye(4)
torch.tensor(1.0) ; torch.tensor([1.0, 2.0]) ; torch.tensor([[1]], dtype=torch.long, device=dev)
torch.tensor(n) ; torch.tensor(n, dtype=torch.float32) ; torch.as_tensor(n)
torch.from_numpy(n) ; torch.FloatTensor(n) ; torch.LongTensor([1, 2]) ; torch.Tensor(n)
torch.tensor([1j, 2.0]) ; a.numpy() ; a.detach().cpu().numpy() ; a.tolist() ; s.item()
float(s) ; bool(s) ; a.to(dev) ; a.to('cpu') ; a.to(torch.float64) ; a.to(dtype=torch.float32)
a.to(device=dev, dtype=torch.float64) ; a.float() ; a.long() ; a.cpu() ; a.type_as(b)
a.contiguous() ; a.t().contiguous() ; torch.equal(a, b) ; torch.allclose(a, b)
torch.bincount(i) ; torch.diff(v) ; o.t_() ; a.as_strided((2, 2), (1, 2)) ; a.view_as(b)
a.expand_as(b) ; o.fill_diagonal_(1.0) ; torch.tril_indices(4, 4) ; torch.outer(v, v) ; sp + sp
c + c ; c * c ; c * 2 ; c.exp() ; c.abs() ; c.sum() ; c.conj() ; c @ c ; a.view(-1)
a.view(2, 8) ; a.view((2, 8)) ; a.view(b.shape) ; a.view(a.size(0), -1) ; a.reshape(-1, 2)
w.view(2, 8) ; w.t() ; a.T ; a.transpose(0, 1) ; a.permute(1, 0) ; a.squeeze() ; a.unsqueeze(-1)
a.flatten() ; v.expand(4, 4) ; a[0] ; a[0, 1] ; a[:, 0] ; a[:, 1:3] ; a[1:] ; a[..., :2]
a[None] ; a[:, None] ; w[0] ; w[:, 0] ; a[i] ; a[i, i] ; a[m] ; a[[0, 1]] ; o[0] = v
o[0] = 1.0 ; o[0, 1] = 2.0 ; o[:, 0] = v ; o[m] = 0 ; o[i] = a ; o[0] += v ; list(a)
a.split(2) ; a.split(2, dim=1) ; a.chunk(2, dim=-1) ; a.unbind(0) ; torch.cat([a, b])
torch.cat((a, b, a), dim=1) ; torch.cat([w, b], 1) ; torch.stack([a, b, a]) ; a.sum(dim=1)
a.sum(dim=-1, keepdim=True) ; a.sum((0, 1)) ; w.sum() ; w.mean() ; a.std() ; a.var(dim=1)
a.max() ; a.max(1) ; a.max(dim=1)[0] ; torch.max(a, b) ; a.argmax(dim=1) ; a.norm() ; m.any()
a.gather(1, j) ; a.topk(2) ; a.sort() ; a.cumsum(0) ; a.softmax(-1) ; F.softmax(a, dim=-1)
F.log_softmax(w, dim=1) ; F.relu(a) ; F.relu(w) ; F.gelu(a) ; F.leaky_relu(a, 0.1)
F.dropout(a, 0.1) ; F.dropout(a, 0.1, False) ; F.linear(a, w, v) ; F.mse_loss(w, a)
F.cross_entropy(w, i) ; F.one_hot(i, 4) ; F.layer_norm(a, (4,)) ; F.embedding(i, w)
F.pad(a, (1, 1)) ; a.clamp(0, 1) ; a.clamp(min=0) ; torch.clamp(w, -1, 1) ; o.clamp_(-1, 1)
a.masked_fill(m, 0) ; torch.where(m, a, b) ; torch.where(m, a, 0.0) ; a ** 2 ; a.pow(2) ; 1 - a
1 / a ; -a ; a == b ; a > 0 ; i == 1 ; ~m ; m & m ; a.round() ; w * 2 ; w + w ; w @ w
torch.mm(a, b) ; torch.einsum('ij,jk->ik', a, b) ; a.repeat(2, 1) ; a.tril() ; w.detach()
w.clone() ; with torch.no_grad(): pass ; w.sum().backward() ; (w * b).sum().backward()
((w - b) ** 2).mean().backward() ; (w @ w).tanh().sum().backward()
torch.autograd.grad((w * w).sum(), w) ; torch.stack(w.unbind()).sum().backward()
torch.stack(L.unbind()).sum().backward() ; torch.cat(w.chunk(2, 1), 0).sum().backward()
sum(L[t] for t in range(32)).sum().backward() ; sum(B[:, t] for t in range(32)).sum().backward()
sum(x for x in L).sum().backward() ; w[i].sum().backward()
w.view(-1).t().exp().sum().backward() ; lin(a) ; relu(a) ; net(a) ; net(a).sum().backward()
net.zero_grad() ; list(net.parameters()) ; net[0] ; net.train()
row.add_(v) ; row.add_(v, alpha=0) ; row.copy_(v) ; row.zero_() ; torch.add(v, v, out=row)
"""


def cases(wanted, options):
    return [case for case in written("Tiny ops", SETUP, STATEMENTS, "idiom") if wanted(case.key)]
