"""The Python state around a model: finding it, putting it back, and noticing that it changed."""
