"""What a script is made of: small operations on one current value.

Loads set it, checks end the call with MISS unless it is as expected, and what is needed later is kept
in numbered registers.
"""

from __future__ import annotations

from enum import IntEnum, auto
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.graph.nodes import CUT, PLAIN, AccumulateGrad, Mark

Ref = int  # twice a register's number plus one, or a constant's address

MISS: Any = object()
ABSENT: Any = object()  # where C has a null pointer
ARGS, KWARGS = 1, 3

# A tensor's place in the graph. The last two are flags.
CONSTANT, LEAF, DERIVED, CUT_OFF, UNSETTLED, HOOKED, OF_INFERENCE = 0, 1, 2, 3, 4, 8, 16


class Op(IntEnum):
    ENTRY = auto()  # key: load the open dict's next value, whose key must equal this
    OBJECT = auto()  # class, length or -1: check these, and that the value is new; keep it
    IS = auto()  # ref
    FIELD = auto()  # ref, offset
    ITEM = auto()  # ref, key: load from a dict
    OPEN = auto()  # ref, length: start on a dict's entries
    KEY = auto()  # load the next key, for which VALUE then loads the value
    VALUE = auto()
    ELEMENT = auto()  # ref, position: load from a list
    LOAD = auto()  # ref
    KEEP = auto()  # class or 0, length or -1: as OBJECT, for a value that may have been met before
    ATTRIBUTES = auto()  # ref: keep its `__dict__`
    ATTRIBUTE = auto()  # ref, name: keep what `getattr` gives
    EQUALS = auto()  # constant
    WORD = auto()  # offset, number
    TENSOR = auto()  # spec, state
    CLASS = auto()  # class, version, a function that compares its contents and updates the version
    TRY = auto()  # count, refs: keep what the first returns for the others; ABSENT if it raises
    CALL = auto()  # the same, but an exception ends the script
    TUPLE = auto()  # count, refs: keep a new one
    STORE = auto()  # ref, offset, ref
    IS_NOT = auto()  # ref
    RETURN = auto()  # ref


KEEPING = frozenset({Op.OBJECT, Op.KEEP, Op.ATTRIBUTES, Op.ATTRIBUTE, Op.TRY, Op.CALL, Op.TUPLE})


def state_of(tensor: Tensor) -> int:
    """What TENSOR compares. The interpreter has the same test in native form."""
    node, base = tensor._node, tensor._base
    flags = OF_INFERENCE if tensor._storage.version < 0 else 0
    if node is None:
        return flags
    if node is PLAIN or node is CUT:
        has_live_base = base is not None and base._node is not None
        return flags + ((CUT_OFF if node is CUT else UNSETTLED) if has_live_base else CONSTANT)
    if type(node) is Mark or (base is not None and tensor._base_node is not base._node):
        return flags + UNSETTLED
    flags += 0 if node.hooks is None else HOOKED
    return flags + (LEAF if type(node) is AccumulateGrad else DERIVED)
