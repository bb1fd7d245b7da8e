"""The search for integers that break a claim. Finding none is a proof."""
