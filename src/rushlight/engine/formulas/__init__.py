"""Scalar maths that every device shares."""
