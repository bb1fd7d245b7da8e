"""Decides predicates from facts without a solver. Every answer is true, false or unknown."""
