"""The small private modules that other libraries build on."""

import copy
import dataclasses
import gc
from importlib import import_module

import pytest
from support import agree

import rushlight


def module_of(torch, name):
    return import_module(f"{'rushlight' if torch is rushlight else 'torch'}.{name}")


def test_weak_keys_count_by_identity_and_go_when_they_die():
    def program(torch):
        weak = module_of(torch, "utils.weak")
        first, twin, third = torch.ones(2), torch.ones(2), torch.zeros(3)
        table = weak.WeakIdKeyDictionary({first: [1], third: [3]})
        seen = [first in table, twin in table, 5 in table, table.get(twin), table == table.copy()]
        copied, reference = copy.deepcopy(table), weak.TensorWeakRef(third)
        seen += [copied[first], copied[first] is table[first], reference() is third]
        del third
        gc.collect()
        return [*seen, len(table), len(copied), list(table.values()), reference(), table.pop(first)]

    assert agree(program)


def test_a_block_decorates_functions_and_generators():
    def program(torch):
        log = []

        class Noting(module_of(torch, "utils._contextlib")._DecoratorContextManager):
            def __enter__(self):
                log.append("in")

            def __exit__(self, *exception):
                log.append("out")

        @Noting()
        def echo():
            try:
                log.append((yield "first"))
                yield "second"
            except KeyError:
                yield "caught"

        generator = echo()
        log.extend([next(generator), generator.send("sent"), generator.throw(KeyError())])
        Noting()(log.append)("plain")
        return list(log)

    assert agree(program)


def test_trees():
    def program(torch):
        trees = module_of(torch, "utils._pytree")

        @dataclasses.dataclass
        class Point:
            x: object
            y: object

        trees.register_dataclass(Point)
        tree = ([1, 2], {"a": Point(3, None)}, "s")
        spec, best = trees.tree_structure(tree), torch.ones(2).max(0)
        spreads = (0, (0, 1, None), ([0, 1], 2, 3), (0, 1), [0, 1, 2])
        return [
            [trees._broadcast_to_and_flatten(each, spec) for each in spreads],
            [trees.key_get(tree, path) for path, _ in trees.tree_leaves_with_path(tree)],
            vars(trees.tree_map(str, tree)[1]["a"]) == {"x": "3", "y": None},
            (spec.num_nodes, spec.child(0).num_leaves, trees.arg_tree_leaves(1, [2], k=(3,))),
            trees.tree_all_only(int, lambda x: x < 4, tree),
            trees.tree_any_only(int, lambda x: x > 3, tree),
            [trees.is_structseq_instance(each) for each in (best, tree, type(best))],
            trees.is_namedtuple(best),
        ]

    assert agree(program)


def test_swap_tensor():
    def program(torch):
        swap = module_of(torch, "nn.utils._named_member_accessor").swap_tensor
        layer = torch.nn.BatchNorm1d(2)
        old = [swap(layer, name, torch.full((2,), 5.0)) for name in ("weight", "running_var")]
        absent = swap(layer, "extra", torch.ones(1), allow_missing=True)
        old.append(swap(layer, "extra", absent))
        return old, list(layer.state_dict().values()), hasattr(layer, "extra")

    assert agree(program)


def test_a_subclass_can_lay_out_its_own_text():
    def program(torch):
        text = module_of(torch, "_tensor_str")
        body = text._tensor_str(torch.arange(6.0).view(2, 3), 6)
        return text._add_suffixes(f"Edges({body}", ["sorted=True", "x" * 70], 6, False)

    assert agree(program)


def test_vmap_maps_over_a_collection_whole():
    class Collection(dict):
        """As much of a TensorDict as `vmap` uses."""

        shape = (2,)

        def _add_batch_dim(self, in_dim, vmap_level):
            return Collection(x=hooks._add_batch_dim(self["x"], in_dim, vmap_level))

        def _maybe_remove_batch_dim(self, name, vmap_level, batch_size, out_dim):
            return hooks._maybe_remove_batch_dim(name, self["x"], vmap_level, batch_size, out_dim)

        def clone(self, recurse):
            return Collection(self)

    hooks = import_module("rushlight._functorch.vmap")

    def scale(shared, own):
        shared["x"] = shared["x"] * own["x"]
        return shared

    shared, rows = Collection(x=rushlight.ones(2)), Collection(x=rushlight.tensor([2.0, 3.0]))
    assert rushlight.vmap(scale, (None, 0))(shared, rows).tolist() == [[2, 2], [3, 3]]
    assert shared["x"].tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_functorch():
    def program(torch):
        functorch = import_module(
            "rushlight.compat.functorch" if torch is rushlight else "functorch"
        )
        torch.manual_seed(0)
        models, x = [torch.nn.Linear(3, 2) for _ in range(2)], torch.randn(4, 3)
        function, parameters = functorch.make_functional(models[0], disable_autograd_tracking=True)
        gradients = functorch.grad(lambda given: function(given, x).square().sum())(parameters)
        normalise, *state = functorch.make_functional_with_buffers(torch.nn.BatchNorm1d(3))
        member, *stacked = functorch.combine_state_for_ensemble(models)
        outputs = functorch.vmap(member, (0, 0, None))(*stacked, x)
        contiguous = [each.detach().contiguous() for each in (*gradients, outputs)]
        return contiguous, normalise(*state, x), state, models[0].weight.requires_grad

    assert agree(program)


