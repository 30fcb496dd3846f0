"""The CPU: a file a family, each planner beside its kernels. A large family is a folder with a `plan.py`."""
