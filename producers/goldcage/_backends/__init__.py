"""The two ways in which a client reaches a fleet: its Redis, or its gateway."""
