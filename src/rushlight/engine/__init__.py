"""Everything behind the public names."""
