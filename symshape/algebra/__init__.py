"""Interned integer expressions and predicates, with Python's semantics.

Nothing here consults what an environment knows: every identity holds for all integers.
"""
