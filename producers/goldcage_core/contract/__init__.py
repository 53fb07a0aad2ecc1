"""The types that callers, gateways and workers agree on. Nothing here loads Redis."""
