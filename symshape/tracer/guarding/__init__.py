"""Checks that a later call is one for which a graph is right."""
