"""Turns the launches of whole calls into programs."""
