"""The autograd graph: its nodes, how ops enter it, and the backward pass."""
