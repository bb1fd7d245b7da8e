"""Traces and graphs as plain data. Reading it imports nothing and runs none of the program."""
