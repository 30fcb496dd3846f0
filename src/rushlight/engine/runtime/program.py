"""Plans as data. A Program is a list of steps that pass values to each other through numbered places."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from rushlight.core.spec import Spec

Operand = Spec | type  # `float`, `int` and `bool` stand for Python numbers
Places = tuple[int, ...]
Recipe = tuple[Any, ...]  # a kernel, then its parameters, such as a formula


class Call(NamedTuple):
    """What a launch takes and gives.

    The launch takes the operands and returns the new result, or a tuple of several; a result that
    is a Python number stands alone. With `in_place` it takes the results first, and returns the
    first. Operands are always read as they were before the launch, even if it writes over them.
    """

    name: str
    results: Sequence[Any]
    operands: Sequence[Any] = ()
    in_place: bool = False

    @property
    def arguments(self) -> Sequence[Any]:
        return (*self.results, *self.operands) if self.in_place else self.operands


class Routine(NamedTuple):
    """What `backend.plan` was asked for, besides the Call."""

    path: str
    options: tuple[Any, ...]
    named: dict[str, Any]


class Action(NamedTuple):
    """What a step does: `run(*operands)`.

    kernel: compiled code, made from `recipe`.
    view: gives its operand's memory another spec.
    library: Python that makes tensors from tensors, usually by calling NumPy or CuPy.
    host: Python that gives numbers, such as an optimizer's rates for its next step.
    check: gives nothing, and raises unless its operand holds what it held when it was recorded.

    A step that has a `routine` may take several kernels, which `program_of(run)` lists.
    """

    kind: Literal["kernel", "view", "library", "host", "check"]
    run: Callable[..., Any]
    call: Call
    recipe: Recipe = ()
    routine: Routine | None = None
    refuses: bool = False  # whether a kernel checks its operands' values
    may_overwrite: Sequence[int] = ()  # the operands whose memory a kernel's first result may take
    is_sure: bool = False  # whether a library's step succeeds on any values
    only_queues: bool = False  # whether all it does is queue work, in place, on the current stream


class Step(NamedTuple):
    action: Action
    operands: Places
    results: int | Places  # a tuple is spread over several places; `()` drops what was returned


class Terms(NamedTuple):
    """What a recorded program asks of its inputs besides their specs, and does besides its steps."""

    ties: Sequence[tuple[int, int, int]] = ()  # two inputs, and the bytes from one to the other
    # An input, its offset in its storage, and a mask of the bits of that which must stay the same.
    offsets: Sequence[tuple[int, int, int]] = ()
    versions: Sequence[tuple[int, int]] = ()  # an input, and how many writes its storage counts
    made_versions: Sequence[tuple[int, int]] = ()  # a new output, and its version unless that is 0
    # Inputs that the caller drops after a replay, such as the last step's gradients. It must hold a
    # reference of its own to each meanwhile, besides the one that it will drop.
    replaced: Sequence[int] = ()
    # A guess, on which only speed depends: the inputs that will keep their values from call to call,
    weights: frozenset[int] = frozenset()
    sealed: frozenset[int] = frozenset()  # and those of them whose memory can be sealed


class Program(NamedTuple):
    """The first places hold the inputs. Any that holds no input or constant is a step's result."""

    inputs: Sequence[Operand]
    constants: dict[int, Any]
    steps: Sequence[Step]
    outputs: int | Places
    terms: Terms = Terms()

    def __str__(self) -> str:
        lines = [f"takes {', '.join(f'%{at}: {_named(x)}' for at, x in enumerate(self.inputs))}"]
        for (kind, _, call, *_), operands, results in self.steps:
            shown = ", ".join(map(_named, call.results))
            made = f"{_listed(results)} = " if results != () else ""
            lines.append(f"{made}{kind} {call.name}({_listed(operands)}): {shown}")
        return "\n".join([*lines, f"gives {_listed(self.outputs)}"])


def spread(places: int | Places) -> Places:
    return (places,) if isinstance(places, int) else places


def _listed(places: int | Places) -> str:
    return ", ".join(f"%{at}" for at in spread(places))


def _named(operand: Operand) -> str:
    return operand.__name__ if isinstance(operand, type) else repr(operand)
