"""Follows every path through a model, a module call at a time, and joins those that end alike."""
