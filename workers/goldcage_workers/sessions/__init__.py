"""Sessions on a worker: opening one, running its steps, and keeping it until its end."""
