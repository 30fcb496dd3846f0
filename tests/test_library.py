"""Operators that programs define, and `ops.aten`, beside PyTorch's."""

import pickle
import sys
from collections.abc import Sequence

import pytest
from support import agree

import rushlight
from rushlight.ops import _operators


def failure(function, *args, **kwargs):
    """Whether it is a RuntimeError, a ValueError or an AttributeError that the call raises."""
    kinds = RuntimeError, ValueError, AttributeError
    with pytest.raises(kinds) as caught:
        function(*args, **kwargs)
    return [isinstance(caught.value, kind) for kind in kinds]


def test_a_custom_op_with_a_gradient_a_fake_and_autocast():
    def program(t):
        @t.library.custom_op("tests::scale", mutates_args=(), device_types="cpu")
        def scale(x: t.Tensor, factor: float = 2.0, *, shift: int = 0) -> t.Tensor:
            return t.from_numpy(x.detach().numpy() * factor + shift)

        x = t.ones(2, requires_grad=True)
        refusals = failure(scale(x).sum().backward), failure(scale, x, "3"), failure(scale)

        def setup(ctx, inputs, keyword_only_inputs, output):
            ctx.factor = inputs[1] + keyword_only_inputs["shift"]

        scale.register_autograd(lambda ctx, grad: (grad * ctx.factor, None), setup_context=setup)
        scale.register_fake(lambda x, factor=2.0, *, shift=0: t.empty_like(x))
        scale.register_autocast("cpu", t.float16)
        y = t.ops.tests.scale(x, factor=3, shift=1)
        y.sum().backward()
        with t.autocast("cpu"):
            lowered = scale(t.ones(1))
        fake = t.ops.tests.scale.default(t.ones(3, device="meta"))
        return y, x.grad, lowered, fake.shape, fake.device, refusals, str(t.ops.tests.scale.default)

    assert agree(program)


def test_tensors_in_lists_get_gradients():
    def program(t):
        @t.library.custom_op("tests::weigh", mutates_args=())
        def weigh(xs: Sequence[t.Tensor], by: list[int], w: t.Tensor | None) -> list[t.Tensor]:
            return [x * n for x, n in zip(xs, by, strict=True)]

        needs = []

        def backward(ctx, grads):
            needs.append(ctx.needs_input_grad[0])
            return [grads[0] * 2, None, grads[2] * 4], None, None

        weigh.register_autograd(backward)
        xs = [t.ones(2, requires_grad=at != 1) for at in range(3)]
        results = weigh(tuple(xs), (2, 3, 4), None)
        sum(results).sum().backward()
        return results, xs[0].grad, xs[2].grad, needs

    assert agree(program)


def test_mutation_is_noticed_and_aliasing_refused():
    def program(t):
        @t.library.custom_op("tests::clear", mutates_args={"x"})
        def clear(x: t.Tensor) -> None:
            x.numpy()[:] = 0

        @t.library.custom_op("tests::same", mutates_args=())
        def same(x: t.Tensor) -> t.Tensor:
            return x.view(-1)

        x = t.ones(2)
        y = (x * t.ones(2, requires_grad=True)).sum()
        refusals = failure(same, x), failure(clear.register_autograd, print)
        unannotated = failure(t.library.custom_op, "tests::bare", lambda x: x, mutates_args=())
        return clear(x), x, failure(y.backward), refusals, unannotated

    assert agree(program)


def test_inferred_schemas():
    def program(t):
        def f(
            x: t.Tensor, o: list[t.Tensor], n: int | None = None, *, s: str = "a", e: float = 1e-5
        ) -> tuple[t.Tensor, t.Tensor]: ...

        return t.library.infer_schema(f, mutates_args=["o"], op_name="f")

    assert agree(program)


