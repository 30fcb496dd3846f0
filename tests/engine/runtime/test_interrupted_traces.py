"""Other code that runs while a planner is on symbols, and state that plans must not share."""

import gc
import os
import signal
import threading
import time
import warnings
from functools import partial

import pytest

import rushlight as rl
from rushlight.core import plans
from rushlight.core.plans import planner
from rushlight.engine.runtime.templates import isolation

needs_signals = pytest.mark.skipif(os.name != "posix", reason="threads can't be signalled")


@pytest.fixture(autouse=True)
def eager_templates(monkeypatch):
    rl.ones(1).neg()  # loads the native lookup
    monkeypatch.setattr(plans.runtime, "patience", 2)
    yield
    while plans.traces:  # one that a handler's exception left to finish alone
        time.sleep(0.001)
    plans.forget_plans()


def during_traces(intrude):
    """Calls it in the middle of each trace of a small planner."""

    @planner
    def plan(spec):
        if type(spec.numel) is not int:
            intrude()
        return spec.fresh(shape=[spec.numel, 2])

    for size in range(2, 12):
        assert plan(rl.empty(size)._spec) is rl.empty(size, 2)._spec


def use_tensors(found):
    tensors = [rl.ones(size) + 1 for size in range(2, 12)]
    found.append([(type(x.numel()), x.sum().item()) for x in tensors])


WANTED = [(int, 2.0 * size) for size in range(2, 12)]


@pytest.fixture
def on_signal():
    usual = signal.getsignal(signal.SIGTERM)
    yield partial(signal.signal, signal.SIGTERM)
    signal.signal(signal.SIGTERM, usual)


def test_a_finalizer_can_use_tensors():
    found = []

    class Garbage:
        def __del__(self):
            use_tensors(found)

    def litter():
        cycle = Garbage()
        cycle.own = cycle
        del cycle
        return [[] for _ in range(30_000)]  # enough to start a collection

    during_traces(litter)
    assert gc.isenabled()
    gc.collect(1)
    assert found == [WANTED]


def signalled_traces(on_signal, handler):
    """The trace stays open until the handler has finished."""
    handled = threading.Event()

    def handle(*ignored):
        try:
            handler()
        finally:
            handled.set()

    def send():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        assert handled.wait(30)

    on_signal(handle)
    during_traces(send)


@needs_signals
def test_a_signal_handler_can_use_tensors(on_signal):
    found = []
    signalled_traces(on_signal, partial(use_tensors, found))
    assert found == [WANTED]


@needs_signals
@pytest.mark.parametrize("error", [TimeoutError, RuntimeError])
def test_a_signal_handlers_exception_arrives(on_signal, error):
    def give_up():
        raise error

    with pytest.raises(error):
        signalled_traces(on_signal, give_up)


def test_ctrl_c_ends_the_trace(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    monkeypatch.setattr(isolation, "_has_handlers", lambda: False)
    with pytest.raises(KeyboardInterrupt):
        during_traces(interrupt)
    use_tensors(found := [])
    assert found == [WANTED]
    assert gc.isenabled()


def test_another_thread_can_use_tensors():
    found = []

    def elsewhere():
        thread = threading.Thread(target=use_tensors, args=[found])
        thread.start()
        thread.join()

    during_traces(elsewhere)
    assert found == [WANTED]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_inherits_no_other_threads_trace():
    """Its own threads would get that thread's number."""
    inside, forked = threading.Event(), threading.Event()
    thread = threading.Thread(target=during_traces, args=[lambda: (inside.set(), forked.wait())])
    thread.start()
    assert inside.wait(30)
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if not child:
        os._exit(bool(plans.traces) or not gc.isenabled())
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_plans_fill_their_own_containers():
    @planner
    def plan(size):
        known, listed = {}, []

        def launch():
            listed.append(size)
            return known.setdefault("square", size * size), listed

        return launch

    for size in range(2, 40):
        assert plan(size)() == (size * size, [size])


def test_plans_rebind_their_own_variables():
    @planner
    def plan(size):
        square = None

        def launch():
            nonlocal square
            square = square or size * size
            return square

        return launch

    for size in range(2, 40):
        assert plan(size)() == size * size


@pytest.mark.parametrize("count", [3, 60, 130, 600])
def test_keys_of_any_length(count):
    plan = planner(lambda *specs: tuple(spec.fresh(shape=[spec.numel + 1]) for spec in specs))
    for size in range(2, 10):
        for ndim in (1, 64):
            tensors = [rl.empty(size + at, *[1] * (ndim - 1)) for at in range(count)]
            found = plan(*[each._spec for each in tensors])
            assert [spec.numel for spec in found] == [size + at + 1 for at in range(count)]
