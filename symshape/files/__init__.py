"""Files that are written whole, and the versioned JSON that goes in them."""
