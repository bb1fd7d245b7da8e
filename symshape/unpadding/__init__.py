"""Runs a model that was written for dense batches on the rows of a jagged one.

The model is traced on one row with symbolic lengths. `operations` reads that graph, `axes` says
along which axes each operator lets rows be joined, `planning` picks one for each, and `pieces`
runs the plan. `dispatch` finds a plan for each row, or else `looping` runs the model on it.
"""

import symshape.bridge  # noqa: F401  (explains a missing torch before anything else imports it)
