"""Finds points with z3 and by enumeration. It shares no reasoning with `decide`, and checks it."""
