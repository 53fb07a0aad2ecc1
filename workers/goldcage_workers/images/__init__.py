"""The root file systems that sandboxes start from, on this host and in the store."""
