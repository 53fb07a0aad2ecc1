"""Adapters whose frameworks are installed apart. `inside/` holds what runs under those."""
