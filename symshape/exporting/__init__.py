"""Ships a model as one program, or as a file, that serves all the sizes at which it works."""
