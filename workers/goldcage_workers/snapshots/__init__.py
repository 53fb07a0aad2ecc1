"""Saving sandboxes as snapshots, keeping those in the store, and restoring them."""
