"""The worker process: its assembly, life, signals, metrics and health checks."""
