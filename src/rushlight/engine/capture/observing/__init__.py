"""Learns what Python did in a call, from the instructions that it executed."""
