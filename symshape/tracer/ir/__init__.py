"""The graph and what its nodes know: the vocabulary that rules, passes and storage share."""
