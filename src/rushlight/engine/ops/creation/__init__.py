"""Ops that make tensors from sizes or from data."""
