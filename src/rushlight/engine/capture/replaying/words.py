"""The words of a replay's table, which `tables.py` writes and `machine.py` reads.

After the launcher's first words comes a Header. Then come lists, each after its length: of Outers,
Blocks, Ties, Givens, Saveds, Outputs and steps. A field is an int to the writer, and a Value to the reader.

Every address and number is a *cell* plus a constant. A cell holds an input's address, a new block's,
or a number, so a step's frame is ready after one addition for each operand.
"""

from __future__ import annotations

from typing import Any, NamedTuple

ZERO_CELL, OWN_CELL, FIRST_CELL = range(3)  # the second holds the address of the cells
KERNEL, SHARED_KERNEL, COPY, CHECK, HOST, PYTHON = range(6)  # kinds of step
OBJECT, FLOAT, INTEGER, TENSOR = range(4)  # kinds of output
READ, WRITTEN = 1, 2  # uses of an Outer


class Header(NamedTuple):
    arguments: Any
    cells: Any
    frame: Any  # the most words that a step takes
    acquire: Any  # the methods of the generators' lock, if any step draws
    release: Any
    undoable: Any  # how many of the first steps
    order: Any  # the address of the outer tensors' numbers, kept sorted by their addresses
    ordered: Any
    is_interruption: Any  # the function of that name
    false: Any
    error: Any  # the class and the message for a kernel that stops too late to be undone
    message: Any


class Outer(NamedTuple):
    """An input or a constant. Their cells come first."""

    argument: Any  # negative for a constant
    constant: Any
    spec: Any
    itemsize: Any
    low: Any  # its bytes, counted from element [0, …, 0]
    high: Any
    use: Any
    offset: Any
    offset_bits: Any  # those in which its offset must equal that one
    writes: Any  # what a replay adds to its version


class Block(NamedTuple):
    """New memory, for results or for the arena. Their cells come second."""

    nbytes: Any
    counted: Any  # the same, as an object
    allocate: Any  # the function that gives it, if it is large
    version: Any  # its count of writes, or null for that of any new storage
    donor: Any  # the argument whose memory it may take, if not negative
    owners_class: Any


class Tie(NamedTuple):
    """The cells of two inputs that share memory, and the bytes from one to the other."""

    first: Any
    second: Any
    distance: Any


class Given(NamedTuple):
    """A float among the inputs."""

    argument: Any
    cell: Any


class Saved(NamedTuple):
    """Bytes that are copied before the steps, and put back if one fails."""

    cell: Any
    start: Any
    copy_cell: Any
    copy_start: Any
    nbytes: Any


class Head(NamedTuple):
    """Of a step. For each word of its frame, a cell and a constant follow."""

    kind: Any
    count: Any
    code: Any  # a kernel's address, or a Python function
    sizes: Any  # for a host step, how many of the words are the addresses of its results
    items: Any  # for a host step, a bit for each of its first operands that is an object
    pieces: Any


class Output(NamedTuple):
    kind: Any
    cell: Any
    shift: Any
    spec: Any  # or the object itself
    itemsize: Any
