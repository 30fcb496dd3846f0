"""The op seam: every public op is a record, and layers such as autocast can intercept its calls."""
