"""The engine: higher orders, hooks, grad modes, threads, version checks and the graph's lifetime."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import agree

import rushlight


def leaf(torch, data=(1.0, 2.0, 3.0)):
    return torch.tensor(data, dtype=torch.float64, requires_grad=True)


def third_derivative(torch):
    x = leaf(torch)
    y, found = (x * x * x * x / (x + 1)).sum(), []
    for _ in range(3):
        found += torch.autograd.grad(y, x, create_graph=True)
        y = found[-1].sum()
    return found


def backward_with_create_graph(torch):
    x = leaf(torch)
    (x * x * x).sum().backward(create_graph=True)
    first, x.grad = x.grad, None
    first.sum().backward()
    return first, x.grad


def hooks_run_in_order(torch):
    early, late, log = leaf(torch), leaf(torch), []
    hidden = early * 2
    out = hidden * late
    for name, tensor in {"early": early, "late": late, "hidden": hidden, "out": out}.items():
        tensor.register_hook(lambda g, name=name: log.append((name, g.tolist())))
        tensor.register_hook(lambda g: g * 2)
    hidden.retain_grad()
    hidden.grad_fn.register_prehook(lambda gs: log.append(("before", hidden.grad.tolist())))
    hidden.grad_fn.register_hook(lambda ins, outs: log.append(("after", ins[0].tolist())))
    late.register_post_accumulate_grad_hook(lambda t: log.append(("added", t.grad.tolist())))
    out.sum().backward()
    return log, early.grad, late.grad


def hook_of_a_shared_leaf_runs_once(torch):
    w, log = leaf(torch), []
    w.register_hook(lambda g: log.append(g.tolist()))
    ((w * 2 + w) * w).sum().backward()
    (found,) = torch.autograd.grad((w * w).sum(), w)
    w.backward(torch.ones_like(w))
    return log, found, w.grad


def node_hooks_see_and_replace_reduced_gradients(torch):
    a, b, shapes = leaf(torch), leaf(torch, [[1.0], [2.0]]), []
    out = a * b
    out.grad_fn.register_prehook(lambda gs: (gs[0] * 3,))
    out.grad_fn.register_hook(lambda ins, outs: shapes.extend(tuple(g.shape) for g in ins))
    out.grad_fn.register_hook(lambda ins, outs: (ins[0] + 1, ins[1]))
    out.sum().backward()
    return shapes, a.grad, b.grad


def hook_stays_with_the_value_and_retain_grad_with_the_tensor(torch):
    x, log = leaf(torch), []
    y = x * 2
    y.register_hook(lambda g: log.append(g.tolist()))
    y.retain_grad()
    y.mul_(5)
    y.sum().backward()
    return log, y.grad, x.grad


def inputs_limit_accumulation(torch):
    a, b = leaf(torch), leaf(torch)
    hidden = a * b
    (hidden * hidden).sum().backward(inputs=[a, hidden])
    return a.grad, b.grad, hidden.grad


def grad_options(torch):
    x, unused = leaf(torch), leaf(torch)
    grad, rows = torch.autograd.grad, torch.eye(3, dtype=torch.float64)
    return (
        grad((x * x).sum(), [x, unused], materialize_grads=True),
        grad((x * x).sum(), {"x": x, "unused": unused}, allow_unused=True),
        grad(x * x, x, rows, is_grads_batched=True),
        grad([x * 2, x * x], x, [rows[0], rows[1]]),
    )


def grad_modes_nest_and_decorate(torch):
    x, seen = leaf(torch), []

    @torch.no_grad()
    def generate():
        yield (x * 2).requires_grad
        yield torch.is_grad_enabled()

    for value in generate():
        seen += [value, torch.is_grad_enabled()]
    with torch.no_grad(), torch.enable_grad():
        seen.append((x * 2).requires_grad)
        with torch.set_grad_enabled(False):
            seen.append((x * 2).requires_grad)
    with torch.inference_mode():
        seen += [(x * 2).requires_grad, torch.is_inference_mode_enabled()]
    return seen, torch.is_grad_enabled()


def threads_accumulate_into_one_leaf(torch):
    x = leaf(torch)
    with torch.no_grad(), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: (x * x * k).sum().backward(), range(200)))
    return x.grad


def saved_tensor_hooks_pack_and_unpack(torch):
    x, packed = leaf(torch), []

    def pack(tensor):
        packed.append(tensor.tolist())
        return tensor.detach().numpy().copy()

    with torch.autograd.graph.saved_tensors_hooks(pack, torch.from_numpy):
        y = (x * x).exp()
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return len(packed), first, torch.autograd.grad(first.sum(), x)


def save_on_cpu_and_variable(torch):
    x = torch.autograd.Variable(torch.ones(3), requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        y = x * x
    y.sum().backward()
    return (
        x.grad,
        isinstance(y, torch.autograd.Variable),
        isinstance(y.grad_fn, torch.autograd.graph.Node),
    )


@pytest.mark.parametrize(
    "program",
    [
        third_derivative,
        backward_with_create_graph,
        hooks_run_in_order,
        hook_of_a_shared_leaf_runs_once,
        node_hooks_see_and_replace_reduced_gradients,
        hook_stays_with_the_value_and_retain_grad_with_the_tensor,
        inputs_limit_accumulation,
        grad_options,
        grad_modes_nest_and_decorate,
        threads_accumulate_into_one_leaf,
        saved_tensor_hooks_pack_and_unpack,
        save_on_cpu_and_variable,
    ],
)
def test_agrees(program):
    assert agree(program, strides=False)


@pytest.mark.parametrize(
    "mistake",
    [
        "y.backward()",
        "y.sum().backward(); y.sum().backward()",
        "y.backward(torch.ones(2))",
        "x.detach()[1:].zero_(); y.sum().backward()",
        "z = x.exp(); z.add_(1); z.sum().backward()",
        "x.add_(1)",
        "x[1:].add_(1)",
        "y.detach().sum().backward()",
        "y.sum().backward(inputs=[])",
        "torch.autograd.grad(y.sum(), leaf(torch))",
        "y.register_hook(lambda g: g[:1]); y.sum().backward()",
        "y.grad_fn.register_hook(lambda ins, outs: ins[:1]); y.sum().backward()",
        "y.register_hook(lambda g: 1 / 0); y.sum().backward()",
    ],
)
def test_refuses(mistake):
    def program(torch):
        x = leaf(torch)
        exec(mistake, {"torch": torch, "leaf": leaf, "x": x, "y": x * x})

    assert not agree(program)
    assert rushlight.is_grad_enabled()


@pytest.mark.parametrize("name", ["jacobian", "hessian", "vjp", "jvp", "vhp", "hvp"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_functional(name, create_graph):
    def program(torch):
        inputs = leaf(torch), leaf(torch, [[0.5], [2.0]]), leaf(torch)

        def scalar(a, b, unused):
            return (a * a * b / (b + 1)).sum()

        def pair(a, b, unused):
            return a * a * b, (a / b).sum()

        function = scalar if "h" in name else pair
        like = pair(*inputs) if name == "vjp" else inputs
        v = [tuple(each.detach() + 1 for each in like)] if len(name) == 3 else []
        derive = getattr(torch.autograd.functional, name)
        single = derive(lambda a: (a * a * a).sum(), leaf(torch, 2.0))
        return derive(function, inputs, *v, create_graph=create_graph), single

    assert agree(program, strides=False)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.set_(x * 0),
        lambda x: x.resize_(1),
        lambda x: setattr(x.add_(1), "data", x.clone()),
    ],
)
def test_a_saved_tensor_that_is_pointed_elsewhere_is_noticed(change):
    def program(torch):
        saved = torch.from_numpy(torch.ones(3).numpy())
        total = (leaf(torch) * saved).sum()
        change(saved)
        total.backward()

    assert not agree(program)


@pytest.mark.parametrize("key", [0, slice(2), (0, 1)])
def test_a_view_that_is_a_leaf_refuses_writes_through_its_views(key):
    def program(torch):
        torch.arange(6.0).reshape(2, 3).requires_grad_()[key] = 1

    assert not agree(program)


def test_data_may_come_from_another_part_of_the_same_block():
    def program(torch):
        block = torch.arange(8, dtype=torch.uint8).untyped_storage()
        a, b = (torch.ByteTensor().set_(block[at : at + 4]) for at in (0, 4))
        a.data = b
        return a

    assert agree(program)


@pytest.mark.parametrize("step", [lambda x: 2 * x, lambda x: x / 2, lambda x: x + 2, lambda x: -x])
def test_a_second_pass_fails_where_pytorchs_does(step):
    def program(torch):
        total = step(x := leaf(torch)).sum()
        total.backward()
        total.backward()
        return x.grad

    agree(program)


def test_pointwise_nodes_show_what_they_saved():
    def program(torch):
        x = leaf(torch)
        y = x.exp()
        product = (x * y).grad_fn
        return product._saved_self is x, product._saved_other, y.grad_fn._saved_result

    assert agree(program)


def test_strict_refuses_an_unused_input():
    def program(torch):
        torch.autograd.functional.jacobian(lambda a, b: a * 2, (leaf(torch),) * 2, strict=True)

    assert not agree(program)


def test_anomaly_detection_names_the_node_and_where_it_was_made():
    x = leaf(rushlight, [0.0, 1.0])
    with rushlight.autograd.detect_anomaly():
        assert rushlight.is_anomaly_enabled()
        y = x.sqrt()
        with (
            pytest.warns(UserWarning, match=r"y = x\.sqrt\(\)"),
            pytest.raises(RuntimeError, match="'SqrtBackward0' returned nan"),
        ):
            (y * 0).sum().backward()
    (x.sqrt() * 0).sum().backward()
    assert x.grad.isnan().tolist() == [True, False]


def test_graphs_are_freed_without_the_cycle_collector():
    gc.disable()
    try:
        x = leaf(rushlight)
        x.register_hook(lambda g: g)
        y = (x * x).exp()
        y[1:].mul_(2)
        y.retain_grad()
        watched = [weakref.ref(each) for each in (x, y, y.grad_fn)]
        del x, y
        assert [each() for each in watched] == [None] * 3
    finally:
        gc.enable()


def test_the_rest_of_autograd_loads_only_when_named():
    program = "import sys, rushlight; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {f"rushlight.autograd.{name}" for name in ("function", "graph")} & set(loaded)


def test_a_retained_gradient_is_replaced_and_not_added_to():
    def program(library):
        y = library.ones(2, requires_grad=True) * 2
        y.retain_grad()
        y.sum().backward(retain_graph=True)
        first = y.grad
        (y * 3).sum().backward()
        return first, y.grad

    assert agree(program)
