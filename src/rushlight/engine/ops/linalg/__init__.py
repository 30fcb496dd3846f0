"""Products, factors and linear systems."""
