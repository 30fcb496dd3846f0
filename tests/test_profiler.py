"""What the profiler records. How long anything takes is not tested."""

import gzip
import json
import threading

import pytest
from support import agree

import rushlight
from rushlight.core import events, plans
from rushlight.engine.interception import layers
from rushlight.profiler import profile, record_function

pytestmark = pytest.mark.filterwarnings("ignore:.*[Pp]rofiler")


def test_a_training_step_has_pytorchs_rows():
    def program(t):
        model, x = t.nn.Linear(4, 8), t.ones(3, 4)
        optimizer = t.optim.SGD([{"params": each} for each in model.parameters()], 0.1)
        options = {"record_shapes": True, "profile_memory": True}
        with t.profiler.profile(**options) as profiler:
            for _ in range(2):
                with t.profiler.record_function("forward"):
                    y = model(x).relu()
                y.sum().backward()
                optimizer.step()
        rows = {each.key: each for each in profiler.key_averages()}
        names = "forward aten::linear aten::relu AddmmBackward0 Optimizer.step#SGD.step".split()
        linear = next(each for each in profiler.events() if each.name == "aten::linear")
        return (
            [rows[name].count for name in names], "aten::size" in rows,
            linear.input_shapes, linear.cpu_parent.name, linear.cpu_memory_usage,
        )  # fmt: skip

    assert agree(program)


def test_schedules():
    def program(t):
        def ready(profiler):
            counts = {each.key: each.count for each in profiler.key_averages()}
            seen.append((profiler.step_num, counts["ProfilerStep*"], counts["aten::neg"]))

        seen, x = [], t.ones(1)
        plan = t.profiler.schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2)
        with t.profiler.profile(schedule=plan, on_trace_ready=ready) as profiler:
            for _ in range(12):
                x.neg()
                profiler.step()
        eager = t.profiler.schedule(skip_first=2, wait=3, warmup=1, active=2, skip_first_wait=1)
        return seen, [eager(step).name for step in range(12)]

    assert agree(program)


def test_planning_has_rows_and_self_times_add_up():
    x = rushlight.ones(3, 5)
    plans.forget_plans()
    with profile() as profiler, record_function("all"):
        x @ x.T
        x @ x.T
        with events.announced("compiling", "kernel"):
            pass
    whole, first, second, compiling = [
        profiler.events()[0],
        *profiler.events()[0].cpu_children[-3:],
    ]
    assert (first.name, compiling.name) == ("aten::matmul", "rushlight::compiling")
    assert {each.name for each in first.cpu_children} == {"rushlight::planning"}
    assert second.cpu_children == []
    assert profiler.events().self_cpu_time_total == pytest.approx(whole.cpu_time_total)


def test_labels_may_overlap():
    first, second = record_function("first"), record_function("second")
    with profile() as profiler:
        first.__enter__(), second.__enter__(), first.__exit__(), second.__exit__()
    rows = profiler.events()
    whole = rows[1].time_range.end - rows[0].time_range.start
    assert rows.self_cpu_time_total == pytest.approx(whole)


def test_tables_traces_stacks_and_flops(tmp_path):
    handler = rushlight.profiler.tensorboard_trace_handler(tmp_path, use_gzip=True)
    a, b = rushlight.ones(100, 100), rushlight.ones(2, 2)
    options = {"profile_memory": True, "with_stack": True, "with_flops": True}
    with profile(on_trace_ready=handler, **options) as profiler:
        a.mm(a), b.mm(b), b.mm(b), a.view(-1)
    rows = profiler.key_averages(group_by_input_shape=True, group_by_stack_n=1)
    table = rows.table(sort_by="self_cpu_memory_usage", row_limit=2).splitlines()
    assert len(table) == 7
    for text in ("aten::mm", "39.06 KB", "[[100, 100], [100, 100]]", "test_tables", "2.000"):
        assert text in table[3]
    assert "32 B" in table[4]
    (file,) = tmp_path.iterdir()
    spans = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    assert [each["name"] for each in spans].count("aten::mm") == 3


def test_the_insides_of_custom_ops_and_functions_are_shown():
    @rushlight.library.custom_op("tests::wave", mutates_args=())
    def wave(x: rushlight.Tensor) -> rushlight.Tensor:
        return x.sin()

    wave.register_autograd(lambda ctx, grad: grad.cos())
    run = record_function("run")(lambda x: wave(x).backward())
    with rushlight.autograd.profiler.profile() as profiler:
        run(rushlight.ones((), requires_grad=True))
    parents = {x.name: x.cpu_parent.name for x in profiler.function_events if x.cpu_parent}
    assert parents["aten::sin"] == "tests::wave"
    assert (parents["tests::wave"], parents["aten::cos"]) == ("run", "OperatorBackward")


def test_it_sees_one_thread_and_leaves_nothing_behind():
    x, before = rushlight.ones(2), layers.thread.stack
    with pytest.raises(RuntimeError, match="broadcast|match"), profile() as profiler:
        other = threading.Thread(target=record_function("other")(x.exp))
        other.start()
        other.join()
        assert rushlight.autograd._profiler_enabled()
        with pytest.raises(RuntimeError, match="already"):
            profile().start()
        x + rushlight.ones(3)
    assert {x.name for x in profiler.events() if not x.cpu_parent} == {"aten::ones", "aten::add"}
    assert (layers.thread.stack, events.observers) == (before, [])
