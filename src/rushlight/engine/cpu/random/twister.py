"""MT19937, a vector at a time, over the state that a Generator holds."""

from __future__ import annotations

from rushlight.core.element_types import ADDRESS, I64, U32, U64
from rushlight.engine.formulas.random_state import NEXT, ONLY_SEEDED, WORDS
from rushlight.engine.language.builder import target
from rushlight.engine.language.control import call, cases, define, finish, loop, repeat, when
from rushlight.engine.language.memory import Index, Pointer, Variable
from rushlight.engine.language.values import Value, constant, index, select, smaller

_MIDDLE = 397


def _expand_seed(state: Pointer) -> None:
    word = Variable(state[0])
    for at in loop(1, WORDS):
        state[at] = word.value = (word.value ^ (word.value >> 30)) * 1812433253 + at.to(U32)


def _twist(state: Pointer, lanes: int) -> None:
    """New words are also written after the old ones, so that no read wraps around."""
    for at in loop(0, WORDS, lanes):
        here = state + at
        joined = (here.load(lanes) & 0x80000000) | ((here + 1).load(lanes) & 0x7FFFFFFF)
        odd = select((joined & 1) != 0, joined.like(0x9908B0DF), 0)
        new = (here + _MIDDLE).load(lanes) ^ (joined >> 1) ^ odd
        here.store(new)
        (here + WORDS).store(new)


def _tempered(word: Value) -> Value:
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


def next_words() -> None:
    """The function `(state, into, count)`. It is compiled once, and kernels call it."""
    state_address, into, count = define(None, ADDRESS, ADDRESS, I64)
    state, lanes = Pointer(U32, state_address), target().lanes(U32)
    position, done = Variable(state[NEXT].to(I64)), Variable(0)
    with when(position.value == ONLY_SEEDED):
        _expand_seed(state)
        position.value = WORDS
    with repeat() as leave_if:
        leave_if(done.value >= count)
        with when(position.value >= WORDS):
            _twist(state, lanes)
            position.value = 0
        run = smaller(count - done.value, WORDS - position.value)
        source, destination = state + position.value, Pointer(U32, into) + done.value
        # Whole vectors, so up to one is written past the last word wanted.
        for at in loop(0, run, lanes):
            (destination + at).store(_tempered((source + at).load(lanes)))
        position.value += run
        done.value += run
    state[NEXT] = position.value
    finish()


class Twister:
    """A kernel's handle on a generator, given the addresses of its state and of `next_words`."""

    def __init__(self, state: Value, code: Value) -> None:
        self.state = Pointer(U32, state.to(ADDRESS))
        self._code = code.to(ADDRESS)

    def read(self, into: Pointer, count: Index) -> None:
        call(self._code, None, self.state.address, into.address, index(count))

    def wide_word(self, buffer: Pointer) -> Value:
        """One 64-bit word, without a call unless the state is used up."""
        position, pair = self.state[NEXT], Variable(constant(U32, 0, 2))
        for ready in cases(position <= WORDS - 2):
            if ready:
                pair.value = _tempered((self.state + position).load(2))
                self.state[NEXT] = position + 2
            else:
                self.read(buffer, 2)
                pair.value = buffer.load(2)
        return (pair.value[0].to(U64) << 32) | pair.value[1].to(U64)
