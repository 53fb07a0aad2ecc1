"""Sends jobs through a real fleet while it is being broken, and then checks the evidence."""
