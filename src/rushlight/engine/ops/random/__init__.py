"""Generators, and the ops that draw from them."""