def test_a_library_with_overloads_and_dispatch_keys():
    def program(t):
        lib, ns = t.library.Library("shelf", "DEF"), t.ops.shelf
        names = [lib.define("plus.Tensor(Tensor x, Tensor y) -> Tensor")]
        names += [lib.define('plus.sizes(Tensor x, int[2] n=1, *, str how="a,b") -> Tensor')]
        lib.impl("plus.Tensor", lambda x, y: x + y, "CompositeImplicitAutograd")
        kernels = t.library.Library("shelf", "IMPL", "CPU")
        kernels.impl("plus.sizes", lambda x, n=(1, 1), how="a,b": x + sum(n) + len(how))
        x = t.ones(2, requires_grad=True)
        ns.plus(x, x).sum().backward()
        results = ns.plus(x.detach()), ns.plus.sizes(x.detach(), [4, 5], how=""), x.grad
        refusals = [
            failure(ns.plus.sizes, t.ones(1, device="meta")),
            failure(lib.define, "plus.Tensor(Tensor x) -> Tensor"),
            failure(getattr, ns, "absent"),
            failure(getattr, ns.plus, "default"),
            failure(t.library.register_fake, "shelf::absent", print),
        ]
        overloads = ns.plus.overloads()
        kernels._destroy()
        lib._destroy()
        return names, results, refusals, overloads, hasattr(ns, "plus")

    assert agree(program)


def test_an_autograd_kernel_and_the_lack_of_one():
    def program(t):
        t.library.define("tests::twice", "(Tensor x) -> Tensor")
        t.library.impl("tests::twice", "cpu")(lambda x: x.detach() * 2)
        x = t.ones(2, requires_grad=True)
        with pytest.warns(UserWarning, match="autograd kernel"):
            t.ops.tests.twice(x).sum().backward()

        class Twice(t.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                with t._C._AutoDispatchBelowAutograd():
                    return t.ops.tests.twice(x)

            backward = staticmethod(lambda ctx, grad: grad * 7)

        t.library.impl("tests::twice", "Autograd", Twice.apply)
        y = t.ops.tests.twice(x)
        return y, t.autograd.grad(y.sum(), x)

    assert agree(program)


def test_modes_and_overrides_see_an_operator_once():
    def program(t):
        @t.library.custom_op("tests::seen", mutates_args=())
        def seen(x: t.Tensor) -> t.Tensor:
            return x + 1

        class Spy(t.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                calls.append(str(func))
                return func(*args, **kwargs or {})

        class Other:
            __torch_function__ = classmethod(lambda cls, func, *rest: func is t.ops.tests.seen)

        calls, x = [], t.ones(1)
        with Spy():
            seen(x), t.ops.tests.seen(x)
        kept = type(seen(x.as_subclass(type("Sub", (t.Tensor,), {})))).__name__
        return calls, kept, t.ops.tests.seen(Other())

    assert agree(program)


def test_aten_leads_to_public_functions():
    def program(t):
        aten, x = t.ops.aten, t.arange(6.0).view(2, 3)
        table = {aten.add.Tensor: 1, aten.add: 2, aten._softmax.default: 3}
        return (
            aten.add.Tensor(x, x, alpha=2), aten.sum.dim_IntList(x, [0], True), aten.view(x, [6]),
            aten.gelu.default(x), aten.linalg_vector_norm(x), aten.linear(x, x),
            table[t.ops.aten.add.Tensor], str(aten.mm.default), aten.mm.out.overloadpacket is aten.mm,
        )  # fmt: skip

    assert agree(program)
    for name in ("_softmax", "mse_loss", "norm"):
        with pytest.raises(NotImplementedError, match=name):
            getattr(rushlight.ops.aten, name)(rushlight.ones(1), rushlight.ones(1), 0)


def test_a_namespace_is_supplied_when_first_used(tmp_path, monkeypatch):
    source = "from rushlight import library\nlibrary.define('late::one', '() -> int')\n"
    (tmp_path / "late_ops.py").write_text(source + "library.impl('late::one', 'cpu', lambda: 1)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(_operators.PROVIDERS, "late", "late_ops")
    assert rushlight.ops.late is not None
    assert "late_ops" not in sys.modules
    assert rushlight.ops.late.one() == 1


def test_old_pickles_find_the_generator():
    assert pickle.loads(b"crushlight.ops.generators\nGenerator\n.") is rushlight.Generator
