"""The jagged tensor itself: its rows, its packing, its views, and the table of its rules."""
