"""The clients' backend for a gateway: the same calls, over HTTP."""
