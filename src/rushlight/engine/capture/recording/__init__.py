"""Lists what a real call launches, as a program."""
