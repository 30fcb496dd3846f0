"""The guards for each kind of value that a walk meets."""
