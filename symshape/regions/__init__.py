"""Sets of integer points: their members, projections, nearest points and words."""
