"""The GPU: a file a family, each planner beside its kernels. A kernel is a function of a Thread."""
