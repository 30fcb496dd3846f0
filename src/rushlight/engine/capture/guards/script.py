"""Writes the native call that checks a capture's guards, replays it, and builds its result."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from itertools import accumulate, chain
from typing import Any

from rushlight.core.plans import Launch
from rushlight.core.spec import Spec
from rushlight.engine.capture.guards.interpreter import HITS, STOPPED_AT, bucket_of, interpret
from rushlight.engine.capture.guards.offsets import offsets
from rushlight.engine.capture.guards.operations import ABSENT, KEEPING, MISS, Op, Ref
from rushlight.engine.graph.nodes import CUT, PLAIN, AccumulateGrad, Mark
from rushlight.engine.runtime import native
from rushlight.engine.runtime.objects import BYTES_HEADER, COMMON_WORDS


class Script:
    """Writes one. Once it is sealed, `run(args, kwargs)` gives the result, or MISS."""

    run: Launch

    def __init__(self, longer: Script | None = None) -> None:
        self.subject = ""  # what the checks from now on are about, for `stopped_at`
        self.operations: list[tuple[Any, ...]] = []
        self.constants: dict[Ref, Any] = {**longer.constants} if longer else {}
        self.words: dict[int, int] = {}  # by address; these are compared first
        self.met: set[int] = set()  # the addresses of objects that no OBJECT may find
        self._subjects: list[str] = []
        self._registers = 2

    def constant(self, value: Any) -> Ref:
        ref = 0 if value is ABSENT else id(value)
        self.constants[ref] = value
        return ref

    def add(self, op: Op, *operands: int) -> Ref:
        """Returns the register in which the operation keeps a value, if it does."""
        self.operations.append((op, *operands))
        self._subjects.append(self.subject)
        self._registers += op in KEEPING
        return 2 * self._registers - 1

    def expect(self, value: Any) -> None:
        self.add(Op.IS, self.constant(value))

    def expect_equal(self, value: Any) -> None:
        self.add(Op.EQUALS, self.constant(value))

    def expect_tensor(self, spec: Spec, state: int) -> None:
        self.add(Op.TENSOR, self.constant(spec), state)

    def call(self, function: Callable[..., Any], *arguments: Ref, op: Op = Op.CALL) -> Ref:
        return self.add(op, len(arguments) + 1, self.constant(function), *arguments)

    def tuple_of(self, items: list[Ref]) -> Ref:
        return self.add(Op.TUPLE, len(items), *items)

    def item_of_tuple(self, owner: Ref, position: int) -> None:
        self.add(Op.FIELD, owner, offsets().first_item + 8 * position)

    def seal(self) -> None:
        objects = len(self.met) + sum(each[0] is Op.OBJECT for each in self.operations)
        buckets = [0] * (1 << (objects * 3 // 2 + 1).bit_length())
        for address in self.met:
            at = bucket_of(address)
            while buckets[at % len(buckets)]:
                at += 1
            buckets[at % len(buckets)] = address
        sizes = self._registers, len(buckets), max(map(len, self.operations)), len(self.words)
        known = map(id, (MISS, PLAIN, CUT, AccumulateGrad, Mark))
        first = [0, 0, *sizes, *known, *chain(*self.words.items()), *buckets]
        self._start = COMMON_WORDS + len(first)
        self._table = native.table((*first, *chain(*self.operations)), self.constants)
        self.run = native.builtin(self._table, interpret, offsets())

    def _word(self, position: int) -> int:
        return ctypes.c_int64.from_address(id(self._table) + BYTES_HEADER + 8 * position).value

    @property
    def hits(self) -> int:
        return self._word(HITS)

    def stopped_at(self) -> str:
        """The subject of the check that failed last."""
        ends = accumulate(map(len, self.operations))
        return dict(zip(ends, self._subjects, strict=True)).get(
            self._word(STOPPED_AT) - self._start, ""
        )
