"""A running process's input and output, written once for both backends and both clients."""
