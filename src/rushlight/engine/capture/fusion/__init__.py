"""Rewrites a recorded program into one that does the same in less time."""
