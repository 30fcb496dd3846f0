"""Futures, and the description of the installation."""

import threading

import pytest
from support import agree

import rushlight


def test_chains_and_collections():
    def program(t):
        first, second, log = t.futures.Future(), t.futures.Future[int](), []
        doubled = first.then(lambda done: done.value() * 2)
        first.add_done_callback(lambda done: log.append(done.wait()))
        both = t.futures.collect_all([doubled, second])
        first.set_result(t.ones(2))
        log += [doubled.done(), both.done()]
        threading.Thread(target=second.set_result, args=[5]).start()
        log += t.futures.wait_all([doubled, second])
        return log, [each.wait() for each in both.wait()], t.futures.wait_all([])

    assert agree(program)


@pytest.mark.parametrize(
    "source",
    [
        "f.set_exception(KeyError()), f.wait()",
        "f.set_exception(KeyError()), f.then(lambda done: done.wait()).wait()",
        "f.set_exception(3)",
        "f.set_result(1), f.set_result(2)",
        "f.value()",
    ],
)
def test_failures(source):
    assert not agree(lambda t: eval(source, {"f": t.futures.Future()}))


def test_config():
    assert rushlight.version.release in rushlight.__config__.show()
    assert f"threads(): {rushlight.get_num_threads()}" in rushlight.__config__.parallel_info()
