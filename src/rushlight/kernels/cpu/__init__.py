"""Loops for the CPU, and the native code that launches them."""
