"""Sparse tensors in the coordinate layout, and the forms that ops take on them."""
