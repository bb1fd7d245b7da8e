"""Puts one question from `tests/data/facts.jsonl` to each system, in that system's own terms.

A module here has `answer(case)`, which gives True, False or None, and imports its system at the
top. An assumption that a system cannot state is left out, which can only cost it a proof.
"""
