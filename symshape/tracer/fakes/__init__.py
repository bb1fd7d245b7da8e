"""Runs torch code without data: fake tensors, symbolic sizes, and the modes behind them."""
