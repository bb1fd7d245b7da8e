"""What the rules in `ops/` are built from: algorithms on packed values, and argument handling."""