@pytest.mark.parametrize("options", [{}, {"scramble": True}, {"scramble": True, "seed": 3}])
def test_sobol_points(options):
    pytest.importorskip("scipy")

    def program(torch):
        torch.manual_seed(0)
        engine = torch.quasirandom.SobolEngine(40, **options)
        first = engine.draw_base2(3, dtype=torch.float64).tolist()
        later = engine.fast_forward(100_000).draw(5, dtype=torch.float64).tolist()
        return first, later, engine.reset().draw(2), repr(engine)

    ours, theirs = program(rushlight), program(import_module("torch"))
    assert ours[:2] == theirs[:2]
    assert agree(lambda torch: program(torch)[2:])


def test_from_file(tmp_path):
    def program(torch):
        path = str(tmp_path / f"{torch is rushlight}.bin")
        torch.from_file(path, shared=True, size=4, dtype=torch.int16).copy_(torch.arange(4))
        private = torch.from_file(path, size=3, dtype=torch.int16).add_(10)
        return private, torch.from_file(path, size=4, dtype=torch.int16), torch.from_file(path)

    assert agree(program)
    assert not agree(lambda torch: torch.from_file(str(tmp_path / "True.bin"), size=3))


def test_private_questions():
    def program(torch):
        x, native = torch.ones(3), torch._C
        others = x[1:], x.data, x.clone(), x.to("meta"), x.long()
        with torch.overrides.BaseTorchFunctionMode():
            inside = native._is_torch_function_mode_enabled()
        return [
            [native._is_alias_of(x, each) for each in others],
            [torch._has_compatible_shallow_copy_type(x, each) for each in (*others, x.to_sparse())],
            [each._is_view() for each in others],
            (inside, native._is_torch_function_mode_enabled(), native._get_default_device()),
        ]

    assert agree(program)


def test_bounds_of_rows():
    def program(torch):
        bounds = torch._convert_indices_from_coo_to_csr(torch.tensor([1, 1, 3]), 5, out_int32=True)
        columns = torch.tensor([4, 2, 0], dtype=torch.int32)
        to_coo = torch._convert_indices_from_csr_to_coo
        return (
            bounds,
            to_coo(bounds, columns),
            to_coo(bounds, columns, out_int32=True, transpose=True),
        )

    assert agree(program)


@pytest.mark.parametrize("rows", [0, 2])
def test_a_batch_is_built_in_shared_memory(rows):
    def program(torch):
        part = torch.arange(rows * 3.0).view(rows, 3)
        storage = part.untyped_storage()._new_shared(2 * part.nbytes, device=part.device)
        batch = torch.cat([part, -part], out=part.new(storage).resize_(2 * rows, 3))
        return batch, batch.is_shared()

    assert agree(program)


def test_a_loader_says_whether_its_dataset_is_a_stream():
    def program(torch):
        data = torch.utils.data
        loader = data.DataLoader({5, 7}, batch_size=None, sampler=range(9))
        loader._dataset_kind = data.dataloader._DatasetKind.Iterable
        return list(loader)

    assert agree(program)


@pytest.mark.parametrize("with_indices", [False, True])
def test_tensors_are_grouped_by_dtype(with_indices):
    def program(torch):
        group = module_of(torch, "utils._foreach_utils")._group_tensors_by_device_and_dtype
        tensors = [torch.ones(1), torch.ones(2).double(), torch.ones(3)]
        groups = group([tensors, [None, -tensors[1], -tensors[2]], []], with_indices)
        return [groups[each.device, each.dtype] for each in tensors[:2]], len(groups)

    assert agree(program)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_a_recurrent_class_can_be_copied_after_use(name):
    cls = getattr(rushlight.nn, name)
    cls(2, 3)(rushlight.ones(4, 2))
    assert all(hasattr(cls, member) for member in vars(cls))
