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
