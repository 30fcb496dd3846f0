"""Shortens a script, on the guess that the objects which stayed between two calls will stay.

Such an object becomes a constant, and the checks on it become words of memory to compare. The short
script passes only where the long one would; where it fails, the long one decides.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from rushlight.core.tensor import Tensor
from rushlight.engine.capture.guards.offsets import offsets
from rushlight.engine.capture.guards.operations import (
    ABSENT,
    ARGS,
    KEEPING,
    KWARGS,
    Op,
    Ref,
    state_of,
)
from rushlight.engine.capture.guards.script import Script
from rushlight.engine.capture.guards.snapshot import attributes_of, elements, entries
from rushlight.engine.runtime import native

_UNKNOWN: Any = object()
_REFS = dict.fromkeys(Op, slice(0))  # which of an operation's operands are refs
_REFS |= dict.fromkeys((Op.TRY, Op.CALL, Op.TUPLE), slice(1, None))
_REFS |= dict.fromkeys((Op.IS, Op.IS_NOT, Op.FIELD, Op.ITEM, Op.OPEN, Op.ELEMENT), slice(1))
_REFS |= dict.fromkeys((Op.LOAD, Op.ATTRIBUTES, Op.ATTRIBUTE, Op.RETURN), slice(1))
_REFS[Op.STORE] = slice(0, 3, 2)

# Until Python 3.13, the word after a dict's length changes whenever the dict does.
_DICTS_HAVE_VERSIONS = sys.version_info < (3, 13)
_address_of_attributes = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("_PyObject_GetDictPtr", ctypes.pythonapi)
)


def _word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _object_at(address: int) -> Any:
    try:
        return ctypes.py_object.from_address(address).value
    except ValueError:
        return ABSENT


class Shortener:
    """Learns, from one `shorten` to the next, which loads and which dicts keep changing."""

    def __init__(self, script: Script) -> None:
        self._long = script
        self._found: dict[int, Any] = {}  # by an operation's position
        self._versions: dict[int, int] = {}  # by a dict's id
        # Of both. A field that each call replaces, as it does a gradient, is known to be among them.
        operations = script.operations
        stored = {(Op.FIELD, *each[1:3]) for each in operations if each[0] is Op.STORE}
        self._restless = {at for at, each in enumerate(operations) if tuple(each) in stored}

    def shorten(self, args: tuple[Any, ...], on_death: Callable[[Any], None]) -> Script:
        """A model among the arguments is known by its `__dict__`. That must go when the model does."""
        self._args, self._on_death, self._watches = args, on_death, list[Any]()
        self._short, self._earlier, self._found = Script(self._long), self._found, {}
        self._refs: dict[Ref, Ref] = {ARGS: ARGS, KWARGS: KWARGS}
        self._argument_refs: dict[Ref, int] = {}  # with their positions
        self._current, self._loaded_at = _UNKNOWN, 0
        self._entries: Iterator[tuple[Any, Any]] | None = None
        self._entry, self._is_still = (_UNKNOWN, _UNKNOWN), False
        has_replayed = False
        for at, (op, *operands) in enumerate(self._long.operations):
            self._at = at
            refs = operands[_REFS[op]]
            operands[_REFS[op]] = [self._refs[each] if each & 1 else each for each in refs]
            has_replayed |= op is Op.CALL
            decide = None if has_replayed else getattr(self, f"_on_{op.name.lower()}", None)
            if decide is None or not decide(*operands):
                self._emit(op, *operands)
        self._earlier = {}
        short = self._short
        del self._args, self._short, self._current, self._entries, self._entry
        short.seal()
        return short

    def _known(self, ref: Ref) -> Any:
        return _UNKNOWN if ref & 1 else self._short.constants[ref]

    def _keep(self, ref: Ref) -> None:
        self._refs[2 * len(self._refs) + 1] = ref

    def _emit(self, op: Op, *operands: int) -> None:
        is_check = op in (Op.OBJECT, Op.KEEP, Op.IS, Op.IS_NOT, Op.EQUALS, Op.WORD, Op.TENSOR)
        if is_check and self._current is not _UNKNOWN:
            self._short.add(Op.LOAD, self._short.constant(self._current))
        last = self._short.operations[-1:]
        kept = self._short.add(op, *operands)
        if op is Op.OBJECT and last and last[0][:2] == (Op.FIELD, ARGS):
            self._argument_refs[kept] = (last[0][2] - offsets().first_item) // 8
        self._current = _UNKNOWN
        if op in KEEPING:
            self._keep(kept)

    def _stays(self, value: Any) -> bool:
        if self._earlier.get(self._at, value) is not value:
            self._restless.add(self._at)
        if self._at in self._restless:
            return False
        self._found[self._at] = value
        return True

    def _take(self, value: Any) -> bool:
        self._short.constant(value)
        self._current, self._loaded_at = value, self._at
        return True

    def _holds(self, condition: bool) -> bool:
        """A check that fails now may pass before a call, which then changes the value back."""
        if not condition:
            self._restless.add(self._loaded_at)
        return condition

    def _load_at(self, address: int) -> bool:
        if not self._stays(value := _object_at(address)):
            return False
        self._short.words[address] = 0 if value is ABSENT else id(value)
        return self._take(value)

    def _load_again(self, value: Any, op: Op, *operands: int) -> bool:
        """For a load that no word can stand for."""
        self._emit(op, *operands)
        if self._stays(value):
            self._short.expect(value)
            self._take(value)
        return True

    def _is_unchanging(self, table: dict[Any, Any]) -> bool:
        """To be asked before its entries are read."""
        address = id(table) + offsets().length + 8
        if not _DICTS_HAVE_VERSIONS or id(table) in self._restless:
            return False
        version = self._short.words.get(address) or _word_at(address)
        if self._versions.setdefault(id(table), version) != version:
            self._restless.add(id(table))
            return False
        self._short.words[address] = version
        return True

    # Each returns whether it has dealt with the operation.

    def _on_load(self, ref: Ref) -> bool:
        return not ref & 1 and self._take(self._known(ref))

    def _on_field(self, ref: Ref, offset: int) -> bool:
        return not ref & 1 and self._load_at(ref + offset)

    def _on_attributes(self, ref: Ref) -> bool:
        if ref & 1:
            return self._attributes_of_argument(ref)
        table = attributes_of(self._known(ref))
        address = _address_of_attributes(ctypes.py_object(self._known(ref)))
        if not address or _object_at(address) is not table or not self._load_at(address):
            return False
        self._keep(id(self._current))
        return True

    def _attributes_of_argument(self, ref: Ref) -> bool:
        if ref not in self._argument_refs:
            return False
        owner = self._args[self._argument_refs[ref]]
        if isinstance(owner, Tensor) or not type(owner).__weakrefoffset__:
            return False
        self._load_again(attributes_of(owner), Op.ATTRIBUTES, ref)
        if self._current is not _UNKNOWN:
            self._refs[2 * len(self._refs) - 1] = id(self._current)
            self._watches.append(weakref.ref(owner, self._on_death))
        return True

    def _on_item(self, ref: Ref, key: Ref) -> bool:
        if ref & 1:
            return False
        is_still = self._is_unchanging(self._known(ref))
        value = dict.get(self._known(ref), self._known(key), ABSENT)
        if is_still and self._stays(value):
            return self._take(value)
        return self._load_again(value, Op.ITEM, ref, key)

    def _on_element(self, ref: Ref, position: int) -> bool:
        if ref & 1 or position >= len(held := elements(self._known(ref))):
            return False
        return self._load_again(held[position], Op.ELEMENT, ref, position)

    def _on_open(self, ref: Ref, length: int) -> bool:
        self._entries, self._is_still = None, False
        if ref & 1:
            return False
        is_still = not length or self._is_unchanging(self._known(ref))
        if len(held := entries(self._known(ref))) != length:
            return False
        self._entries, self._is_still = iter(held), is_still
        self._short.words[ref + offsets().length] = length
        return is_still

    def _from_entry(self, value: Any, op: Op, *operands: int) -> bool:
        if self._is_still:
            return self._take(value)
        return self._load_again(value, op, *operands)

    def _on_entry(self, key: Ref) -> bool:
        if self._entries is None:
            return False
        found, value = next(self._entries)
        wanted = self._known(key)
        if self._is_still and not (type(found) is type(wanted) and found == wanted):
            self._short.words[id(None)] = -1  # which no count of references is
        if self._is_still or self._long.operations[self._at + 1][0] is not Op.ENTRY:
            return self._from_entry(value, Op.ENTRY, key)
        return False

    def _on_key(self) -> bool:
        if self._entries is None:
            return False
        self._entry = next(self._entries)
        return self._from_entry(self._entry[0], Op.KEY)

    def _on_value(self) -> bool:
        return self._entries is not None and self._from_entry(self._entry[1], Op.VALUE)

    def _on_is(self, ref: Ref) -> bool:
        is_known = self._current is not _UNKNOWN and not ref & 1
        return is_known and self._holds(self._current is self._known(ref))

    def _on_equals(self, ref: Ref) -> bool:
        value, wanted = self._current, self._known(ref)
        return value is not _UNKNOWN and self._holds(
            type(value) is type(wanted) and value == wanted
        )

    def _on_word(self, offset: int, number: int) -> bool:
        if self._current is _UNKNOWN or not self._holds(
            _word_at(id(self._current) + offset) == number
        ):
            return False
        self._short.words[id(self._current) + offset] = number
        return True

    def _on_keep(self, cls: Ref, length: int) -> bool:
        value = self._current
        if value is _UNKNOWN or not self._holds(
            value is not ABSENT and cls in (0, id(type(value)))
        ):
            return False
        if length >= 0 and not self._on_word(offsets().length, length):
            return False
        self._short.words[id(value) + native.slots().cls] = id(type(value))
        self._keep(id(value))
        return True

    def _on_object(self, cls: Ref, length: int) -> bool:
        if id(self._current) in self._short.met or not self._on_keep(cls, length):
            return False
        self._short.met.add(id(self._current))
        return True

    def _on_tensor(self, spec: Ref, state: int) -> bool:
        tensor, slots, short = self._current, native.slots(), self._short
        if tensor is _UNKNOWN or tensor._base is not None:
            return False
        node, storage = tensor._node, tensor._storage
        is_plain = node is None or node.rule is None
        if not (is_plain and id(tensor._spec) == spec and state_of(tensor) == state):
            return False
        if not self._stays(storage) or hasattr(storage, "source"):
            return False
        parts = {
            slots.spec: tensor._spec,
            slots.node: node,
            slots.base: None,
            slots.storage: storage,
        }
        short.words |= {id(tensor) + offset: short.constant(part) for offset, part in parts.items()}
        if node is not None:
            short.words[id(node) + offsets().hooks] = short.constant(node.hooks)
        return True
