"""`ShapeEnv`, the symbolic values that users compute with, guards and ragged dimensions."""
