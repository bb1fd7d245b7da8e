"""Makes one graph of the paths through a call that end alike.

`segments` takes each path's nodes out of the graph, `weaving` aligns them into one sequence,
`identities` lets an operator run harmlessly where a path skipped it, and `merger` directs all that.
"""
