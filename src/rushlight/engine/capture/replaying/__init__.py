"""Turns a recorded program into one launch, which does the call again."""
