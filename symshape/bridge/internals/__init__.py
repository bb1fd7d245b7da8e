"""The one home of private torch names, in a module for each feature that needs some."""
