"""Sparse tensors in the coordinate and compressed layouts, and the forms that ops take on them."""
