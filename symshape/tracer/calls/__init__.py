"""A call's arguments and results: their structure, their specs and their constants."""
