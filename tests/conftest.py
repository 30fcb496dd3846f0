import pytest

from rushlight.engine.interception import layers


def lower_guards():
    layers.state.are_permanent = False
    layers._settle()


@pytest.fixture(autouse=True)
def unguarded():
    """A test that makes a subclass must not leave the later ones on another path than programs take."""
    if layers.state.are_up:
        lower_guards()
    return lower_guards


@pytest.fixture
def drop_kernels(monkeypatch):
    """A function after which the layers run as on a device without their kernels."""

    from rushlight.core.plans import forget_plans
    from rushlight.engine import backend

    def drop():
        monkeypatch.setattr(backend, "offers", lambda device, path: False)
        forget_plans()

    yield drop
    forget_plans()
