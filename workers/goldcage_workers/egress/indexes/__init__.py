"""Finds the package indexes of the worker's host, by asking its own package managers."""
