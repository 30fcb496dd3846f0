"""Where a generator's state keeps what, in 32-bit words."""

WORDS = 624  # the Mersenne Twister's own; as many again follow, as work space
NEXT = 2 * WORDS  # the position of the next word to use
HAS_SPARE = NEXT + 1
SPARE = NEXT + 2  # a float64: normal values come in pairs
LENGTH = NEXT + 4

ONLY_SEEDED = 1 << 20  # in place of a position: the first word is the seed, and the rest is unset
