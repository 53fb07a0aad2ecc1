"""Submitting, claiming, reading, steering and reaping jobs."""
