"""An unpickler of plain data, which imports nothing and calls nothing that a file names.

It is Python's own, with every opcode that calls, hashes, allocates or changes an object replaced.
"""

from __future__ import annotations

import pickle
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from rushlight.serialization.errors import DamagedFile, Refused
from rushlight.serialization.names import modern
from rushlight.serialization.plain import PLAIN, Builders, expect

_Unpickler: Any = pickle._Unpickler
_Stop: Any = vars(pickle)["_Stop"]
_SYMPTOMS = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, AssertionError),
    *(struct.error, pickle.UnpicklingError, EOFError, RecursionError),
)
_DICTS = (dict, OrderedDict, Counter)
_REPLACED = (
    "REDUCE NEWOBJ NEWOBJ_EX BUILD APPEND APPENDS SETITEM SETITEMS ADDITEMS DICT FROZENSET "
    "BYTEARRAY8 FRAME"
)
_DROPPED = "INST OBJ EXT1 EXT2 EXT4 NEXT_BUFFER READONLY_BUFFER"


class Guarded(_Unpickler):  # type: ignore[misc]
    """Subclasses widen `find`, `call`, `create`, `build` and `is_open`.

    `size` bounds the work, and `file.read` must never allocate more than the file holds.
    """

    stack: list[Any]

    def __init__(self, file: Any, size: int, **options: Any) -> None:
        super().__init__(file, **{"encoding": "utf-8", **options})
        self.read, self.readline = file.read, file.readline
        self.builders = Builders(size)
        self.found: dict[str, Any] = {}
        self.callables: dict[int, Callable[..., Any]] = {}  # by the id of what `found` keeps alive

    def load(self) -> Any:
        self.metastack: list[Any] = []
        self.stack, self.proto = [], 0
        self.append = self.stack.append
        read, steps = self.read, _STEPS
        try:
            while code := read(1):
                steps[code[0]](self)
        except _Stop as stop:
            return stop.value
        except (DamagedFile, Refused):
            raise
        except _SYMPTOMS as error:
            problem = f"{type(error).__name__}: {str(error)[:200]}"
            raise DamagedFile(
                f"the file is damaged: its pickle makes no sense ({problem})"
            ) from error
        finally:
            self.memo.clear()
        raise DamagedFile("the file is truncated or damaged: its pickle has no end")

    def find_class(self, module: str, name: str) -> Any:
        self.builders.spend(len(module) + len(name) >> 4)
        path = ".".join(modern(module, name))
        if path not in self.found:
            self.found[path] = self.find(path)
        return self.found[path]

    def find(self, path: str) -> Any:
        if path not in PLAIN:
            raise Refused(f"the file needs {path[:200]!r}, which is not among the safe globals")
        real, builder = PLAIN[path]
        if builder:
            self.callables[id(real())] = partial(builder, self.builders)
        return real()

    def name_of(self, thing: Any) -> str:
        paths = (path for path, found in self.found.items() if found is thing)
        return next(paths, f"an object of class {type(thing).__name__}")

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        if id(function) not in self.callables:
            raise Refused(f"the file calls {self.name_of(function)}")
        return self.callables[id(function)](*args)

    def create(self, cls: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if named or not isinstance(cls, type):
            raise Refused(f"the file makes an instance of {self.name_of(cls)}")
        return self.call(cls, args)

    def build(self, target: Any, state: Any) -> None:
        if type(target) is OrderedDict:  # a state dict's `_metadata`
            vars(target).update(self.attributes(OrderedDict, state))
        elif not self.builders.finish(target, state):
            raise Refused(f"the file sets the state of {self.name_of(target)}")

    def attributes(self, cls: type, state: Any) -> Any:
        """Attributes that hide none of the class's own."""
        self.builders.spend_on(expect(state, dict))
        for name in state:
            if hasattr(cls, expect(name, str)):
                raise Refused(f"the file replaces the attribute {name!r} of a {cls.__name__}")
        return state

    def is_open(self, target: Any) -> bool:
        """Whether items may be added to an object that is not a builtin container."""
        return False

    def _top(self, *classes: type) -> Any:
        target = self.stack[-1]
        if type(target) not in classes and not self.is_open(target):
            raise Refused(f"the file adds items to {self.name_of(target)}")
        return target

    def _arguments(self) -> Any:
        args = expect(self.stack.pop(), tuple)
        if args:
            self.builders.spend_on(args)
        return args

    def load_reduce(self) -> None:
        args = self._arguments()
        self.stack[-1] = self.call(self.stack[-1], args)

    def load_newobj(self, named: Any = None) -> None:
        args = self._arguments()
        self.stack[-1] = self.create(self.stack[-1], args, named or {})

    def load_newobj_ex(self) -> None:
        self.load_newobj(expect(self.stack.pop(), dict))

    def load_build(self) -> None:
        state = self.stack.pop()
        self.builders.spend_on(state if type(state) is tuple else [state])
        self.build(self.stack[-1], state)

    def load_append(self) -> None:
        item = self.stack.pop()
        self._top(list).append(item)

    def load_appends(self) -> None:
        items = self.pop_mark()
        self._top(list).extend(items)

    def _set_items(self, items: list[Any]) -> None:
        target = self._top(*_DICTS)
        for key, value in zip(self.builders.keys(items[::2]), items[1::2], strict=True):
            target[key] = value

    def load_setitem(self) -> None:
        value = self.stack.pop()
        self._set_items([self.stack.pop(), value])

    def load_setitems(self) -> None:
        self._set_items(self.pop_mark())

    def load_dict(self) -> None:
        items = self.pop_mark()
        self.append({})
        self._set_items(items)

    def load_additems(self) -> None:
        items = self.builders.keys(self.pop_mark())
        self._top(set).update(items)

    def load_frozenset(self) -> None:
        items = self.builders.frozenset(self.pop_mark())
        self.append(items)

    def load_bytearray8(self) -> None:
        self.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    def load_frame(self) -> None:
        self.read(8)  # only a hint for buffering


def _unknown(code: int, unpickler: Guarded) -> None:
    raise DamagedFile(f"the file is damaged: its pickle has the unsupported opcode {code:#x}")


def _steps() -> list[Callable[[Any], None]]:
    steps = dict(_Unpickler.dispatch)
    for name in _REPLACED.split():
        steps[getattr(pickle, name)[0]] = getattr(Guarded, f"load_{name.lower()}")
    for name in _DROPPED.split():
        del steps[getattr(pickle, name)[0]]
    return [steps.get(code) or partial(_unknown, code) for code in range(256)]


_STEPS = _steps()
