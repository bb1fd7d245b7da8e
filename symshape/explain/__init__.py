"""Answers about guards: which sizes pass, which guards matter, who asked, and what would fix it.

`ShapeEnv.accepted`, `.nearest` and `.explain` are the ways in. Nothing here changes an environment.
"""
