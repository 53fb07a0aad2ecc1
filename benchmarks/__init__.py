"""Measures Goldcage beside its baselines. docs/performance.md gives the method."""
