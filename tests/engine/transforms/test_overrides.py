"""The op seam, and `__torch_function__` on it."""

import copy
import inspect
import pickle
import threading
from types import FunctionType

import pytest
import torch
from support import agree
from test_table import each_op, resolve

import rushlight
from rushlight.engine.interception import layers
from rushlight.engine.interception.records import ENTRIES, OPS

# They take no tensor and make none.
SETTINGS = {
    "rushlight.core",
    "rushlight.amp",
    "rushlight.autograd.anomaly_mode",
    "rushlight.compat",
}
SETTINGS |= {"rushlight.preferences", "rushlight.random", "rushlight.settings", "rushlight.storage"}
NOT_OPS = {
    "compile",
    "cond",
    "dequantize",
    "describe",
    "thread_safe_generator",
    "while_loop",
    "load",
    "save",
    "vmap",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "is_storage",
}


def test_every_public_function_method_and_property_is_a_record():
    homes = [rushlight, rushlight.nn.functional, rushlight.linalg, rushlight.fft, rushlight.special]
    for home in homes:
        prefix = home.__name__.partition(".")[2] + "." * (home is not rushlight)
        for name, value in vars(home).items():
            if not isinstance(value, FunctionType) or name[0] == "_" or name in NOT_OPS:
                continue
            is_own = value.__module__ == home.__name__ or name in getattr(home, "__all__", ())
            if is_own or (home is rushlight and not value.__module__.startswith(tuple(SETTINGS))):
                assert layers.entry_of(value).function is value, prefix + name
                assert pickle.loads(pickle.dumps(value)) is value
    for name, member in vars(rushlight.Tensor).items():
        if isinstance(member, property) and name != "__class__":
            assert ENTRIES[f"Tensor.{name}.__get__"].function == member.__get__
        elif isinstance(member, FunctionType):
            assert ENTRIES[f"Tensor.{name}"].function is member
    assert {each.path for each in OPS["mul"].entries} >= {
        "mul",
        "Tensor.multiply",
        "Tensor.__mul__",
    }


def test_a_layer_sees_its_own_threads_outermost_calls_and_then_costs_nothing():
    def layer(entry, args, kwargs):
        seen.append(entry.path)
        return layers.proceed(entry, args, kwargs)

    x, seen, code = rushlight.ones(2, 2), [], rushlight.add.__code__
    signature = inspect.signature(x.view)
    layers.push(layers.TRANSFORMS, layer)
    rushlight.cov(x).shape  # noqa: B018
    thread = threading.Thread(target=x.sum)
    thread.start()
    thread.join()
    assert inspect.signature(x.view) == signature
    layers.pop(layer)
    assert seen == ["cov", "Tensor.shape.__get__"]
    for _ in range(1000):
        x.dim()
    assert rushlight.add.__code__ is code


def test_a_subclass_costs_nothing_until_it_has_an_instance():
    class Sub(rushlight.Tensor):
        pass

    x = rushlight.nn.Parameter(rushlight.ones(1)).to_sparse().to_dense()
    assert not layers.state.are_up
    x.__class__ = Sub
    assert type(rushlight.ones(1) + x) is Sub


