"""A cut that decides the order of sums can't follow the number of threads, so it is made for many."""

MANY_THREADS = 16


def parts_for_many(items: int) -> int:
    """The fewest parts of each item that keep many threads busy three quarters of the time."""
    parts = 1
    while 3 * (-items * parts % MANY_THREADS) > items * parts:
        parts += 1
    return parts
