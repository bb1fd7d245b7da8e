"""Single answers: why a claim holds, why sizes are refused, and what would fix it.

Nothing here changes an environment.
"""
