"""The search for the smallest form of a value, behind the public `simplify`."""
