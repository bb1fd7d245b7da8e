"""Makes the graph: runs the program once on fakes, and writes down what it calls."""
