"""Apart from the package's root, which no layer may import."""

__version__ = "0.1.0"
