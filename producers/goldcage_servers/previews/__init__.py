"""Serves sessions' ports at their addresses, apart from the API and the console."""
