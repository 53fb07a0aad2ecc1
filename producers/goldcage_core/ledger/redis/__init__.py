"""The connection to Redis, and the scripts that run on it."""