def spying(library):
    seen = []

    class Spy(library.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(library.overrides.resolve_name(func))
            return super().__torch_function__(func, types, args, kwargs)

    return Spy, seen


def classes(value):
    return [*map(classes, value)] if isinstance(value, (tuple, list)) else type(value).__name__


def with_one_replaced(library, args, at, replace):
    """The arguments with their `at`th tensor replaced, or None if they have fewer."""
    count = iter(range(99))

    def walk(value):
        if type(value) in (tuple, list):
            return type(value)(map(walk, value))
        return replace(value) if isinstance(value, library.Tensor) and next(count) == at else value

    replaced = walk(args)
    return replaced if next(count) > at else None


@each_op
def test_an_op_on_a_subclass_is_shown_once_and_keeps_the_class(op):
    def outcome(library, at):
        cls, seen = spying(library)
        args, kwargs, _ = op.samples[0].build(library, op.dtypes.split()[0])
        args = with_one_replaced(library, args, at, lambda tensor: tensor.as_subclass(cls))
        return args and (classes(resolve(op.name, library)(*args, **kwargs)), len(seen))

    for at in range(3):
        theirs, ours = outcome(torch, at), outcome(rushlight, at)
        assert (
            theirs is ours is None or (ours[0], ours[1] == 1) == (theirs[0], True) or ours == theirs
        )


@each_op
def test_the_first_object_that_overrides_is_shown_the_function_called(op, unguarded):
    class Foreign:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func

    def outcome(library, at):
        args, kwargs, _ = op.samples[0].build(library, op.dtypes.split()[0])
        args, function = (
            with_one_replaced(library, args, at, lambda _: Foreign()),
            resolve(op.name, library),
        )
        return args is not None and function(*args, **kwargs) is function

    for at in range(3):
        unguarded()
        try:
            is_shown = outcome(torch, at)
        except (TypeError, AttributeError, RuntimeError):
            continue
        assert not is_shown or outcome(rushlight, at)


@pytest.mark.parametrize("name", ["cat", "stack", "hstack"])
def test_the_first_object_that_overrides_is_given_out(name, unguarded):
    class Foreign:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return kwargs["out"]

    out = Foreign()
    unguarded()
    assert getattr(rushlight, name)([Foreign(), Foreign()], out=out) is out


@pytest.mark.parametrize(
    "source",
    """
    x + 1; 1 + x; 1 - x; p * x; x / 2; 2 / x; x // 2; x % 2; x ** 2; 2 ** x; p @ x; -x; abs(x); x == p
    x != None; x < 1; x.__iadd__(1); p.__imul__(x); x[0]; p[x > 0]; x.__setitem__(0, 1); len(x); x.shape
    x.T; x.data; x.grad; setattr(x, 'requires_grad', True); x.add(p); t.add(p, x); t.absolute(x)
    t.cat([p, x]); t.mul(p, p, out=x); x.max(0); x.split(1); x.new_zeros(1); t.zeros_like(x); x.numel()
    t.nn.functional.softmax(x, 1); t.nn.functional.linear(p, x); t.linalg.inv(x); t.special.expit(x)
    x.as_subclass(t.Tensor); t.is_tensor(x); t.as_tensor(x); x.to(t.float64); x.tolist(); [*x][0]
    """.replace("\n", ";").split(";")[1:-1],
)
def test_an_override_is_shown_pytorchs_functions(source):
    def program(library):
        cls, seen = spying(library)
        p = library.eye(2)
        result = eval(source, {"t": library, "p": p, "x": (p * 2).as_subclass(cls)})
        return seen[:], classes(result)

    theirs, ours = program(torch), program(rushlight)
    assert ours[1] == theirs[1]
    assert "[*x]" in source or ours[0] == theirs[0]


@pytest.mark.parametrize(
    "module",
    [
        "Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Dropout(), nn.LayerNorm(4))",
        "Sequential(nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3), nn.MaxPool1d(2), nn.Flatten())",
        "LSTM(4, 2)",
        "GRU(4, 2, 2, bidirectional=True)",
        "TransformerEncoderLayer(4, 2, 4)",
        "TransformerEncoderLayer(4, 2, 4, batch_first=True).eval()",
        "InstanceNorm1d(3)",
        "Softplus()",
    ],
)
def test_a_subclass_passes_through_layers_but_not_into_gradients(module):
    def program(library):
        cls, seen = spying(library)
        layer = eval(f"nn.{module}", {"nn": library.nn})
        x = library.ones(2, 3, 4, requires_grad=True)
        out = layer(x.as_subclass(cls))
        first = out[0] if isinstance(out, tuple) else out
        loss = first.as_subclass(library.Tensor).sum()
        seen.clear()
        loss.backward()
        return classes(out), seen, {type(each.grad).__name__ for each in (x, *layer.parameters())}

    assert program(rushlight) == program(torch)


@pytest.mark.parametrize("options", [{}, {"batch_first": True}, {"kdim": 3, "vdim": 3}])
def test_a_mode_sees_attention_as_one_op(options):
    def program(library):
        class Doubling(library.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                seen.append(func.__name__)
                result = func(*args, **kwargs or {})
                return result * 2 if func is library.nn.functional.linear else result

        library.manual_seed(0)
        layer, seen = library.nn.MultiheadAttention(4, 2, **options), []
        query, key = library.randn(2, 2, 4), library.randn(2, 2, options.get("kdim", 4))
        with Doubling():
            result = layer(query, key, key, average_attn_weights=False)
        return result, seen.count("multi_head_attention_forward")

    assert agree(program)


def test_subclasses_are_asked_before_their_parents_and_may_all_decline():
    def program(library):
        asked = []

        def declining(name, parent):
            def decline(cls, func, types, args=(), kwargs=None):
                asked.append((cls.__name__, [each.__name__ for each in types]))
                return NotImplemented

            return type(name, (parent,), {"__torch_function__": classmethod(decline)})

        a = declining("A", library.Tensor)
        kinds = a, declining("B", library.Tensor), declining("C", a), a
        with pytest.raises(TypeError):
            library.stack([library.ones(1).as_subclass(each) for each in kinds])
        return asked

    assert program(rushlight) == program(torch)


class Kept(rushlight.Tensor):
    pass


def test_a_subclass_survives_parameters_functions_copies_and_pickles():
    class Twice(rushlight.autograd.Function):
        forward = staticmethod(lambda ctx, x: (x * 2).view(-1))
        backward = staticmethod(lambda ctx, grad: grad * 2)

    x = rushlight.ones(2).as_subclass(Kept)
    x.note = 1
    layer = rushlight.nn.Module()
    layer.weight = rushlight.nn.Parameter(x)
    kept = [
        *layer.parameters(),
        Twice.apply(layer.weight),
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
    ]
    assert classes(kept) == ["Kept"] * 4 and kept[2].note == kept[3].note == 1
    assert repr(x + 1) == "Kept([2., 2.])"
    with rushlight._C.DisableTorchFunctionSubclass():
        assert type(x + 1) is rushlight.Tensor


def test_modes_nest_and_see_calls_before_subclasses_and_autocast():
    def program(library):
        (cls, seen), F = spying(library), library.nn.functional

        class Mode(library.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                dtypes = [str(each.dtype) for each in args if type(each) is library.Tensor]
                named = {key: it for key, it in (kwargs or {}).items() if key in ("p", "training")}
                seen.append((self.name, library.overrides.resolve_name(func), dtypes, named))
                return func(*args, **kwargs or {})

        outer, inner, x = Mode(), Mode(), library.ones(2, 2).as_subclass(cls)
        outer.name, inner.name = "outer", "inner"
        with outer, library.autocast("cpu"), inner:
            y = F.dropout(library.matmul(library.ones(2, 2), x), 0.0)
        return seen[:], y.as_subclass(library.Tensor)

    assert program(rushlight)[0] == program(torch)[0]
    assert agree(lambda library: program(library)[1])


def test_a_librarys_own_function_can_be_overridden():
    def program(library):
        overrides, (cls, _) = library.overrides, spying(library)

        @overrides.wrap_torch_function(lambda x, n=1: (x,))
        def shifted(x, n=1):
            return library.ones(1) * n

        class Constant(overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                return func is shifted

        x = library.ones(1)
        with Constant():
            by_mode = shifted(x)
        found = shifted(x), shifted(x.as_subclass(cls), n=2)
        return (
            by_mode,
            classes(found),
            overrides.is_tensor_like(x),
            overrides.has_torch_function((x, 1)),
        )

    assert program(rushlight) == program(torch)
    listed = rushlight.overrides.get_overridable_functions()
    assert rushlight.linalg.det in listed[rushlight.linalg]
    assert rushlight.overrides.get_testing_overrides()[rushlight.add](1, 2) == -1


@pytest.mark.parametrize(
    "source",
    [
        "t.nn.RNNCell(2, 2)(x)",
        "t.nn.GRUCell(2, 2)(x)",
        "t.nn.LSTMCell(2, 2)(x)[1]",
        "d.Normal(x, 1.0).sample()",
        "d.Normal(x, 1.0).rsample()",
        "d.Normal(x, 1.0).log_prob(t.ones(2))",
        "d.Normal(0.0, x).entropy()",
        "d.Bernoulli(logits=x).log_prob(t.ones(2))",
        "d.Categorical(logits=x).log_prob(t.tensor([0, 1]))",
        "d.Categorical(logits=x).entropy()",
        "d.Categorical(x).sample()",
        "d.Categorical(logits=x).sample((2,))",
        "d.Bernoulli(logits=x).sample()",
        "d.kl_divergence(d.Normal(x, 1.0), d.Normal(0.0, 1.0))",
        "d.TanhTransform().log_abs_det_jacobian(x, x)",
    ],
)
def test_a_subclass_survives_cells_and_distributions(source):
    x = rushlight.ones(2, 2).as_subclass(Kept)
    assert type(eval(source, {"t": rushlight, "d": rushlight.distributions, "x": x})) is Kept


def test_autocast_that_is_turned_on_while_overrides_are_disabled_stays_on():
    x = rushlight.ones(2, 2).as_subclass(Kept)
    with rushlight._C.DisableTorchFunctionSubclass():
        rushlight.set_autocast_enabled("cpu", True)
    try:
        product = x @ x
    finally:
        rushlight.set_autocast_enabled("cpu", False)
    assert (type(product), product.dtype) == (Kept, rushlight.bfloat16)
