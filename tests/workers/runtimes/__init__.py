"""A package, so that its Docker daemon stops when its last test ends."""
