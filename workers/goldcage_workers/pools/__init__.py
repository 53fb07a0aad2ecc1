"""Each runtime's warm sandboxes, and its health."""
