"""The loops of the GPU. Each kernel is a function of a Thread."""
