"""Text and HTML, and the lines of source that they show."""
