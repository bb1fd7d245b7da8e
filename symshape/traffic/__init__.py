"""`forecast`: how many traces a list of observed sizes will cost `jit`, and how to cut them."""
