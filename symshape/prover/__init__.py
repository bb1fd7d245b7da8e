"""Decides predicates from facts. Every answer is true, false or unknown.

`prover` is the facade, and `learning` adds a fact to it. Only `solver/` asks z3.
"""
