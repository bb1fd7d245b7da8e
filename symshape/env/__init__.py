"""`ShapeEnv`: the facade over the ledger, its explanations and its storage."""
