"""Follows every path through a model, to find the sizes at which it works."""
