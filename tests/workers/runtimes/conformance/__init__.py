"""A package, so that its workers stop when its last test ends."""
